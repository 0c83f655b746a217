"""Step 5 against a URL: what the server shows, beside what its log gives."""

from collections.abc import Callable
from typing import Any

import orjson
from sqlalchemy import Connection

from medledger.audit.history import first_difference
from medledger.audit.live import PAGE_SIZE, Mirror
from medledger.audit.logs import Log
from medledger.audit.report import Report
from medledger.audit.trust import Trust
from medledger.ledger.store import FAR, Store
from medledger.projections import heldout, leaderboards, passports, qualifications, surgeval
from medledger.projections.leaderboards import BoardFilter
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.standards.instants import parse_instant

_QUERIES: dict[str, Callable[[View, Page], Document]] = {
    "leaderboards": lambda view, page: leaderboards.leaderboards(view, page, BoardFilter()),
    "leaderboards/classes": lambda view, _: leaderboards.class_leaderboards(view, BoardFilter()),
    "generations": heldout.list_generations,
    "surgeval/leaderboards": surgeval.list_boards,
    "qualifications": qualifications.list_qualifications,
    "passports": lambda view, page: passports.list_passports(
        view, page, passports.PassportFilter()
    ),
}
# The server may be of another release, which words these otherwise.
_PROSE = {"detail", "reason", "not_ranked_because", "note", "gate_summary"}


def check_shown(
    connection: Connection, mirror: Mirror, log: Log, trust: Trust, report: Report
) -> None:
    for path, cursor, body in mirror.answers:
        size, time = int(body["as_of"]["seq"]) + 1, parse_instant(body["as_of"]["time"])
        if time is None or not max(mirror.size_before, 1) <= size <= log.size:
            report.fail(5, "it answers as of another position than its log's", file=f"/v1/{path}")
            continue
        if abs(time - trust.at) > trust.tolerance:  # which would move passports' expiries
            detail = f"it answers as of {body['as_of']['time']}, which is not the present"
            report.doubt(5, detail, file=f"/v1/{path}")
        page = Page(-FAR if cursor is None else int(cursor), PAGE_SIZE)
        due = orjson.loads(orjson.dumps(_QUERIES[path](View(Store(connection), size, time), page)))
        if differing := first_difference(_figures(body, due), _figures(due, due), ""):
            report.fail(5, f"{differing} by the log", file=f"/v1/{path}")
    report.summarise(5, "the server's boards and passport states compared with the log")


def _figures(said: Any, due: Any) -> Any:
    """Only the members that this release knows, and of prose, only whether there is any."""
    if isinstance(said, dict) and isinstance(due, dict):
        return {
            name: bool(said.get(name)) if name in _PROSE else _figures(said.get(name), value)
            for name, value in due.items()
        }
    if isinstance(said, list) and isinstance(due, list):
        return [*map(_figures, said, due), *said[len(due) :]]
    return said
