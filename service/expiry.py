"""The expiry job. What is due is read under the write lock, so each passport is retired once."""

from medledger.ledger.events import Drafts
from medledger.projections.passports import Standing, expiries_due
from medledger.schemas.canonical import Document
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Writer
from medledger.standards.instants import Instant


def expire(service: Service, caller: Caller, *, dry_run: bool = False) -> Document:
    with service.read() as store:
        reading = service.read_clock(store)
        reading.require()
        due = _listed(expiries_due(store.connection, store.size, reading.now), reading.now)
    if due and not dry_run:
        due = service.run(caller, _retire, len(due))
    return {"dry_run": dry_run, "count": len(due), "passports": due}


def _retire(writer: Writer) -> list[Document]:
    now = writer.turn.now
    if due := expiries_due(writer.connection, writer.turn.size, now):
        writer.append(Drafts("passport.expired", [one.expiry_event(now) for one in due]))
    return _listed(due, now)


def _listed(due: list[Standing], now: Instant) -> list[Document]:
    return [one.expiry_event(now) | {"passport_id": one.passport_id} for one in due]
