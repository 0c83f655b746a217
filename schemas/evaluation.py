"""One model's result on one task: as a passport lists it, and as a MedEval-1 result record."""

from collections.abc import Callable

from medledger.schemas.canonical import Document
from medledger.schemas.governance import CONTAMINATIONS
from medledger.schemas.shapes import (
    FILLED,
    FLAG,
    FRACTION,
    INTEGER,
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
    map_of,
    one_of,
    open_object,
    or_null,
)
from medledger.schemas.validation import Schema

# A dimension's members other than `score` are its raw measurements (MedEval-1 section 2).
_DIMENSIONS = map_of(or_null(open_object({"score": or_null(NUMBER)})))
_COMPOSITE = closed_object(
    {"index": or_null(NUMBER), "coverage": or_null(NUMBER), "dimensions_scored": list_of(TEXT)}
)
_LIMITATIONS = closed_object(
    {
        "train_capped": FLAG,
        "n_train_available": INTEGER,
        "has_real_subgroup_metadata": or_null(FLAG),
    },
    {"subgroup_basis": or_null(TEXT), "notes": or_null(TEXT)},
)
_ITEM = {
    **dict.fromkeys(["task", "task_name", "modality", "kind", "spec_version"], TEXT),
    **dict.fromkeys(["code_fingerprint", "device", "split_origin", "timestamp"], TEXT),
    **dict.fromkeys(["seed", "n_test", "n_classes"], INTEGER),
    "domain": or_null(TEXT),
    "dimensions": _DIMENSIONS | {"minProperties": 1},
    "composite": _COMPOSITE,
    "limitations": _LIMITATIONS,
}
_ITEM_EXTRAS = {"runtime_s": or_null(NUMBER)}

EVALUATION_ITEM = closed_object(_ITEM, _ITEM_EXTRAS)

_IDENTITY = {"model_id": NAME, "task": NAME, "spec_version": NAME, "timestamp": TEXT}
_RECORD_EXTRAS = {
    **dict.fromkeys(["model_name", "family", "params"], TEXT),
    "behaviour_version": or_null(TEXT),
    "dataset_version": or_null(TEXT),
    "n_train": or_null(NATURAL),
    "n_val": or_null(NATURAL),
    "protocol": or_null(one_of("A", "B", "C")),
    "contamination_status": or_null(one_of(*CONTAMINATIONS)),
    "training_recipe": or_null(OBJECT),
    "error": or_null(FILLED),
    "weighting": NAME,
    "attestation": closed_object(
        {"authority": REASON, "processed_at": REASON, "signature": FILLED}
    ),
    "artefact": closed_object(
        {"adapter_shape": FILLED, "arch": or_null(TEXT), "predictions_sha256": or_null(SHA256)}
    ),
    "test_set_sha256": SHA256,
    "own_labels": FLAG,
    "simulated": FLAG,
}
_SCORED = {name: shape for name, shape in _ITEM.items() if name not in _IDENTITY}

_SHARE = or_null(FRACTION)
_RATIO = NUMBER | {"minimum": 0, "maximum": 1e9}
_CONDITION = closed_object(
    {"name": NAME},
    {"severity": INTEGER, "balanced_accuracy": FRACTION, "baseline": FRACTION, "retention": _RATIO}
    | {"kappa": or_null(NUMBER)},
)
_RETENTION: Members = {
    "mean_retention": or_null(_RATIO),
    **dict.fromkeys(["robust_skill", "baseline"], _SHARE),
    "kappa": or_null(NUMBER),
    "conditions": list_of(_CONDITION),
}
_GROUP = closed_object({"name": NAME, "n": NATURAL, "balanced_accuracy": FRACTION})

# The raw measurements that have a meaning here. A dimension may hold others.
_MEASUREMENTS: dict[str, Members] = {
    "accuracy": {
        **dict.fromkeys(["balanced_accuracy", "accuracy", "auc"], _SHARE),
        "ci95": or_null(list_of(FRACTION, at_least=2) | {"maxItems": 2}),
    },
    **dict.fromkeys(["acquisition", "corruption", "limited_data"], _RETENTION),
    "calibration": {
        "ece": _SHARE,
        **dict.fromkeys(["brier", "overconfidence_gap"], or_null(NUMBER)),
    },
    "subgroup": {
        **dict.fromkeys(["worst_group", "gap"], _SHARE),
        "groups": list_of(_GROUP),
        "groups_dropped": NATURAL,
        "class_recalls": list_of(_SHARE),
    },
    "uncertainty": dict.fromkeys(
        ["coverage_auc", "selective_accuracy_80", "selective_accuracy_50"], _SHARE
    )
    | {"curve": list_of(FRACTION)},
}


def _dimensions(shape: Callable[[Members, Members], Document], limits: Document) -> Document:
    def dimension(measurements: Members) -> Document:
        bounded = {name: limits | member for name, member in measurements.items()}
        return or_null(
            shape({"score": or_null(NUMBER | {"minimum": -1e9, "maximum": 1e9})}, bounded)
        )

    known = {name: dimension(measurements) for name, measurements in _MEASUREMENTS.items()}
    return map_of(dimension({})) | {"properties": known}


# A failed run is a result too (section 1.2), and need say no more than what failed and why.
RESULT_RECORD = Schema(
    "MedEval-1 result record",
    closed_object(
        _IDENTITY,
        {
            **_SCORED,
            **_ITEM_EXTRAS,
            **_RECORD_EXTRAS,
            "dimensions": _dimensions(open_object, {}),
            "composite": or_null(_COMPOSITE),
            "limitations": or_null(_LIMITATIONS),
        },
    )
    | {
        # A passport's `graded_artefact` needs it in this form.
        "dependentSchemas": {"artefact": open_object({"code_fingerprint": hex_digits(12)})},
        "if": open_object({"error": TEXT}),
        "else": {
            "required": [name for name in _SCORED if name != "limitations"],
            "properties": {"dimensions": {"minProperties": 1}, "composite": OBJECT},
        },
    },
)

# No room for a value for each case: only known members, short lists, and a flat recipe.
_SCALAR = {"type": ["string", "number", "boolean", "null"], "maxLength": 256}
AGGREGATES_ONLY = Schema(
    "Result on restricted-use data",
    open_object(
        {},
        {
            "dimensions": _dimensions(closed_object, {"maxItems": 100}) | {"maxProperties": 100},
            "training_recipe": or_null(map_of(_SCALAR)) | {"maxProperties": 100},
        },
    ),
)
