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
    driver: Any = connection.connection.dbapi_connection
    if connection.dialect.name == "sqlite":
        rows: list[Any] = driver.execute(statement, values).fetchall()
        return rows
    # As text, bytes would come in hex.
    cursor = driver.execute(statement.replace("?", "%b"), values, binary=True)
    return [] if cursor.rownumber is None else list(cursor.fetchall())


def select_among(connection: Connection, table: Table, keys: Collection[Any]) -> list[Any]:
    """The rows whose first column holds one of `keys`."""
    if connection.dialect.name == "postgresql":
        return execute(connection, f"{_select_by_first(table)} = ANY(?)", [list(keys)])
    marks = ",".join("?" * len(keys))
    return execute(connection, f"{_select_by_first(table)} IN ({marks})", list(keys))


def insert_rows(connection: Connection, table: Table, rows: Sequence[tuple[Any, ...]]) -> None:
    """Insert values as they are stored, in column order: integers and bytes, or one row of any.

    `executemany` would give up the GIL for each row, and wait to get it back.
    """
    if len(rows) == 1:
        execute(connection, _insert_values(table, 1), rows[0])
    elif rows and connection.dialect.name == "postgresql":
        columns = list(map(list, zip(*rows, strict=True)))
        execute(connection, _insert_arrays(table), columns)
    else:
        for start in range(0, len(rows), _ROWS_PER_INSERT):
            some = rows[start : start + _ROWS_PER_INSERT]
            execute(connection, _insert_values(table, len(some)), list(chain.from_iterable(some)))


@cache
def _select_by_first(table: Table) -> str:
    names = table.columns.keys()
    return f"SELECT {', '.join(names)} FROM {table.name} WHERE {names[0]}"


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
