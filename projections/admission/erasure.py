"""An erasure takes two board members, or a retention period that two have set. A hold stops it."""

from sqlalchemy import select

from medledger.ledger.proofs.entry import Entry
from medledger.projections import erasures
from medledger.projections.admission.present import Admitted, Present
from medledger.projections.facts import Fact, fact_at, facts
from medledger.projections.tables import events
from medledger.schemas.canonical import Document
from medledger.schemas.limits import MAX_BATCH
from medledger.schemas.refusals import ConflictError, ForbiddenError, InvalidError, NotFoundError
from medledger.schemas.tool_events import FROM_FILES
from medledger.standards.erasure import ERASABLE, spans_of, without
from medledger.standards.instants import DAY


def request(present: Present, stated: Document) -> Admitted:
    _require_member(present)
    for same in present.facts("erasure.requested", stated["part"])[-1:]:
        if same.payload == stated and same.seq > 0:
            return same.seq
    spans = _spans(present, stated) if "spans" in stated else []
    if stated["part"] == "attachment":
        _require_whole_files(present, spans)
    if stated["part"] == "payload":
        if sum(map(len, spans)) > MAX_BATCH:
            raise InvalidError(f"may hold {MAX_BATCH:,} payloads at most", field="spans")
        for span in spans:
            other = select(events).where(
                events.c.seq.between(span[0], span[-1]), events.c.type.not_in(ERASABLE)
            )
            for row in present.connection.execute(other.limit(1)).all():
                rule = "only a decision or an evaluation can be erased"
                raise InvalidError(f"entry {row.seq} is a {row.type}; {rule}", field="spans")
    _require_unheld(present, spans)
    return stated


def approval(present: Present, stated: Document) -> Admitted:
    _require_member(present)
    asked = request_at(present, stated["request"])
    if earlier := present.latest("erasure.approved", str(asked.seq)):
        return earlier.seq
    if Entry.parse(present.entry_bytes(asked.seq)).actor == present.actor:
        raise ForbiddenError("a second board member must approve it, not the one who asked")
    _require_unheld(present, spans_of(asked.payload) if "spans" in asked.payload else [])
    return stated


def payload_erasure(present: Present, stated: Document) -> Admitted:
    _require_approved(present, stated, "payload", [range(stated["target"], stated["target"] + 1)])
    earlier = erasures.erased_at(present.connection, stated["target"])
    return stated if earlier is None else earlier


def attachment_erasure(present: Present, stated: Document) -> Admitted:
    spans = _spans(present, stated)
    if "request" in stated:
        _require_approved(present, stated, "attachment", spans)
        return stated
    days = erasures.retention_days(present.connection, present.size)
    newest = Entry.parse(present.entry_bytes(max(span[-1] for span in spans))).recorded
    if days is None or newest > present.now - days * DAY:
        raise ConflictError("neither two board members nor a retention period allow this erasure")
    _require_unheld(present, spans)
    return stated


def hold(present: Present, stated: Document) -> Admitted:
    for held in erasures.holds(present.connection, present.size):
        if held.about == stated["hold"]:
            if held.payload != stated:
                raise ConflictError(f"is in force since entry {held.seq}", field="hold")
            return held.seq
    if "spans" in stated:
        _require_whole_files(present, _spans(present, stated))
    return stated


def release(present: Present, stated: Document) -> Admitted:
    if any(
        held.about == stated["hold"] for held in erasures.holds(present.connection, present.size)
    ):
        return stated
    if earlier := present.latest("hold.released", stated["hold"]):
        return earlier.seq
    raise NotFoundError("no hold has this name", field="hold")


def request_at(present: Present, seq: int) -> Fact:
    if asked := fact_at(present.connection, present.size, "erasure.requested", seq):
        return asked
    raise NotFoundError(f"entry {seq} is not a request for an erasure", field="request")


def _require_whole_files(present: Present, spans: list[range]) -> None:
    """A tool's files are the attachments of the entries before its own."""
    for fact in facts(present.connection, present.size, *FROM_FILES):
        (parts,) = spans_of(fact.payload)
        whole = range(parts.start, fact.seq + 1)
        if without([whole], spans) != [whole] and without([parts], spans):
            reason = (
                f"the files of entry {fact.seq} are entries {parts[0]}-{parts[-1]}: name them all"
            )
            raise InvalidError(reason, field="spans")


def _require_member(present: Present) -> None:
    if present.role != "board":  # not even an admin
        raise ForbiddenError("an erasure takes two board members, each with a token of their own")


def _require_approved(present: Present, stated: Document, part: str, spans: list[range]) -> None:
    asked = request_at(present, stated["request"])
    is_approved = present.latest("erasure.approved", str(asked.seq)) and asked.about == part
    if not is_approved or without(spans, spans_of(asked.payload)):
        raise ConflictError("no second board member has approved this erasure")
    _require_unheld(present, spans)


def _require_unheld(present: Present, spans: list[range]) -> None:
    for held in erasures.holds(present.connection, present.size):
        if without(spans, erasures.held_spans(held)) != spans:
            raise ConflictError(
                f"the legal hold {held.about} (entry {held.seq}) stops this erasure"
            )


def _spans(present: Present, stated: Document) -> list[range]:
    spans = spans_of(stated)
    if not all(present.start <= span.start < span.stop <= present.size for span in spans):
        reason = f"must each rise, between {present.start} and {present.size - 1}"
        raise InvalidError(reason, field="spans")
    return spans
