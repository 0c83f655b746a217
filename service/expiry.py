"""The expiry job. What is due is read under the write lock, so each passport is retired once."""

from medledger.ledger.events import Drafts
from medledger.projections.passports import DATE_REACHED, Standing, past_their_date
from medledger.schemas.canonical import Document
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Writer
from medledger.standards.instants import format_instant


def expire(service: Service, caller: Caller, *, dry_run: bool = False) -> Document:
    with service.read() as store:
        reading = service.read_clock(store)
        reading.require()
        due = past_their_date(store.connection, store.size, reading.now)
    if due and not dry_run:
        due = service.run(caller, _retire, len(due))
    listed = [
        {"sha256": p.sha256, "passport_id": p.passport_id, "expiry_utc": format_instant(p.expiry)}
        for p in due
    ]
    return {"dry_run": dry_run, "count": len(listed), "passports": listed}


def _retire(writer: Writer) -> list[Standing]:
    due = past_their_date(writer.connection, writer.turn.size, writer.turn.now)
    changes = [
        {"sha256": p.sha256, "reason": DATE_REACHED, "effective_utc": format_instant(p.expiry)}
        for p in due
    ]
    if changes:
        writer.append(Drafts("passport.expired", changes))
    return due
