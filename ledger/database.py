"""SQLite and PostgreSQL behind one pair of transactions: a snapshot, and the one writer's turn."""

import fcntl
import os
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, Engine, Table, create_engine, event, exc, inspect, make_url

from medledger.schemas.refusals import ConflictError, DamagedError, InvalidError, UnavailableError

REVISION = "0001"

# The number is "medledgr" in ASCII. A server may turn synchronous_commit off, but not for us.
_POSTGRES_TURN = (
    "SELECT pg_advisory_xact_lock(7882817139502245746),"
    " CASE current_setting('synchronous_commit')"
    " WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
_PRAGMAS = (
    *("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=ON"),
    *("wal_autocheckpoint=8192", "cache_size=-16384"),  # 32 MiB of WAL; 16 MiB of cache
)
_ROWS_PER_INSERT = 128


class Database:
    def __init__(self, url: str | URL) -> None:
        self.url = parse_url(url)
        self._is_sqlite = self.url.get_backend_name() == "sqlite"
        if self._is_sqlite:
            self._engine = self._snapshots = _sqlite_engine(self.url)
        else:
            self._engine = _postgres_engine(self.url)
            self._snapshots = self._engine.execution_options(isolation_level="REPEATABLE READ")

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent snapshot, which blocks no writer."""
        with self._outages(), self._snapshots.connect() as connection:
            if self._is_sqlite:
                execute(connection, "BEGIN")
            yield connection

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """The write lock, across all processes. The commit is durable when the block ends."""
        with self._outages(), self._file_lock(), self._engine.begin() as connection:
            execute(connection, "BEGIN IMMEDIATE" if self._is_sqlite else _POSTGRES_TURN)
            yield connection

    def revision(self) -> str | None:
        if self._is_sqlite and not Path(str(self.url.database)).exists():
            return None  # to connect would create it
        with self.read() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def migrate(self) -> None:
        if (found := self.revision()) == REVISION:
            return
        if found and found > REVISION:
            raise ConflictError(f"the database is at revision {found}: upgrade medledger")
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "medledger:migrations")
        with self.write() as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")

    def purge(self, rewritten: Collection[str] = ()) -> bool:
        """Rid the files of what was erased. False if a long reader still holds on to old rows.

        Freed space keeps copies of rows that were moved, so `rewritten` names tables to copy anew.
        """
        with self._outages(), self._file_lock(), self._engine.connect() as connection:
            run = connection.exec_driver_sql
            if self._is_sqlite:
                if rewritten:
                    run("VACUUM")
                return not run("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if rewritten:
                run(f"VACUUM (FULL, ANALYZE) {', '.join(rewritten)}")
                run("VACUUM FULL pg_statistic")  # it held samples of their values
            return True

    def close(self) -> None:
        # Closing the last SQLite connection checkpoints the WAL, so it too needs the lock.
        with self._file_lock():
            self._engine.dispose()

    @contextmanager
    def _outages(self) -> Iterator[None]:
        driver = self._engine.dialect.loaded_dbapi
        try:
            yield
        except (exc.OperationalError, exc.InterfaceError, driver.OperationalError) as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]
            raise UnavailableError(f"the database failed: {cause}") from error
        except exc.TimeoutError as error:
            raise UnavailableError("every connection to the database is busy") from error
        except (exc.DatabaseError, driver.DatabaseError) as error:
            fault = getattr(error, "orig", error)
            # SQLite's word for a corrupt file, and PostgreSQL's for a missing table.
            if type(fault) is driver.DatabaseError or getattr(fault, "sqlstate", "") == "42P01":
                cause = str(fault).partition("\n")[0]
                raise DamagedError(f"the database is damaged: {cause}") from error
            raise

    @contextmanager
    def _file_lock(self) -> Iterator[None]:
        """Before SQLite 3.51.3, a write that races another connection's WAL checkpoint can be lost.

        Checkpoints run inside commits, so one lock around every write covers both.
        """
        if not self._is_sqlite:
            yield
            return
        descriptor = os.open(f"{self.url.database}.lock", os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def parse_url(url: str | URL) -> URL:
    try:
        parsed = make_url(url)
    except (exc.ArgumentError, ValueError):
        parsed = URL.create("unreadable")
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise InvalidError("must be sqlite:///FILE or postgresql://HOST/NAME", field="database")
    return parsed


def execute(connection: Connection, statement: str, values: Sequence[Any] = ()) -> list[Any]:
    """Run SQL with `?` marks on the driver itself, in the connection's transaction.

    Only for the few statements that every commit and proof runs: Core would triple their cost.
    """
    if not connection.in_transaction():
        connection.begin()
    driver: Any = connection.connection.driver_connection
    if connection.dialect.name == "postgresql":
        statement = statement.replace("?", "%b")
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
    """Insert integers and bytes, in the table's column order, with as few statements as may be.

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


def _sqlite_engine(url: URL) -> Engine:
    # The driver's own transactions begin too late, which forks a chain.
    arguments = {"isolation_level": None, "timeout": 30, "cached_statements": 1024}
    pool = {"pool_size": 16, "max_overflow": -1, "pool_use_lifo": True}
    engine = create_engine(url, connect_args=arguments, hide_parameters=True, **pool)

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: object) -> None:
        for pragma in _PRAGMAS:
            connection.execute(f"PRAGMA {pragma}")

    return engine


def _postgres_engine(url: URL) -> Engine:
    try:
        # READ COMMITTED, whatever the server's default: a writer must see the commit it waited for.
        return create_engine(
            url,
            connect_args={"connect_timeout": 10},
            isolation_level="READ COMMITTED",
            hide_parameters=True,
        )
    except ImportError:
        raise InvalidError("PostgreSQL needs the `postgres` extra", field="database") from None
