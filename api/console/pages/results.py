"""Every result, a model's report card, and the held-out track."""

from collections.abc import Iterator
from functools import partial

from medledger.api import labels
from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Block,
    Columns,
    Field,
    Form,
    Group,
    Held,
    Notice,
    Sheet,
    Table,
    tiles,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.pages import passports
from medledger.api.console.visit import Visit
from medledger.projections import evaluations, heldout, report_cards
from medledger.projections.passports import PassportFilter, list_passports
from medledger.projections.view import EVERYTHING
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.standards.roles import Permission


@page("/results", Permission.READ_EVALUATIONS)
def results(visit: Visit, task: str | None = None, model: str | None = None) -> Sheet:
    columns: Columns = {
        "Entry": lambda r: visit.entry(r["seq"]),
        "Model": lambda r: visit.model(r["model_id"]),
        "Task": lambda r: cells.cell(
            r["task"], visit.url("/leaderboards", board=f"task:{r['task']}")
        ),
        "Index": lambda r: cells.measure(r["index"], visit.entry_url(r["seq"])),
        "State": lambda r: cells.state(r["status"]),
        "Notes": lambda r: [
            *([r["retraction"]["reason"]] if r["retraction"] else []),
            *labels.row_notes(r),
        ],
        "SHA-256": lambda r: cells.digest(r["sha256"]),
    }
    ask = partial(evaluations.list_evaluations, task=task, model_id=model)
    table = Table("results", "The newest first", Asked("evaluations", ask, backwards=True), columns)
    table.actions = lambda r: [] if r["retraction"] else retract(visit, r["seq"])
    form = Form([Field("task", "Task", value=task), Field("model", "Model", value=model)])
    return Sheet(
        "Results", [form, table], "Every run, also those that were superseded or retracted."
    )


@page("/model", Permission.READ_EVALUATIONS)
def report_card(visit: Visit, id: str) -> Sheet:
    own = Asked(
        "passports", partial(list_passports, wanted=PassportFilter(model_id=id)), backwards=True
    )
    try:
        blocks = list(_card(visit, report_cards.report_card(visit.view, id)))
    except NotFoundError:
        blocks = [Notice("The ledger holds no result of this model.")]
    links = [Link("All its runs", visit.url("/results", model=id))]
    listed = passports.listing(visit, "passports", "Its passports", own)
    return Sheet(f"Report card of {id}", [*blocks, listed], links=links)


@page("/heldout", Permission.READ_EVALUATIONS)
def generations(visit: Visit) -> Sheet:
    found = heldout.list_generations(visit.view, EVERYTHING)["generations"]
    return Sheet(
        "Held-out sets",
        [_generation(visit, one) for one in reversed(found)] or [Notice("No set has been sealed.")],
        "A sealed test set is one generation. A model stands with its latest attempt,"
        " never its best.",
    )


def retract(visit: Visit, seq: int, actor: str | None = None) -> list[Link]:
    """Whoever recorded a result may retract it, and otherwise only the board."""
    needs = (
        Permission.REGISTER_TASKS if actor and actor == visit.caller.actor else Permission.GOVERN
    )
    return visit.action(needs, "Retract", f"/entries/{seq}/retract")


def _card(visit: Visit, card: Document) -> Iterator[Block]:
    yield from (Notice(f"Note: {note}.", "warn") for note in labels.row_notes(card))
    for at, task in enumerate(card["tasks"], 1):
        href, board = (
            visit.entry_url(task["seq"]),
            visit.url("/leaderboards", board=f"task:{task['task']}"),
        )
        rank = Cell(
            task["rank"],
            f"{task['rank']} of {task['ranked_models']}" if task["rank"] else "Not ranked",
            board,
        )
        figures = [
            ("Rank", rank, f"Weighted {task['board']['weighting'] or 'unknown'}"),
            ("Index", cells.measure(task["index"], href), "Out of 100"),
            ("Coverage", cells.measure(task["coverage"], href), "Share of the weight measured"),
            (
                "Test cases",
                cells.cell(task["n_test"], href),
                f"Contamination: {task['contamination_status'] or 'not stated'}",
            ),
        ]
        notes = [
            *labels.row_notes(task),
            *[f"protocol {task['protocol']}"] * bool(task["protocol"]),
        ]
        yield Group(
            [
                tiles(f"figures_{at}", figures),
                _dimensions(task, href, at),
                *_failures(task, href, at),
            ],
            task["task_name"] or task["task"],
            "; ".join(notes),
        )
    if card["heldout"]:
        named: Columns = {
            "Generation": lambda r: r["generation"],
            "State": lambda r: cells.state(r["status"]),
        }
        yield Table("heldout", "Held-out sets", Held(card["heldout"]), named | _attempt(visit))


def _dimensions(task: Document, href: str | None, at: int) -> Table:
    def basis(raw: Document | None) -> Cell:
        is_scored = raw and raw["score"] is not None
        return cells.state(
            ("re-derived" if raw["rederived"] else "only stated") if raw and is_scored else None
        )

    columns: Columns = {
        "Dimension": lambda d: cells.coded(d[0]),
        "Score": lambda d: cells.measure(d[1] and d[1]["score"], href, most=100),
        "Basis": lambda d: basis(d[1]),
        "Beside it": lambda d: labels.beside_score(task, d[0]),
    }
    return Table(f"dimensions_{at}", "Dimensions", Held(list(task["dimensions"].items())), columns)


def _failures(task: Document, href: str | None, at: int) -> Iterator[Table]:
    profile = task["failure_profile"]
    if profile["perturbations"]:
        columns: Columns = {
            "Condition": lambda p: p["name"],
            "Dimension": lambda p: cells.coded(p["dimension"]),
            "Severity": lambda p: p["severity"],
            "Retention": lambda p: cells.measure(p["retention"], href, most=100),
            "Robust skill": lambda p: cells.measure(p["robust_skill"], href, most=100),
        }
        title = "Where it breaks, the weakest first"
        yield Table(f"failures_{at}", title, Held(profile["perturbations"]), columns, limit=8)
    if profile["groups"]:
        columns = {
            "Group": lambda g: g["name"],
            "Cases": lambda g: cells.cell(g["n"], href),
            "Balanced accuracy": lambda g: cells.measure(g["balanced_accuracy"], href, 3, most=1),
        }
        note = f"By {profile['subgroup_basis']}." if profile["subgroup_basis"] else ""
        yield Table(
            f"groups_{at}", "Subgroups, the worst first", Held(profile["groups"]), columns, note
        )


def _attempt(visit: Visit) -> Columns:
    def score(row: Document) -> Cell:
        micro = row["score_micro"]
        return cells.measure(
            None if micro is None else micro / 10**6, visit.entry_url(row["seq"]), 6, 100
        )

    return {
        "Score": score,
        "Attempts": lambda r: r["attempts"],
        "Notes": lambda r: list(labels.row_notes(r)),
    }


def _generation(visit: Visit, generation: Document) -> Block:
    name, ended = generation["generation"], generation["retirement"]
    columns: Columns = {"Rank": lambda r: r["rank"], "Model": lambda r: visit.model(r["model_id"])}
    table = Table(
        f"generation_{generation['seq']}",
        "Its board",
        Held(generation["rows"]),
        columns | _attempt(visit),
    )
    table.actions = lambda r: [] if r["retracted"] else retract(visit, r["seq"])
    if ended:
        text = f"Retired on {cells.day_in_words(ended['recorded_utc'])}: {ended['reason']}."
        notice = Notice(text, "warn", Link("Its entry", visit.url(f"/entries/{ended['seq']}")))
    else:
        offered = visit.action(Permission.GOVERN, "Retire it", "/heldout/retire", generation=name)
        text = f"Sealed on {cells.day_in_words(generation['recorded_utc'])}, and in use."
        notice = Notice(text, "good", next(iter(offered), None))
    shape = f"{sum(generation['class_counts']):,} cases in {generation['n_classes']} classes"
    return Group([notice, table], name, shape)
