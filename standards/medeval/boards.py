"""Ranking the rows of one board (sections 3 and 6.3). The caller keeps weightings apart."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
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

    standing = sorted(rows, key=lambda r: (merit(r) is None, -(merit(r) or 0), r["model_id"]))
    board: list[Document] = []
    for value, tied in groupby(standing, merit):
        rank = None if value is None else len(board) + 1
        board += [{"rank": rank, **row} for row in tied]
    return board


def board_of(rows: Sequence[Document]) -> list[Document]:
    """A model that was scored on less than the others is never compared with them silently."""
    fullest = max((r["coverage"] for r in rows if not r["not_ranked_because"]), default=0)
    partial = [row["coverage"] is not None and row["coverage"] < fullest for row in rows]
    return ranked(row | {"less_coverage": less} for row, less in zip(rows, partial, strict=True))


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

    def mean(numbers: Iterable[float | None]) -> float | None:
        known = [number for number in numbers if number is not None]
        return settled(fmean(known)) if known and not bars else None

    measured = {
        name: [r["robustness"][name] for r in rows if name in r["robustness"]]
        for name in RETENTIONS
    }
    beside = "rank", "index", "coverage", "seq"
    return {
        "model_id": model_id,
        "index": mean(row["index"] for row in rows),
        "coverage": mean(row["coverage"] for row in rows),
        "tasks": {task: row and {n: row[n] for n in beside} for task, row in by_task.items()},
        "robustness": {
            name: {figure: mean(one[figure] for one in each) for figure in each[0]}
            for name, each in measured.items()
            if each and not bars
        },
        "protocol": ", ".join(sorted({row["protocol"] for row in rows} - {None})) or None,
        "contamination_status": worst_contamination(*(r["contamination_status"] for r in rows)),
        **{
            label: any(row[label] for row in rows)
            for label in ("train_capped", "simulated", "recorded_before_weights", "operators_own")
        },
        **{
            label: sorted({name for row in rows for name in row[label]})
            for label in ("rederived", "stated_only", "measured_not_scored")
        },
        "interests": rows[0]["interests"],
        "not_ranked_because": bars,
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
