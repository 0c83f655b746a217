"""The result record of section 6.1: a manifest, the dimensions, and their composite."""

from collections.abc import Iterable
from functools import cache
from hashlib import sha256
from importlib.resources import files

from medledger.harness import BEHAVIOUR_VERSION
from medledger.ledger.clock import Clock
from medledger.schemas.canonical import Document
from medledger.schemas.evaluation import RESULT_RECORD
from medledger.standards.instants import format_instant
from medledger.standards.medeval.dimensions import SMALLEST_GROUP, scores_of
from medledger.standards.medeval.weights import V0_1, composite

_UNSTATED = "not stated"


def manifest(task: Document, model_id: str, seed: int, artefact: Document) -> Document:
    """All that a failed run can say, too."""
    return {
        "model_id": model_id,
        "task": task["task"],
        "task_name": task.get("task_name", task["task"]),
        "modality": task.get("data", {}).get("modality", task.get("modality_class", _UNSTATED)),
        "kind": task.get("modality_class", _UNSTATED),
        "domain": None,
        "n_classes": task["n_classes"],
        "split_origin": task.get("split_origin", _UNSTATED),
        "contamination_status": task.get("contamination_status"),
        "spec_version": f"MedEval-1 v{V0_1.version}",
        "weighting": V0_1.name,
        "behaviour_version": BEHAVIOUR_VERSION,
        "code_fingerprint": code_fingerprint(),
        "seed": seed,
        "device": _UNSTATED,
        "artefact": artefact,
        "timestamp": format_instant(Clock().now()),
        **({"simulated": True} if task.get("simulated") else {}),
    }


def scored(head: Document, measured: Document, notes: Iterable[str], available: int) -> Document:
    """`available` counts the training cases before any cap."""
    dimensions = {name: measured.get(name, {"score": None}) for name in V0_1.weights}
    scores = scores_of({"dimensions": dimensions})
    index, coverage = composite(scores, V0_1.weights)
    subgroup = dimensions["subgroup"]
    has_groups = "groups" in subgroup
    record = head | {
        "dimensions": dimensions,
        "composite": {"index": index, "coverage": coverage, "dimensions_scored": sorted(scores)},
        "limitations": {
            "train_capped": head.get("n_train", available) < available,
            "n_train_available": available,
            "has_real_subgroup_metadata": has_groups or subgroup["groups_dropped"] > 0,
            "subgroup_basis": f"groups of {SMALLEST_GROUP} cases or more"
            if has_groups
            else "fallback: worst class recall",
            "notes": "; ".join(notes) or None,
        },
    }
    RESULT_RECORD.check(record)
    return record


@cache
def code_fingerprint() -> str:
    """Of the scoring code. It covers neither the model nor the data."""
    digest = sha256()
    for package in "medledger.harness", "medledger.standards.medeval":
        for source in sorted(files(package).iterdir(), key=lambda file: file.name):
            if source.name.endswith(".py"):
                digest.update(source.read_bytes())
    return digest.hexdigest()[:12]
