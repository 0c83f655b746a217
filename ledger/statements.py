"""The few statements that every commit and proof runs. Core would triple their cost."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table

_ROWS_PER_INSERT = 128


def execute(connection: Connection, statement: str, values: Sequence[Any] = ()) -> list[Any]:
    """Run SQL with `?` marks on the driver itself, in the connection's transaction."""
    if not connection.in_transaction():
        connection.begin()
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "postgresql":
        # As text, bytes would come in hex.
        cursor = driver.execute(statement.replace("?", "%b"), values, binary=True)
    else:
        cursor = driver.execute(statement, values)
    return list(cursor.fetchall()) if cursor.description else []


def select_among(connection: Connection, table: Table, keys: Collection[Any]) -> list[Any]:
    """The rows whose first column holds one of `keys`."""
    select = f"SELECT {', '.join(table.columns.keys())} FROM {table.name}"
    where = f"{select} WHERE {table.columns[0].name}"
    if connection.dialect.name == "postgresql":
        return execute(connection, f"{where} = ANY(?)", [list(keys)])
    return execute(connection, f"{where} IN ({','.join('?' * len(keys))})", list(keys))


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert values as they are stored, in column order: integers and bytes, or one row of any.

    `executemany` would give up the GIL for each row, and wait to get it back.
    """
    if len(rows) > 1 and connection.dialect.name == "postgresql":
        columns = list(map(list, zip(*rows, strict=True)))
        execute(connection, _insert_arrays(table), columns)
        return
    for start in range(0, len(rows), _ROWS_PER_INSERT):
        some = rows[start : start + _ROWS_PER_INSERT]
        execute(connection, _insert_values(table, len(some)), list(chain.from_iterable(some)))


@cache
def _insert_arrays(table: Table) -> str:
    arrays = ["?::bytea[]" if c.type.python_type is bytes else "?::bigint[]" for c in table.columns]
    return f"{_insert_into(table)} SELECT * FROM unnest({', '.join(arrays)})"


@cache
def _insert_values(table: Table, count: int) -> str:
    row = f"({','.join('?' * len(table.columns))})"
    return f"{_insert_into(table)} VALUES {','.join([row] * count)}"


def _insert_into(table: Table) -> str:
    return f"INSERT INTO {table.name} ({', '.join(table.columns.keys())})"
