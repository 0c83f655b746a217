"""What the standard's keepers state: versions, interests, tasks and held-out generations."""

from medledger.schemas.erasure import SEQ
from medledger.schemas.shapes import (
    DATE_TIME,
    FILLED,
    FLAG,
    INTEGER,
    NAME,
    NATURAL,
    NUMBER,
    REASON,
    SHA256,
    TEXT,
    closed_object,
    list_of,
    map_of,
    one_of,
)
from medledger.schemas.validation import Schema

CONTAMINATIONS = ("clean", "at-risk", "known-contaminated")
MAX_CLASSES = 10_000

_CLASSES = INTEGER | {"minimum": 2, "maximum": MAX_CLASSES}
_COUNTS = list_of(INTEGER | {"minimum": 0, "maximum": 10**12}) | {"maxItems": MAX_CLASSES}
_KEY = TEXT | {"pattern": "^[a-z][a-z0-9_]{0,63}$"}

WEIGHTS = map_of(NUMBER | {"minimum": 1e-6, "maximum": 1e6}) | {
    "propertyNames": _KEY,
    "minProperties": 1,
    "maxProperties": 100,
}
_ABOUT_A_VERSION = {"note": REASON, "simulated": FLAG}

PROPOSAL = Schema(
    "Proposal of a version",
    closed_object(
        {"version": NAME, "weights": WEIGHTS, "comment_until_utc": DATE_TIME}, _ABOUT_A_VERSION
    ),
)
PUBLICATION = Schema(
    "Publication of a version",
    closed_object(
        {"version": NAME},
        {"weights": WEIGHTS, "weighting": NAME, "effective_utc": DATE_TIME, **_ABOUT_A_VERSION},
    ),
)
SUPERSESSION = Schema(
    "Supersession of a version", closed_object({"version": NAME, "by": NAME, "reason": REASON})
)

INTEREST = Schema(
    "Declaration of interest",
    closed_object(
        {"party": NAME, "statement": REASON},
        {"models": list_of(NAME) | {"maxItems": 10_000}, "is_operator": FLAG},
    ),
)

TASK = Schema(
    "Task",
    closed_object(
        {
            "task": NAME,
            "source": REASON,
            "licence": REASON,
            "n_classes": _CLASSES,
            "modality_class": NAME,
            "split_origin": one_of("official", "minted"),
            "access": one_of("public", "private", "restricted"),
            "contamination_status": one_of(*CONTAMINATIONS),
        },
        {
            "task_name": NAME,
            "test_set_sha256": SHA256,
            "holder": NAME,
            "holder_key_b64": FILLED,
            "reason": REASON,
            "simulated": FLAG,
        },
    ),
)
_DATA = closed_object(
    {"file": FILLED},
    {
        **dict.fromkeys(["label", "modality"], NAME),
        **dict.fromkeys(["classes", "subgroups", "ignore"], list_of(NAME)),
        **dict.fromkeys(["paired", "transfer"], map_of(FILLED)),
        "split_seed": NATURAL,
    },
)
TASK_FILE = Schema(
    "Task file", TASK.shape | {"properties": TASK.shape["properties"] | {"data": _DATA}}
)

GENERATION = Schema(
    "Held-out generation",
    closed_object(
        {"generation": NAME, "sha256": SHA256, "n_classes": _CLASSES, "class_counts": _COUNTS},
        {"note": REASON, "simulated": FLAG},
    ),
)
RETIREMENT = Schema(
    "Retirement of a generation", closed_object({"generation": NAME, "reason": REASON})
)
HELDOUT_RESULT = Schema(
    "Held-out result",
    closed_object(
        {"generation": NAME, "model_id": NAME, "timestamp": TEXT},
        {
            "correct": _COUNTS,
            "total": _COUNTS,
            "score_micro": INTEGER,
            "generation_sha256": SHA256,
            "error": REASON,
            "simulated": FLAG,
        },
    )
    | {"if": {"required": ["error"]}, "else": {"required": ["correct", "total"]}},
)

WITHDRAWAL = Schema(
    "A word on a result or a passport", closed_object({"sha256": SHA256, "reason": REASON})
)
ACKNOWLEDGEMENT = Schema(
    "Acknowledgement of a finding", closed_object({"target": SEQ, "code": NAME, "reason": REASON})
)
KEY_ENDING = Schema(
    "End of an issuer's key",
    closed_object({"public_key_b64": FILLED, "reason": REASON}, {"from_utc": DATE_TIME}),
)
