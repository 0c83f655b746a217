"""Which processes serve this ledger, here and on other machines."""

import socket
from importlib.metadata import version

from sqlalchemy import Connection, delete, insert, select

from medledger.ledger import disk
from medledger.ledger.statements import execute
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError
from medledger.schemas.text import printable
from medledger.service.core import Service
from medledger.service.tables import replicas
from medledger.standards.instants import SECOND, Instant

# Longer than a process waits for the write lock, which it needs to be heard.
_SILENCE = 15 * SECOND
VERSION = version("medledger")


def announce(service: Service, process: str) -> None:
    keys = [str(signer.verifier) for signer in service.keys.reload()]
    about = {"name": name_of(service), "version": VERSION, "keys": keys}
    with service.database.write() as connection:
        now = database_time(connection)
        gone = (replicas.c.id == process) | (replicas.c.heard < now - 4 * _SILENCE)
        connection.execute(delete(replicas).where(gone))
        connection.execute(insert(replicas), {"id": process, "heard": now, "about": about})


def withdraw(service: Service, process: str) -> None:
    with service.database.write() as connection:
        connection.execute(delete(replicas).filter_by(id=process))


def elsewhere(service: Service, connection: Connection) -> list[Document]:
    """Those that serve from another folder or machine, each once. SQLite has none."""
    if service.database.is_sqlite:
        return []
    live = select(replicas.c.about).where(replicas.c.heard > database_time(connection) - _SILENCE)
    found = {one["name"]: one for one in connection.scalars(live.order_by(replicas.c.heard))}
    return [found[name] for name in sorted(found.keys() - {name_of(service)})]


def serving(service: Service) -> list[str]:
    """The names of all that serve now."""
    with service.database.read() as connection:
        names = [one["name"] for one in elsewhere(service, connection)]
    if (free := disk.lock(service.folder.scheduler_lock)) is None:
        return [name_of(service), *names]
    free.close()
    return names


def require_stopped(service: Service) -> None:
    if names := serving(service):
        raise ConflictError(f"stop `medledger serve` first, at {', '.join(names)}")


def name_of(service: Service) -> str:
    return printable(f"{socket.gethostname()}:{service.folder.path.resolve()}")


def database_time(connection: Connection) -> Instant:
    """The one clock that all replicas can read."""
    query = "SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
    now: Instant = execute(connection, query)[0][0]
    return now
