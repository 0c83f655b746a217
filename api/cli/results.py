"""Leaderboards, report cards, single results, and the held-out track."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import result_views, scoring, views
from medledger.api.cli.client import Client, connect
from medledger.api.cli.options import (
    HERE,
    AsOf,
    Data,
    Digest,
    DryRun,
    Json,
    Reason,
    Simulated,
    Url,
    complete,
)
from medledger.api.cli.output import emit, say, show_json
from medledger.schemas.refusals import InvalidError

evaluation = Typer(help="Single results. `medledger import` records them.", no_args_is_help=True)
heldout = Typer(
    help="The held-out track. `medledger import` records its results.", no_args_is_help=True
)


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
    """Models ranked by their re-derived MedEval-1 index."""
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
    model: str, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """A model's dimensions, intervals and failure profile on each task."""
    with connect(data, url) as client:
        emit(
            client.get("/v1/report-card", model_id=model, as_of=as_of),
            as_json,
            result_views.report_card,
        )


@evaluation.command("list")
def list_evaluations(
    task: str | None = None,
    model: str | None = None,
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
    """Retract a result. It stays in history, and passports that cite it get a finding."""
    with connect(data, url) as client:
        answer = client.post(
            f"/v1/evaluations/{result_digest(client, sha256)}/retract", {"reason": reason}
        )
        emit(answer, as_json, lambda _: views.recorded(answer, "Retracted"))


@heldout.command()
def seal(
    generation: str,
    classes: Annotated[int, Option(help="How many there are in its label space.")],
    class_counts: Annotated[str, Option(help="The cases of each class: 120,80,0")],
    file: Annotated[
        Path | None, Option(help="The sealed set. Only its digest leaves this machine.")
    ] = None,
    sha256: Annotated[str | None, Option(help="Its digest, in place of --file.")] = None,
    simulated: Simulated = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Commit to a held-out set's digest and shape, before any model is run on it."""
    if (file is None) == (sha256 is None):
        raise InvalidError("give --file or --sha256")
    if not re.fullmatch(r"[0-9]{1,12}( *[,; ] *[0-9]{1,12})*", class_counts.strip()):
        raise InvalidError("must be whole numbers, separated by commas", field="--class-counts")
    if file:
        with file.open("rb") as sealed:
            sha256 = hashlib.file_digest(sealed, "sha256").hexdigest()
    shape = {
        "n_classes": classes,
        "class_counts": list(map(int, re.findall("[0-9]+", class_counts))),
    }
    with connect(data, url) as client:
        answer = client.state(
            "/v1/generations",
            generation=generation,
            sha256=str(sha256).lower(),
            **shape,
            simulated=simulated,
        )
        emit(answer, as_json, lambda _: views.recorded(answer, f"Sealed {generation}"))


heldout.command("score")(scoring.score_heldout)


@heldout.command("list")
def list_generations(
    generation: Annotated[str | None, Argument(help="Every generation, if left out.")] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Each generation's board: a model's latest attempt, and how many it has made."""
    with connect(data, url) as client:
        answer = client.get_all(
            "/v1/generations", "generations", generation=generation, as_of=as_of
        )
    emit(answer, as_json, result_views.generations)


@heldout.command()
def retire(
    generation: str,
    reason: Reason,
    dry_run: DryRun = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """End a generation. It takes no more results, and the passports that rest on it expire."""
    with connect(data, url) as client:
        answer = client.state(
            "/v1/generations/retire", dry_run, generation=generation, reason=reason
        )
        emit(answer, as_json, lambda _: views.ground_ended(answer, f"Retired {generation}"))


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
