"""Result records, leaderboards, report cards and the held-out track."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from medledger.api.http.openapi import records
from medledger.api.http.requests import AsOf, Body, Digest, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.api.http.statements import ends_ground_at, records_at
from medledger.projections import evaluations, heldout, leaderboards, report_cards
from medledger.projections.leaderboards import BoardFilter
from medledger.projections.view import View
from medledger.schemas import requests
from medledger.schemas.refusals import InvalidError
from medledger.service import evidence
from medledger.service.callers import Caller
from medledger.standards.medeval.weights import parse_weights
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Results"])

_READ = [allowed(Permission.READ_EVALUATIONS)]


class Runs(Paged):
    task: str | None = None
    model_id: str | None = None


class ClassBoards(AsOf):
    modality_class: str | None = None
    weighting: str | None = None
    weights: str | None = Field(None, description="An unofficial what-if: `accuracy=2,subgroup=1`")
    rank_by: str | None = Field(None, description="An unofficial ranking on one dimension")

    def wanted(self, task: str | None = None) -> BoardFilter:
        if self.weights is not None and self.rank_by is not None:
            raise InvalidError("give this or weights, not both", field="rank_by")
        text = self.weights if self.rank_by is None else f"{self.rank_by}=1"
        weights = None if text is None else parse_weights(text)
        return BoardFilter(task, self.modality_class, self.weighting, weights)


class TaskBoards(ClassBoards, Paged):
    task: str | None = None


class Changes(ClassBoards):
    task: str | None = None
    since: str = Field(min_length=1, description="The earlier moment, written as `as_of` is")


class Model(AsOf):
    model_id: str


class Generations(Paged):
    generation: str | None = None


records_at(router, "/evaluations", "evaluation.recorded", "Record a result, and re-derive it")
records_at(router, "/generations", "generation.sealed", "Seal a held-out set's digest and shape")
records_at(router, "/generations/results", "heldout.scored", "Record an attempt, as counts")
ends_ground_at(
    router, "/generations/retire", "generation.retired", "End a generation, and its passports"
)


@router.post("/evaluations/{sha256}/retract", **records(requests.REASONED.shape))
def retract(
    caller: Annotated[Caller, allowed(Permission.REGISTER_TASKS)],
    ledger: Ledger,
    sha256: Digest,
    body: Body,
) -> Response:
    """Retract a result record or a held-out result. It stays in history."""
    work = evidence.state_of("evaluation.retracted", sha256, body)
    return as_recorded(ledger.record(caller, work))


@router.get("/evaluations", dependencies=_READ)
def list_evaluations(ledger: Ledger, query: Annotated[Runs, Query()]) -> Response:
    """Every run, also those that were superseded or retracted."""
    with ledger.view(query.as_of) as view:
        return as_json(evaluations.list_evaluations(view, query.page, query.task, query.model_id))


@router.get("/evaluations/{sha256}", dependencies=_READ)
def evaluation(ledger: Ledger, sha256: Digest, query: Annotated[AsOf, Query()]) -> Response:
    """One result in full."""
    with ledger.view(query.as_of) as view:
        return as_json(report_cards.evaluation_state(view, sha256))


@router.get("/leaderboards", dependencies=_READ)
def task_boards(ledger: Ledger, query: Annotated[TaskBoards, Query()]) -> Response:
    """A board for each task and weighting. `limit` counts tasks."""
    with ledger.view(query.as_of) as view:
        return as_json(leaderboards.leaderboards(view, query.page, query.wanted(query.task)))


@router.get("/leaderboards/classes", dependencies=_READ)
def class_boards(ledger: Ledger, query: Annotated[ClassBoards, Query()]) -> Response:
    """A board for each modality class and weighting."""
    with ledger.view(query.as_of) as view:
        return as_json(leaderboards.class_leaderboards(view, query.wanted()))


@router.get("/leaderboards/changes", dependencies=_READ)
def board_changes(ledger: Ledger, query: Annotated[Changes, Query()]) -> Response:
    """What differs on the boards between `since` and `as_of`."""
    with ledger.view(query.as_of) as view:
        earlier = View.open(view.store, query.since, view.time, "since")
        return as_json(leaderboards.board_changes(earlier, view, query.wanted(query.task)))


@router.get("/report-card", dependencies=_READ)
def report_card(ledger: Ledger, query: Annotated[Model, Query()]) -> Response:
    """A model's dimensions, intervals and failure profile on each task."""
    with ledger.view(query.as_of) as view:
        return as_json(report_cards.report_card(view, query.model_id))


@router.get("/generations", dependencies=_READ)
def generations(ledger: Ledger, query: Annotated[Generations, Query()]) -> Response:
    """Held-out generations, each with its board and every attempt."""
    with ledger.view(query.as_of) as view:
        return as_json(heldout.list_generations(view, query.page, query.generation))
