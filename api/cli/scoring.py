"""`score`, `evaluate`, `heldout score` and `task cases`. Data and models stay on this machine."""

import csv
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option

from medledger.api.cli import score_views, views
from medledger.api.cli.client import Client, connect
from medledger.api.cli.options import HERE, Data, Generation, Json, Url, require_new
from medledger.api.cli.output import emit, indented, say
from medledger.ledger.disk import write_new
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.governance import MAX_CLASSES
from medledger.schemas.refusals import InvalidError, NotFoundError
from medledger.schemas.shapes import MAX_NAME_LENGTH
from medledger.service.folder import Folder

Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="For all that is drawn at random.")]
Record = Annotated[bool, Option("--record", help="Record it, and its task if that is new.")]

_MODEL = "ID=module:name or ID=file.py:name: an adapter, or a scikit-learn classifier."


class Split(StrEnum):
    TRAIN = "train"
    VAL = "val"
    TEST = "test"


def score(
    predictions: Annotated[Path, Argument(help="CSV or NPZ, with case_id, p0, p1…")],
    task: Annotated[str | None, Option(help="A registered task, or a task file.")] = None,
    model: Annotated[str | None, Option(help="The model's id.")] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="The operator's, with case_id and label.")
    ] = None,
    classes: Annotated[
        int | None, Option(min=2, max=MAX_CLASSES, help="How many, if there is no task.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE", help="A new file for the record.")] = None,
    record: Record = False,
    seed: Seed = 0,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Score a table of predictions under MedEval-1.

    The table's digest goes into the record, and into a passport's graded_artefact; with several
    tables, into its note. Without --labels, a task file's test split gives the labels.
    """
    from medledger.harness import vendors

    if not (task or classes) or (record and not (task and model)):
        raise InvalidError("give --task and --model; or, for a first look, --classes")
    require_new(out)
    unnamed: Document = {"task": "unnamed", "n_classes": classes}
    about = _tasks([task], data, url, record)[0] if task else unnamed
    if classes not in (None, about["n_classes"]):
        raise InvalidError(f"the task declares {about['n_classes']}", field="--classes")
    result = vendors.score(predictions, about, model or predictions.stem, labels, seed)
    if out:
        write_new(out, indented(result))
    emit(result, as_json, lambda _: score_views.results([result]))
    if record:
        _record(about, result, data, url)
    elif not (out or as_json):
        say("Nothing is kept: add --out FILE, or --record.")


def evaluate(
    tasks: Annotated[list[str], Argument(metavar="TASK.json...", help="Task files.")],
    model: Annotated[list[str], Option(help=f"{_MODEL} May be repeated.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the records.")] = Path("results"),
    record: Record = False,
    train_cap: Annotated[
        int | None, Option(min=1, help="Fit on a stratified sample of this size.")
    ] = None,
    seed: Seed = 0,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Fit and score models under MedEval-1. A model that fails gets a record that says so.

    The name in --model is a class, an instance, or a function that returns one. A classifier gets
    flattened images, and --seed for any random_state that is unset. Without predict_proba, its
    decision function goes through a softmax, or else its prediction counts as certain; the recipe
    says which. Python's and NumPy's generators are seeded before each fit, and an adapter seeds any
    other. One manifest then gives one record, but for timestamp and runtime_s.

    A model that raises, breaks the contract or dies, in a refit too, does not end the sweep. Its
    record names the stage and the exception's type. The message may quote data, so it goes only to
    your terminal.
    """
    models, results = dict(map(_model, model)), []
    if len(models) < len(model):
        raise InvalidError("two models have one id: write each as ID=module:name", field="--model")
    with _extra():
        from medledger.harness.sweep import sweep
    about = _tasks(tasks, data, url, record)
    out.mkdir(parents=True, exist_ok=True)
    for task in about:
        for result in sweep(task, models, seed, train_cap):
            name = quote(f"{result['task']}.{result['model_id']}", safe="")[:200]
            write_new(path := out / f"{name}.{digest_of(result)[:8]}.json", indented(result))
            say(f"Wrote {path}")
            if record:
                _record(task, result, data, url)
            results.append(result)
    emit({"results": results}, as_json, lambda _: score_views.results(results))


def score_heldout(
    generation: Generation,
    sealed: Annotated[Path, Argument(help="The file that was sealed.")],
    model: Annotated[str, Option(help=f"{_MODEL} With --predictions, only its id.")],
    task: Annotated[str | None, Option(help="The task file that the model is fitted on.")] = None,
    predictions: Annotated[
        Path | None, Option(metavar="FILE", help="A vendor's table, in place of a model.")
    ] = None,
    seed: Seed = 0,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Score a model on a sealed set, and record the attempt.

    The file is checked against its digest first. Only the counts of each class and score_micro are
    recorded.
    """
    from medledger.harness import heldout

    if not (task or predictions):
        raise InvalidError("give --task to fit a model on, or --predictions")
    with connect(data, url) as client:
        found = client.get("/v1/generations", generation=generation)["generations"]
    if not found or found[0]["status"] == "retired":
        raise NotFoundError("is not sealed, or is retired: see `heldout list`", field=generation)
    about = _tasks([task], data, url, False)[0] if task else {"n_classes": found[0]["n_classes"]}
    table = heldout.open_sealed(sealed, found[0], about)
    if predictions:
        counts = heldout.score_table(table, about, predictions)
    else:
        model, reference = _model(model)
        with _extra():
            counts = heldout.score_model(table, about, reference, seed)
    attempt = heldout.attempt(found[0], model, counts)
    with connect(data, url) as client:
        answer = client.state(
            "/v1/generations/results", **attempt, simulated=found[0].get("simulated")
        )
    said = counts.get("error") or f"score_micro {counts['score_micro']}"
    emit(answer | attempt, as_json, lambda _: views.recorded(answer, f"{model}: {said}"))


def cases(
    task: Annotated[str, Argument(help="A task file; with --labels, also a registered task.")],
    split: Annotated[Split, Option(help="Which of the task file's splits.")] = Split.TEST,
    labels: Annotated[
        Path | None,
        Option(metavar="FILE", help="List this file's test cases, such as a sealed set's."),
    ] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Print the case ids that a vendor must answer, as CSV.

    They come sorted, and without labels. A file with no ids counts its cases from 0.
    """
    from medledger.harness.vendors import case_ids

    (about,) = _tasks([task], data, url, False)
    ids = case_ids(about, split, labels)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    listed = {"task": about["task"], "split": split, "case_ids": ids}
    emit(listed, as_json, lambda _: writer.writerows(zip(["case_id", *ids])))


def _model(option: str) -> tuple[str, str]:
    model_id, _, reference = option.rpartition("=")
    if ":" not in reference or len(model_id) > MAX_NAME_LENGTH:
        raise InvalidError(f"must be {_MODEL}", field="--model")
    return model_id or reference.rpartition(":")[2], reference


def _tasks(names: list[str], data: Path, url: str | None, records: bool) -> list[Document]:
    """Task files, or registered tasks. Any ledger at hand is asked."""
    from medledger.harness.tasks import as_registered, read_task

    files = {name: read_task(Path(name)) for name in names if name.lower().endswith(".json")}
    if not (url or records or len(files) < len(set(names))) and Folder(data).is_empty():
        return list(files.values())
    with connect(data, url) as client:
        known = _registered(client)
    for name in (name for name in names if name not in files and name not in known):
        raise NotFoundError("is neither a registered task nor a .json file", field=name)
    tasks = [files.get(name) or known[name] for name in dict.fromkeys(names)]
    return [as_registered(task, known.get(task["task"])) for task in tasks]


def _registered(client: Client) -> dict[str, Document]:
    return {task["task"]: task for task in client.get_all("/v1/tasks", "tasks")["tasks"]}


def _record(task: Document, result: Document, data: Path, url: str | None) -> None:
    """A task is registered for good, so not before its data has been read."""
    from medledger.harness.tasks import pinned_registration

    with connect(data, url) as client:
        if task["task"] not in _registered(client):
            client.post("/v1/tasks", pinned_registration(task, result))
        answer = client.post("/v1/evaluations", result)
        say(f"Recorded {result['model_id']} on {result['task']} as entry {answer['seq']}.")
        state = client.get(f"/v1/evaluations/{answer['sha256']}")
    for reason in state["not_ranked_because"]:
        say(f"  It is not ranked: {reason}")


@contextmanager
def _extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        advice = "install medledger with its `harness` extra"
        raise InvalidError(f"running a model needs {error.name}: {advice}") from None
