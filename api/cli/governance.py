"""Versions of the standard, declared interests, and tasks."""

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
    Json,
    Reason,
    Simulated,
    Url,
    moment,
    time_ahead,
)
from medledger.api.cli.output import emit, show_json
from medledger.ledger.disk import read_document
from medledger.runtime.keys import key_text, read_key
from medledger.standards.medeval.weights import parse_weights

spec = Typer(help="Versions of MedEval-1, and their weights.", no_args_is_help=True)
interest = Typer(help="The register of conflicts of interest.", no_args_is_help=True)
task = Typer(help="Evaluation tasks. `medledger import` registers them too.", no_args_is_help=True)

Version = Annotated[str, Argument(help="Such as v1.0.")]
Note = Annotated[str | None, Option(help="It is recorded on the log.")]


@spec.command()
def propose(
    version: Version,
    weights: Annotated[str, Option(help="Its dimensions: accuracy=0.4,calibration=0.3,…")],
    comment_until: Annotated[str, Option(help="A date, or a length of time such as 60d.")],
    note: Note = None,
    simulated: Simulated = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Open a version's weights for comment.

    To change them, propose again. The period cannot be shortened.
    """
    until = time_ahead(comment_until, "--comment-until")
    with connect(data, url) as client:
        terms = {"weights": parse_weights(weights), "comment_until_utc": until, "note": note}
        answer = client.state("/v1/specs/propose", version=version, **terms, simulated=simulated)
        done = f"v{answer['version']} is open for comment until {views.time(until)}"
        views.emit_recorded(answer, as_json, done)


@spec.command()
def publish(
    version: Version,
    name: Annotated[str | None, Option(help="The weighting's name, on its boards.")] = None,
    effective: Annotated[
        str | None, Option(help="Its declared date; the present by default.")
    ] = None,
    note: Note = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Publish a proposal whose comment period has ended. Its weights are frozen from then on."""
    terms = {"weighting": name, "effective_utc": moment(effective, "--effective"), "note": note}
    with connect(data, url) as client:
        answer = client.state("/v1/specs/publish", version=version, **terms)
        views.emit_recorded(answer, as_json, f"Published {answer['weighting']}")


@spec.command()
def supersede(
    version: Version,
    by: Annotated[str, Option(help="A later version that is published.")],
    reason: Reason,
    dry_run: DryRun = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """End a version. The passports that rest on it expire."""
    with connect(data, url) as client:
        answer = client.state("/v1/specs/supersede", dry_run, version=version, by=by, reason=reason)
        emit(answer, as_json, lambda _: views.ground_ended(answer, f"Superseded {version}"))


@spec.command("list")
def list_versions(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Each version and weighting. Its declared date stands beside the recorded one."""
    with connect(data, url) as client:
        emit(client.get("/v1/specs", as_of=as_of), as_json, result_views.versions)


@interest.command()
def declare(
    party: Annotated[str, Argument(help="Who has the interest.")],
    statement: Annotated[str, Option(help="What it is.")],
    model: Annotated[
        list[str] | None, Option(help="A model that it bears on. May be repeated.")
    ] = None,
    operator: Annotated[
        bool, Option("--operator", help="The party is the operator, and these are its own models.")
    ] = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Declare an interest. Its models carry a label on every board, for good."""
    with connect(data, url) as client:
        answer = client.state(
            "/v1/interests", party=party, statement=statement, models=model, is_operator=operator
        )
        views.emit_recorded(answer, as_json, "Declared")


@interest.command("list")
def list_interests(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Every declaration."""
    with connect(data, url) as client:
        emit(
            client.get_all("/v1/interests", "interests", as_of=as_of),
            as_json,
            result_views.interests,
        )


@task.command("add")
def add_task(
    name: Annotated[str, Argument(metavar="TASK", help="The `task` of its result records.")],
    source: Annotated[str, Option(help="A citation, or its private provenance.")],
    licence: Annotated[str, Option("--licence", "--license", help="That of its data.")],
    classes: Annotated[int, Option(help="How many there are in its label space.")],
    modality_class: Annotated[str, Option(help="Such as imaging, tabular or text.")],
    split: Annotated[str, Option(help="official or minted.")],
    access: Annotated[str, Option(help="public, private or restricted.")],
    contamination: Annotated[str, Option(help="clean, at-risk or known-contaminated.")] = "at-risk",
    holder: Annotated[str | None, Option(help="Who holds restricted-use data.")] = None,
    holder_key: Annotated[
        str | None, Option(metavar="B64", help="The key of their attestations, or its .pub file.")
    ] = None,
    test_set: Annotated[
        str | None, Option(metavar="SHA256", help="The `test_set_sha256` that results must have.")
    ] = None,
    reason: Annotated[str | None, Option(help="Why a registered task is amended.")] = None,
    simulated: Simulated = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Register a task, or amend one. A result is ranked only once its task is registered.

    Its classes, modality class, split and test set cannot change. Its access can only become
    public. Its contamination can only get worse, and a public task is never clean.
    """
    terms = {
        "source": source,
        "licence": licence,
        "n_classes": classes,
        "modality_class": modality_class,
    }
    terms |= {
        "split_origin": split.lower(),
        "access": access.lower(),
        "contamination_status": contamination.lower(),
    }
    with connect(data, url) as client:
        answer = client.state(
            "/v1/tasks",
            task=name,
            **terms,
            test_set_sha256=test_set,
            holder=holder,
            holder_key_b64=holder_key and key_text(holder_key),
            reason=reason,
            simulated=simulated,
        )
        views.emit_recorded(answer, as_json, f"Registered {name}")


@task.command("list")
def list_tasks(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Every registered task."""
    with connect(data, url) as client:
        emit(client.get_all("/v1/tasks", "tasks", as_of=as_of), as_json, result_views.tasks)


task.command()(scoring.cases)


@task.command()
def attest(
    record: Annotated[Path, Argument(help="A result record on restricted-use data.")],
    key: Annotated[Path, Option(metavar="FILE", help="The holder's, from `issuer keygen`.")],
    authority: Annotated[str, Option(help="The agreement under which the data was processed.")],
    processed_at: Annotated[str, Option(help="Where it was processed.")],
    as_json: Json = True,
) -> None:
    """Print a result record with your attestation. A data holder signs it, offline."""
    from medledger.schemas.evaluation import RESULT_RECORD
    from medledger.standards.medeval import tasks

    RESULT_RECORD.check(stated := read_document(record))
    tasks.check_aggregates_only(stated)  # here, before anything leaves the holder's machine
    terms = {"authority": authority, "processed_at": processed_at}
    RESULT_RECORD.check(attested := tasks.attest(stated, terms, read_key(key)))
    show_json(attested)
