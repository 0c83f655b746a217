"""What was erased and what stands in for it; retention; and legal holds."""

from collections.abc import Iterable

from sqlalchemy import Connection, insert, select

from medledger.ledger.events import Event
from medledger.ledger.proofs.entry import ERASED, payload_of
from medledger.ledger.store import FAR
from medledger.projections.facts import Fact, about_any, facts, facts_on
from medledger.projections.retries import retry_key
from medledger.projections.tables import erasures, passports
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError
from medledger.standards.erasure import spans_of, stand_in


def on_payload_erased(connection: Connection, event: Event) -> None:
    row = {name: event.payload[name] for name in ("target", "kept")}
    connection.execute(insert(erasures), row | {"seq": event.seq})


def erased_at(connection: Connection, target: int) -> int | None:
    seq: int | None = connection.scalar(select(erasures.c.seq).filter_by(target=target))
    return seq


def payload_or_stand_in(connection: Connection, seq: int, line: bytes) -> Document:
    if line != ERASED:
        return payload_of(line)
    if kept := connection.scalar(select(erasures.c.kept).filter_by(target=seq)):
        return dict(kept)
    raise DamagedError(f"the payload of entry {seq} is gone, with no event to say so")


def kept_of(connection: Connection, actor: str, payload: Document) -> Document:
    """A passport's id is kept only if it is a real one's: any other could be what was pasted."""
    kept = stand_in(payload)
    if named := payload.get("decision", {}).get("passport_id"):
        known = select(passports.c.passport_id).filter_by(passport_id=named).limit(1)
        kept["decision"]["passport_id"] = connection.scalar(known)
    if retry := payload.get("retry"):
        digest = retry_key(actor, retry["key"]).hex()
        kept["retry"] = {"key_digest": digest, "count": retry["count"], "sha256": retry["sha256"]}
    return kept


def holds(connection: Connection, size: int) -> list[Fact]:
    """Those in force."""
    last = {fact.about: fact for fact in facts(connection, size, "hold.placed", "hold.released")}
    return [fact for fact in last.values() if fact.type == "hold.placed"]


def held_spans(hold: Fact) -> list[range]:
    return spans_of(hold.payload) if "spans" in hold.payload else [range(-FAR, FAR)]


def retention_days(connection: Connection, size: int) -> int | None:
    """A recovery ends it, since a hold may be among what was lost."""
    since = max((fact.seq for fact in facts(connection, size, "ledger.created")), default=0)
    asked = {
        fact.seq: fact for fact in facts(connection, size, "erasure.requested", about="retention")
    }
    approvals = about_any(connection, size, "erasure.approved", asked)
    approved = [(fact.seq, request) for request, fact in approvals.items() if fact.seq > since]
    return asked[max(approved)[1]].payload["days"] if approved else None


def erased_attachments(connection: Connection, size: int) -> Iterable[range]:
    return (
        span
        for fact in facts(connection, size, "attachment.erased")
        for span in spans_of(fact.payload)
    )


def list_requests(view: View, page: Page, *, only_waiting: bool = False) -> Document:
    without = "erasure.approved" if only_waiting else None
    found = facts_on(view, page, "erasure.requested", without=without)
    approvals = about_any(view.connection, view.size, "erasure.approved", (f.seq for f in found))

    def describe(request: Fact) -> Document:
        approval = approvals.get(request.seq)
        return request.describe() | {"approval": approval and approval.describe()}

    return view.page_of("erasures", found, page, describe)


def terms(view: View) -> Document:
    return {
        "holds": [hold.describe() for hold in holds(view.connection, view.size)],
        "retention_days": retention_days(view.connection, view.size),
    }


def list_erasures(view: View, page: Page) -> Document:
    return list_requests(view, page) | terms(view)
