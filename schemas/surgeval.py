"""What the ledger reads of SurgEval 0.3's files. Only an equivalence artefact may hold no more."""

from medledger.schemas.canonical import Document
from medledger.schemas.shapes import (
    ANYTHING,
    FILLED,
    FLAG,
    INTEGER,
    NAME,
    NATURAL,
    NUMBER,
    OBJECT,
    SHA256,
    TEXT,
    closed_object,
    list_of,
    map_of,
    one_of,
    open_object,
    or_null,
    some_of,
)
from medledger.schemas.validation import Schema

GATE_STATUSES = ("pass", "fail", "not_assessable", "not_applicable")
CONFORMANCE_CHECKS = (
    *("gate-state-availability", "license-audit"),
    *("evidence-replay", "execution-determinism"),
)

_SHORT = TEXT | {"maxLength": 256}
_SLUG: Document = {"type": "string", "pattern": "^[a-z0-9][a-z0-9_-]{0,79}$"}
_MODE = one_of("closed-loop", "single-turn", "interactive", "counterfactual")
_BACKEND = one_of("real", "synthetic-stub", "unknown")
_TASK = {"task_id": NAME, "task_version": NAME}


_GATE = open_object(
    {"id": NAME, "status": one_of(*GATE_STATUSES, "not-assessable")},
    {"evidence": list_of(open_object({}, {"digest": TEXT}))},
)
_METRIC = open_object(
    {"id": NAME, "value": ANYTHING, "kind": one_of("boolean", "continuous", "categorical")}
    | {"direction": one_of("maximize", "minimize", "neutral"), "headline": FLAG},
    {"unit": _SHORT},
)
_VECTOR = open_object(
    {**_TASK, "agent_identity": NAME, "seed": INTEGER}
    | {"gates": some_of(_GATE), "metrics": some_of(_METRIC, 1)}
)
ENGINE = open_object(
    {"engine": _SHORT, "backend": _BACKEND},
    dict.fromkeys(["backend_version", "world_pin", "adapter_id", "adapter_digest"], _SHORT)
    | {"metrics_only": FLAG},
)

RESULT = Schema(
    "SurgEval result.json",
    open_object(
        {**_TASK, "agent_identity": NAME, "world_pin": _SHORT, "headline": NAME, "n": NATURAL}
        | dict.fromkeys(["task_digest", "agent_digest", "head"], SHA256)
        | {"format_version": one_of("2", "3"), "interaction_mode": _MODE}
        | {"trials": list_of(open_object({"seed": INTEGER, "vector": _VECTOR}), at_least=1)},
        {"world_engine": or_null(ENGINE), "projection_identity": TEXT},
    ),
)
CONFIG = Schema(
    "SurgEval config.json",
    open_object(
        {"task_dir": FILLED, "task_digest": TEXT, "agent_digest": TEXT},
        {"agent_dir": or_null(TEXT), "binding_mode": or_null(TEXT)},
    ),
)
BUNDLE = Schema(
    "SurgEval bundle.json",
    open_object(dict.fromkeys(["task", "agent"], open_object({"digest": TEXT}))),
)
_DECLARED = some_of(open_object({"id": NAME}, {"unit": _SHORT, "categories": list_of(TEXT)}))
TASK = Schema(
    "SurgEval task.toml",
    open_object(
        {"verifier": open_object({}, {"gates": _DECLARED, "metrics": _DECLARED})},
        {"environment": OBJECT, "scenarios": list_of(open_object({"id": TEXT}))},
    ),
)
AGENT = Schema(
    "SurgEval agent.toml",
    open_object({}, {"weights_pin": TEXT, "weights_path": TEXT, "runtime": OBJECT}),
)

_CHECK = open_object(
    {"id": NAME, "passed": FLAG},
    {
        "determinism": or_null(open_object({"measured": NAME, "tolerance": NUMBER})),
        "license": or_null(open_object({"status": NAME})),
        "gate_states": list_of(open_object({"n_pass": NATURAL, "n_fail": NATURAL})),
    },
)
CONFORMANCE = Schema(
    "SurgEval conformance report",
    open_object(
        {**_TASK, "task_digest": SHA256, "tier": one_of(0, 1), "checks": some_of(_CHECK)}
        | {"determinism_class": NAME, "tolerance": NUMBER | {"minimum": 0}}
        | {"adapter_pinned": FLAG, "stepped_world": FLAG, "interaction_mode": _MODE},
        {"backend": _BACKEND, "metrics_only": FLAG, "adapter_identity": TEXT}
        | dict.fromkeys(["world_pin", "world_pin_observed"], _SHORT),
    ),
)

_MATCHED = closed_object({"statement": FILLED, "matched": FLAG})
_QUANTITY = {"physical_quantity": FILLED, "unit": _SHORT}
_CALIBRATION = closed_object(
    {"world_id": _SLUG, **_QUANTITY, "threshold": NUMBER}
    | {"bites_at_declared_event": FLAG, "evidence": FILLED}
)
_RANKING = list_of(FILLED) | {"maxItems": 10_000}
EQUIVALENCE = Schema(
    "SurgEval equivalence artefact",
    closed_object(
        {
            **dict.fromkeys(["shelf_id", "task_family"], _SLUG),
            "world_pair": list_of(_SLUG, at_least=2) | {"maxItems": 2},
            "task_equivalence": closed_object(
                dict.fromkeys(["objective", "initial_state_distribution", "termination"], _MATCHED)
            ),
            "gate_equivalence": some_of(
                closed_object(
                    {"gate_id": NAME, **_QUANTITY, "physical_event": FILLED}
                    | {"calibration": list_of(_CALIBRATION)}
                )
            ),
            "scenario_alignment": closed_object(
                {"mode": one_of("matched", "stratified"), "statement": FILLED},
                {"strata": list_of(FILLED)},
            ),
            "external_referent": closed_object(
                {"kind": FILLED, "description": FILLED, "rank_correlation": NUMBER}
                | {"world_rankings": map_of(_RANKING), "referent_ranking": _RANKING}
                | {"min_rank_correlation": NUMBER | {"exclusiveMinimum": 0, "maximum": 1}}
            ),
            "published_as": closed_object({"artifact_id": NAME, "digest": TEXT}),
        }
    ),
)

WORLD = {"world_id": _SLUG, "task_id": NAME, "task_family": _SLUG, "world_pin": _SHORT}
SHELF = Schema(
    "SurgEval shelf",
    open_object(
        {"id": _SLUG, "worlds": some_of(open_object(WORLD), 1)},
        {"benches": some_of(open_object({"task_id": NAME})), "require_bench": FLAG},
    ),
)
