"""Each dimension's score from its raw measurements (section 2).

Measurements are published rounded. So each formula takes a `lean`, which moves every input that
far in the score's favour, and a stated score holds if it lies between the two leanings.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple, TypeAlias

from medledger.schemas.canonical import Document
from medledger.standards.medeval.rounding import rounding_error, settled
from medledger.standards.medeval.weights import RETENTIONS

SMALLEST_GROUP = 20
WORST_ECE = 0.20

_INPUTS = {
    *("balanced_accuracy", "baseline", "class_recalls", "conditions", "coverage_auc", "ece"),
    *("groups", "mean_retention", "retention", "worst_group"),
}

# From a lean to a share of the full score.
_Formula: TypeAlias = Callable[[float], float]


class Reading(NamedTuple):
    """A score by one of a dimension's measurements, and how far their rounding could move it."""

    basis: str
    score: float
    low: float
    high: float

    def allows(self, stated: float) -> bool:
        slack = rounding_error([stated], 1)
        return self.low - slack <= stated <= self.high + slack


def chance_corrected(share: float, classes: int) -> float:
    return max(0.0, (classes * share - 1) / (classes - 1))


def scores_of(record: Document) -> dict[str, float]:
    """The dimensions that were measured. A null is a disclosure, never a zero."""
    return {
        name: dimension["score"]
        for name, dimension in record.get("dimensions", {}).items()
        if dimension is not None and dimension["score"] is not None
    }


def readings(dimensions: Document, name: str, classes: int) -> list[Reading]:
    """By each measurement that the dimension holds, the rawest first. It may hold none."""
    raw, clean, stated = dimensions[name], _clean_accuracy(dimensions), dimensions[name]["score"]
    error = rounding_error(_fractions(raw), 2)
    if name in RETENTIONS and clean is not None and any(map(_borrows, _conditions(raw))):
        error = max(error, rounding_error(_fractions(dimensions["accuracy"]), 2))
    found: dict[str, Reading] = {}
    for basis, formula in _formulas(name, raw, clean, classes):
        scores = (settled(100 * min(max(formula(lean), 0), 1)) for lean in (0, -error, error))
        one, first = Reading(basis, *scores), found.get(basis)
        # Where the text has two readings, the second counts only if it alone fits.
        if not first or (stated is not None and one.allows(stated) and not first.allows(stated)):
            found[basis] = one
    return list(found.values())


def contradictions(dimensions: Document, name: str, classes: int) -> Iterator[str]:
    """Figures that stand beside a score, and cannot be so."""
    raw = dimensions[name]
    if name == "accuracy" and raw.get("ci95") and raw["ci95"][0] > raw["ci95"][1]:
        yield f"accuracy has the interval {raw['ci95']}, which is reversed"
    if name in RETENTIONS and (stated := raw.get("robust_skill")) is not None:
        shares = [one.get("balanced_accuracy") for one in _conditions(raw)]
        slack = rounding_error([stated], 2) + 2 * rounding_error(_fractions(raw), 2)
        if shares and None not in shares:
            due = settled(fmean(chance_corrected(share or 0, classes) for share in shares))
            if abs(stated - due) > slack:
                yield f"{name} states a robust skill of {stated}, and its conditions give {due}"
        elif stated > raw["score"] / 100 + slack:  # no baseline is above 1
            yield f"{name} states a robust skill of {stated}, which is more than it retains"


def perturbations(dimensions: Document, name: str, classes: int) -> list[Document]:
    """Each condition that a retention was measured under, with what was left of the skill."""
    clean, found = _clean_accuracy(dimensions), []
    for condition in _conditions(dimensions.get(name) or {}):
        retention = _retention(condition, clean, classes, 0)
        if (shifted := condition.get("balanced_accuracy")) is not None:
            skill = chance_corrected(shifted, classes)
        elif retention is not None and (baseline := condition.get("baseline", clean)) is not None:
            skill = min(retention * chance_corrected(baseline, classes), 1)
        else:
            skill = None
        named = {
            "dimension": name,
            "name": condition["name"],
            "severity": condition.get("severity"),
        }
        found.append(named | {"retention": _points(retention), "robust_skill": _points(skill)})
    return found


def robustness(dimensions: Document, scores: dict[str, float], classes: int) -> Document:
    """Retention is only ever given together with robust skill and accuracy (2.2.1)."""
    found, accuracy = {}, scores.get("accuracy")
    for name in (name for name in RETENTIONS if name in scores):
        skills = [one["robust_skill"] for one in perturbations(dimensions, name, classes)]
        if skills and None not in skills:
            skill: float | None = settled(fmean(skills))
        elif (stated := dimensions[name].get("robust_skill")) is not None:
            skill = _points(stated)
        else:
            skill = None if accuracy is None else settled(scores[name] * accuracy / 100)
        found[name] = {"retention": scores[name], "robust_skill": skill, "accuracy": accuracy}
    return found


def counted_groups(subgroup: Document) -> list[Document]:
    return [group for group in subgroup.get("groups") or () if group["n"] >= SMALLEST_GROUP]


def _formulas(
    name: str, raw: Document, clean: float | None, classes: int
) -> Iterator[tuple[str, _Formula]]:
    def above_chance(share: float, lean: float) -> float:
        return chance_corrected(share + lean, classes)

    if name == "subgroup":
        if groups := counted_groups(raw):
            yield "groups", partial(above_chance, min(g["balanced_accuracy"] for g in groups))
        elif recalls := [share for share in raw.get("class_recalls") or () if share is not None]:
            yield "class_recalls", partial(above_chance, min(recalls))
    conditions = _conditions(raw) if name in RETENTIONS else []
    if conditions and all(_retention(one, clean, classes, 0) is not None for one in conditions):
        # The text leaves open whether one condition may count for over 1.
        for most in math.inf, 1:
            yield "conditions", partial(_mean_retention, conditions, clean, classes, most)
    if conditions and all("retention" in one for one in conditions):
        stated = [{"retention": one["retention"]} for one in conditions]
        for most in math.inf, 1:
            yield "stated retentions", partial(_mean_retention, stated, None, classes, most)
    headlines: dict[str, tuple[str, Callable[[float, float], float]]] = {
        "accuracy": ("balanced_accuracy", above_chance),
        "calibration": ("ece", lambda ece, lean: 1 - (ece - lean) / WORST_ECE),
        "subgroup": ("worst_group", above_chance),
        "uncertainty": ("coverage_auc", above_chance),
        **dict.fromkeys(RETENTIONS, ("mean_retention", lambda share, lean: share + lean)),
    }
    if name in headlines and raw.get(member := headlines[name][0]) is not None:
        yield member, partial(headlines[name][1], raw[member])


def _conditions(raw: Document) -> list[Document]:
    """Those that were measured, each with the dimension's `baseline` if it has none of its own."""
    shared = {} if raw.get("baseline") is None else {"baseline": raw["baseline"]}
    return [
        shared | condition
        for condition in raw.get("conditions") or ()
        if condition.keys() & {"balanced_accuracy", "retention"}
    ]


def _borrows(condition: Document) -> bool:
    """Whether its baseline is the accuracy dimension's."""
    return "baseline" not in condition and "balanced_accuracy" in condition


def _retention(condition: Document, clean: float | None, classes: int, lean: float) -> float | None:
    baseline = clean if _borrows(condition) else condition.get("baseline")
    if baseline is None or "balanced_accuracy" not in condition:
        return condition["retention"] + lean if "retention" in condition else None
    if skill := chance_corrected(baseline - lean, classes):
        return chance_corrected(condition["balanced_accuracy"] + lean, classes) / skill
    return None  # a model at chance has nothing to retain


def _mean_retention(
    conditions: list[Document], clean: float | None, classes: int, most: float, lean: float
) -> float:
    each = [_retention(condition, clean, classes, lean) for condition in conditions]
    return fmean(most if share is None else min(share, most) for share in each)


def _clean_accuracy(dimensions: Document) -> float | None:
    share: float | None = (dimensions.get("accuracy") or {}).get("balanced_accuracy")
    return share


def _fractions(raw: Any) -> Iterator[float]:
    """A dimension's measurements, which are taken to be rounded alike."""
    if isinstance(raw, float):
        yield raw
    elif isinstance(raw, list | dict):
        for member in raw if isinstance(raw, list) else (v for k, v in raw.items() if k in _INPUTS):
            yield from _fractions(member)


def _points(share: float | None) -> float | None:
    return None if share is None else settled(100 * share)
