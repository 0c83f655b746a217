"""Projecting stored events again, in place: for whoever holds the write lock, or a scratch file."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Connection, delete, exc, select

from medledger.ledger.events import Event, Run
from medledger.ledger.store import Store
from medledger.ledger.turn import Turn
from medledger.projections import tables
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.outlines import Outline
from medledger.projections.projector import Projections, project
from medledger.projections.replay import replay, replay_outlined, shifted
from medledger.projections.tables import PROJECTIONS
from medledger.schemas.events import EVENTS
from medledger.schemas.refusals import DamagedError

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


def project_all(store: Store, target: Connection) -> None:
    PROJECTIONS.create_all(target)
    for table in PROJECTIONS.sorted_tables:
        target.execute(delete(table))
    _project(replay_outlined(store), target)


def project_from(start: int, store: Store, target: Connection) -> None:
    _project(replay(store, start), target)


def _project(tiles: Iterable[Sequence[Run | Outline]], target: Connection) -> None:
    projections = Projections()
    for runs in tiles:
        projections.begin(target)
        for run in runs:
            try:
                projections.apply(run)
            except exc.IntegrityError:
                raise DamagedError(
                    f"entry {run.positions[0]} contradicts those before it"
                ) from None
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
