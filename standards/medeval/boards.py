"""Ranking the rows of one board (sections 3 and 6.3). The caller keeps weightings apart."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from math import inf
from operator import itemgetter
from statistics import fmean
from typing import Any

from medledger.schemas.canonical import Document
from medledger.standards.medeval.rounding import settled
from medledger.standards.medeval.tasks import worst_contamination
from medledger.standards.medeval.weights import RETENTIONS, composite, is_retention_alone


def ranked(rows: Iterable[Document], figure: str = "index") -> list[Document]:
    """The highest first, with ties sharing a rank; then the rows that have none, by name."""

    def merit(row: Document) -> Any:
        return None if row["not_ranked_because"] else row[figure]

    by_name = sorted(rows, key=itemgetter("model_id"))
    standing = sorted(by_name, key=lambda row: inf if (value := merit(row)) is None else -value)
    board: list[Document] = []
    for value, tied in groupby(standing, merit):
        rank = None if value is None else len(board) + 1
        board += [row | {"rank": rank} for row in tied]
    return board


def board_of(rows: Sequence[Document]) -> list[Document]:
    """A model that was scored on less than the others is never compared with them silently."""
    fullest = max((r["coverage"] for r in rows if not r["not_ranked_because"]), default=0)
    board = ranked(rows)
    for row in board:
        row["less_coverage"] = row["coverage"] is not None and row["coverage"] < fullest
    return board


def reweighted(row: Document, weights: Mapping[str, float]) -> Document:
    """A row under weights that nobody published. No row gains a rank by it."""
    scores = {name: score for name, score in row["scores"].items() if score is not None}
    index, coverage = composite(scores, weights)
    bars = row["not_ranked_because"]
    if not bars and index is None:
        bars = ["none of these dimensions was scored"]
    elif not bars and is_retention_alone({n: weights[n] for n in scores.keys() & weights.keys()}):
        bars = ["of these dimensions, only retention was scored"]
    return row | {
        "index": index,
        "coverage": coverage if scores else None,
        "not_ranked_because": bars,
    }


def class_row(model_id: str, by_task: Mapping[str, Document | None]) -> Document:
    """A model's means over a modality class. It has none unless it is ranked on every task."""
    rows = [row for row in by_task.values() if row]
    bars = [
        f"{task}: {'; '.join(row['not_ranked_because'])}" if row else f"no result on {task}"
        for task, row in by_task.items()
        if row is None or row["not_ranked_because"]
    ]

    beside, means = (
        ("rank", "index", "coverage", "seq"),
        {"index": None, "coverage": None, "robustness": {}} if bars else _means(rows),
    )
    row = {
        "model_id": model_id,
        **means,
        "interests": rows[0]["interests"],
        "not_ranked_because": bars,
    }
    row["tasks"] = {task: own and {n: own[n] for n in beside} for task, own in by_task.items()}
    row["protocol"] = ", ".join(sorted({own["protocol"] for own in rows} - {None})) or None
    row["contamination_status"] = worst_contamination(
        *[own["contamination_status"] for own in rows]
    )
    for label in "train_capped", "simulated", "recorded_before_weights", "operators_own":
        row[label] = any(map(itemgetter(label), rows))
    for label in "rederived", "stated_only", "measured_not_scored":
        row[label] = sorted(set().union(*map(itemgetter(label), rows)))
    return row


def _means(rows: Sequence[Document]) -> Document:
    def mean(each: Sequence[Document], name: str) -> float | None:
        known = [one[name] for one in each if one[name] is not None]
        return settled(fmean(known)) if known else None

    measured = {
        name: [r["robustness"][name] for r in rows if name in r["robustness"]]
        for name in RETENTIONS
    }
    robustness = {
        name: {figure: mean(each, figure) for figure in each[0]}
        for name, each in measured.items()
        if each
    }
    return {
        "index": mean(rows, "index"),
        "coverage": mean(rows, "coverage"),
        "robustness": robustness,
    }


def changes(before: Sequence[Document], after: Sequence[Document]) -> list[Document]:
    """The models whose rank, index or result differs between two states of one board."""

    def standing(rows: Sequence[Document]) -> dict[str, Document]:
        kept = "rank", "index", "coverage", "seq", "not_ranked_because"
        return {row["model_id"]: {name: row.get(name) for name in kept} for row in rows}

    then, now = standing(before), standing(after)
    labels = {r["model_id"]: {"operators_own": r["operators_own"]} for r in [*before, *after]}
    return [
        {"model_id": model, "before": then.get(model), "after": now.get(model), **labels[model]}
        for model in now | then
        if then.get(model) != now.get(model)
    ]
