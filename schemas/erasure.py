"""Erasing payloads and attachments, keeping attachments for a time, and legal holds."""

from medledger.schemas.shapes import INTEGER, NAME, REASON, closed_object, list_of, one_of, or_null
from medledger.schemas.validation import Schema

# Negative in a log that the ledger was recovered from.
SEQ = INTEGER | {"minimum": -(2**53), "maximum": 2**53}
# The first and the last position of each.
SPANS = list_of(list_of(SEQ, at_least=2) | {"maxItems": 2}, at_least=1) | {"maxItems": 10_000}

REQUEST = Schema(
    "Request for an erasure",
    closed_object(
        {"part": one_of("payload", "attachment", "retention"), "reason": REASON},
        {"spans": SPANS, "days": or_null(INTEGER | {"minimum": 1, "maximum": 36_500})},
    )
    | {
        "if": {"properties": {"part": one_of("retention")}},
        "then": {"required": ["days"], "properties": {"spans": False}},
        "else": {"required": ["spans"], "properties": {"days": False}},
    },
)
APPROVAL = Schema("Approval of an erasure", closed_object({"request": SEQ}))
HOLD = Schema("Legal hold", closed_object({"hold": NAME, "reason": REASON}, {"spans": SPANS}))
RELEASE = Schema("Release of a legal hold", closed_object({"hold": NAME, "reason": REASON}))
