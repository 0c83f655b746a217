"""Leaderboards, report cards, single results, and the held-out track."""

import hashlib
import re
from collections import Counter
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
    Generation,
    Json,
    OnlyModel,
    Reason,
    Simulated,
    Url,
    complete,
)
from medledger.api.cli.output import emit, say, show_json
from medledger.schemas.canonical import Document
from medledger.schemas.governance import MAX_CLASSES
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
        emit(answer, as_json, lambda _: views.recorded(answer, "Retracted"))


@heldout.command()
def seal(
    generation: Generation,
    classes: Annotated[
        int | None, Option(min=2, max=MAX_CLASSES, help="How many there are in its label space.")
    ] = None,
    task: Annotated[
        Path | None,
        Option(metavar="FILE", help="A task file that names them, in place of --classes."),
    ] = None,
    class_counts: Annotated[
        str | None, Option(help="The cases of each class: 120,80,0. By default, those in --file.")
    ] = None,
    file: Annotated[
        Path | None, Option(help="The sealed set. Only its digest and counts leave this machine.")
    ] = None,
    sha256: Annotated[str | None, Option(help="Its digest, in place of --file.")] = None,
    simulated: Simulated = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Commit to a held-out set's digest and shape.

    Do it before any model is run on it. A set can be sealed only once.
    """
    from medledger.harness.tasks import read_task

    if (file is None) == (sha256 is None):
        raise InvalidError("give --file or --sha256")
    if (task is None) == (classes is None):
        raise InvalidError("give --classes or --task")
    about = read_task(task) if task else {"n_classes": classes}
    if file:
        with file.open("rb") as sealed:
            sha256 = hashlib.file_digest(sealed, "sha256").hexdigest()
    counts = _counts(class_counts) if class_counts is not None else _counted(file, about)
    with connect(data, url) as client:
        answer = client.state(
            "/v1/generations",
            generation=generation,
            sha256=str(sha256).lower(),
            n_classes=about["n_classes"],
            class_counts=counts,
            simulated=simulated,
        )
        emit(answer, as_json, lambda _: views.recorded(answer, f"Sealed {generation}"))


def _counts(stated: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,12}( *[,; ] *[0-9]{1,12})*", stated.strip()):
        raise InvalidError("must be whole numbers, separated by commas", field="--class-counts")
    return list(map(int, re.findall("[0-9]+", stated)))


def _counted(file: Path | None, task: Document) -> list[int]:
    from medledger.harness.predictions import read_truth

    if file is None:
        raise InvalidError("is needed with --sha256", field="--class-counts")
    try:
        counts = Counter(read_truth(file, task).cases.labels.tolist())
    except InvalidError as error:
        raise InvalidError(f"{error}; or give --class-counts") from None
    return [counts[label] for label in range(task["n_classes"])]


heldout.command("score")(scoring.score_heldout)


@heldout.command("list")
def list_generations(
    generation: Annotated[str | None, Argument(help="Every generation, if left out.")] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Each generation's board.

    It ranks a model's latest attempt by its timestamp, never its best, and counts them all,
    retracted ones too.
    """
    with connect(data, url) as client:
        answer = client.get_all(
            "/v1/generations", "generations", generation=generation, as_of=as_of
        )
    emit(answer, as_json, result_views.generations)


@heldout.command()
def retire(
    generation: Generation,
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
