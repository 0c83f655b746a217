"""A board for each task and for each modality class, under each weighting."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from sqlalchemy import func, select

from medledger.projections import governance
from medledger.projections.evaluations import Result, results_of_tasks, retractions, standing_run
from medledger.projections.facts import latest_each
from medledger.projections.tables import evaluations
from medledger.projections.view import EVERYTHING, Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.medeval.boards import (
    board_of,
    changes,
    class_labels,
    class_standing,
    reweighted,
)
from medledger.standards.medeval.tasks import worst_contamination
from medledger.standards.medeval.weights import check_rankable


@dataclass(frozen=True)
class BoardFilter:
    """With `weights`, the boards are a what-if."""

    task: str | None = None
    modality_class: str | None = None
    weighting: str | None = None
    weights: Mapping[str, float] | None = None


class Boards:
    """Makes boards from one view. It reads what they share once.

    A row holds only what ranks it, until it is `labelled`: a page shows few of a long board's.
    """

    def __init__(self, view: View, wanted: BoardFilter, later: View | None = None) -> None:
        """`later` is a view whose results are being read anyway."""
        self._view, self._wanted, self._later = view, wanted, later or view
        self.tasks = governance.tasks(view)
        self._published = governance.publications(view.connection, view.size)
        self._superseded = latest_each(view.connection, view.size, "spec.superseded")
        self._retracted, self._interests = retractions(view), governance.interest_labels(view)
        if wanted.weights is not None:
            known = {name for one in self._published.values() for name in one["weights"]}
            if unknown := sorted(wanted.weights.keys() - known):
                reason = f"{unknown[0]!r} is not one of {', '.join(sorted(known))}"
                raise InvalidError(reason, field="weights")
            check_rankable(wanted.weights, "weights")

    def of_tasks(self, tasks: Collection[str]) -> list[Document]:
        by_task = defaultdict(list)
        for result in results_of_tasks(self._view, self._later, frozenset(tasks)):
            by_task[result.task].append(result)
        return [
            self._task_board(runs, weighting, version)
            for runs in by_task.values()
            for weighting, version in _weightings_among(runs)
            if self._wanted.weighting in (None, weighting)
        ]

    def of_class(self, modality_class: str) -> list[Document]:
        """Over those of its tasks on which any model has a result that is not retracted."""
        tasks = [n for n, task in self.tasks.items() if task["modality_class"] == modality_class]
        by_weighting = defaultdict(list)
        for board in self.of_tasks(tasks):
            if any(row["runs_retracted"] < row["runs"] for row in map(labelled, board["rows"])):
                by_weighting[board["weighting"]].append(board)
        return [_class_board(boards) for weighting, boards in by_weighting.items() if weighting]

    def _task_board(self, runs: list[Result], weighting: str | None, version: str) -> Document:
        by_model = defaultdict(list)
        for run in runs:
            if run.belongs_on(weighting, version):
                by_model[run.model_id].append(run)
        task, published = self.tasks.get(runs[0].task, {}), self._published.get(weighting or "", {})
        superseded = self._superseded.get(version)
        return {
            "seq": runs[0].seq,
            "task": runs[0].task,
            "modality_class": task.get("modality_class"),
            "weighting": weighting,
            "version": version,
            "official": self._wanted.weights is None,
            "weights": self._wanted.weights or published.get("weights"),
            "weights_effective_utc": published.get("effective_utc"),
            "weights_recorded_utc": published.get("recorded_utc"),
            "weights_simulated": published.get("simulated", False),
            "superseded_by": superseded and superseded.payload["by"],
            "findings": published.get("findings", []),
            "rows": board_of([self._row(own, task, published) for own in by_model.values()]),
        }

    def _row(self, runs: list[Result], task: Document, published: Document) -> Document:
        run = standing_run(runs, self._retracted)
        said, bars = run.assessment, run.assessment["not_ranked_because"]
        if retraction := self._retracted.get(run.sha256):
            bars = [f"retracted: {retraction.payload['reason']}", *bars]
        row = {
            "model_id": run.model_id,
            "seq": run.seq,
            "index": said["index"],
            "coverage": said["coverage"],
            "scores": said["scores"],
            "not_ranked_because": bars,
            "operators_own": self._interests(run.model_id)["operators_own"],
            "labels": (self._labels, run, runs, task, published),
        }
        return row if self._wanted.weights is None else reweighted(row, self._wanted.weights)

    def _labels(
        self, run: Result, runs: list[Result], task: Document, published: Document
    ) -> Document:
        stated, since = run.labels["contamination_status"], published.get("seq")
        return {
            **run.describe(),
            **self._interests(run.model_id),
            "contamination_status": worst_contamination(stated, task.get("contamination_status")),
            "recorded_before_weights": since is not None and run.seq < since,
            "runs": len(runs),
            "runs_retracted": sum(one.sha256 in self._retracted for one in runs),
        }


def labelled(row: Document) -> Document:
    make, *grounds = row["labels"]
    return {**make(*grounds), **{name: value for name, value in row.items() if name != "labels"}}


def in_full(boards: list[Document]) -> list[Document]:
    return [board | {"rows": list(map(labelled, board["rows"]))} for board in boards]


def leaderboards(view: View, page: Page, wanted: BoardFilter) -> Document:
    """Paged by task, in the order of their first results. Each task comes with all its boards."""
    boards = Boards(view, wanted)
    firsts = select(evaluations.c.task, func.min(evaluations.c.seq).label("seq")).group_by("task")
    if wanted.task is not None:
        firsts = firsts.filter_by(task=wanted.task)
    if wanted.modality_class is not None:
        named = wanted.modality_class.lower()
        of_class = [name for name, task in boards.tasks.items() if task["modality_class"] == named]
        firsts = firsts.where(evaluations.c.task.in_(of_class))
    tasks = firsts.subquery()
    found = view.page_rows(select(tasks), tasks.c.seq, page)
    answer = view.page_of("tasks", found, page, lambda row: row._asdict())
    return {
        "leaderboards": in_full(boards.of_tasks([row["task"] for row in answer.pop("tasks")])),
        **answer,
    }


def subjects(view: View) -> tuple[list[str], list[str]]:
    """The tasks that have a result, in the order of their first, and the classes of those."""
    named = select(evaluations.c.task).where(evaluations.c.seq < view.size).group_by("task")
    tasks = [row.task for row in view.rows(named.order_by(func.min(evaluations.c.seq)))]
    known = governance.tasks(view)
    return tasks, list(dict.fromkeys(known[t]["modality_class"] for t in tasks if t in known))


def class_leaderboards(view: View, wanted: BoardFilter) -> Document:
    boards = Boards(view, wanted)
    classes = dict.fromkeys(task["modality_class"] for task in boards.tasks.values())
    named = [name for name in classes if name == (wanted.modality_class or name).lower()]
    return view.answer(
        leaderboards=in_full([board for name in named for board in boards.of_class(name)])
    )


def board_changes(earlier: View, view: View, wanted: BoardFilter) -> Document:
    """The boards that differ between two moments: of tasks, and unless one is named, of classes."""

    def standing(at: View) -> dict[tuple[str | None, ...], list[Document]]:
        boards = leaderboards(at, EVERYTHING, wanted)["leaderboards"]
        boards += class_leaderboards(at, wanted)["leaderboards"] if wanted.task is None else []
        return {
            (
                b["task"],
                None if b["task"] else b["modality_class"],
                b["weighting"],
                b["version"],
            ): b["rows"]
            for b in boards
        }

    if earlier.size > view.size:
        raise InvalidError("must not be later than as_of", field="since")
    names = "task", "modality_class", "weighting", "version"
    then, now = standing(earlier), standing(view)
    found = [
        dict(zip(names, key, strict=True)) | {"changes": moved}
        for key in now | then
        if (moved := changes(then.get(key, []), now.get(key, [])))
    ]
    return view.answer(
        leaderboards=found, official=wanted.weights is None, since=earlier.answer()["as_of"]
    )


def _weightings_among(runs: list[Result]) -> list[tuple[str | None, str]]:
    """A version has a board without a weighting only if none of its results has one."""
    found = dict.fromkeys((run.assessment["weighting"], run.version) for run in runs)
    placed = {version for weighting, version in found if weighting}
    return [
        (weighting, version) for weighting, version in found if weighting or version not in placed
    ]


def _class_board(boards: list[Document]) -> Document:
    rows = {board["task"]: {row["model_id"]: row for row in board["rows"]} for board in boards}
    models = {model_id: row for by_model in rows.values() for model_id, row in by_model.items()}
    averaged = [
        class_standing(by_task := {task: own.get(model) for task, own in rows.items()})
        | {"model_id": model, "operators_own": row["operators_own"], "labels": (_of_class, by_task)}
        for model, row in models.items()
    ]
    return boards[0] | {"task": None, "tasks": list(rows), "rows": board_of(averaged)}


def _of_class(by_task: dict[str, Document | None]) -> Document:
    return class_labels({task: row and labelled(row) for task, row in by_task.items()})
