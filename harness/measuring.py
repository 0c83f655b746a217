"""Each dimension's measurements. Its score comes from the code that the ledger checks it with."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from medledger.harness import metrics
from medledger.harness.conditions import SITE, Condition
from medledger.harness.metrics import Array, Outcomes
from medledger.schemas.canonical import Document
from medledger.schemas.shapes import MAX_NAME_LENGTH
from medledger.standards.medeval.dimensions import (
    SMALLEST_GROUP,
    chance_corrected,
    counted_groups,
    readings,
)
from medledger.standards.medeval.rounding import all_settled

# Rounding alone can lift a model at chance by a tenth of this.
_LEAST_SKILL = 1e-5


def clean_dimensions(outcomes: Outcomes, groups: Mapping[str, Array], seed: int) -> Document:
    """The four that one set of predictions supports."""
    curve = metrics.selective_accuracies(outcomes)
    at_coverage = dict(zip(metrics.COVERAGES.tolist(), curve.tolist(), strict=True))
    measured: Document = {
        "accuracy": {
            "balanced_accuracy": outcomes.balanced_accuracy,
            "accuracy": outcomes.accuracy,
            "auc": metrics.macro_auc(outcomes),
            "ci95": metrics.bootstrap_interval(outcomes, seed),
        },
        "calibration": {
            "ece": metrics.calibration_error(outcomes),
            "brier": metrics.brier(outcomes),
            "overconfidence_gap": float(outcomes.confidence.mean()) - outcomes.accuracy,
        },
        "subgroup": _subgroup(outcomes, groups),
        "uncertainty": {
            "coverage_auc": metrics.coverage_area(curve),
            "selective_accuracy_80": at_coverage[80],
            "selective_accuracy_50": at_coverage[50],
            "curve": list(at_coverage.values()),
        },
    }
    return {name: _scored(name, raw, outcomes.classes) for name, raw in measured.items()}


def shifted(condition: Condition, outcomes: Outcomes, baseline: Outcomes) -> Document:
    return {
        "name": condition.name[:MAX_NAME_LENGTH],
        **({"severity": condition.severity} if condition.severity else {}),
        "balanced_accuracy": outcomes.balanced_accuracy,
        "baseline": baseline.balanced_accuracy,
        **({"kappa": metrics.kappa(baseline, outcomes)} if condition.name.startswith(SITE) else {}),
    }


def retention(name: str, conditions: Sequence[Document], classes: int) -> Document:
    """A model at chance has nothing to retain, and so no score."""
    skill = fmean(chance_corrected(one["balanced_accuracy"], classes) for one in conditions)
    raw: Document = {"conditions": list(conditions), "robust_skill": skill}
    if kappas := [one["kappa"] for one in conditions if one.get("kappa") is not None]:
        raw["kappa"] = fmean(kappas)
    if any(chance_corrected(one["baseline"], classes) < _LEAST_SKILL for one in conditions):
        return {"score": None, **all_settled(raw)}
    return _scored(name, raw, classes)


def _subgroup(outcomes: Outcomes, attributes: Mapping[str, Array]) -> Document:
    groups = list(_groups(outcomes, attributes))
    counted = counted_groups({"groups": groups})
    if counted:
        shares = [group["balanced_accuracy"] for group in counted]
    else:
        shares = [share for share in outcomes.recalls if share is not None]
    return {
        **({"groups": counted} if counted else {"class_recalls": outcomes.recalls}),
        "worst_group": min(shares),
        "gap": max(shares) - min(shares),
        "groups_dropped": len(groups) - len(counted),
    }


def _groups(outcomes: Outcomes, attributes: Mapping[str, Array]) -> Iterator[Document]:
    for attribute, values in attributes.items():
        names = sorted(set(values.tolist()))
        places = {name: at for at, name in enumerate(names)}
        codes = np.fromiter(map(places.__getitem__, values.tolist()), np.intp, len(values))
        members = np.split(codes.argsort(), np.bincount(codes).cumsum()[:-1])
        for name, rows in (pair for pair in zip(names, members, strict=True) if pair[0]):
            label = name if attribute == "subgroup" else f"{attribute}={name}"
            group: Document = {"name": label[:MAX_NAME_LENGTH], "n": len(rows)}
            if len(rows) >= SMALLEST_GROUP:
                own = Outcomes(outcomes.labels[rows], outcomes.probabilities[rows])
                group["balanced_accuracy"] = own.balanced_accuracy
            yield group


def _scored(name: str, raw: Document, classes: int) -> Document:
    published = {"score": None, **all_settled(raw)}
    return published | {"score": readings({name: published}, name, classes)[0].score}
