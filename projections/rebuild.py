"""Recreating the projections from the log, and proving that the live ones equal that."""

from collections.abc import Generator
from contextlib import closing
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import URL, Connection, Table, Text, collate, delete, inspect, select

from medledger.ledger.database import Database
from medledger.ledger.events import Event
from medledger.ledger.store import Store
from medledger.ledger.turn import Turn
from medledger.projections import tables
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.projector import Projections, project
from medledger.projections.replay import replay, shifted
from medledger.projections.tables import PROJECTIONS
from medledger.schemas.canonical import Document
from medledger.schemas.events import EVENTS

_NOT_EVIDENCE = (
    "operator.",
    "token.",
    "issuer.registered",
    "host.",
    "anchor.",
    "attachment.read",
    "attachment.stored",
)
_EVIDENCE_TABLES = (
    *(tables.facts, tables.documents, tables.policies, tables.erasures),
    *(tables.evaluations, tables.assessments, tables.heldout_results),
    *(tables.passports, tables.passport_changes, tables.passport_checks, tables.passport_grounds),
)


def rebuild(database: Database) -> Document:
    """One transaction: readers keep the old rows until it ends, and writers wait."""
    with database.write() as connection:
        store = Store(connection)
        project_all(store, connection)
        return {"entries": store.size - store.start}


def check(database: Database) -> Document:
    """Rebuild into a scratch file, and compare row by row. The ledger is only read."""
    with TemporaryDirectory() as folder, database.read() as live:
        url = URL.create("sqlite", database=str(Path(folder, "rebuilt.db")))
        with closing(Database(url)) as scratch, scratch.write() as rebuilt:
            store = Store(live)
            project_all(store, rebuilt)
            compared = (_difference(table, live, rebuilt) for table in PROJECTIONS.sorted_tables)
            differences = [found for found in compared if found]
        return {
            "entries": store.size - store.start,
            "equal": not differences,
            "differences": differences,
        }


def project_all(store: Store, target: Connection) -> None:
    PROJECTIONS.create_all(target)
    for table in PROJECTIONS.sorted_tables:
        target.execute(delete(table))
    projections = Projections()
    for runs in replay(store):
        projections.begin(target)
        for run in runs:
            projections.apply(run)
        projections.flush()


def project_evidence_anew(turn: Turn[Projections]) -> None:
    """After a result was erased: its text may have been copied into any row that rests on it."""
    connection, events = turn.store.connection, tables.events
    zeros = [zero for zero, _ in turn.store.logs()]
    of_evidence = events.c.type.in_([name for name in EVENTS if not name.startswith(_NOT_EVIDENCE)])
    found = []
    for row in connection.execute(select(events).where(of_evidence).order_by(events.c.seq)).all():
        payload = payload_or_stand_in(
            connection, row.seq, turn.lines(range(row.seq, row.seq + 1))[0]
        )
        payload = shifted(row.type, payload, max(zero for zero in zeros if zero <= row.seq))
        found.append(Event(row.seq, row.type, row.actor, row.recorded, payload))
    connection.execute(
        delete(tables.findings).where(
            tables.findings.c.seq.in_(select(events.c.seq).where(of_evidence))
        )
    )
    for table in _EVIDENCE_TABLES:
        connection.execute(delete(table))
    for event in found:
        project(connection, event)


def _difference(table: Table, live: Connection, rebuilt: Connection) -> str | None:
    if not inspect(live).has_table(table.name):
        return f"{table.name}: the table is missing"
    with closing(_rows(table, live)) as held, closing(_rows(table, rebuilt)) as due:
        for found, expected in zip_longest(held, due):
            if found != expected:
                return (
                    f"{table.name}: it holds {_shown(found)} where the log gives {_shown(expected)}"
                )
    return None


def _rows(table: Table, connection: Connection) -> Generator[Any, None, None]:
    by_bytes = "C" if connection.dialect.name == "postgresql" else "BINARY"
    order = [collate(c, by_bytes) if isinstance(c.type, Text) else c for c in table.primary_key]
    query = select(table).order_by(*order).execution_options(yield_per=5000)
    with connection.execute(query) as rows:
        yield from rows


def _shown(row: Any) -> str:
    return "no row" if row is None else str(row._asdict())[:600]
