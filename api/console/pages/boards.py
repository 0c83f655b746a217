"""Leaderboards: one at a time, with its past, a what-if on its weights, and two dates together."""

from collections.abc import Iterator
from datetime import timedelta

from medledger.api import labels
from medledger.api.console import cells, charts
from medledger.api.console.blocks import (
    Block,
    Columns,
    Field,
    Form,
    Group,
    Held,
    Notice,
    Sheet,
    Table,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.visit import Visit
from medledger.projections import governance, leaderboards
from medledger.projections.leaderboards import BoardFilter, Boards, labelled
from medledger.projections.rank_history import rank_history
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import to_datetime
from medledger.standards.medeval.boards import changes
from medledger.standards.medeval.weights import parse_weights
from medledger.standards.roles import Permission

_WEIGHT = "weight."
_LEAD = "Models by their MedEval-1 index, out of 100. Coverage is the share of the weight measured."


@page("/leaderboards", Permission.READ_EVALUATIONS)
def leaderboard(visit: Visit, board: str | None = None, **weights: str) -> Sheet:
    if unknown := [name for name in weights if not name.startswith(_WEIGHT)]:
        raise InvalidError("is not a parameter of this page", field=unknown[0])
    text = ",".join(f"{name.removeprefix(_WEIGHT)}={weight}" for name, weight in weights.items())
    wanted, choice = (
        BoardFilter(weights=parse_weights(text) if text else None),
        _choice(visit, board),
    )
    if not (found := _boards(visit.view, str(choice.value), wanted)):
        return Sheet(
            "Leaderboards",
            [*[Form([choice])] * bool(choice.options), Notice("No result is on this board.")],
            _LEAD,
        )
    blocks: list[Block] = [Form([choice], "Show board")]
    if wanted.weights:
        official = Link(
            "Back to the official board", visit.url("/leaderboards", board=choice.value)
        )
        blocks.append(Notice("UNOFFICIAL: a what-if, under weights of your own.", "warn", official))
    for at, one in enumerate(found):
        blocks += _board(visit, one, str(choice.value), f"_{at + 1}" * bool(at))
    links = [Link("Compare two dates", visit.url("/leaderboards/compare", board=choice.value))]
    return Sheet("Leaderboards", [*blocks, _what_if(visit, found[0])], _LEAD, links)


@page("/leaderboards/compare", Permission.READ_EVALUATIONS)
def compare(visit: Visit, board: str | None = None, since: str | None = None) -> Sheet:
    view, choice = visit.view, _choice(visit, board)
    since = since or str(max(to_datetime(view.time), to_datetime(0)).date() - timedelta(90))
    earlier = View.open(view.store, since, view.time, "since")
    if earlier.size > view.size:
        raise InvalidError("the earlier date is after the later one", field="since")
    then, now = (
        {
            (one["weighting"], one["version"]): one
            for one in _boards(at, str(choice.value), BoardFilter(), view)
        }
        for at in (earlier, view)
    )
    fields = [
        choice,
        Field("since", "Earlier", "date" if len(since) == 10 else "text", since),
        Field("as_of", "Later (empty for now)", "date", visit.query.get("as_of")),
    ]
    blocks: list[Block] = [Form(fields, "Compare")]
    for at, key in enumerate(now | then):
        sides = [side.get(key, {"rows": []})["rows"] for side in (then, now)]
        blocks += _side_by_side(visit, [earlier, view], sides, key[0], f"_{at + 1}" * bool(at))
    return Sheet(
        "Two dates side by side",
        blocks if now | then else [*blocks, Notice("No result is on this board.")],
    )


def _choice(visit: Visit, board: str | None) -> Field:
    tasks, classes = leaderboards.subjects(visit.view)
    options = {f"task:{name}": name for name in tasks}
    options |= {f"class:{name}": f"All {name} tasks" for name in classes}
    return Field("board", "Board", "select", board or next(iter(options), ""), options)


def _boards(
    view: View, board: str, wanted: BoardFilter, later: View | None = None
) -> list[Document]:
    kind, _, name = board.partition(":")
    if board and kind not in ("task", "class"):
        raise InvalidError("must be task:NAME or class:NAME", field="board")
    boards = Boards(view, wanted, later)
    return boards.of_class(name) if kind == "class" else boards.of_tasks([name])


def _board(visit: Visit, board: Document, named: str, suffix: str) -> Iterator[Block]:
    columns = _standing(visit) | {
        "Coverage": lambda r: cells.measure(r["coverage"], _behind(visit, r)),
        "Protocol": lambda r: r["protocol"],
        "Contamination": lambda r: cells.state(r["contamination_status"]),
        "Notes": lambda r: [*labels.row_notes(r), *_beside(board, r)],
    }
    title = f"{labels.board_subject(board)}, {labels.weighted(board)}"
    note = ". ".join(labels.board_notes(board | {"rows": []}))
    yield Table(
        f"{'board' if board['official'] else 'unofficial_what_if'}{suffix}",
        title,
        Held(board["rows"], complete=labelled),
        columns,
        note,
    )
    leaders = [row["model_id"] for row in board["rows"][: charts.MOST_SERIES + 1] if row["rank"]]
    if board["official"] and board["task"] and leaders:
        history = rank_history(visit.view, board, leaders)
        yield charts.ranks(visit, f"ranks{suffix}", history, named)


def _beside(board: Document, row: Document) -> list[str]:
    """A what-if can rank on retention, which never stands without robust skill."""
    named = [] if board["official"] else [n for n in row["robustness"] if n in board["weights"]]
    return [f"{name}: {labels.beside_retention(row['robustness'][name])}" for name in named]


def _standing(visit: Visit) -> Columns:
    return {
        "Rank": lambda r: (
            cells.cell(r["rank"]) if r["rank"] else Cell(None, "unranked", style="number none")
        ),
        "Model": lambda r: visit.model(r["model_id"]),
        "Index": lambda r: cells.measure(r["index"], _behind(visit, r), most=100),
    }


def _behind(visit: Visit, row: Document) -> str:
    """A mean over a class rests on several results."""
    return visit.entry_url(row.get("seq")) or visit.url("/results", model=row["model_id"])


def _what_if(visit: Visit, board: Document) -> Form:
    published = governance.publications(visit.view.connection, visit.view.size).values()
    names = dict.fromkeys(name for one in published for name in one["weights"])
    weights = board["weights"] or {}
    fields = [Field(_WEIGHT + n, cells.in_words(n), "number", weights.get(n, 0)) for n in names]
    note = "Give each dimension a weight of your own, or 0 to leave it out. Nothing is recorded."
    return Form(fields, "Rank with these", "What if the weights were different?", note)


def _side_by_side(
    visit: Visit, views: list[View], sides: list[list[Document]], weighting: str | None, suffix: str
) -> Iterator[Block]:
    def side(name: str, figure: str) -> Columns:
        def show(change: Document) -> Cell:
            row = change[name] and change[name] | {"model_id": change["model_id"]}
            if row is None:
                return Cell(None, "no result", style="number none")
            return cells.cell(_standing(visit)[figure](row))._replace(share=None)

        return {f"{figure} {'then' if name == 'before' else 'now'}": show}

    columns: Columns = {"Model": lambda change: visit.model(change["model_id"])}
    for figure in "Rank", "Index":
        columns |= side("before", figure) | side("after", figure)
    columns["Notes"] = lambda change: list(labels.row_notes(change | (change["after"] or {})))
    titles = [cells.time_in_words(view.answer()["as_of"]["time"]) for view in views]
    beside = _standing(visit) | {"Notes": lambda row: list(labels.row_notes(row))}
    tables = [
        Table(
            name + suffix,
            title,
            Held(rows, complete=labelled),
            beside,
            empty="No result yet.",
            limit=25,
        )
        for name, title, rows in zip(("then", "now"), titles, sides, strict=True)
    ]
    yield Group(tables, f"Weighted {weighting or 'unknown'}", style="pair")
    yield Table(
        f"changes{suffix}", "What changed", Held(changes(*sides)), columns, empty="Nothing."
    )
