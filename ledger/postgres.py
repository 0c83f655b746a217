"""PostgreSQL, alone or replicated, directly or through a pooler in transaction mode.

A commit can be visible before a synchronous standby has it: when its wait was cancelled, or the
primary restarted. So whatever is about to leave the process first commits a little WAL of its own,
which reaches the standby only after all that it saw. Nothing is kept in a session.
"""

import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors
from sqlalchemy import URL, Connection, Engine, create_engine, event

from medledger.ledger.statements import execute
from medledger.schemas.refusals import BusyError, UnavailableError

# In seconds. A frozen replica loses the lock before those that wait for it give up.
_SILENCE, _LOCK_WAIT, _TURN_WAIT, _COMMIT_WAIT = 10, 12, 15, 10
SETTLING = 3
# A standby tells the primary of its oldest snapshot every ten seconds.
_OLD_SNAPSHOTS_WAIT = 12

# libpq's own defaults wait for hours on a server that has vanished. The URL can override these.
_CONNECTING = {
    "application_name": "medledger",
    "connect_timeout": "3",
    "keepalives_idle": "4",
    "keepalives_interval": "2",
    "keepalives_count": "3",
    "tcp_user_timeout": "10000",
}
# A commit that wrote no WAL would not wait. A server may turn the wait off, but not for us.
_DURABLY = """
    CASE WHEN current_setting('synchronous_commit') NOT IN ('on', 'remote_apply')
        THEN set_config('synchronous_commit', 'on', true) END,
    CASE WHEN current_setting('synchronous_standby_names') <> ''
        THEN set_config('client_min_messages', 'warning', true)
            || pg_logical_emit_message(true, 'medledger', ''::text) END"""
# The lock's number is "medledgr" in ASCII. A WAL file's name begins with its timeline.
_TURN = f"""SELECT
    current_setting('fsync'), current_setting('full_page_writes'),
    left(pg_walfile_name(pg_current_wal_lsn()), 8),
    set_config('idle_in_transaction_session_timeout', ?, true),
    set_config('lock_timeout', '{_LOCK_WAIT}s', true),
    pg_advisory_xact_lock(7882817139502245746), {_DURABLY}"""
_NOW = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint"
_MEET_TIMELINE = f"INSERT INTO timelines VALUES (?, {_NOW}) ON CONFLICT DO NOTHING"
_IS_NEW_TIMELINE = f"""SELECT 1 FROM timelines WHERE name = ?
    AND abs({_NOW} - first_seen) < {SETTLING * 1000} AND (SELECT count(*) > 1 FROM timelines)"""
_SAMPLED = """SELECT attrelid::regclass::text, quote_ident(attname)
    FROM pg_attribute JOIN pg_class ON oid = attrelid
    WHERE (relnamespace, relowner) = (
        SELECT relnamespace, relowner FROM pg_class WHERE oid = 'head'::regclass
    ) AND relkind = 'r' AND atttypid = 'bytea'::regtype AND attstattarget IS DISTINCT FROM 0"""
_NEXT_TRANSACTION = "SELECT pg_snapshot_xmax(pg_current_snapshot())::xid::text"
_OLD_SNAPSHOTS = """SELECT FROM (
    SELECT backend_xmin FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND usesysid IS NOT NULL
        AND coalesce(datname, current_database()) = current_database()
    UNION ALL SELECT xmin FROM pg_replication_slots
) AS held (oldest) WHERE age(oldest) > age(?::text::xid)"""


class Postgres:
    def __init__(self, url: URL, for_reading: bool) -> None:
        wanted = {"target_session_attrs": "standby" if for_reading else "read-write"}
        url = url.set(query=_CONNECTING | wanted | dict(url.query))
        # Two pools, so that no crowd of readers can keep the writer from a connection. It is
        # READ COMMITTED whatever the server's default: it must see the commit that it waited for.
        self.engine = _engine(url, "READ COMMITTED", 2, for_reading)
        self._snapshots = _engine(url, "REPEATABLE READ", 8, for_reading)
        self._timeline = self._settled = ""

    def read(self) -> Connection:
        return self._snapshots.connect()

    @contextmanager
    def write(self, at_leisure: bool, wait: bool) -> Iterator[Connection]:
        if not wait:
            raise BusyError("the database is across a network")
        with self.engine.begin() as connection:
            driver: Any = connection.connection.driver_connection
            with driver.within(_TURN_WAIT, "the write lock"):
                (row,) = execute(connection, _TURN, ["0" if at_leisure else f"{_SILENCE}s"])
            for name, value in zip(("fsync", "full_page_writes"), row, strict=False):
                if value != "on":
                    raise UnavailableError(
                        f"PostgreSQL has `{name}` off, so a power cut could lose or damage commits."
                        " Turn it on"
                    )
            self._timeline = row[2]
            yield connection

    def await_standby(self, snapshot: Connection) -> None:
        execute(snapshot, f"SELECT {_DURABLY}")
        snapshot.commit()

    def require_settled(self) -> None:
        if (timeline := self._timeline) == self._settled:
            return
        with self.engine.begin() as connection:  # of its own, since the caller's may be undone
            execute(connection, _MEET_TIMELINE, [timeline])
            is_new = execute(connection, _IS_NEW_TIMELINE, [timeline])
        if is_new:
            raise UnavailableError("the database has just failed over, and is being checked")
        self._settled = timeline

    def prepare_tables(self, connection: Connection) -> None:
        """The planner's statistics would hold users' text, where no erasure reaches it."""
        for table, column in execute(connection, _SAMPLED):
            execute(connection, f"ALTER TABLE {table} ALTER COLUMN {column} SET STATISTICS 0")

    def purge(self, rewritten: Collection[str]) -> bool:
        if not rewritten:
            return True
        is_let_go = self._outlast_snapshots()
        for table in rewritten:
            with self.engine.begin() as connection:
                execute(connection, "SELECT rewrite_table(?)", [table])
        return is_let_go

    def close(self) -> None:
        self.engine.dispose()
        self._snapshots.dispose()

    def is_damage(self, fault: Exception) -> bool:
        return isinstance(
            fault, errors.UndefinedTable | errors.DataCorrupted | errors.IndexCorrupted
        )

    def advice_on(self, fault: Exception) -> str | None:
        if isinstance(fault, errors.FeatureNotSupported | errors.ReadOnlySqlTransaction):
            self.close()  # the next connection may reach the primary
            return "It is a standby, and only the primary will do"
        if isinstance(fault, errors.InsufficientPrivilege):
            return (
                "A new ledger needs --owner, the URL of the role that owns the database. For one"
                " that exists, run `medledger migrate --owner URL`"
            )
        if isinstance(fault, errors.IdleInTransactionSessionTimeout):
            return "This process stood still while it held the write lock"
        return None

    def _outlast_snapshots(self) -> bool:
        """A copy of a table keeps each old row that any snapshot, here or on a standby, can see."""
        with self.read() as connection:
            ((now,),) = execute(connection, _NEXT_TRANSACTION)
        for _ in range(_OLD_SNAPSHOTS_WAIT * 10):
            with self.read() as connection:
                if not execute(connection, f"SELECT 1 WHERE EXISTS ({_OLD_SNAPSHOTS})", [now]):
                    return True
            time.sleep(0.1)
        return False


class _Driver(psycopg.Connection[Any]):
    """A commit that did not hear from the standby succeeds with a warning. Here it fails."""

    _deadline: float | None = None

    def commit(self) -> None:
        warnings: list[str | None] = []

        def heed(notice: errors.Diagnostic) -> None:
            warnings.append(notice.severity_nonlocalized)

        self.add_notice_handler(heed)
        try:
            with self.within(_COMMIT_WAIT, "the commit, which a synchronous standby may hold up,"):
                super().commit()
        finally:
            self.remove_notice_handler(heed)
        if "WARNING" in warnings:
            raise psycopg.OperationalError("no synchronous standby has confirmed the commit")

    @contextmanager
    def within(self, seconds: float, what: str) -> Iterator[None]:
        self._deadline = seconds
        try:
            yield
        except psycopg.OperationalError:
            if self.info.transaction_status != psycopg.pq.TransactionStatus.ACTIVE:
                raise
            with suppress(psycopg.Error):  # or the server would go on waiting, with the lock
                self.cancel_safe(timeout=2)
            self.pgconn.finish()
            raise psycopg.OperationalError(f"{what} took over {seconds} s") from None
        finally:
            self._deadline = None

    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        return super().wait(gen, interval, timeout or self._deadline)


def _engine(url: URL, isolation: str, size: int, for_reading: bool) -> Engine:
    pool = {"pool_size": size, "max_overflow": size, "pool_timeout": _TURN_WAIT}
    if for_reading:  # a standby that is promoted keeps its connections
        pool["pool_recycle"] = 60
    engine = create_engine(url, isolation_level=isolation, hide_parameters=True, **pool)

    @event.listens_for(engine, "do_connect")
    def connect(_: object, __: object, arguments: Any, options: Any) -> _Driver:
        driver = _Driver.connect(*arguments, **options)
        (pid,) = driver.execute("SELECT pg_backend_pid()", prepare=False).fetchall()[0]
        driver.rollback()
        # A pooler makes up the id. Behind it, a prepared statement's name could be another's.
        if pid != driver.info.backend_pid:
            driver.prepare_threshold = None
        # A standby refuses BEGIN READ WRITE, so no proxy can pass one off as the primary.
        driver.read_only = for_reading
        return driver

    return engine
