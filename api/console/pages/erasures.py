"""Requests for erasure, legal holds and the retention period."""

from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import Asked, Columns, Held, Sheet, Table, facts
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.visit import Visit
from medledger.projections import erasures
from medledger.standards.erasure import request_in_words, spans_in_words
from medledger.standards.roles import Permission


@page("/erasures", Permission.READ_LOG)
def listed(visit: Visit) -> Sheet:
    answer = erasures.terms(visit.view)
    held = _stated(visit) | {"Hold": lambda h: h["hold"], "Covers": spans_in_words}
    holds = Table("holds", "Legal holds in force", Held(answer["holds"]), held)
    holds.actions = lambda h: visit.action(
        Permission.GOVERN, "Release", "/erasures/release", hold=h["hold"]
    )
    days = answer["retention_days"]
    kept = facts(
        "retention",
        "Retention",
        {"Envelopes and files are kept": f"for {days} days" if days else "for ever"},
    )
    links: list[Link] = visit.erasing("Ask for an erasure", "/erasures/request")
    links += visit.action(Permission.GOVERN, "Place a hold", "/erasures/hold")
    lead = "An erasure takes two board members, and cannot be undone. A legal hold stops it."
    return Sheet("Erasures and holds", [listing(visit, "Requests"), holds, kept], lead, links)


def listing(visit: Visit, title: str, *, only_waiting: bool = False) -> Table:
    asked = _stated(visit) | {
        "Request": lambda r: request_in_words(r).capitalize(),
        "State": lambda r: (
            cells.state("approved", visit.entry_url(r["approval"]["seq"]))
            if r["approval"]
            else cells.state("waiting")
        ),
    }
    ask = partial(erasures.list_requests, only_waiting=only_waiting)
    requests = Table("erasures", title, Asked("erasures", ask, backwards=True), asked)
    requests.actions = lambda r: (
        []
        if r["approval"] or r["actor_name"] == visit.caller.name
        else visit.erasing("Approve", "/erasures/approve", request=r["seq"])
    )
    return requests


def _stated(visit: Visit) -> Columns:
    return {
        "Entry": lambda one: visit.entry(one["seq"]),
        "Recorded": lambda one: cells.day(one["recorded_utc"]),
        "By": lambda one: one["actor_name"],
        "Reason": lambda one: one["reason"],
    }
