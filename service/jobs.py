"""What lets a job act once among replicas, and go on in another if its own is lost."""

from sqlalchemy import Connection, delete, insert, select

from medledger.schemas.canonical import Document
from medledger.service.core import Service
from medledger.service.tables import jobs
from medledger.standards.instants import Instant


def claim(service: Service, name: str, interval: int) -> bool:
    """True for one process in each interval. A claim needs no release: it ends by itself."""

    def is_due(connection: Connection) -> bool:
        due, now = _row(connection, name)[0], service.clock.now()
        return not now < due <= now + interval  # a later one was set by a wrong clock

    with service.database.read() as connection:
        if not is_due(connection):
            return False
    with service.database.write() as connection:
        if is_free := is_due(connection):
            # A little early, or a lone process that looks once an interval would miss every other.
            due = service.clock.now() + interval * 9 // 10
            _save(connection, name, due, state_of(connection, name))
    return is_free


def state_of(connection: Connection, name: str) -> Document:
    return _row(connection, name)[1]


def save_state(connection: Connection, name: str, state: Document) -> None:
    _save(connection, name, _row(connection, name)[0], state)


def _row(connection: Connection, name: str) -> tuple[Instant, Document]:
    row = connection.execute(select(jobs).filter_by(name=name)).first()
    return (row.due, row.state) if row else (0, {})


def _save(connection: Connection, name: str, due: Instant, state: Document) -> None:
    connection.execute(delete(jobs).filter_by(name=name))
    connection.execute(insert(jobs), {"name": name, "due": due, "state": state})
