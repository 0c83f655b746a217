"""Leaderboards, report cards and single results."""

from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import result_views, views
from medledger.api.cli.client import Client, connect
from medledger.api.cli.options import (
    HERE,
    AsOf,
    Data,
    Digest,
    Json,
    OnlyModel,
    Reason,
    Url,
    complete,
)
from medledger.api.cli.output import emit, say, show_json
from medledger.schemas.refusals import InvalidError

evaluation = Typer(help="Single results. `medledger import` records them.", no_args_is_help=True)


def leaderboard(
    task: Annotated[str | None, Argument(help="Every task, if left out.")] = None,
    classes: Annotated[
        bool, Option("--classes", help="A board for each modality class instead.")
    ] = False,
    modality_class: Annotated[
        str | None, Option("--class", help="That of one modality class.")
    ] = None,
    weighting: Annotated[str | None, Option(help="Only the boards under this one.")] = None,
    weights: Annotated[
        str | None, Option(help="An unofficial what-if: accuracy=2,subgroup=1")
    ] = None,
    rank_by: Annotated[str | None, Option(help="An unofficial ranking on one dimension.")] = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="Show what has changed since.")
    ] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Models ranked by their re-derived MedEval-1 index.

    There is a board for each task and weighting, and ties share a rank. Beside each index stand its
    coverage, protocol, contamination, any cap, and whether another model was scored on more.

    A class's board is the mean over its tasks that have a result which is not retracted, and a
    model that is not ranked on all of them has no mean. A what-if with over nine tenths of its
    weight on retention is refused.
    """
    if task and (classes or modality_class):
        raise InvalidError("name a task or a modality class, not both")
    wanted = {"modality_class": modality_class, "weighting": weighting, "as_of": as_of}
    wanted |= {"weights": weights, "rank_by": rank_by}
    with connect(data, url) as client:
        if since:
            answer = client.get("/v1/leaderboards/changes", since=since, task=task, **wanted)
        elif classes or modality_class:
            answer = client.get("/v1/leaderboards/classes", **wanted)
        else:
            answer = client.get_all("/v1/leaderboards", "leaderboards", task=task, **wanted)
        if task and not answer["leaderboards"] and not since:
            say(f"The ledger holds no result on a task named {task!r}: see `medledger task list`.")
    emit(answer, as_json, result_views.changes if since else result_views.leaderboards)


def report_card(
    model: Annotated[str, Argument(help="The `model_id` of its results.")],
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """A model's dimensions and intervals on each task. Then its failures, from the worst up."""
    with connect(data, url) as client:
        emit(
            client.get("/v1/report-card", model_id=model, as_of=as_of),
            as_json,
            result_views.report_card,
        )


@evaluation.command("list")
def list_evaluations(
    task: Annotated[str | None, Option(help="Only those on this task.")] = None,
    model: OnlyModel = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Every run, also those that were superseded or retracted."""
    with connect(data, url) as client:
        answer = client.get_all(
            "/v1/evaluations", "evaluations", task=task, model_id=model, as_of=as_of
        )
    emit(answer, as_json, result_views.evaluations)


@evaluation.command()
def show(
    sha256: Digest, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = True
) -> None:
    """One result record, and what the ledger makes of it, as JSON."""
    with connect(data, url) as client:
        show_json(client.get(f"/v1/evaluations/{result_digest(client, sha256)}", as_of=as_of))


@evaluation.command()
def retract(
    sha256: Digest, reason: Reason, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Retract a result. It stays in history, and passports that cite it get a finding.

    The board can, and whoever recorded it. The model's run before it then stands again. It also
    takes a held-out result, and SurgEval's and Etalon's records.
    """
    with connect(data, url) as client:
        answer = client.post(
            f"/v1/evaluations/{result_digest(client, sha256)}/retract", {"reason": reason}
        )
        views.emit_recorded(answer, as_json, "Retracted")


def result_digest(client: Client, digits: str) -> str:
    def known() -> list[str]:
        boards = client.get_all("/v1/generations", "generations")["generations"]
        attempts = [one for board in boards for row in board["rows"] for one in row["history"]]
        lists = {"evaluations": "evaluations", "qualifications": "qualifications"}
        lists |= {"surgeval/results": "results", "surgeval/conformance": "reports"}
        others = [
            one for path, name in lists.items() for one in client.get_all(f"/v1/{path}", name)[name]
        ]
        return [one["sha256"] for one in others + attempts]

    return complete(digits, "results", known)
