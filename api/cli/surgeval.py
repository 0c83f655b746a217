"""SurgEval's results, boards and conformance reports."""

from functools import partial
from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api import labels
from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, Digest, Json, Url, complete
from medledger.api.cli.output import emit, show, table
from medledger.schemas.canonical import Document

surgeval = Typer(help="SurgEval's results. `medledger import` records them.", no_args_is_help=True)

Task = Annotated[str | None, Argument(help="Every task, if left out.")]
_HEADINGS = ["Head", "Agent", "Gates", "Headline", "Trials", "Note"]


@surgeval.command("list")
def list_results(
    task: Task = None, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Every result, also those that are kept off the boards."""
    with connect(data, url) as client:
        answer = client.get_all("/v1/surgeval/results", "results", task=task, as_of=as_of)
    rows = ([row["seq"], labels.job_task(row), *_cells(row)] for row in answer["results"])
    title, notes = f"SurgEval results {views.as_of(answer)}", [answer["note"]]
    emit(answer, as_json, lambda _: table(title, ["Entry", "Task", *_HEADINGS], rows, notes))


@surgeval.command("show")
def show_result(
    head: Digest, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """One result, and the claims that it supports."""
    with connect(data, url) as client:
        listed = partial(client.get_all, "/v1/surgeval/results", "results")
        head = complete(head, "results", lambda: [row["head"] for row in listed()["results"]])
        emit(client.get(f"/v1/surgeval/results/{head}", as_of=as_of), as_json, _show_result)


@surgeval.command()
def leaderboard(
    task: Task = None, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """A board for each task, version and world.

    The fewest failed gates come first, then the headline. An agent with several jobs stands with
    its worst.
    """
    with connect(data, url) as client:
        answer = client.get_all("/v1/surgeval/leaderboards", "leaderboards", task=task, as_of=as_of)
    emit(answer, as_json, show_boards)


@surgeval.command()
def rank(
    shelf: Annotated[str, Argument(help="The `shelf_id` of an equivalence artefact.")],
    family: Annotated[str | None, Option(help="Its task family, if it has several.")] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Rank across two worlds, by mean rank.

    It is refused until you import an equivalence artefact that covers both worlds' gates exactly,
    by id and unit. An invalid one is refused with every reason. Import the shelf too, to say which
    task each world is and which real-data benches it needs. Without it, a world is the one board
    whose task, or whose pin up to `@`, has its name.
    """
    with connect(data, url) as client:
        answer = client.get("/v1/surgeval/ranking", shelf=shelf, task_family=family, as_of=as_of)
    emit(answer, as_json, _show_ranking)


@surgeval.command()
def conformance(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Conformance reports, each with its re-derived tier."""
    with connect(data, url) as client:
        answer = client.get_all("/v1/surgeval/conformance", "reports", as_of=as_of)
    rows = (
        [
            r["seq"],
            r["sha256"][:12],
            r["task_id"],
            r["tier"],
            r["determinism_class"],
            r["backend"],
            labels.conformance_notes(r),
        ]
        for r in answer["reports"]
    )
    headings = ["Entry", "SHA-256", "Task", "Tier", "Determinism", "Backend", "Note"]
    emit(answer, as_json, lambda _: table(f"Conformance {views.as_of(answer)}", headings, rows))


def show_boards(answer: Document) -> None:
    for board in answer["leaderboards"]:
        rows = ([row["rank"], *_cells(row)] for row in board["rows"])
        table(f"{labels.job_task(board)}, {views.as_of(answer)}", ["Rank", *_HEADINGS], rows)
        show()
    show(
        answer["note"] if answer["leaderboards"] else f"No SurgEval results {views.as_of(answer)}."
    )


def _show_result(row: Document) -> None:
    table(f"{labels.job_task(row)}, {views.as_of(row)}", _HEADINGS, [_cells(row)])
    for outcome in "verified", "not_checked":
        if names := [
            name.replace("_", " ") for name, held in row["checks"].items() if held == outcome
        ]:
            show(f"  {outcome.replace('_', ' ').capitalize()}: {', '.join(names)}")
    show("  Its files are the attachments of entries {} to {}".format(*row["spans"][0]))
    show()
    claims = (claim.values() for claim in row["claims"])
    table("Claims", ["Claim", "Checked by", "Limit"], map(list, claims), [row["note"]])


def _show_ranking(answer: Document) -> None:
    across = answer["cross_world"]
    worlds = across["world_pair"]
    rows = (
        [
            labels.agent(row),
            f"{row['mean_world_rank']:g}",
            *map(row["world_ranks"].get, worlds),
            "; ".join(row["labels"]),
        ]
        for row in across["order"]
    )
    notes = [f"Under {across['equivalence_artifact']['artifact_id']}. Scores are never pooled."]
    notes += [
        f"Not ranked in both worlds: {agent}" for agent in across["excluded_partial_coverage"]
    ]
    title = f"{answer['shelf_id']}, {across['task_family']}, {views.as_of(answer)}"
    table(title, ["Agent", "Mean rank", *worlds, "Note"], rows, [*notes, answer["note"]])


def _cells(row: Document) -> list[object]:
    figures = [
        row["gate_summary"],
        labels.headline(row),
        labels.trials(row),
        "; ".join(labels.job_notes(row)),
    ]
    return [row["head"][:12], labels.agent(row), *figures]
