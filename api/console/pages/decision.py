"""One decision, explained leaf by leaf."""

from collections.abc import Sequence

import orjson

from medledger.api.console import cells
from medledger.api.console.blocks import Block, Columns, Custom, Held, Notice, Sheet, Table, facts
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.pages import findings
from medledger.api.console.visit import Position, Visit
from medledger.projections.access import actor_names
from medledger.projections.findings import of_decision
from medledger.schemas.canonical import Document, canonical_json
from medledger.service import reading
from medledger.service.explaining import explanation
from medledger.standards.instants import format_instant, parse_instant
from medledger.standards.roles import Permission

_LONGEST_VALUE = 200
_EFFECTS = {
    "enforce": "The policy is enforced, so the caller {} told to do this.",
    "log_only": "The policy only logs, so this {} recorded and not acted on.",
}


@page("/decisions/{seq:position}", Permission.READ_OWN_DECISIONS)
def decision(visit: Visit, seq: Position, values: bool = False) -> Sheet:
    explained = explanation(visit.service, visit.caller, visit.view, seq, values)
    found = reading.entry_in(visit.view, visit.caller, seq)
    payload, entry = found["payload"] or found["kept"], found["entry"]
    blocks: list[Block] = [
        verdict(payload["decision"]),
        *findings.of_entry(visit, seq, of_decision(visit.view, seq, entry["actor"], payload)),
        *(
            Notice(f"It cannot be explained in full: {why}.", "warn")
            for why in explained["lacking"]
        ),
        *[leaves(explained["rules"], explained.get("default_action"))] * bool(explained["rules"]),
        _about(visit, entry, payload, explained),
    ]
    links = [visit.proof(seq)]
    is_withheld = any(step["withheld"] for rule in explained["rules"] for step in rule["steps"])
    if is_withheld and visit.caller.may(Permission.READ_ENVELOPES):
        links.append(Link("Show the case's values (this is logged)", visit.again(values="yes")))
    if policy := explained["policy_sha256"]:
        named = {"policy": policy, "passport": explained["passport_sha256"]}
        links.append(Link("Try this policy", visit.url("/panel", **named)))
    return Sheet(f"Decision #{seq}", blocks, links=links)


def verdict(said: Document, *, is_made_up: bool = False) -> Block:
    stated: Document = {
        "Action": cells.state(said["action"]),
        "Because": said.get("because") or None,
    }
    stated |= {"Rule": said["rule_id"], "Effective action": cells.coded(said["effective_action"])}
    effect = _EFFECTS[said["mode"]].format("would be" if is_made_up else "was")
    drawn = {"action": stated["Action"], "because": said.get("because") or "", "effect": effect}
    drawn["canonical"] = canonical_json(said).decode()
    return Custom("verdict.html", drawn, facts("verdict", "Verdict", stated))


def leaves(rules: Sequence[Document], default_action: str | None) -> Table:
    rows = [(rule, step) for rule in rules for step in rule["steps"]]
    columns: Columns = {
        "Rule": lambda row: Cell(row[0]["rule_id"], "" if row[1]["depth"] else row[0]["rule_id"]),
        "Condition": lambda row: cells.cell(row[1]["condition"])._replace(
            style=f"depth-{min(row[1]['depth'], 3)}"
        ),
        "What was read": lambda row: _read(row[1]),
        "Holds": lambda row: _holds(row[1]["holds"]),
        "So": lambda row: _consequence(*row),
    }
    note = "Rules are tried in order, and the first that holds decides."
    if all(rule["matches"] is False for rule in rules):
        note += (
            f" None did, so the policy's default applies: {cells.in_words(str(default_action))}."
        )
    return Table("leaves", "Rule by rule", Held(rows), columns, note, "It has no rules.", limit=500)


def _holds(holds: bool | None) -> Cell:
    text = "Not known" if holds is None else "Yes" if holds else "No"
    return Cell(holds, text, style="state", tone="warn" if holds else "plain")


def _consequence(rule: Document, step: Document) -> Cell:
    if step["depth"] or step["holds"] is None:
        return Cell(None, "")
    return (
        cells.state(rule["then"]) if step["holds"] else Cell(None, "next rule", style="none whole")
    )


def _read(step: Document) -> list[str]:
    def shown(value: object) -> str:
        text = "missing" if value is None else orjson.dumps(value).decode()
        return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}…"

    return [
        *(f"{path} is {shown(value)}" for path, value in step["read"].items()),
        *(f"{path} is withheld: it may be clinical data" for path in step.get("withheld", ())),
        *(f"{path} is unresolved" for path in step["unresolved"]),
    ]


def _about(visit: Visit, entry: Document, payload: Document, explained: Document) -> Table:
    said, replay, policy = payload["decision"], payload["replay"], explained["policy_sha256"]
    name = None if "erased" in payload else f"{said['policy']}, version {said['policy_version']}"
    host = actor_names(visit.view.connection)[entry["actor"]]
    stated = {
        "Host": cells.cell(host, visit.url("/decisions", host=host)),
        "Decided": cells.time(format_instant(parse_instant(said["ts"]) or 0)),
        "Recorded": cells.time(entry["recorded_utc"], visit.entry_url(explained["seq"])),
        "Passport": visit.passport(said["passport_id"], explained["passport_sha256"]),
        "Policy": cells.cell(name, policy and visit.url(f"/policies/{policy}")),
        "Mode": cells.coded(said["mode"]),
        "Signed by the host": "position" in payload,
        "Replay by the ledger": cells.state(replay["outcome"]),
        **({"Why not": replay["why"]} if "why" in replay else {}),
        "Envelope's hash": cells.literal(said["envelope_hash"]),
    }
    return facts("about", "About this decision", stated)
