"""A period on paper, for the board's meeting."""

from dataclasses import replace
from datetime import date, timedelta
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Columns,
    Field,
    Form,
    Group,
    Held,
    Notice,
    Sheet,
    Table,
    facts,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.pages import decisions, log, overview
from medledger.api.console.selection import Selection
from medledger.api.console.visit import Visit, period_of
from medledger.ledger.proofs import encode_b64
from medledger.ledger.proofs.tree import root_at
from medledger.projections import passports, timeline
from medledger.projections.entries import EntryFilter, recorded_within
from medledger.projections.view import View
from medledger.schemas.events import EVENTS
from medledger.standards.instants import format_instant, to_datetime
from medledger.standards.roles import TO_APPEND, Permission

_ROWS, _MOST_ROWS = 50, 1000
_OF_THE_BOARD = [name for name in EVENTS if TO_APPEND[name] == Permission.GOVERN] + [
    "evaluation.retracted"
]


@page("/report", Permission.READ_LOG)
def report(visit: Visit, start: date | None = None, end: date | None = None) -> Sheet:
    """All of it is as the ledger stood at the period's end, so it reads the same later."""
    end = min(filter(None, [end, to_datetime(visit.view.time).date()]))
    start = start or end - timedelta(min(overview.DAYS, end.toordinal()) - 1)
    period, chosen = period_of(start, end), Selection(start=start, end=end)
    links = [Link(f"With up to {_MOST_ROWS:,} rows a table", visit.again(limit=_MOST_ROWS))]
    if period.stop <= visit.view.time:
        then = View.open(visit.view.store, str(end), visit.view.time)
        then = replace(then, size=min(then.size, visit.view.size))
        visit = replace(visit, view=then, query={**visit.query, "as_of": str(end)})
    span = recorded_within(visit.view, period.start, period.stop)
    of_board = EntryFilter(_OF_THE_BOARD, None, period.start, period.stop)
    acts = replace(log.listing(visit, "acts", "What the board did", of_board), limit=_ROWS)
    blocks = [
        Form([Field("start", "From", "date", start), Field("end", "To", "date", end)]),
        Group(list(overview.attention(visit, chosen, _ROWS)), "What needed attention at its end"),
        Group([_passport_changes(visit, span), acts], "Passports and governance"),
        Group([*_late(visit, period, span), *decisions.summary(visit, chosen)], "Decisions"),
        Group([_recorded(visit, span, chosen), _head(visit)], "The record", style="pair"),
    ]
    days = " to ".join(cells.day_in_words(str(day)) for day in (start, end))
    lead = "As the ledger stood at the end of that period. Print it for the meeting."
    return Sheet(f"Report to the board, {days}", blocks, lead, links, view=visit.view)


def _late(visit: Visit, period: range, span: range) -> list[Notice]:
    """They were in no earlier report, and are not of this period."""
    late = Selection(until=format_instant(period.start), after=span.start - 1)
    count, link = late.tally(visit).total, Link("See them", late.url(visit, "/decisions"))
    text = (
        f"Beside these, {count:,} decisions of earlier days reached the ledger only in this period."
    )
    return [Notice(text, "warn", link)] * bool(count)


def _passport_changes(visit: Visit, span: range) -> Table:
    columns: Columns = {
        "Entry": lambda c: visit.entry(c["seq"]),
        "From": lambda c: cells.day(c["effective_utc"]),
        "Passport": lambda c: visit.passport(c["passport_id"], c["sha256"]),
        "State": lambda c: cells.state(c["status"]),
        "Why": lambda c: c["reason"],
        "By": lambda c: c["by"],
    }
    source = Asked("changes", partial(passports.list_changes, span=span), backwards=True)
    return Table("passport_changes", "Passports issued and changed", source, columns, limit=_ROWS)


def _recorded(visit: Visit, span: range, days: Selection) -> Table:
    counted = timeline.count_events(visit.view, span)
    counted["decision.recorded"] = len(span) - sum(counted.values())
    columns: Columns = {
        "Event": lambda e: cells.coded(e[0]),
        "Entries": lambda e: cells.count(
            e[1], visit.url("/entries", type=e[0], start=days.start, end=days.end)
        ),
    }
    return Table(
        "recorded", "Recorded in the period", Held(sorted(counted.items())), columns, limit=100
    )


def _head(visit: Visit) -> Table:
    zero, store = visit.view.store.log_at(max(visit.view.size - 1, visit.view.store.start))
    size = visit.view.size - zero
    stated = {"Ledger": visit.view.store.payload(zero)["origin"], "Entries": size}
    stated["Their root hash"] = cells.literal(encode_b64(root_at(size, store.nodes)))
    note = "These name the very log that this report was made from. An auditor can check them."
    return facts("head", "What this report rests on", stated, note)
