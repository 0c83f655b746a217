"""The payload of each type of event. docs/format.md says what they mean."""

from medledger.schemas import erasure, governance
from medledger.schemas.canonical import Document
from medledger.schemas.decision import BACKTEST_SCOPE, DECISION, REPLAY_OUTCOMES
from medledger.schemas.evaluation import RESULT_RECORD
from medledger.schemas.hosts import CHAIN_ID, LINES, POSITION
from medledger.schemas.passport import PASSPORT
from medledger.schemas.shapes import (
    DATE_TIME,
    FILLED,
    FINDINGS,
    FLAG,
    NAME,
    NATURAL,
    NUMBER,
    OBJECT,
    REASON,
    SHA256,
    TEXT,
    Members,
    closed_object,
    hex_digits,
    list_of,
    one_of,
    or_null,
)
from medledger.schemas.tool_events import TOOL_PAYLOADS
from medledger.schemas.validation import Schema

RULES_VERSION = 1
ROLES = ("admin", "evaluator", "issuer", "host", "board", "auditor", "scheduler", "metrics")

_ID = hex_digits(12)
_GRANT = {"actor": _ID, "name": NAME, "role": one_of(*ROLES)}
_PASSPORT_CHANGE = closed_object({"sha256": SHA256, "reason": REASON, "effective_utc": DATE_TIME})
_CONFIRMATION = {"by": one_of("admin", "authority"), "reason": REASON}

_HOST_KEY = {"host": _ID, "public_key_b64": FILLED}
_SIGNED_RUN = {"statement": FILLED, "signature": FILLED}
_REPLAY = closed_object(
    {"outcome": one_of(*REPLAY_OUTCOMES)},
    {"why": TEXT, "expected": OBJECT, "passport_sha256": SHA256, "policy_sha256": SHA256},
)


def _with(stated: Schema, derived: Members) -> Document:
    """What was stated, and what the ledger adds to it or fills in."""
    shape = stated.shape
    required = list(dict.fromkeys([*shape["required"], *derived]))
    return shape | {"properties": shape["properties"] | derived, "required": required}


_PREDECESSOR = closed_object(
    {
        "surviving": FILLED,
        "highest": FILLED,
        "rotations": list_of(FILLED, at_least=1),
        "reason": REASON,
    }
)
_KEPT = OBJECT | {
    "required": ["erased", "findings"],
    "properties": {
        "findings": FINDINGS,
        **dict.fromkeys(["decision", "record"], OBJECT),
        **dict.fromkeys(["entry_hash", "prev_hash", "sha256"], SHA256),
        "position": POSITION,
    },
    "dependentRequired": {"position": ["entry_hash", "prev_hash"]},
}
_SCOPE = {**BACKTEST_SCOPE, "actor": _ID}
_KEY_ENDING = _with(governance.KEY_ENDING, {"from_utc": DATE_TIME})

_PAYLOADS = {
    "ledger.created": closed_object(
        {
            "origin": NAME,
            "verifier_key": FILLED,
            "anchoring": closed_object({"max_delay_seconds": NATURAL}),
            "rules_version": NATURAL,
        },
        {"simulated": FLAG, "predecessor": _PREDECESSOR},
    ),
    "key.rotated": closed_object({"handover": FILLED}),
    "operator.enrolled": closed_object(_GRANT),
    "token.granted": closed_object(
        {**_GRANT, "token_id": _ID, "token_sha256": SHA256, "expires_utc": or_null(DATE_TIME)}
    ),
    "token.revoked": closed_object({"token_id": _ID, "reason": or_null(REASON)}),
    "token.confirmed": closed_object({"token_id": _ID}),
    "issuer.registered": closed_object({"name": NAME, "public_key_b64": FILLED}),
    "issuer.retired": _KEY_ENDING,
    "issuer.compromised": _KEY_ENDING,
    "spec.proposed": governance.PROPOSAL.shape,
    "spec.published": _with(
        governance.PUBLICATION,
        {
            "weighting": NAME,
            "weights": governance.WEIGHTS,
            "effective_utc": DATE_TIME,
            "proposal": erasure.SEQ,
            "findings": FINDINGS,
        },
    ),
    "spec.superseded": governance.SUPERSESSION.shape,
    "interest.declared": governance.INTEREST.shape,
    "task.registered": governance.TASK.shape,
    "generation.sealed": governance.GENERATION.shape,
    "generation.retired": governance.RETIREMENT.shape,
    "heldout.scored": closed_object(
        {
            "sha256": SHA256,
            "result": governance.HELDOUT_RESULT.shape,
            "score_micro": or_null(NATURAL),
            "attempt": NATURAL,
            "findings": FINDINGS,
        }
    ),
    "evaluation.retracted": governance.WITHDRAWAL.shape,
    "evaluation.recorded": closed_object(
        {
            "sha256": SHA256,
            "record": RESULT_RECORD.shape,
            "derived": closed_object(
                {"weighting": or_null(NAME), "index": or_null(NUMBER), "coverage": or_null(NUMBER)}
                | dict.fromkeys(["rederived", "stated_only"], list_of(TEXT))
            ),
            "findings": FINDINGS,
        }
    ),
    "passport.issued": closed_object(
        {
            "sha256": SHA256,
            "passport": PASSPORT.shape,
            "issuer": NAME,
            "issuer_key_b64": FILLED,
            "rests_on": closed_object(
                {"spec_versions": list_of(TEXT), "generations": list_of(TEXT)}
            ),
            "ledger_head": one_of("confirmed", "differs", "not_checked"),
            "findings": FINDINGS,
        }
    ),
    "passport.suspended": _PASSPORT_CHANGE,
    "passport.reinstated": _PASSPORT_CHANGE,
    "passport.revoked": _PASSPORT_CHANGE,
    "passport.expired": _PASSPORT_CHANGE,
    "passport.disqualified": _PASSPORT_CHANGE,
    **TOOL_PAYLOADS,
    "decision.recorded": closed_object(
        {"decision": DECISION.shape, "replay": _REPLAY, "findings": FINDINGS},
        {
            **LINES["decision"].shape["properties"],
            "shipped_as": TEXT,
            "attachment": SHA256,
            "retry": closed_object({"key": NAME, "count": NATURAL, "sha256": SHA256}),
        },
    ),
    "policy.published": closed_object({"sha256": SHA256, "policy": OBJECT, "findings": FINDINGS}),
    "host.registered": closed_object(_HOST_KEY, {"reason": REASON}),
    "host.rotated": closed_object({**_HOST_KEY, "endorsement": FILLED}),
    "host.retired": closed_object({"host": _ID, "reason": REASON}),
    "host.shipped": closed_object(_SIGNED_RUN),
    "host.reported": closed_object(
        {"line": {"anyOf": [line.shape for line in LINES.values()]}, "findings": FINDINGS},
        {"shipped_as": TEXT},
    ),
    "host.garbled": closed_object(
        {"position": POSITION, "entry_hash": SHA256, "findings": FINDINGS}, {"attachment": SHA256}
    ),
    "host.forked": closed_object(
        {
            "held": closed_object(_SIGNED_RUN),
            "offered": closed_object(_SIGNED_RUN),
            "diverges_at": POSITION,
            "findings": FINDINGS,
        }
    ),
    "host.missed": closed_object({"host": _ID, "chain": CHAIN_ID, "findings": FINDINGS}),
    "erasure.requested": erasure.REQUEST.shape,
    "erasure.approved": erasure.APPROVAL.shape,
    "payload.erased": closed_object({"request": erasure.SEQ, "target": erasure.SEQ, "kept": _KEPT}),
    "attachment.erased": closed_object({"spans": erasure.SPANS}, {"request": erasure.SEQ}),
    "attachment.read": closed_object({"spans": erasure.SPANS}),
    "hold.placed": erasure.HOLD.shape,
    "hold.released": erasure.RELEASE.shape,
    "finding.acknowledged": closed_object(
        governance.ACKNOWLEDGEMENT.shape["properties"], {"host": _ID}
    ),
    "backtest.requested": closed_object({"policy": OBJECT, "scope": closed_object({}, _SCOPE)}),
    "webhook.added": closed_object({"name": NAME, "host": FILLED}),
    "webhook.removed": closed_object({"name": NAME}),
    "log.exported": closed_object({"attachments": FLAG}, {"scope": OBJECT}),
    "anchor.recorded": closed_object(
        {
            "authority": NAME,
            "self_issued": FLAG,
            "checkpoint": FILLED,
            "reply_b64": FILLED,
            "time_utc": DATE_TIME,
        }
    ),
    "clock.confirmed": closed_object(_CONFIRMATION),
    "clock.corrected": closed_object({**_CONFIRMATION, "first_seq": NATURAL, "last_seq": NATURAL}),
}

EVENTS = {name: Schema(name, shape) for name, shape in _PAYLOADS.items()}

RECEIPT = Schema(
    "Receipt",
    closed_object(
        {"v": one_of(1), "entry": TEXT, "payload_line": TEXT, "proof": TEXT},
        {"rotations": list_of(TEXT), "anchor": TEXT},
    ),
)
