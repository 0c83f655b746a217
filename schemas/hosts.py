"""A host's decision log, and the statement by which it signs a run of it (docs/format.md)."""

from medledger.schemas.canonical import Document
from medledger.schemas.decision import DECISION, DECISION_GROUNDS
from medledger.schemas.limits import MAX_BATCH
from medledger.schemas.shapes import (
    FLAG,
    INTEGER,
    NAME,
    SHA256,
    TEXT,
    Members,
    closed_object,
    hex_digits,
    list_of,
    one_of,
    or_null,
)
from medledger.schemas.validation import Schema

RUN_DOMAIN = "medledger/host-run/v1"

CHAIN_ID = hex_digits(16)
POSITION: Document = INTEGER | {"minimum": 0, "maximum": 2**53}
LINK = {"position": POSITION, "prev_hash": SHA256}
_SHORT = TEXT | {"maxLength": 4000}


def _line(event: str, required: Members, optional: Members | None = None) -> Schema:
    shape = closed_object({"event": one_of(event), **LINK, **required}, optional)
    return Schema(f"Decision log line: {event}", shape)


LINES = {
    "decision": _line(
        "decision", {"decision": DECISION.shape}, {**DECISION_GROUNDS, "signature_grounds": NAME}
    ),
    "opened": _line(
        "opened",
        {"chain": CHAIN_ID, "previous_chain": or_null(CHAIN_ID)},
        {"heartbeat_seconds": INTEGER | {"minimum": 1, "maximum": 86_400}},
    ),
    "heartbeat": _line("heartbeat", {"ts": NAME}),
    "invalid_envelope": _line("invalid_envelope", {"ts": NAME, "field": or_null(_SHORT)}),
    "gap": _line("gap", {"count": POSITION, "first_ts": NAME, "last_ts": NAME, "cause": _SHORT}),
    "closed": _line("closed", {"clean": FLAG}),
}

RUN_STATEMENT = Schema(
    "Run statement",
    closed_object(
        {
            "domain": one_of(RUN_DOMAIN),
            "host": NAME,
            "chain": CHAIN_ID,
            "first": POSITION,
            "count": INTEGER | {"minimum": 1, "maximum": MAX_BATCH},
            "previous_run": SHA256,
            "lines_sha256": SHA256,
            "head": SHA256,
        }
    ),
)

HOST_HEAD = Schema(
    "Head of a host's log",
    closed_object(
        {
            "chains": list_of(
                closed_object({"chain": CHAIN_ID, "position": POSITION, "run_sha256": SHA256})
            ),
            "checkpoint": or_null(TEXT),
            "rotations": list_of(TEXT),
        }
    ),
)
