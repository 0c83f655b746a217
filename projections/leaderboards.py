"""Evaluations, and a leaderboard for each task under each weighting."""

from itertools import groupby
from typing import Any

from sqlalchemy import Connection, func, insert, select

from medledger.ledger.events import Event
from medledger.projections.tables import evaluations
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.standards import medeval
from medledger.standards.instants import require_instant

_BESIDE_THE_INDEX = (
    *("model_name", "task_name", "modality", "spec_version"),
    *("protocol", "contamination_status", "error"),
)


def on_evaluation_recorded(connection: Connection, event: Event) -> None:
    record, derived = event.payload["record"], event.payload["derived"]
    findings = event.payload["findings"]
    bars = medeval.bars_to_ranking(record, derived["index"], findings)
    scores = medeval.scores_of(record)
    summary = {
        **{name: record.get(name) for name in _BESIDE_THE_INDEX},
        "index": _as_float(derived["index"]),
        "coverage": _as_float(derived["coverage"]),
        "scores": {name: _as_float(scores.get(name)) for name in record.get("dimensions", {})},
        "train_capped": record.get("limitations", {}).get("train_capped"),
        "simulated": record.get("simulated", False),
        "findings": findings,
        "not_ranked_because": bars,
    }
    row = {
        "seq": event.seq,
        "sha256": event.payload["sha256"],
        "task": record["task"],
        "weighting": derived["weighting"],
        "model_id": record["model_id"],
        # Capped, or a run dated in the future could never be replaced.
        "run": min(require_instant(record["timestamp"], "timestamp"), event.recorded),
        "ranked_index": None if bars else derived["index"],
        "summary": summary,
    }
    connection.execute(insert(evaluations), row)


def find_evaluation(connection: Connection, sha256: str) -> int | None:
    seq: int | None = connection.scalar(select(evaluations.c.seq).filter_by(sha256=sha256))
    return seq


def list_evaluations(view: View, page: Page, task: str | None, model_id: str | None) -> Document:
    """Every run, also those that a later one replaced."""
    wanted = {"task": task, "model_id": model_id}
    query = select(evaluations).filter_by(**{k: v for k, v in wanted.items() if v is not None})
    found = view.page_rows(query, evaluations.c.seq, page)
    return view.page_of("evaluations", found, page, lambda r: _describe(r) | {"task": r.task})


def leaderboards(view: View, page: Page, task: str | None = None) -> Document:
    """Each board is paged by the position of its first result, and comes whole."""
    board = evaluations.c.task, evaluations.c.weighting
    known = select(*board, func.min(evaluations.c.seq).label("seq")).group_by(*board)
    boards = (known if task is None else known.filter_by(task=task)).subquery()
    found = view.page_rows(select(boards), boards.c.seq, page)
    return view.page_of("leaderboards", found, page, lambda row: _board(view, row))


def _board(view: View, board: Any) -> Document:
    runs = select(evaluations).filter_by(task=board.task, weighting=board.weighting)
    in_order = runs.where(evaluations.c.seq < view.size).order_by("run", "seq")
    newest = {run.model_id: run for run in view.rows(in_order)}
    standing = sorted(
        newest.values(), key=lambda r: (r.ranked_index is None, -(r.ranked_index or 0), r.model_id)
    )
    rows: list[Document] = []
    for index, tied in groupby(standing, lambda run: run.ranked_index):
        rank = None if index is None else len(rows) + 1
        rows += [{"rank": rank, **_describe(run)} for run in tied]
    return {"seq": board.seq, "task": board.task, "weighting": board.weighting, "rows": rows}


def _describe(run: Any) -> Document:
    return {"model_id": run.model_id, **run.summary, "seq": run.seq, "sha256": run.sha256}


def _as_float(number: float | None) -> float | None:
    """80.0 is stored as 80, and must read the same before and after a rebuild."""
    return None if number is None else float(number)
