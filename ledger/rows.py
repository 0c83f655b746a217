"""Rows as they are stored, to compare or to copy between databases of either kind."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    MetaData,
    Table,
    Text,
    collate,
    insert,
    select,
)

from medledger.ledger.statements import insert_rows

# A row of the log is a chunk, which can be large.
_ROWS_PER_COPY = 256


@cache
def stored(table: Table) -> Table:
    """The same table without its conversions, which a damaged value could break."""
    columns = [
        Column(one.name, getattr(one.type, "impl", one.type), primary_key=one.primary_key)
        for one in table.columns
    ]
    return Table(table.name, MetaData(), *columns)


def in_byte_order(connection: Connection, column: Column[Any]) -> ColumnElement[Any]:
    by_bytes = "C" if connection.dialect.name == "postgresql" else "BINARY"
    return collate(column, by_bytes) if isinstance(column.type, Text) else column


def put(connection: Connection, table: Table, rows: Sequence[Any]) -> None:
    """`table` is a `stored` one."""
    if all(one.type.python_type in (int, bytes) for one in table.columns):
        insert_rows(connection, table, rows)
    elif rows:
        connection.execute(insert(table), [row._asdict() for row in rows])


def copy(table: Table, source: Connection, target: Connection, *where: Any) -> None:
    query = select(table).where(*where).order_by(*table.primary_key)
    with source.execute(query.execution_options(yield_per=_ROWS_PER_COPY)) as rows:
        for lot in rows.partitions():
            put(target, table, lot)
