"""Findings, and whether the board has acknowledged each."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from sqlalchemy import select

from medledger.ledger.store import FAR
from medledger.projections.facts import Fact, facts
from medledger.projections.kinds import DecisionFilter
from medledger.projections.tables import actors, assessments, events, findings
from medledger.projections.tally import Tally
from medledger.projections.view import Page, View, newest_row
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_instant

_ROWS_PER_READ = 200


def acknowledgements(view: View) -> dict[tuple[Any, str], list[Fact]]:
    """By entry and code; or for decisions, by host and code. Each reaches further than the last."""
    found: dict[tuple[Any, str], list[Fact]] = {}
    for fact in facts(view.connection, view.size, "finding.acknowledged"):
        earlier = found.setdefault(
            (fact.payload.get("host", fact.payload["target"]), fact.about), []
        )
        if not earlier or earlier[-1].payload["target"] < fact.payload["target"]:
            earlier.append(fact)
    return found


def list_findings(view: View, page: Page, only_open: bool = False) -> Document:
    """Every entry with a finding, but for decisions, which have their own queries."""
    entries = _entries(view, page)
    found = filter(_is_open, entries) if only_open else entries
    return view.page_of("entries", list(islice(found, page.limit + 1)), page, dict)


def on_entry(view: View, seq: int) -> list[Document]:
    return next((one["findings"] for one in _entries(view, Page(seq - 1), seq)), [])


def of_decision(view: View, seq: int, actor: str, payload: Document) -> list[Document]:
    return [
        one | {"resolved": False, "acknowledged": _seen(view, seq, actor, one["code"])}
        for one in payload["findings"]
    ]


def on_decisions(view: View, wanted: DecisionFilter) -> list[Document]:
    """For each host and code: how many, and how many since the board last acknowledged them."""
    flawed, groups = Tally.of(view, wanted).having(finding="any"), []
    for (actor, host, code), count in flawed.by("actor", "host", "finding").items():
        fact = next(reversed(view.once(acknowledgements).get((actor, code), [])), None)
        after = fact.payload["target"] if fact else None
        still = (
            count if after is None else flawed.having(actor=actor, finding=code).after(after).total
        )
        group = {"actor": actor, "host": host, "code": code, "count": count, "open": still}
        groups.append(group | {"acknowledged": fact and fact.describe()})
    return sorted(groups, key=lambda group: (-group["open"], group["host"], group["code"]))


def _seen(view: View, seq: int, whose: int | str, code: str) -> Document | None:
    each = view.once(acknowledgements).get((whose, code), [])
    return next((fact.describe() for fact in each if seq <= fact.payload["target"]), None)


def _is_open(entry: Document) -> bool:
    return any(not one["resolved"] and not one["acknowledged"] for one in entry["findings"])


def _entries(view: View, page: Page, last: int = FAR) -> Iterator[Document]:
    # Weights that are published later can explain a result.
    now = select(assessments.c.assessment).where(newest_row(assessments, findings.c.seq, view.size))
    query = (
        select(findings, events.c.type, events.c.actor, events.c.recorded, actors.c.name)
        .add_columns(now.scalar_subquery().label("now"))
        .join_from(findings, events, events.c.seq == findings.c.seq)
        .join(actors, actors.c.id == events.c.actor)
        .where(findings.c.seq <= last)
    )
    cursor = page.cursor
    while rows := view.page_rows(
        query, findings.c.seq, Page(cursor, _ROWS_PER_READ, page.backwards)
    ):
        yield from (_describe(view, row) for row in rows)
        cursor = rows[-1].seq


def _describe(view: View, row: Any) -> Document:
    is_sound = row.now is not None and row.now["index"] is not None and not row.now["findings"]
    found = [
        one | {"resolved": is_sound} | {"acknowledged": _seen(view, row.seq, row.seq, one["code"])}
        for one in row.found
    ]
    about = {"seq": row.seq, "type": row.type, "actor_name": row.name}
    return about | {"recorded_utc": format_instant(row.recorded), "findings": found}
