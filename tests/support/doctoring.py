"""Changing a database's rows behind the ledger's back."""

from contextlib import contextmanager

import zstandard
from sqlalchemy import MetaData

_ZSTD = b"\x28\xb5\x2f\xfd"


def stored_tables(database):
    """As the database has them, so that no column is missed, and no type of ours converts one."""
    with database.read() as connection:
        (found := MetaData()).reflect(connection)
    return found.tables


@contextmanager
def unguarded(database):
    """A transaction in which no trigger fires."""
    with database.write() as connection:
        run = connection.exec_driver_sql
        if connection.dialect.name == "postgresql":
            run("SET LOCAL session_replication_role = replica")
        else:
            for (name,) in run("SELECT name FROM sqlite_master WHERE type = 'trigger'").all():
                run(f"DROP TRIGGER {name}")
        yield connection


@contextmanager
def doctored(database, cells):
    """Each of `cells` is a column and a row of its table. They are put back afterwards."""
    changes = [
        (column, row, row | {column.name: _other(row[column.name])}) for column, row in cells
    ]
    _replace(database, changes)
    try:
        yield
    finally:
        _replace(database, [(column, new, old) for column, old, new in changes])


def rows_of(database, table):
    with database.read() as connection:
        found = connection.execute(table.select().order_by(*table.primary_key))
        return [row._asdict() for row in found]


def _replace(database, changes):
    with unguarded(database) as connection:
        for column, old, new in changes:
            key = {part.name: old[part.name] for part in column.table.primary_key}
            change = column.table.update().filter_by(**key).values({column: new[column.name]})
            assert connection.execute(change).rowcount == 1


def _other(value):
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1_000_000
    if value is None:
        return "1"
    if isinstance(value, str):
        return _other(value.encode()).decode()
    if value.startswith(_ZSTD):  # with a true checksum, or it would be merely unreadable
        return zstandard.compress(_other(zstandard.decompress(value)))
    # The first digit, where there is one, so that what was well formed stays so.
    at = next((at for at, byte in enumerate(value) if byte in b"234567"), 0)
    return value[:at] + bytes([value[at] ^ 1]) + value[at + 1 :] if value else b"1"
