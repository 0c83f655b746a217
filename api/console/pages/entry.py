"""One entry: what it says, and its proof."""

from collections.abc import Iterator
from typing import Literal

import orjson
from fastapi import Response

from medledger.api.console import cells
from medledger.api.console.blocks import (
    Block,
    Code,
    Group,
    Notice,
    Sheet,
    Table,
    facts,
    json_code,
)
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Link
from medledger.api.console.formats import attached
from medledger.api.console.pages import findings
from medledger.api.console.pages.log import in_place, page_of
from medledger.api.console.pages.results import retract
from medledger.api.console.visit import Position, Visit
from medledger.projections import timeline
from medledger.projections.access import actor_names
from medledger.projections.findings import of_decision, on_entry
from medledger.schemas.canonical import Document
from medledger.schemas.tool_events import FROM_FILES
from medledger.service import disclosure, reading
from medledger.standards.erasure import ERASABLE, spans_in_words
from medledger.standards.roles import Permission

RETRACTABLE = ("evaluation.recorded", "heldout.scored", *FROM_FILES)

_RECORDED = {
    "yes": "This is now on the log. Its receipt is your proof.",
    "before": "That was done already, by this entry. Nothing new was recorded.",
}
_LONGEST_FACT = 4000
_FIRST = {"model_id", "task", "index", "coverage", "error", "reason", "action", "name"}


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
                facts(
                    "says",
                    "What it says",
                    dict(_stated(visit, entry, in_place(visit.view, seq, entry["type"], payload))),
                ),
                _proof(visit, seq, entry),
            ],
            style="pair",
        ),
        json_code("Its payload, as JSON", payload),
        Code("Its inclusion proof", found["proof"]),
    ]
    links = [Link("Download its receipt", visit.url(f"/entries/{seq}/receipt"), "primary")]
    if (href := page_of(visit, seq, entry["type"], payload.get("sha256"))) != visit.entry_url(seq):
        links.append(Link("Explain it" if is_decision else "See what it is about", href))
    links.append(Link("The ledger as of this entry", visit.url("", as_of=seq)))
    links += retract(visit, seq, entry["actor"]) if entry["type"] in RETRACTABLE else []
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
