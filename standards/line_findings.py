"""What is found in a signed line of a host's log, apart from the review of a decision."""

from collections.abc import Iterator
from typing import Any

from medledger.schemas.canonical import Document
from medledger.schemas.hosts import LINES
from medledger.schemas.refusals import RefusalError
from medledger.schemas.validation import UNKNOWN_FIELD
from medledger.standards.findings import Finding, finding
from medledger.standards.instants import parse_instant

UNCHAINED = finding("line_unchained", "its position or prev_hash does not follow the line before")
BAD_ENVELOPE = finding("invalid_envelope", "the envelope that came with it is not a valid one")


def follows(body: Document, position: int, link: str) -> bool:
    return bool(body["position"] == position and body["prev_hash"] == link)


def fault_in(body: Any) -> str | None:
    """Names a field of the schema at most: anything else may be patient data."""
    event = body.get("event") if isinstance(body, dict) else None
    if not isinstance(event, str) or event not in LINES:
        return "it is too long, or is not a JSON object with a known event"
    try:
        LINES[event].check(body)
    except RefusalError as error:
        return (
            "it has an unknown member"
            if error.reason == UNKNOWN_FIELD
            else f"{error.field} is wrong"
        )
    is_undated = event == "decision" and parse_instant(body["decision"]["ts"]) is None
    return "decision.ts is wrong" if is_undated else None


def reported_in(body: Document) -> Iterator[Finding]:
    if body["event"] == "gap":
        span = f"from {body['first_ts']} to {body['last_ts']}"
        yield finding(
            "decisions_unlogged", f"{body['count']} went unlogged {span}: {body['cause']}"
        )
    elif body["event"] == "invalid_envelope":
        yield finding(
            "invalid_envelope", f"the gate could not use {body['field'] or 'an envelope'}"
        )
