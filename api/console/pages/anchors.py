"""Who vouches for the log: timestamp authorities and witnesses."""

from medledger.anchors.cosignatures import last_word
from medledger.api.console import cells
from medledger.api.console.blocks import Asked, Columns, Held, Sheet, Table
from medledger.api.console.catalogue import page
from medledger.api.console.visit import Visit
from medledger.ledger.proofs.note import Checkpoint
from medledger.projections import timeline
from medledger.standards.roles import Permission


@page("/anchors", Permission.READ_LOG)
def anchors(visit: Visit) -> Sheet:
    columns: Columns = {
        "Entry": lambda a: visit.entry(a["seq"]),
        "Timestamped": lambda a: cells.time(a["time_utc"]),
        "Authority": lambda a: a["authority"],
        "It is": lambda a: cells.state("self-issued" if a["self_issued"] else "independent"),
        "Entries covered": lambda a: cells.cell(a["size"], visit.entry_url(a["seq"])),
    }
    note = "A self-issued timestamp is the operator's own, and proves nothing against the operator."
    blocks = [
        Table(
            "authorities",
            "Each authority's last",
            Held(timeline.newest_anchors(visit.view)),
            columns,
            note,
        ),
        _witnesses(visit),
        Table(
            "anchors",
            "Every anchor",
            Asked("anchors", timeline.list_anchors, backwards=True),
            columns,
            limit=25,
        ),
    ]
    lead = (
        "An anchor is a timestamp on the whole log so far. What it covers cannot be"
        " rewritten unnoticed."
    )
    return Sheet("Anchors and witnesses", blocks, lead)


def _witnesses(visit: Visit) -> Table:
    rows = [
        (one.key.name, *last_word(visit.view.connection, one.key))
        for one in visit.service.witnesses
    ]
    columns: Columns = {
        "Witness": lambda w: w[0],
        "Entries cosigned": lambda w: w[1] and Checkpoint.unverified(w[1]).size,
        "State": lambda w: cells.state("failing" if w[2] else "current" if w[1] else "waiting"),
        "Last error": lambda w: w[2],
    }
    note = "Cosignatures are not entries, so this shows the present, whatever the date above."
    empty = "None is set. A witness is another party that would notice two histories."
    return Table("witnesses", "Witnesses", Held(rows), columns, note * bool(rows), empty)
