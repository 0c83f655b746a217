"""Hosts: those that sign their logs, and those that rest on a token alone."""

from collections.abc import Sequence

from medledger.api.console import cells
from medledger.api.console.blocks import Columns, Held, Sheet, Table
from medledger.api.console.catalogue import page
from medledger.api.console.pages import decisions
from medledger.api.console.selection import Selection
from medledger.api.console.visit import Visit
from medledger.projections import hosts
from medledger.projections.view import EVERYTHING
from medledger.schemas.canonical import Document
from medledger.standards.roles import Permission


@page("/hosts", Permission.READ_LOG)
def listed(visit: Visit) -> Sheet:
    table = listing(
        visit, "Hosts that sign their logs", hosts.list_hosts(visit.view, EVERYTHING)["hosts"]
    )
    chosen = Selection(signed=False)
    tally, title = chosen.tally(visit), "Decisions that rest on a token alone, and no signature"
    unsigned = decisions.by_action(visit, chosen, tally, "unsigned", title, {"Host": "host"})
    return Sheet(
        "Hosts",
        [table, *[unsigned] * bool(tally.total)],
        "A host runs a model behind a gate, and ships each decision here.",
    )


def listing(visit: Visit, title: str, found: Sequence[Document]) -> Table:
    def runs(host: Document) -> str:
        return visit.url("/entries", actor=host["name"], type="host.shipped")

    columns: Columns = {
        "Host": lambda h: cells.cell(h["name"], visit.url("/decisions", host=h["name"])),
        "State": lambda h: cells.state(h["state"]),
        "Last heard": lambda h: cells.time(
            max((c["last_heard_utc"] for c in h["chains"]), default=None), runs(h)
        ),
        "Lines shipped": lambda h: cells.count(sum(c["lines"] for c in h["chains"]), runs(h)),
        "Key": lambda h: cells.digest(h["public_key_b64"], visit.entry_url(h["seq"])),
    }
    return Table("hosts", title, Held(found), columns, empty="No host has registered a key.")
