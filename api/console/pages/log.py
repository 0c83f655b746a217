"""The log: its entries, and a search."""

from collections.abc import Sequence
from datetime import date
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Columns,
    Field,
    Form,
    Held,
    Sheet,
    Table,
)
from medledger.api.console.catalogue import page
from medledger.api.console.visit import Visit, period_of
from medledger.api.http.requests import EventType
from medledger.projections.access import actor_names
from medledger.projections.entries import EntryFilter, list_entries, list_spans
from medledger.projections.replay import shifted
from medledger.projections.search import MOST_MATCHES, names_of, search
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.events import EVENTS
from medledger.standards.erasure import request_in_words
from medledger.standards.instants import format_instant
from medledger.standards.roles import Permission, needed_to_read

_ROUTINE = (
    "decision.recorded",
    "host.shipped",
    "host.reported",
    "anchor.recorded",
    "attachment.stored",
)


@page("/entries", Permission.READ_LOG)
def entries(
    visit: Visit,
    type: EventType | None = None,
    actor: str | None = None,
    start: date | None = None,
    end: date | None = None,
    routine: bool = False,
) -> Sheet:
    period, notable = period_of(start, end), [name for name in EVENTS if name not in _ROUTINE]
    types = [type] if type else None if routine else notable
    wanted = EntryFilter(
        types, actor, period.start if start else None, period.stop if end else None
    )
    options = {"": "Any"} | {name: cells.in_words(name) for name in sorted(EVENTS)}
    fields = [
        Field("type", "Event", "select", type, options),
        Field("actor", "By", value=actor),
        *(Field("start", "Recorded from", "date", start), Field("end", "To", "date", end)),
        Field("routine", "With decisions, hosts' runs and anchors", "checkbox", routine or None),
    ]
    lead = (
        f"All {len(visit.view.positions):,} entries are chained by their hashes, and none can"
        " be changed."
    )
    return Sheet("Log", [Form(fields), listing(visit, "entries", "The newest first", wanted)], lead)


@page("/search", Permission.READ_PASSPORTS)
def found(visit: Visit, q: str = "") -> Sheet:
    caller, names = visit.caller, actor_names(visit.view.connection)
    matches = [
        match
        for match in search(
            visit.view, q, None if caller.may(Permission.READ_LOG) else caller.actor
        )
        if caller.may(needed_to_read(match["type"], own=match["actor"] == caller.actor))
    ]
    columns: Columns = {
        "Entry": lambda m: visit.entry(m["seq"]),
        "Recorded": lambda m: cells.time(format_instant(m["recorded"])),
        "Event": lambda m: cells.coded(
            m["type"], page_of(visit, m["seq"], m["type"], m.get("sha256"))
        ),
        "By": lambda m: names.get(m["actor"]) if caller.may(Permission.READ_LOG) else None,
        "Found by": lambda m: m["by"],
    }
    note = (
        "Give an entry's number; part of a name; 8 digits or more of the SHA-256 of a"
        " passport, result"
        " or policy; or an envelope's whole hash. An entry's own hashes are not searched. Each way"
        f" finds the newest {MOST_MATCHES}."
    )
    table = Table("matches", f"Matches for “{q}”", Held(matches), columns, note, "Nothing matches.")
    return Sheet("Search", [table])


def listing(visit: Visit, name: str, title: str, wanted: EntryFilter | Sequence[range]) -> Table:
    columns: Columns = {
        "Entry": lambda e: visit.entry(e["seq"]),
        "Recorded": lambda e: cells.time(e["recorded_utc"]),
        "Event": lambda e: cells.coded(
            e["type"], page_of(visit, e["seq"], e["type"], e["payload"].get("sha256"))
        ),
        "By": lambda e: e["actor_name"],
        "About": lambda e: e["about"],
        "Reason": lambda e: e["payload"].get("reason"),
    }
    source = Asked("entries", partial(_described, wanted=wanted), isinstance(wanted, EntryFilter))
    return Table(name, title, source, columns, empty="No entry matches.")


def in_place(view: View, seq: int, event_type: str, payload: Document) -> Document:
    """With the positions that it names as they stand now, if the ledger was recovered since."""
    return shifted(event_type, payload, view.store.log_at(seq)[0])


def _described(view: View, page: Page, wanted: EntryFilter | Sequence[range]) -> Document:
    """An event names a passport or a result by its digest alone."""
    if isinstance(wanted, EntryFilter):
        answer = list_entries(view, page, wanted, with_payloads=True)
    else:
        answer = list_spans(view, page, wanted)
    named = [entry["payload"].get("sha256") for entry in answer["entries"]]
    names = names_of(view, set(filter(None, named)))
    for entry, digest in zip(answer["entries"], named, strict=True):
        payload = in_place(view, entry["seq"], entry["type"], entry["payload"])
        entry["about"] = names.get(digest) or _about(payload)
    return answer


def _about(payload: Document) -> str | None:
    if "part" in payload:
        return request_in_words(payload)
    if "request" in payload:
        return f"the request of entry {payload['request']}"
    inner = (payload.get(name) for name in ("record", "result", "policy", "decision"))
    named = [payload, *(one for one in inner if isinstance(one, dict))]
    names = "name model_id policy task run_id task_id generation version party hold code authority"
    found = (one.get(name) for name in names.split() for one in named)
    return next(
        (one for one in found if isinstance(one, str)), payload.get("sha256", "")[:12] or None
    )


def page_of(visit: Visit, seq: int, kind: str, sha256: str | None) -> str:
    pages = {
        "passport": "passports",
        "policy": "policies",
        "qualification": "qualifications",
        "surgeval": "surgeval",
    }
    noun = kind.partition(".")[0]
    if noun in ("decision", "backtest"):
        return visit.url(f"/{noun}s/{seq}")
    is_named = noun in pages and len(sha256 or "") == 64
    return visit.url(f"/{pages[noun]}/{sha256}" if is_named else f"/entries/{seq}")
