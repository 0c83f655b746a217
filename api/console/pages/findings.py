"""What the ledger found wrong, and whether the board has seen it."""

from collections.abc import Sequence
from functools import partial

from medledger.api.console import cells
from medledger.api.console.blocks import Asked, Columns, Held, Sheet, Table
from medledger.api.console.catalogue import page
from medledger.api.console.cells import Cell, Link
from medledger.api.console.visit import Visit
from medledger.api.meanings import FINDINGS
from medledger.projections.findings import list_findings, on_decisions
from medledger.projections.kinds import DecisionFilter
from medledger.schemas.canonical import Document
from medledger.standards.roles import Permission


@page("/findings", Permission.READ_LOG)
def findings(visit: Visit, settled: bool = False) -> Sheet:
    groups = [g for g in on_decisions(visit.view, DecisionFilter()) if settled or g["open"]]
    other = "Show only open ones" if settled else "Show acknowledged ones too"
    return Sheet(
        "Findings" if settled else "Open findings",
        [of_decisions(visit, groups), of_entries(visit, only_open=not settled)],
        "A finding is something that happened and is wrong. It stays on the log for good, and"
        " stays open until the board acknowledges it.",
        [Link(other, visit.again(settled=None if settled else "yes"))],
    )


def of_decisions(visit: Visit, groups: Sequence[Document]) -> Table:
    def listed(group: Document, **more: object) -> str:
        return visit.url("/decisions/list", actor=group["actor"], finding=group["code"], **more)

    def acknowledge(group: Document) -> list[Link]:
        named = {"actor": group["actor"], "code": group["code"]}
        offered = visit.action(Permission.GOVERN, "Acknowledge", "/findings/acknowledge", **named)
        return offered if group["open"] else []

    columns: Columns = {
        "Host": lambda g: g["host"],
        "Finding": lambda g: cells.coded(g["code"]),
        "What it means": lambda g: FINDINGS["Decisions"].get(g["code"]),
        "Open": lambda g: cells.count(
            g["open"], listed(g, after=g["acknowledged"] and g["acknowledged"]["target"])
        ),
        "In all": lambda g: cells.count(g["count"], listed(g)),
        "Acknowledged": lambda g: _acknowledged(visit, g["acknowledged"]),
    }
    return Table(
        "on_decisions", "Findings on decisions", Held(groups), columns, actions=acknowledge
    )


def of_entries(visit: Visit, *, only_open: bool) -> Table:
    columns: Columns = {
        "Entry": lambda e: visit.entry(e["seq"]),
        "Recorded": lambda e: cells.time(e["recorded_utc"]),
        "Event": lambda e: cells.coded(e["type"]),
        "By": lambda e: e["actor_name"],
        "Findings": lambda e: [
            f"{cells.in_words(f['code'])}: {f['detail']}" for f in e["findings"]
        ],
        "State": lambda e: _state(visit, min(e["findings"], key=_is_settled)),
    }
    return Table(
        "on_entries",
        "Findings on results, passports, policies and hosts",
        Asked("entries", partial(list_findings, only_open=only_open), backwards=True),
        columns,
        actions=lambda e: _acknowledge(visit, e["seq"], min(e["findings"], key=_is_settled)),
    )


def of_entry(visit: Visit, seq: int, found: Sequence[Document]) -> list[Table]:
    columns: Columns = {
        "Finding": lambda one: cells.coded(one["code"]),
        "Detail": lambda one: one["detail"],
        "State": partial(_state, visit),
    }
    actions = partial(_acknowledge, visit, seq)
    return [Table("findings", "Findings", Held(found), columns, actions=actions)] * bool(found)


def _is_settled(found: Document) -> bool:
    return bool(found["resolved"] or found["acknowledged"])


def _state(visit: Visit, found: Document) -> Cell:
    if seen := found["acknowledged"]:
        may_read = visit.caller.may(Permission.READ_LOG)
        return cells.state("acknowledged", visit.entry_url(seen["seq"]) if may_read else None)
    return cells.state("resolved" if found["resolved"] else "open")


def _acknowledge(visit: Visit, seq: int, found: Document) -> list[Link]:
    named = {"target": seq, "code": found["code"]}
    offered = visit.action(Permission.GOVERN, "Acknowledge", "/findings/acknowledge", **named)
    return [] if _is_settled(found) else offered


def _acknowledged(visit: Visit, seen: Document | None) -> Cell:
    return (
        cells.day(seen["recorded_utc"], visit.entry_url(seen["seq"])) if seen else cells.cell(None)
    )
