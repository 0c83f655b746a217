"""A runtime decision and its inference envelope (Trust Runtime sections 4 and 5)."""

from medledger.schemas.shapes import (
    FILLED,
    FLAG,
    FRACTION,
    SHA256,
    TEXT,
    closed_object,
    list_of,
    one_of,
    open_object,
    or_null,
)
from medledger.schemas.validation import Schema

ACTIONS = ("allow", "defer_to_human", "route_to_fallback", "reject", "log_only")
REPLAY_OUTCOMES = ("confirmed", "diverged", "not_replayable")
ACTION = one_of(*ACTIONS)
MODE = one_of("log_only", "enforce")

INFERENCE_ENVELOPE = Schema(
    "Inference envelope v0.1",
    open_object(
        {"model_id": FILLED},
        {
            "confidence": FRACTION,
            "ood_score": FRACTION,
            **dict.fromkeys(["site_profile", "subgroup", "indication", "ts"], TEXT),
        },
    ),
)

# A passport's id joins two names.
LABEL = FILLED | {"maxLength": 1024}

DECISION = Schema(
    "Runtime decision",
    closed_object(
        {
            "action": ACTION,
            "effective_action": ACTION,
            "mode": MODE,
            "rule_id": or_null(LABEL),
            "because": TEXT,
            "policy": LABEL,
            "policy_version": LABEL,
            "passport_id": or_null(LABEL),
            "envelope_hash": or_null({"type": "string", "pattern": "^sha256:[0-9a-f]{64}$"}),
            "unresolved": list_of(TEXT),
            "ts": TEXT,
        }
    ),
)

# What a host may say beside a decision, so that the decision can be replayed.
DECISION_GROUNDS = {
    "passport_sha256": or_null(SHA256),
    "policy_sha256": or_null(SHA256),
    "signature_valid": or_null(FLAG),
}

BACKTEST_SCOPE = dict.fromkeys(["host", "passport", "policy", "since", "until"], LABEL)

DECISION_SUBMISSION = Schema(
    "Decision submission",
    closed_object(
        {"decision": DECISION.shape},
        {"envelope": {"type": ["object", "string", "null"]}, **DECISION_GROUNDS},
    ),
)
