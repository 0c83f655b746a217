"""SurgEval's results: a board for each task, version and world, and rankings across worlds."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from medledger.projections.evaluations import retractions
from medledger.projections.facts import Fact, facts, latest_each
from medledger.projections.governance import interest_labels
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError, NotFoundError
from medledger.standards.surgeval import boards
from medledger.standards.surgeval.claims import NOT_CLINICAL, claims_of
from medledger.standards.surgeval.equivalence import uncovered

_BOARD_KEY = "task_id", "task_version", "world_pin"


class _Job(NamedTuple):
    """One that came again with more of its files stands as it came last, under its first `seq`."""

    seq: int
    last: Fact

    def is_listed(self, page: Page, task: str | None) -> bool:
        return self.seq > page.cursor and task in (None, self.last.payload["task_id"])


def results(view: View, sha256: str | None = None) -> list[Document]:
    return [_row(view, job) for job in view.once(_jobs, sha256)]


def list_results(view: View, page: Page, task: str | None) -> Document:
    """Every one, also those that are kept off the boards."""
    found = [job for job in view.once(_jobs, None) if job.is_listed(page, task)]
    return view.page_of("results", found, page, partial(_row, view)) | {"note": NOT_CLINICAL}


def result_state(view: View, sha256: str) -> Document:
    for row in results(view, sha256):
        own = (r for r in reversed(_reports(view)) if r["task_digest"] == row["task_digest"])
        report = next((r for r in own if not r["findings"] and not r["retracted"]), None)
        return view.answer(**row, claims=claims_of(row, report), note=NOT_CLINICAL)
    raise NotFoundError(f"the ledger holds no SurgEval result {sha256}")


def list_conformance(view: View, page: Page) -> Document:
    return view.page_of(
        "reports", [r for r in _reports(view) if r["seq"] > page.cursor], page, dict
    )


def list_boards(view: View, page: Page, task: str | None = None) -> Document:
    """Only those of the page are ranked."""
    found = [jobs for jobs in _by_board(view) if jobs[0].is_listed(page, task)]
    return view.page_of("leaderboards", found, page, partial(_board, view)) | {"note": NOT_CLINICAL}


def ranking(view: View, shelf_id: str, family: str | None) -> Document:
    """Under the newest artefact that covers both its worlds' gates exactly."""
    retracted, standing = view.once(retractions), [_board(view, jobs) for jobs in _by_board(view)]
    shelves = [
        fact.payload
        for fact in facts(view.connection, view.size, "shelf.recorded")
        if fact.payload["shelf_id"] == shelf_id and fact.about not in retracted
    ]
    artefacts = [
        fact.describe()
        for fact in reversed(facts(view.connection, view.size, "equivalence.recorded"))
        if fact.payload["shelf_id"] == shelf_id and fact.about not in retracted
        if family in (None, fact.payload["task_family"])
    ]
    if len(families := sorted({one["task_family"] for one in artefacts})) > 1:
        raise ConflictError(f"name one of {', '.join(families)}", field="task_family")
    causes = []
    for artefact in artefacts:
        try:
            return view.answer(**_ranked(artefact, shelves[-1] if shelves else None, standing))
        except ConflictError as refusal:
            causes.append(str(refusal))
    cause = causes[0] if causes else f"no valid equivalence artefact is recorded for {shelf_id}"
    raise ConflictError(f"ranking across worlds is refused: {cause}")


def _ranked(artefact: Document, shelf: Document | None, standing: list[Document]) -> Document:
    worlds = {name: _world(name, artefact, shelf, standing) for name in artefact["world_pair"]}
    if len({board["seq"] for board in worlds.values()}) < len(worlds):
        raise ConflictError("its two worlds are one board")
    for name, board in worlds.items():
        if cause := uncovered(artefact, name, [row for row in board["rows"] if row["rank"]]):
            raise ConflictError(cause)
    benches = [board for board in standing if shelf and board["task_id"] in shelf["benches"]]
    if shelf and shelf["require_bench"] and not any(b["rows"][0]["rank"] for b in benches):
        raise ConflictError("its shelf needs a result on a real-data bench")
    order, excluded = boards.by_mean_rank({name: board["rows"] for name, board in worlds.items()})
    if not order:
        raise ConflictError("no agent is ranked in both worlds")
    named = {"artifact_id": artefact["artifact_id"], "digest": artefact["sha256"]}
    return {
        "shelf_id": artefact["shelf_id"],
        "per_world": [{"world_id": name, **_as_order(board)} for name, board in worlds.items()],
        "benches": list(map(_as_order, benches)),
        "cross_world": {name: artefact[name] for name in ("task_family", "world_pair")}
        | {"equivalence_artifact": named, "order": order, "excluded_partial_coverage": excluded},
        "note": NOT_CLINICAL,
    }


def _world(
    name: str, artefact: Document, shelf: Document | None, standing: Sequence[Document]
) -> Document:
    """As its shelf defines it; or else the one board whose task, or pin up to `@`, has its name."""
    if shelf:
        own = [w for w in shelf["worlds"] if w["world_id"] == name]
        places = [
            (w["task_id"], w["world_pin"])
            for w in own
            if w["task_family"] == artefact["task_family"]
        ]
        found = [board for board in standing if (board["task_id"], board["world_pin"]) in places]
    else:
        found = [b for b in standing if name in (b["task_id"], b["world_pin"].partition("@")[0])]
    if len(found) != 1:
        advice = "" if shelf else ": import its shelf, which says what each world is"
        raise ConflictError(f"{len(found)} boards are of the world {name}{advice}")
    return found[0]


def _as_order(board: Document) -> Document:
    return {name: board[name] for name in _BOARD_KEY} | {"order": board["rows"]}


def _jobs(view: View, sha256: str | None) -> list[_Job]:
    by_head = defaultdict(list)
    for fact in facts(view.connection, view.size, "surgeval.recorded", about=sha256):
        by_head[fact.about].append(fact)
    return [_Job(each[0].seq, each[-1]) for each in by_head.values()]


def _row(view: View, job: _Job) -> Document:
    row, retraction = boards.row_of(job.last.describe()), view.once(retractions).get(job.last.about)
    bars = [f"retracted: {retraction.payload['reason']}"] if retraction else []
    row |= {"seq": job.seq, "last_seq": job.last.seq}
    row |= {"retraction": retraction and retraction.describe()}
    row["not_ranked_because"] = bars + [found["detail"] for found in row["findings"]]
    return row | view.once(interest_labels)(row["agent_identity"].partition("@")[0])


def _by_board(view: View) -> list[list[_Job]]:
    by_key = defaultdict(list)
    for job in view.once(_jobs, None):
        if not job.last.payload["is_agent_authored"]:
            by_key[tuple(job.last.payload[name] for name in _BOARD_KEY)].append(job)
    return list(by_key.values())


def _board(view: View, jobs: list[_Job]) -> Document:
    rows = [_row(view, job) for job in jobs]
    if len({row["task_digest"] for row in rows}) > 1:
        for row in rows:
            row["labels"].append(f"task package {row['task_digest'][:8]}, unlike others here")
    return {name: rows[0][name] for name in (*_BOARD_KEY, "seq")} | {"rows": boards.in_order(rows)}


def _reports(view: View) -> list[Document]:
    retracted = view.once(retractions)
    reports = latest_each(view.connection, view.size, "conformance.recorded")
    return [fact.describe() | {"retracted": name in retracted} for name, fact in reports.items()]
