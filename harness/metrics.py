"""The raw measurements of section 2, from labels and probabilities."""

from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

BINS = 15
RESAMPLES = 200
COVERAGES = np.arange(5, 101, 5)


class Outcomes:
    """What a model said of some cases, beside the truth. A tie goes to the lowest class."""

    def __init__(self, labels: Array, probabilities: Array) -> None:
        self.labels, self.probabilities = labels, probabilities
        self.classes = int(probabilities.shape[1])
        self.predicted = probabilities.argmax(axis=1)
        self.is_right = self.predicted == labels
        self.total = np.bincount(labels, minlength=self.classes)
        self.correct = np.bincount(labels[self.is_right], minlength=self.classes)

    @cached_property
    def confidence(self) -> Array:
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def accuracy(self) -> float:
        return float(self.is_right.mean())

    @property
    def balanced_accuracy(self) -> float:
        return float(mean_recall(self.correct, self.total))

    @property
    def recalls(self) -> list[float | None]:
        counts = zip(self.correct.tolist(), self.total.tolist(), strict=True)
        return [hits / cases if cases else None for hits, cases in counts]


def mean_recall(correct: Array, total: Array) -> Array:
    """Along the last axis, over the classes that are present."""
    return np.asarray((correct / np.maximum(total, 1)).sum(axis=-1) / (total > 0).sum(axis=-1))


def bootstrap_interval(outcomes: Outcomes, seed: int) -> list[float]:
    """Of balanced accuracy.

    That depends only on the hits and misses of each class, so one multinomial draw over those
    cells is a resample of the cases, whatever their number or order.
    """
    cells = np.concatenate([outcomes.correct, outcomes.total - outcomes.correct])
    drawn, present = np.zeros((RESAMPLES, len(cells))), cells > 0
    shares = cells[present] / cells.sum()
    drawn[:, present] = np.random.default_rng(seed).multinomial(cells.sum(), shares, RESAMPLES)
    hits, misses = np.split(drawn, 2, axis=1)
    return list(np.percentile(mean_recall(hits, hits + misses), [2.5, 97.5]).tolist())


def macro_auc(outcomes: Outcomes) -> float | None:
    """One against the rest, over the classes that are present. A tie counts for a half."""
    present, areas = np.flatnonzero(outcomes.total), []
    for one in present if len(present) > 1 else ():
        scores, is_one = outcomes.probabilities[:, one], outcomes.labels == one
        own, rest = np.sort(scores[is_one]), np.sort(scores[~is_one])
        twice = rest.searchsorted(own, "left").sum() + rest.searchsorted(own, "right").sum()
        areas.append(twice / (2 * len(own) * len(rest)))
    return float(np.mean(areas)) if areas else None


def calibration_error(outcomes: Outcomes) -> float:
    """Each bin holds its upper edge."""
    bins = (np.arange(1, BINS) / BINS).searchsorted(outcomes.confidence)
    gaps = np.bincount(bins, weights=outcomes.confidence - outcomes.is_right)
    return float(np.abs(gaps).sum() / len(bins))


def brier(outcomes: Outcomes) -> float:
    """Summed over the classes, so from 0 to 2."""
    given = outcomes.probabilities
    to_truth = given[np.arange(len(given)), outcomes.labels]
    return float(np.mean(np.square(given).sum(axis=1) - 2 * to_truth + 1))


def selective_accuracies(outcomes: Outcomes) -> Array:
    """At each of `COVERAGES`. Equally confident cases share their hits, so order is no matter."""
    _, level, cases = np.unique(-outcomes.confidence, return_inverse=True, return_counts=True)
    hits = np.bincount(level, weights=outcomes.is_right)
    kept = -(-COVERAGES * len(level) // 100)
    return np.asarray(np.interp(kept, np.r_[0, cases.cumsum()], np.r_[0, hits.cumsum()]) / kept)


def coverage_area(accuracies: Array) -> float:
    return float(np.trapezoid(accuracies) / (len(accuracies) - 1))


def kappa(one: Outcomes, other: Outcomes) -> float | None:
    """Cohen's, between two sets of predictions. Undefined if both always give the same class."""
    first, second = (np.bincount(o.predicted, minlength=o.classes) for o in (one, other))
    by_chance = float(first @ second) / len(one.labels) ** 2
    agreed = float(np.mean(one.predicted == other.predicted))
    return None if by_chance == 1 else (agreed - by_chance) / (1 - by_chance)
