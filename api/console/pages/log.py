"""The log: its entries, a search, and one entry with its proof."""

from collections.abc import Iterator
from functools import partial
from typing import Literal

import orjson
from fastapi import Response

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Asked,
    Block,
    Code,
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
from medledger.api.console.formats import attached
from medledger.api.console.pages import findings
from medledger.api.console.pages.results import retract
from medledger.api.console.visit import Day, Position, Visit, period_of
from medledger.api.http.requests import EventType
from medledger.projections import timeline
from medledger.projections.access import actor_names
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.findings import of_decision, on_entry
from medledger.projections.passports import passport_ids
from medledger.projections.search import MOST_MATCHES, search
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.events import EVENTS
from medledger.schemas.tool_events import FROM_FILES
from medledger.service import disclosure, reading
from medledger.standards.erasure import ERASABLE, spans_in_words
from medledger.standards.instants import format_instant
from medledger.standards.roles import Permission, needed_to_read

RETRACTABLE = ("evaluation.recorded", "heldout.scored", *FROM_FILES)

_ROUTINE = (
    "decision.recorded",
    "host.shipped",
    "host.reported",
    "anchor.recorded",
    "attachment.stored",
)
_RECORDED = {
    "yes": "This is now on the log. Its receipt is your proof.",
    "before": "That was done already, by this entry. Nothing new was recorded.",
}
_LONGEST_FACT = 4000
_FIRST = {"model_id", "task", "index", "coverage", "error", "reason", "action", "name"}


@page("/entries", Permission.READ_LOG)
def entries(
    visit: Visit,
    type: EventType | None = None,
    actor: str | None = None,
    start: Day | None = None,
    end: Day | None = None,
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
            m["type"], _page_of(visit, m["seq"], m["type"], m.get("sha256"))
        ),
        "By": lambda m: names.get(m["actor"]) if caller.may(Permission.READ_LOG) else None,
        "Found by": lambda m: m["by"],
    }
    note = (
        "Give an entry's number; the start of a model's, passport's, policy's or person's name; or"
        " 8 digits or more of a digest. An envelope's hash must be whole. Each way finds the"
        f" newest {MOST_MATCHES}."
    )
    table = Table("matches", f"Matches for “{q}”", Held(matches), columns, note, "Nothing matches.")
    return Sheet("Search", [table])


@page("/entries/{seq:position}", Permission.READ_PASSPORTS)
def entry(visit: Visit, seq: Position, recorded: Literal["yes", "before"] | None = None) -> Sheet:
    found = reading.entry_in(visit.view, visit.caller, seq)
    entry, payload = found["entry"], found["payload"] or found["kept"]
    is_decision, may_read_log = (
        entry["type"] == "decision.recorded",
        visit.caller.may(Permission.READ_LOG),
    )
    noted = (
        of_decision(visit.view, seq, entry["actor"], payload)
        if is_decision
        else on_entry(visit.view, seq)
    )
    blocks: list[Block] = [
        *([Notice(_RECORDED[recorded], "good")] if recorded else []),
        *[Notice("Its payload was erased. This is what the erasure kept.", "warn")]
        * ("kept" in found),
        *findings.of_entry(visit, seq, noted if may_read_log else _as_recorded(payload)),
        Group(
            [
                facts("says", "What it says", dict(_stated(visit, entry, payload))),
                _proof(visit, seq, entry),
            ],
            style="pair",
        ),
        Code("Its payload, as JSON", orjson.dumps(payload, option=orjson.OPT_INDENT_2).decode()),
        Code("Its inclusion proof", found["proof"]),
    ]
    links = [Link("Download its receipt", visit.url(f"/entries/{seq}/receipt"), "primary")]
    if (href := _page_of(visit, seq, entry["type"], payload.get("sha256"))) != visit.entry_url(seq):
        links.append(Link("Explain it" if is_decision else "See what it is about", href))
    links.append(Link("The ledger as of this entry", visit.url("", as_of=seq)))
    links += retract(visit, seq) if entry["type"] in RETRACTABLE else []
    if entry["type"] in ERASABLE and "kept" not in found:
        links += visit.erasing("Erase", "/erasures/request", entries=seq)
        links += visit.action(Permission.GOVERN, "Place a hold", "/erasures/hold", entries=seq)
    return Sheet(f"Entry #{seq}: {cells.in_words(entry['type']).lower()}", blocks, links=links)


@page("/entries/{seq:position}/receipt", Permission.READ_PASSPORTS)
def receipt(visit: Visit, seq: Position) -> Response:
    """With the anchor that dates it, if there is one yet."""
    reading.entry_in(visit.view, visit.caller, seq)
    text = orjson.dumps(disclosure.dated(visit.view, seq, {}), option=orjson.OPT_INDENT_2)
    return attached(Response(text, media_type="application/json"), f"receipt-{seq}.json")


def listing(visit: Visit, name: str, title: str, wanted: EntryFilter) -> Table:
    columns: Columns = {
        "Entry": lambda e: visit.entry(e["seq"]),
        "Recorded": lambda e: cells.time(e["recorded_utc"]),
        "Event": lambda e: cells.coded(
            e["type"], _page_of(visit, e["seq"], e["type"], e["payload"].get("sha256"))
        ),
        "By": lambda e: e["actor_name"],
        "About": lambda e: e["passport_id"] or _about(e["payload"]),
        "Reason": lambda e: e["payload"].get("reason"),
    }
    source = Asked("entries", partial(_with_passports, wanted=wanted), backwards=True)
    return Table(name, title, source, columns, empty="No entry matches.")


def _with_passports(view: View, page: Page, wanted: EntryFilter) -> Document:
    """An event names a passport by its digest alone."""
    answer = list_entries(view, page, wanted, with_payloads=True)
    named = [entry["payload"].get("sha256") for entry in answer["entries"]]
    ids = passport_ids(view, {digest for digest in named if digest})
    for entry, digest in zip(answer["entries"], named, strict=True):
        entry["passport_id"] = ids.get(digest)
    return answer


def _about(payload: Document) -> str | None:
    inner = (payload.get(name) for name in ("record", "result", "policy", "decision"))
    named = [payload, *(one for one in inner if isinstance(one, dict))]
    names = "name model_id policy task run_id task_id generation version party hold code authority"
    found = (one.get(name) for name in names.split() for one in named)
    return next(
        (one for one in found if isinstance(one, str)), payload.get("sha256", "")[:12] or None
    )


def _page_of(visit: Visit, seq: int, kind: str, sha256: str | None) -> str:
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


def _as_recorded(payload: Document) -> list[Document]:
    """For a reader who may not see what the board said of them."""
    return [one | {"resolved": False, "acknowledged": None} for one in payload.get("findings", [])]


def _stated(visit: Visit, entry: Document, payload: Document) -> Iterator[tuple[str, object]]:
    """Its plain members, and those of the document that it records."""
    yield "Recorded", cells.time(entry["recorded_utc"])
    if visit.caller.may(Permission.READ_LOG):
        yield "By", actor_names(visit.view.connection).get(entry["actor"])
    inner = [payload.get(name) for name in ("derived", "record", "result", "decision", "policy")]
    inner += [payload["passport"]["subject"]] if "passport" in payload else []
    for members in [*(one for one in inner if isinstance(one, dict)), payload]:
        for name, value in sorted(members.items(), key=lambda member: member[0] not in _FIRST):
            label = cells.in_words(name.removesuffix("_utc")).replace("ha256", "HA-256")
            if name in ("target", "request") and isinstance(value, int):
                yield label, visit.entry(value)
            elif name == "spans":
                yield "Entries", spans_in_words(members)
            elif name == "model_id":
                yield "Model", visit.model(value)
            elif (
                isinstance(value, str | int | float)
                and len(str(value)) <= _LONGEST_FACT
                and not name.endswith("_b64")
            ):
                yield label if label not in ("Recorded", "By") else f"{label} (as stated)", value


def _proof(visit: Visit, seq: int, entry: Document) -> Table:
    anchor = timeline.first_anchor_over(visit.view, seq)
    stated: Document = {"Timestamped": cells.state("not yet", tone="warn")}
    if anchor:
        href = visit.entry_url(anchor["seq"]) if visit.caller.may(Permission.READ_LOG) else None
        stated = {
            "Timestamped": cells.time(anchor["time_utc"], href),
            "By the authority": anchor["authority"],
        }
        stated["That authority is"] = cells.state(
            "self-issued" if anchor["self_issued"] else "independent"
        )
    stated |= {
        "Payload's hash": cells.literal(entry["payload_hash"]),
        "Previous entry's hash": cells.literal(entry["prev_hash"]),
    }
    stated["To check it"] = cells.literal(
        f"medledger verify receipt-{seq}.json --key KEY --tsa-root ROOT"
    )
    note = (
        "Its receipt shows anyone who holds the ledger's key that it is in the log, without"
        " trusting this page."
    )
    return facts("proof", "Its proof", stated, note)
