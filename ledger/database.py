"""SQLite and PostgreSQL behind one pair of transactions: a snapshot, and the one writer's turn."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from sqlalchemy import URL, Connection, exc, inspect, make_url

from medledger.ledger.sqlite import Sqlite
from medledger.schemas.refusals import (
    ConflictError,
    DamagedError,
    InvalidError,
    NotFoundError,
    UnavailableError,
)

if TYPE_CHECKING:
    from medledger.ledger.postgres import Postgres

REVISION = "0001"

# libpq's way to name several servers, which SQLAlchemy spells otherwise.
_SEVERAL_HOSTS = re.compile(r"(postgres[^/]*://(?:[^/]*@)?+)([^/@]*,[^/@?]*)(.*)")


class Database:
    def __init__(self, url: str | URL, *, for_reading: bool = False) -> None:
        """One that is only `for_reading` may be a standby."""
        self.url = parse_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._backend = Sqlite(self.url) if self.is_sqlite else _postgres(self.url, for_reading)
        self._outages = _Outages(self._backend)

    def __str__(self) -> str:
        plain = self.url.set(drivername=self.url.get_backend_name())
        return plain.difference_update_query(["password", "sslpassword"]).render_as_string()

    @contextmanager
    def read(self) -> Iterator[Connection]:
        """One consistent snapshot, which blocks no writer."""
        with self._outages, self._backend.read() as connection:
            yield connection

    @contextmanager
    def write(self, *, at_leisure: bool = False, wait: bool = True) -> Iterator[Connection]:
        """The write lock, across all processes. The commit is durable when the block ends.

        So is all that it read. A holder that falls silent loses the lock, unless `at_leisure`.
        One that will not `wait`, for the lock or for a network, gets BusyError.
        """
        with self._outages, self._backend.write(at_leisure, wait) as connection:
            yield connection

    def await_standby(self, snapshot: Connection) -> None:
        """End a snapshot once no failover can undo what it saw."""
        self._backend.await_standby(snapshot)

    def require_settled(self) -> None:
        """Just after a failover, replicas that saw lost commits get time to say so."""
        with self._outages:
            self._backend.require_settled()

    def revision(self) -> str | None:
        if self.is_sqlite and not Path(str(self.url.database)).exists():
            return None  # to connect would create it
        with self.read() as connection:
            if not inspect(connection).has_table("alembic_version"):
                return None
            return connection.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()

    def require_ledger(self) -> None:
        if self.revision() is None:
            raise NotFoundError(f"{self} holds no ledger: was it moved, or never restored?")

    def migrate(self) -> None:
        if (found := self.revision()) == REVISION:
            return
        if found and found > REVISION:
            raise ConflictError(objection_to(found))
        from alembic import command, config  # slow to import, and seldom needed

        settings = config.Config()
        settings.set_main_option("script_location", "medledger:migrations")
        with self.write(at_leisure=True) as connection:
            settings.attributes["connection"] = connection
            command.upgrade(settings, "head")
            self.prepare_tables(connection)

    def prepare_tables(self, connection: Connection) -> None:
        """After any table was created."""
        self._backend.prepare_tables(connection)

    def purge(self, rewritten: Collection[str] = ()) -> bool:
        """Rid the files of what was erased. False if a long reader still holds on to old rows.

        Freed space keeps copies of rows that were moved, so `rewritten` names tables to copy anew.
        """
        with self._outages:
            return self._backend.purge(rewritten)

    def close(self) -> None:
        self._backend.close()


class _Outages:
    """Words a driver's error as a refusal. A generator would cost each commit more."""

    def __init__(self, backend: "Sqlite | Postgres") -> None:
        self._backend = backend

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            return
        if isinstance(error, exc.TimeoutError):
            raise UnavailableError("every connection to the database is busy") from error
        driver = self._backend.engine.dialect.loaded_dbapi
        if not isinstance(error, exc.DBAPIError | driver.Error):
            return
        fault = getattr(error, "orig", error)
        cause = str(fault).partition("\n")[0]
        if self._backend.is_damage(fault):
            cure = "If that is a projection, run `medledger rebuild`"
            raise DamagedError(f"the database is damaged: {cause}. {cure}") from error
        if advice := self._backend.advice_on(fault):
            raise UnavailableError(f"the database failed: {cause}. {advice}") from error
        if isinstance(fault, driver.OperationalError | driver.InterfaceError):
            raise UnavailableError(f"the database failed: {cause}") from error


# In place of a revision, in a database that `migrate-store` has copied.
MOVED = "moved"


def objection_to(revision: str) -> str:
    if revision == MOVED:
        cure = "If that was cut off, run it again"
        return f"the ledger was moved out of this database by `medledger migrate-store`. {cure}"
    return f"the database is at revision {revision}, and this is {REVISION}: upgrade medledger"


def parse_url(url: str | URL) -> URL:
    try:
        parsed = _with_several_hosts(url) or make_url(url)
    except (exc.ArgumentError, ValueError):
        parsed = URL.create("unreadable")
    if isinstance(url, str) and re.match(r"[^/]*://[^/]*:[^/]*@[^/]*@", url):
        raise InvalidError("in a password, write @ as %40", field="database")
    if parsed.get_backend_name() in ("postgres", "postgresql"):
        return parsed.set(drivername="postgresql+psycopg")
    if parsed.get_backend_name() != "sqlite" or parsed.database in (None, "", ":memory:"):
        raise InvalidError("must be sqlite:///FILE or postgresql://HOST/NAME", field="database")
    return parsed


def _with_several_hosts(url: str | URL) -> URL | None:
    if not (isinstance(url, str) and (parts := _SEVERAL_HOSTS.fullmatch(url))):
        return None
    servers = [make_url(f"postgresql://{server}") for server in parts[2].split(",")]
    named = [f"{server.host}" for server in servers], [f"{s.port or 5432}" for s in servers]
    query = dict(zip(("host", "port"), map(",".join, named), strict=True))
    return make_url(parts[1] + parts[3]).update_query_dict(query)


def _postgres(url: URL, for_reading: bool) -> "Postgres":
    try:
        from medledger.ledger.postgres import Postgres
    except ImportError:
        raise InvalidError("PostgreSQL needs the `postgres` extra", field="database") from None
    return Postgres(url, for_reading)
