"""A qualification stays current until a trigger fires, and never until a date."""

from collections.abc import Iterable
from enum import StrEnum

from medledger.schemas.canonical import Document
from medledger.standards.etalon.triggers import FIELDS


class State(StrEnum):
    CURRENT = "current"
    REVIEW_REQUIRED = "review_required"
    REQUALIFY = "requalify"
    RETRACTED = "retracted"
    NEVER_CURRENT = "never_current"


# These suspend the passports that are bound to it.
ENDED = (State.REQUALIFY, State.RETRACTED)


def state_of(qualification: Document, later: Iterable[tuple[str, Document]]) -> State:
    """`later` holds the type and the payload of each event on it, in order."""
    is_sound = qualification["status"] == "QUALIFIED" and not qualification["findings"]
    state = State.CURRENT if is_sound else State.NEVER_CURRENT
    # A change that the board has reviewed needs no second review.
    pending: set[tuple[str, str]] = set()
    reviewed: set[tuple[str, str]] = set()
    for event_type, payload in later:
        if event_type == "evaluation.retracted":
            return State.RETRACTED
        if state not in (State.CURRENT, State.REVIEW_REQUIRED):
            continue
        if event_type == "qualification.reviewed":
            state, reviewed, pending = State.CURRENT, reviewed | pending, set()
            continue
        severities = {name: qualification["triggers"][name] for name in payload["fired"]}
        for name in (name for name in severities if severities[name] == "review_required"):
            pending |= _changes(name, qualification["fingerprint"], payload["observed"]) - reviewed
        if "always_requalify" in severities.values():
            state = State.REQUALIFY
        elif pending:
            state = State.REVIEW_REQUIRED
    return state


def _changes(trigger: str, stored: Document, observed: Document) -> set[tuple[str, str]]:
    digests = ((field, observed[field]["sha256"]) for field in FIELDS[trigger] if field in observed)
    return {(field, digest) for field, digest in digests if digest != stored[field]["sha256"]}
