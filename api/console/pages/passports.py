"""The passports by state, and their expiry as a calendar."""

from calendar import Calendar
from collections import Counter
from datetime import date, timedelta
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Columns,
    Custom,
    Field,
    Form,
    Sheet,
    Source,
    Table,
    tiles,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.visit import Visit, period_of
from medledger.projections import passports
from medledger.schemas.canonical import Document
from medledger.standards.instants import to_datetime
from medledger.standards.passport import Status
from medledger.standards.roles import Permission

_MONTHS = 3
_EARLIEST, _LATEST = date(1971, 1, 1), date(9998, 1, 1)


@page("/passports", Permission.READ_PASSPORTS)
def listed(
    visit: Visit, status: Status | None = None, model: str | None = None, issuer: str | None = None
) -> Sheet:
    wanted = passports.PassportFilter(status, model, None, issuer)
    states = {"": "Any"} | {one.value: cells.in_words(one) for one in Status}
    fields = [
        Field("status", "State", "select", status, states),
        Field("model", "Model's whole id", value=model),
    ]
    source = Asked("passports", partial(passports.list_passports, wanted=wanted), backwards=True)
    return Sheet(
        "Passports",
        [
            by_status(visit),
            Form([*fields, Field("issuer", "Issuer's whole name", value=issuer)]),
            listing(visit, "passports", "The newest first", source),
        ],
        "A passport is an issuer's signed statement of a model's evidence, good until it expires.",
    )


@page("/calendar", Permission.READ_PASSPORTS)
def calendar(visit: Visit, start: date | None = None, day: date | None = None) -> Sheet:
    today = to_datetime(visit.view.time).date()
    firsts = [
        _month(min(max(start or day or today, _EARLIEST), _LATEST), ahead)
        for ahead in range(_MONTHS + 1)
    ]
    shown = period_of(firsts[0], firsts[-1] - timedelta(1))
    due = Counter(to_datetime(one).date() for one in passports.expiry_dates(visit.view, shown))

    def describe(one: date, month: date) -> Document | None:
        described = {"number": one.day, "count": due[one], "is_today": one == today}
        href = visit.again(start=firsts[0], day=one) if due[one] else None
        return described | {"href": href} if one.month == month.month else None

    months = [
        {
            "title": f"{first:%B %Y}",
            "weeks": [[describe(one, first) for one in week] for week in weeks],
        }
        for first in firsts[:-1]
        for weeks in [Calendar().monthdatescalendar(first.year, first.month)]
    ]
    listed_ = period_of(day, day) if day else shown
    ask = partial(passports.expiring, within=listed_[-1] - visit.view.time, since=listed_.start)
    title = f"Expiring on {cells.day_in_words(str(day))}" if day else "Expiring in these months"
    return Sheet(
        "Expiry calendar",
        [
            Custom("months.html", {"months": months}),
            listing(visit, "expiring", title, Asked("passports", ask)),
        ],
        "When active and suspended passports expire. A calendar program can subscribe to"
        " /v1/passports/expiring.ics, with your token as its password.",
        [
            Link(text, visit.again(start=_month(firsts[0], step), day=None))
            for text, step in (("Earlier", -_MONTHS), ("Later", _MONTHS))
        ],
    )


def by_status(visit: Visit) -> Table:
    remarks = (
        "In force",
        "Withdrawn for now",
        "Issued anew",
        "Lapsed, or lost its grounds",
        "Withdrawn for good",
    )
    counts = zip(passports.count_by_status(visit.view).items(), remarks, strict=True)
    return tiles(
        "states",
        [
            (
                f"{cells.in_words(name)} passports",
                cells.count(count, visit.url("/passports", status=name)),
                remark,
            )
            for (name, count), remark in counts
        ],
    )


def listing(visit: Visit, name: str, title: str, source: Source) -> Table:
    columns: Columns = {
        "Passport": lambda p: visit.passport(p["passport_id"], p["sha256"]),
        "State": lambda p: cells.state(p["status"]),
        "Why": lambda p: p["reason"],
        "Expiry": lambda p: cells.day(p["expiry_utc"]),
        "Issuer": lambda p: p["issuer"],
        "Findings": lambda p: [cells.in_words(found["code"]) for found in p["findings"]],
        "SHA-256": lambda p: cells.digest(p["sha256"], visit.entry_url(p["seq"])),
    }
    return Table(name, title, source, columns, empty="No passport.")


def _month(day: date, ahead: int) -> date:
    year, month = divmod(day.year * 12 + day.month - 1 + ahead, 12)
    return date(year, month + 1, 1)
