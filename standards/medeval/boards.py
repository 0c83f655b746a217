"""Ranking the rows of one board (sections 3 and 6.3). The caller keeps weightings apart."""

from collections.abc import Iterable, Mapping, Sequence
from math import inf
from operator import itemgetter
from statistics import fmean

from medledger.schemas.canonical import Document
from medledger.standards.medeval.rounding import settled
from medledger.standards.medeval.tasks import worst_contamination
from medledger.standards.medeval.weights import RETENTIONS, composite, is_retention_alone

_COMPARED = "rank", "index", "coverage", "seq", "not_ranked_because"


def ranked(rows: Iterable[Document], figure: str = "index") -> list[Document]:
    """Gives each its `rank`: the highest first, with ties sharing one; then the rest, by name."""
    standing = [
        (inf if row["not_ranked_because"] or row[figure] is None else -row[figure], row)
        for row in sorted(rows, key=itemgetter("model_id"))
    ]
    standing.sort(key=itemgetter(0))
    rank, above = 0, -inf
    for place, (merit, row) in enumerate(standing, 1):
        rank, above = rank if merit == above else place, merit
        row["rank"] = None if merit == inf else rank
    return [row for _, row in standing]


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


def class_standing(by_task: Mapping[str, Document | None]) -> Document:
    """A model's means over a modality class. It has none unless it is ranked on every task."""
    bars = [
        f"{task}: {'; '.join(row['not_ranked_because'])}" if row else f"no result on {task}"
        for task, row in by_task.items()
        if row is None or row["not_ranked_because"]
    ]
    rows = [] if bars else list(filter(None, by_task.values()))
    return {
        "index": _mean(rows, "index"),
        "coverage": _mean(rows, "coverage"),
        "not_ranked_because": bars,
    }


def class_labels(by_task: Mapping[str, Document | None]) -> Document:
    """What stands beside those means."""
    rows, beside = [row for row in by_task.values() if row], ("rank", "index", "coverage", "seq")
    counted = [] if class_standing(by_task)["not_ranked_because"] else rows
    measured = {
        name: [r["robustness"][name] for r in counted if name in r["robustness"]]
        for name in RETENTIONS
    }
    return {
        "tasks": {task: row and {n: row[n] for n in beside} for task, row in by_task.items()},
        "robustness": {
            name: {figure: _mean(each, figure) for figure in each[0]}
            for name, each in measured.items()
            if each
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
    }


def _mean(rows: Sequence[Document], name: str) -> float | None:
    known = [row[name] for row in rows if row[name] is not None]
    return settled(fmean(known)) if known else None


def changes(before: Sequence[Document], after: Sequence[Document]) -> list[Document]:
    """The models whose rank, index or result differs between two states of one board."""

    def standing(row: Document | None) -> Document | None:
        return row and {name: row.get(name) for name in _COMPARED}

    then, now = ({row["model_id"]: row for row in rows} for rows in (before, after))
    return [
        {"model_id": model, "before": old, "after": new, "operators_own": row["operators_own"]}
        for model, row in (now | then | now).items()
        if (old := standing(then.get(model))) != (new := standing(now.get(model)))
    ]
