"""SQLite, set up so that processes on one machine make one durable chain."""

import fcntl
import os
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from sqlalchemy import URL, Connection, create_engine, event

from medledger.ledger.statements import execute
from medledger.schemas.refusals import BusyError

_PATIENCE = 30
_PRAGMAS = (
    *("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON", "secure_delete=ON"),
    *("wal_autocheckpoint=2048", "cache_size=-16384"),  # 8 MiB of WAL; 16 MiB of cache
)


class Sqlite:
    def __init__(self, url: URL) -> None:
        self._lock_path = f"{url.database}.lock"
        # The driver's own transactions begin too late, which forks a chain.
        arguments = {"isolation_level": None, "timeout": _PATIENCE, "cached_statements": 1024}
        pool = {"pool_size": 16, "max_overflow": -1, "pool_use_lifo": True}
        self.engine = create_engine(url, connect_args=arguments, hide_parameters=True, **pool)
        event.listen(self.engine, "connect", _configure)
        self._writer: Connection | None = None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self.engine.connect() as connection:
            execute(connection, "BEGIN")
            yield connection

    @contextmanager
    def write(self, at_leisure: bool, wait: bool) -> Iterator[Connection]:
        with self._file_lock(wait):
            # The lock makes it ours, and one connection's cache outlasts its own commits.
            connection = self._writer = self._writer or self.engine.connect()
            try:
                _begin(connection, _PATIENCE * 1000 if wait else 0)
                yield connection
                execute(connection, "COMMIT")  # Core's own transaction stays open: it costs more
            except BaseException:
                connection.rollback()
                raise

    def await_standby(self, snapshot: Connection) -> None:
        """There is none."""

    def require_settled(self) -> None:
        """It never fails over."""

    def prepare_tables(self, connection: Connection) -> None:
        """It keeps no samples of their values."""

    def purge(self, rewritten: Collection[str]) -> bool:
        with self._file_lock(), self.engine.connect() as connection:
            if rewritten:
                connection.exec_driver_sql("VACUUM")
            return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()

    def close(self) -> None:
        # Closing the last connection checkpoints the WAL, so it too needs the lock.
        with self._file_lock():
            if self._writer:
                self._writer.close()
            self._writer = None
            self.engine.dispose()

    def is_damage(self, fault: Exception) -> bool:
        return type(fault) is sqlite3.DatabaseError

    def advice_on(self, fault: Exception) -> str | None:
        is_dropped = str(fault).startswith("no such table")
        return "If that is a projection, run `medledger rebuild`" if is_dropped else None

    @contextmanager
    def _file_lock(self, wait: bool = True) -> Iterator[None]:
        """Before SQLite 3.51.3, a write that races another connection's WAL checkpoint can be lost.

        Checkpoints run inside commits, so one lock around every write covers both.
        """
        descriptor = os.open(self._lock_path, os.O_CREAT | os.O_RDONLY, 0o600)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            except BlockingIOError:
                raise BusyError("another process is writing") from None
            yield
        finally:
            os.close(descriptor)


def _begin(connection: Connection, patience: int) -> None:
    """Another program, which knows nothing of the file lock, may be writing."""
    if patience != connection.info.get("patience"):
        execute(connection, f"PRAGMA busy_timeout={patience}")
        connection.info["patience"] = patience
    try:
        execute(connection, "BEGIN IMMEDIATE")
    except sqlite3.OperationalError as error:
        if patience:
            raise
        raise BusyError(str(error)) from None


def _configure(connection: sqlite3.Connection, _: object) -> None:
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
