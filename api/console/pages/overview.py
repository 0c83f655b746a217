"""The first page: what needs attention, and on a new ledger what to do next."""

from collections.abc import Iterator
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Block,
    Columns,
    Custom,
    Held,
    Notice,
    Sheet,
    Table,
    tiles,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell
from medledger.api.console.pages import erasures, findings, hosts, passports
from medledger.api.console.selection import Selection
from medledger.api.console.visit import Visit
from medledger.projections import passports as held
from medledger.projections import timeline
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.erasures import list_requests
from medledger.projections.findings import list_findings, on_decisions
from medledger.projections.hosts import list_hosts
from medledger.projections.kinds import DecisionFilter
from medledger.projections.view import EVERYTHING, Page
from medledger.schemas.tool_events import FROM_FILES
from medledger.service.health import health
from medledger.standards.instants import DAY, HOUR, MINUTE, require_instant, to_datetime
from medledger.standards.roles import Permission

DAYS = 30

_MOST_COUNTED = 200
_EVIDENCE = ["evaluation.recorded", "heldout.scored", "passport.issued", "decision.recorded"]
_NEXT_STEPS = [
    ("Give each board member a token.", "medledger token create NAME --role board"),
    ("Have the log timestamped by an independent authority.", "medledger authority add digicert"),
    ("Register the key of whoever issues passports.", "medledger issuer add NAME --public-key B64"),
    ("Record tasks, results, passports and policies.", "medledger import FOLDER"),
    (
        "Give each host a token, for the gate before its model.",
        "medledger token create NAME --role host",
    ),
    ("Or first look round a ledger of simulated data.", "medledger demo"),
]


@page("", None)
def overview(visit: Visit) -> Sheet:
    view, may, blocks = visit.view, visit.caller.may, list[Block]()
    if not may(Permission.READ_PASSPORTS):
        return Sheet(
            "Overview", [Notice(f"The role {visit.caller.role} runs jobs, and reads nothing.")]
        )
    if may(Permission.READ_LOG) and not visit.is_past:
        blocks += [Notice(problem, "bad") for problem in health(visit.service)["problems"]]
    if not list_entries(view, Page(limit=1), EntryFilter([*_EVIDENCE, *FROM_FILES]))["entries"]:
        return Sheet("Overview", [*blocks, _next_steps()], "This ledger holds no evidence yet.")
    today = to_datetime(view.time).date()
    recent = Selection(start=to_datetime(view.time - (DAYS - 1) * DAY).date(), end=today)
    blocks += attention(visit, recent) if may(Permission.READ_LOG) else _expiring(visit)[1]
    if may(Permission.READ_OWN_DECISIONS) and recent.tally(visit).total:
        blocks.append(recent.chart(visit, f"Decisions of the last {DAYS} days"))
    return Sheet(
        "Overview", [*blocks, passports.by_status(visit)], "What needs attention comes first."
    )


def attention(visit: Visit, recent: Selection, rows: int = 5) -> Iterator[Block]:
    """A figure for each concern, then a table for each that is not in order."""
    view = visit.view
    entries = list_findings(view, Page(limit=_MOST_COUNTED), only_open=True)
    groups = [group for group in on_decisions(view, DecisionFilter()) if group["open"]]
    used, in_use = _in_use(visit, recent)
    silent = [h for h in list_hosts(view, EVERYTHING)["hosts"] if h["state"] == "silent"]
    due, expiring = _expiring(visit)
    waiting = list_requests(view, Page(limit=1), only_waiting=True)["erasures"]
    found = _concern(
        len(entries["entries"]) + sum(group["open"] for group in groups),
        visit.url("/findings"),
        "bad",
    )
    yield tiles(
        "attention",
        [
            (
                "Open findings",
                found._replace(text=found.text + "+" * (entries["next_cursor"] is not None)),
                "Not yet acknowledged by the board",
            ),
            (
                "Used while not active",
                _concern(used, "#in_use", "bad"),
                f"Passports, since {cells.day_in_words(str(recent.start))}",
            ),
            (
                "About to expire",
                _concern(due, "#expiring", "warn"),
                f"Passports, within {DAYS} days",
            ),
            (
                "Silent hosts",
                _concern(len(silent), visit.url("/hosts"), "bad"),
                "Heartbeats missed",
            ),
            _last_anchor(visit),
        ],
    )
    tables = [
        *[erasures.listing(visit, "Erasures that wait for a second member", only_waiting=True)]
        * bool(waiting),
        *[findings.of_decisions(visit, groups)] * bool(groups),
        *[findings.of_entries(visit, only_open=True)] * bool(entries["entries"]),
        *[in_use] * bool(used),
        *expiring,
        *[hosts.listing(visit, "Silent hosts", silent)] * bool(silent),
    ]
    for table in tables:
        table.limit = rows
    yield from tables


def _concern(count: int, href: str, tone: str) -> Cell:
    return Cell(count, f"{count:,}", href if count else None, "state", tone if count else "good")


def _in_use(visit: Visit, recent: Selection) -> tuple[int, Table]:
    """How many passports, and the hosts that used each."""
    flawed = recent.model_copy(update={"finding": "passport_not_active"})
    tally, names = flawed.tally(visit), ("passport_sha256", "passport_id", "host")
    last_days = {key[:3]: key[3] for key in sorted(tally.by(*names, "day"), key=lambda k: k[3])}
    rows = sorted(
        tally.by(*names).items(), key=lambda row: (last_days[row[0]], row[1]), reverse=True
    )
    columns: Columns = {
        "Passport": lambda row: visit.passport(row[0][1], row[0][0]),
        "Host": lambda row: row[0][2],
        "Last used": lambda row: cells.day(last_days[row[0]]),
        "Decisions": lambda row: flawed.count(
            visit, row[1], passport=row[0][0] or row[0][1], host=row[0][2]
        ),
    }
    title = "Passports in use after withdrawal or expiry"
    return len({key[:2] for key in last_days}), Table("in_use", title, Held(rows), columns)


def _expiring(visit: Visit) -> tuple[int, list[Table]]:
    view = visit.view
    count = len(held.expiry_dates(view, range(view.time, view.time + DAYS * DAY + 1)))
    source = Asked("passports", partial(held.expiring, within=DAYS * DAY))
    table = passports.listing(
        visit, "expiring", f"Passports that expire within {DAYS} days", source
    )
    return count, [table] * bool(count)


def _last_anchor(visit: Visit) -> tuple[str, Cell, str]:
    newest = timeline.newest_anchors(visit.view)
    anchor = next((one for one in newest if not one["self_issued"]), newest[0] if newest else None)
    if anchor is None:
        return "Last anchor", cells.state("none", tone="bad"), "Nothing has been timestamped yet"
    age = max(visit.view.time - require_instant(anchor["time_utc"], "time_utc"), 0)
    tone = "warn" if anchor["self_issued"] or age > 2 * DAY else "good"
    figure = Cell(anchor["time_utc"], _age(age), visit.entry_url(anchor["seq"]), "state", tone)
    if anchor["self_issued"]:
        return "Last anchor", figure, "Self-issued: no proof against the operator"
    return "Last anchor", figure, f"Independent, by {anchor['authority']}"


def _age(span: int) -> str:
    units = (2 * DAY, DAY, "days"), (HOUR, HOUR, "h"), (MINUTE, MINUTE, "min")
    return next(
        (f"{span // unit} {name} ago" for least, unit, name in units if span >= least), "Just now"
    )


def _next_steps() -> Block:
    note = "The ledger's administrator runs these where it is served, with its --data folder."
    columns: Columns = {"Step": lambda step: step[0], "Command": lambda step: step[1]}
    return Custom("steps.html", {}, Table("steps", "Next steps", Held(_NEXT_STEPS), columns, note))
