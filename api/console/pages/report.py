"""A period on paper, for the board's meeting."""

from dataclasses import replace
from datetime import timedelta
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Columns,
    Field,
    Form,
    Group,
    Held,
    Sheet,
    Table,
    facts,
)
from medledger.api.console.catalogue import page
from medledger.api.console.pages import decisions, log, overview
from medledger.api.console.selection import Selection
from medledger.api.console.visit import Day, Visit, period_of
from medledger.ledger.proofs import encode_b64
from medledger.ledger.proofs.tree import root_at
from medledger.projections import passports, timeline
from medledger.projections.entries import EntryFilter, recorded_within
from medledger.projections.view import View
from medledger.schemas.events import EVENTS
from medledger.standards.instants import to_datetime
from medledger.standards.roles import TO_APPEND, Permission

_ROWS = 25
_OF_THE_BOARD = [name for name in EVENTS if TO_APPEND[name] == Permission.GOVERN] + [
    "evaluation.retracted"
]


@page("/report", Permission.READ_LOG)
def report(visit: Visit, start: Day | None = None, end: Day | None = None) -> Sheet:
    """All of it is as the ledger stood at the period's end, so it reads the same later."""
    end = min(filter(None, [end, to_datetime(visit.view.time).date()]))
    start = start or end - timedelta(min(overview.DAYS, end.toordinal()) - 1)
    period, form = (
        period_of(start, end),
        Form([Field("start", "From", "date", start), Field("end", "To", "date", end)]),
    )
    if period.stop <= visit.view.time:
        then = View.open(visit.view.store, str(end), visit.view.time)
        then = replace(then, size=min(then.size, visit.view.size))
        visit = replace(visit, view=then, query={**visit.query, "as_of": str(end)})
    span, chosen = (
        recorded_within(visit.view, period.start, period.stop),
        Selection(start=start, end=end),
    )
    acts = log.listing(
        visit,
        "acts",
        "What the board did",
        EntryFilter(_OF_THE_BOARD, None, period.start, period.stop),
    )
    blocks = [
        form,
        Group(list(overview.attention(visit, chosen, _ROWS)), "What needed attention at its end"),
        Group(
            [_passport_changes(visit, span), replace(acts, limit=_ROWS)], "Passports and governance"
        ),
        Group(decisions.summary(visit, chosen), "Decisions"),
        Group([Group([_recorded(visit, span, chosen), _head(visit)], style="pair")], "The record"),
    ]
    days = " to ".join(cells.day_in_words(str(day)) for day in (start, end))
    return Sheet(
        f"Report to the board, {days}", blocks, "Print this page for the meeting.", view=visit.view
    )


def _passport_changes(visit: Visit, span: range) -> Table:
    columns: Columns = {
        "Entry": lambda c: visit.entry(c["seq"]),
        "From": lambda c: cells.day(c["effective_utc"]),
        "Passport": lambda c: visit.passport(c["passport_id"], c["sha256"]),
        "State": lambda c: cells.state(c["status"]),
        "Why": lambda c: c["reason"],
        "By": lambda c: c["by"],
    }
    source = Asked("changes", partial(passports.list_changes, span=span))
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
    size, store = max(visit.view.size, 0), visit.view.store
    stated = {"Ledger": store.payload(0)["origin"], "Entries": size}
    stated["Their root hash"] = cells.literal(encode_b64(root_at(size, store.nodes)))
    note = "These name the very log that this report was made from. An auditor can check them."
    return facts("head", "What this report rests on", stated, note)
