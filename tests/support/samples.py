"""Simulated tasks, result records, passports and decisions, made without running a model."""

from random import Random
from statistics import fmean
from typing import NamedTuple

from nacl.signing import SigningKey

from medledger.schemas.canonical import Document, digest_of
from medledger.service.demo.samples import ISSUER, POLICY, inference_envelope
from medledger.standards import issuing
from medledger.standards.instants import Instant, format_instant
from medledger.standards.medeval.dimensions import scores_of
from medledger.standards.medeval.weights import V0_1, composite
from medledger.standards.policy.evaluator import evaluate

SPEC_VERSION = "MedEval-1 v0.1"


class Task(NamedTuple):
    id: str
    name: str
    modality: str
    kind: str
    classes: int

    @property
    def registration(self) -> Document:
        named = {"task": self.id, "task_name": self.name, "simulated": True}
        terms = {"source": "simulated: there is no data", "licence": "none", "access": "private"}
        shape = {"n_classes": self.classes, "modality_class": self.kind, "split_origin": "minted"}
        return named | terms | shape | {"contamination_status": "clean"}


CHEST = Task("sim-chest-xray", "Simulated chest X-ray findings", "X-ray", "imaging", 2)


SKIN = Task("sim-skin-lesion", "Simulated skin lesions", "dermatoscopy", "imaging", 7)


SEPSIS = Task("sim-sepsis", "Simulated sepsis onset", "health record", "tabular", 2)


def result_record(model: str, task: Task, skill: float, when: Instant, rng: Random) -> Document:
    """`skill`, from 0 to 1, is roughly what every dimension will score."""
    dimensions = _dimensions(task, skill, rng)
    scores = scores_of({"dimensions": dimensions})
    index, coverage = composite(scores, V0_1.weights)
    return {
        "simulated": True,
        "model_id": model,
        "model_name": f"{model} (simulated)",
        "family": "simulated",
        "params": "1M",
        "task": task.id,
        "task_name": task.name,
        "modality": task.modality,
        "kind": task.kind,
        "domain": None,
        "spec_version": SPEC_VERSION,
        "code_fingerprint": digest_of(model)[:12],
        "dataset_version": "1",
        "seed": 0,
        "device": "cpu",
        "n_test": 2000,
        "n_classes": task.classes,
        "split_origin": "minted",
        "timestamp": format_instant(when),
        "protocol": "C" if task.kind == "imaging" else None,
        "contamination_status": "clean",
        "training_recipe": {"augmentation": False, "epochs": 20, "initialisation": "random"},
        "dimensions": dimensions,
        "composite": {"index": index, "coverage": coverage, "dimensions_scored": sorted(scores)},
        "limitations": {
            "train_capped": False,
            "n_train_available": 12_000,
            "has_real_subgroup_metadata": False,
        },
    }


def passport(
    records: list[Document], key: SigningKey, issued: Instant, expiry: Instant
) -> Document:
    return issuing.issue(issuing.Evidence(records), issuing.Terms(ISSUER, issued, expiry), key)


def submission(signed: Document, when: Instant, rng: Random) -> Document:
    """A decision with its envelope, as a host without a gate would post it."""
    envelope = inference_envelope(signed["subject"]["model_id"], when, rng)
    decision = evaluate(signed, envelope, POLICY, now=format_instant(when), signature_valid=True)
    return {"decision": decision, "envelope": envelope, "signature_valid": True}


def _dimensions(task: Task, skill: float, rng: Random) -> Document:
    def draw() -> float:
        return round(min(max(rng.gauss(skill, 0.04), 0.01), 0.99), 4)

    def above_chance(measurement: str) -> Document:
        share, chance = draw(), 1 / task.classes
        return {
            "score": round(100 * share, 2),
            measurement: round(chance + share * (1 - chance), 6),
        }

    def retained(*names: str) -> Document:
        conditions: list[Document] = [{"name": name, "retention": draw()} for name in names]
        mean = fmean(condition["retention"] for condition in conditions)
        return {"score": round(100 * mean, 2), "conditions": conditions}

    accuracy = above_chance("balanced_accuracy")
    accuracy["ci95"] = [
        round(min(accuracy["balanced_accuracy"] + off, 1), 6) for off in (-0.018, 0.017)
    ]
    calibration, is_image = draw(), task.kind == "imaging"
    return {
        "accuracy": accuracy,
        "acquisition": retained("gamma", "field of view") if is_image else None,
        "calibration": {
            "score": round(100 * calibration, 2),
            "ece": round(0.2 - calibration / 5, 6),
        },
        "corruption": retained("blur", "noise") if is_image else None,
        "limited_data": retained("5 labels", "20 labels", "100 labels"),
        "subgroup": above_chance("worst_group"),
        "uncertainty": above_chance("coverage_auc"),
    }
