"""Finding and counting decisions, from the totals of finished blocks wherever those suffice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from sqlalchemy import func, or_, select

from medledger.ledger.proofs.entry import Entry
from medledger.projections.access import actor_names
from medledger.projections.decisions import BLOCK_SIZE, in_block
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.tables import KIND_TEXTS, actors, decisions
from medledger.projections.tables import decision_kinds as kinds
from medledger.projections.tables import decision_totals as totals
from medledger.projections.tables import envelope_tags as tags
from medledger.projections.view import Page, Query, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.decision import envelope_tag
from medledger.standards.instants import DAY, NEVER, Instant, format_instant

GROUPINGS = ("host", "day", "signed", *KIND_TEXTS)


@dataclass(frozen=True)
class DecisionFilter:
    """`since` is included and `until` is not. Both go by a decision's own `ts`."""

    actor: str | None = None
    host: str | None = None
    passport: str | None = None
    policy: str | None = None
    rule_id: str | None = None
    action: str | None = None
    replay: str | None = None
    finding: str | None = None
    since: Instant = 0
    until: Instant = NEVER
    envelope_hash: str | None = None


def list_decisions(view: View, page: Page, wanted: DecisionFilter) -> Document:
    found = list(islice(_matches(view, page, wanted), page.limit + 1))
    names = actor_names(view.connection)

    def describe(match: tuple[Entry, Document]) -> Document:
        entry, payload = match
        return {
            "seq": entry.seq,
            "host": names[entry.actor],
            "recorded_utc": entry.recorded_utc,
            "signed": "position" in payload,
            **{name: value for name, value in payload.items() if name != "retry"},
        }

    return view.page_of("decisions", found, page, describe)


def count_decisions(view: View, wanted: DecisionFilter, by: Sequence[str]) -> Document:
    """A decision with a finding is counted, and never among the sound."""
    if unknown := [name for name in by if name not in GROUPINGS]:
        raise InvalidError(f"{unknown[0]!r} is not one of {', '.join(GROUPINGS)}", field="by")
    names = actor_names(view.connection)
    traits = {
        row.id: {**row._asdict(), "host": names[row.actor]}
        for row in view.rows(_kinds(select(kinds), wanted))
    }
    counted: Counter[tuple[Any, ...]] = Counter()
    flawed: Counter[tuple[Any, ...]] = Counter()
    for kind, day, count in _tallies(view, wanted, by_day="day" in by):
        group = tuple(format_instant(day * DAY)[:10] if n == "day" else traits[kind][n] for n in by)
        counted[group] += int(count)
        flawed[group] += int(count) if traits[kind]["findings"] else 0
    groups = [
        dict(zip(by, group, strict=True)) | _figures(counted[group], flawed[group])
        for group in sorted(counted, key=lambda group: [str(value or "") for value in group])
    ]
    return view.answer(**_figures(counted.total(), flawed.total()), groups=groups)


def _figures(count: int, flawed: int) -> Document:
    return {"count": count, "sound": count - flawed, "with_findings": flawed}


def _tallies(view: View, wanted: DecisionFilter, *, by_day: bool) -> Iterator[Any]:
    """(kind, day, count), from totals but for the blocks that the period or the view cuts."""
    cut_by_period = (totals.c.earliest < wanted.since) | (totals.c.latest >= wanted.until)
    blocks = _totals(select(totals.c.block).distinct(), view, wanted)
    cut = [row.block for row in view.rows(blocks.where(cut_by_period))]
    summed = select(totals.c.kind, func.min(totals.c.day), func.sum(totals.c["count"]))
    summed = _totals(summed, view, wanted).where(totals.c.block.not_in(cut))
    yield from view.rows(summed.group_by(totals.c.kind, *[totals.c.day] * by_day))
    scanned = select(decisions.c.kind, (decisions.c.ts // DAY).label("day"), func.count())
    for block in [*cut, view.size // BLOCK_SIZE]:
        within = _decisions(scanned, view, wanted).where(in_block(block))
        yield from view.rows(within.group_by(decisions.c.kind, "day"))


def positions_of(
    view: View, wanted: DecisionFilter, span: range, most: int | None = None
) -> Iterator[int]:
    """In order. `most` bounds what is taken from each block. An envelope's hash only narrows."""
    query = _decisions(select(decisions.c.seq), view, wanted).where(decisions.c.seq >= span.start)
    first, last = span.start // BLOCK_SIZE, view.size // BLOCK_SIZE
    if wanted.envelope_hash:
        tag = envelope_tag(wanted.envelope_hash)
        query = query.where(decisions.c.envelope_tag == tag)
        packed = select(tags).where(tags.c.block.between(first, last - 1))
        rows = view.connection.execute(packed.execution_options(yield_per=16))
        held = [block for block, tagged in rows if tag.to_bytes(4) in tagged]
    else:
        query = query.limit(most)
        blocks = _totals(select(totals.c.block).distinct(), view, wanted)
        held = [row.block for row in view.rows(blocks.where(totals.c.block >= first))]
    for block in [*sorted(held), last]:
        found = view.rows(query.where(in_block(block)).order_by(decisions.c.seq))
        yield from (seq for (seq,) in found if seq < span.stop)


def _matches(view: View, page: Page, wanted: DecisionFilter) -> Iterator[tuple[Entry, Document]]:
    positions = positions_of(view, wanted, range(page.cursor + 1, view.size), page.limit + 1)
    for entry, line in view.store.payload_lines(
        positions if wanted.envelope_hash else islice(positions, page.limit + 1)
    ):
        payload = payload_or_stand_in(view.connection, entry.seq, line)
        if wanted.envelope_hash in (None, payload["decision"]["envelope_hash"]):
            yield entry, payload


def _decisions(query: Query, view: View, wanted: DecisionFilter) -> Query:
    return query.where(
        decisions.c.kind.in_(_kinds(select(kinds.c.id), wanted)),
        decisions.c.seq + 0 < view.size,  # so that the block, not this, bounds SQLite's scan
        decisions.c.ts >= wanted.since,
        decisions.c.ts < wanted.until,
    )


def _totals(query: Query, view: View, wanted: DecisionFilter) -> Query:
    return query.where(
        totals.c.kind.in_(_kinds(select(kinds.c.id), wanted)),
        totals.c.block < view.size // BLOCK_SIZE,
        totals.c.latest >= wanted.since,
        totals.c.earliest < wanted.until,
    )


def _kinds(query: Query, wanted: DecisionFilter) -> Query:
    either = {
        "actor": [kinds.c.actor],
        "passport": [kinds.c.passport_id, kinds.c.passport_sha256],
        "policy": [kinds.c.policy, kinds.c.policy_sha256],
        "rule_id": [kinds.c.rule_id],
        "action": [kinds.c.action],
        "replay": [kinds.c.replay],
    }
    for name, columns in either.items():
        if (value := getattr(wanted, name)) is not None:
            query = query.where(or_(*[column == value for column in columns]))
    if wanted.host is not None:
        query = query.where(kinds.c.actor.in_(select(actors.c.id).filter_by(name=wanted.host)))
    if wanted.finding == "any":
        return query.where(kinds.c.findings != "")
    if wanted.finding is not None:
        codes = " " + kinds.c.findings + " "
        return query.where(codes.contains(f" {wanted.finding} ", autoescape=True))
    return query
