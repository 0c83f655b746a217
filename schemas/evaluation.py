"""One model's result on one task: as a passport lists it, and as a MedEval-1 result record."""

from medledger.schemas.shapes import (
    FILLED,
    FLAG,
    INTEGER,
    NAME,
    NATURAL,
    NUMBER,
    OBJECT,
    TEXT,
    closed_object,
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
    "contamination_status": or_null(one_of("clean", "at-risk", "known-contaminated")),
    "training_recipe": or_null(OBJECT),
    "error": or_null(FILLED),
    "simulated": FLAG,
}
_SCORED = {name: shape for name, shape in _ITEM.items() if name not in _IDENTITY}

# A failed run is a result too (section 1.2), and need say no more than what failed and why.
RESULT_RECORD = Schema(
    "MedEval-1 result record",
    closed_object(
        _IDENTITY,
        {
            **_SCORED,
            **_ITEM_EXTRAS,
            **_RECORD_EXTRAS,
            "dimensions": _DIMENSIONS,
            "composite": or_null(_COMPOSITE),
        },
    )
    | {
        "if": open_object({"error": TEXT}),
        "else": {
            "required": list(_SCORED),
            "properties": {"dimensions": {"minProperties": 1}, "composite": OBJECT},
        },
    },
)
