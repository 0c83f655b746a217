"""The expiry job. What is due is read under the write lock, so each passport is retired once."""

from sqlalchemy import Connection

from medledger.ledger.events import Drafts
from medledger.projections.passports import Standing, expiries_due
from medledger.projections.qualifications import suspensions_due
from medledger.schemas.canonical import Document
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Writer
from medledger.standards.instants import Instant, format_instant


def expire(service: Service, caller: Caller, *, dry_run: bool = False) -> Document:
    """It also suspends each passport whose qualification has ended."""
    with service.read() as store:
        reading = service.read_clock(store)
        reading.require()
        due = _listed(expiries_due(store.connection, store.size, reading.now), reading.now)
        unqualified = _suspensions(store.connection, store.size, reading.now)
    if (due or unqualified) and not dry_run:
        due, unqualified = service.run(caller, _retire, len(due) + len(unqualified))
    return {"dry_run": dry_run, "count": len(due), "passports": due, "suspended": unqualified}


def _retire(writer: Writer) -> tuple[list[Document], list[Document]]:
    now = writer.turn.now
    if due := expiries_due(writer.connection, writer.turn.size, now):
        writer.append(Drafts("passport.expired", [one.expiry_event(now) for one in due]))
    unqualified = _suspensions(writer.connection, writer.turn.size, now)
    for one in unqualified:
        writer.record("passport.disqualified", {k: v for k, v in one.items() if k != "passport_id"})
    return _listed(due, now), unqualified


def _suspensions(connection: Connection, size: int, now: Instant) -> list[Document]:
    return [
        {"sha256": one.sha256, "passport_id": one.passport_id, "effective_utc": format_instant(now)}
        | {"reason": f"its qualification {ended[:12]} has ended, and it must be requalified"}
        for one, ended in suspensions_due(connection, size, now)
    ]


def _listed(due: list[Standing], now: Instant) -> list[Document]:
    return [one.expiry_event(now) | {"passport_id": one.passport_id} for one in due]
