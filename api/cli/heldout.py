"""The held-out track: sealing a set, its board, and its end."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import result_views, scoring, views
from medledger.api.cli.client import connect
from medledger.api.cli.options import (
    HERE,
    AsOf,
    Data,
    DryRun,
    Generation,
    Json,
    Reason,
    Simulated,
    Url,
)
from medledger.api.cli.output import emit
from medledger.schemas.canonical import Document
from medledger.schemas.governance import MAX_CLASSES
from medledger.schemas.refusals import InvalidError

heldout = Typer(
    help="The held-out track. `medledger import` records its results.", no_args_is_help=True
)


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
        views.emit_recorded(answer, as_json, f"Sealed {generation}")


def _counts(stated: str) -> list[int]:
    if not re.fullmatch(r"[0-9]{1,12}( *[,; ] *[0-9]{1,12})*", stated.strip()):
        raise InvalidError("must be whole numbers, separated by commas", field="--class-counts")
    return list(map(int, re.findall("[0-9]+", stated)))


def _counted(file: Path | None, task: Document) -> list[int]:
    from medledger.harness.heldout import class_counts

    if file is None:
        raise InvalidError("is needed with --sha256", field="--class-counts")
    try:
        return class_counts(file, task)
    except InvalidError as error:
        raise InvalidError(f"{error}; or give --class-counts") from None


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
