"""Finding and counting decisions, from the totals of finished blocks wherever those suffice."""

from collections.abc import Iterator, Sequence
from itertools import chain, groupby, islice

import numpy as np

from medledger.ledger.cores import in_lots
from medledger.ledger.proofs.entry import Entry
from medledger.ledger.statements import execute
from medledger.projections import totals
from medledger.projections.access import actor_names
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.kinds import DecisionFilter, Kinds
from medledger.projections.tables import TRAITS
from medledger.projections.tally import Tally
from medledger.projections.totals import block_of, span_of
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.decision import envelope_tag
from medledger.standards.instants import format_instant, parse_instant

GROUPINGS = ("host", "day", "passport_id", "passport_sha256", *TRAITS)

_TAGS = "SELECT block, tags FROM envelope_tags WHERE block >= ? AND block < ?"
_POSITIONS = "SELECT seq FROM decisions WHERE seq >= ? AND seq < ? AND ts >= ? AND ts < ?"


def list_decisions(view: View, page: Page, wanted: DecisionFilter) -> Document:
    found = list(islice(_matches(view, page, wanted), page.limit + 1))
    names = actor_names(view.connection)

    def describe(match: tuple[Entry, Document]) -> Document:
        entry, payload = match
        return {
            "seq": entry.seq,
            "host": names[entry.actor],
            "recorded_utc": entry.recorded_utc,
            "decided_utc": _decided(payload, entry),
            "signed": "position" in payload,
            **{name: value for name, value in payload.items() if name != "retry"},
        }

    return view.page_of("decisions", found, page, describe)


def count_decisions(view: View, wanted: DecisionFilter, by: Sequence[str]) -> Document:
    """A decision with a finding is counted, and never among the sound."""
    if unknown := [name for name in by if name not in GROUPINGS]:
        raise InvalidError(f"{unknown[0]!r} is not one of {', '.join(GROUPINGS)}", field="by")
    tally = Tally.of(view, wanted)
    unsound = tally.having(finding="any")
    counted, flawed = tally.by(*by), unsound.by(*by)
    groups = [
        dict(zip(by, group, strict=True)) | _figures(counted[group], flawed[group])
        for group in sorted(counted, key=lambda group: [str(value or "") for value in group])
    ]
    return view.answer(**_figures(tally.total, unsound.total), groups=groups)


def positions_of(
    view: View,
    wanted: DecisionFilter,
    span: range,
    most: int | None = None,
    *,
    backwards: bool = False,
) -> Iterator[int]:
    """In order. `most` bounds what is taken from each block. An envelope's hash only narrows."""
    span = totals.overlap(span, view.positions)
    span = span if wanted.after is None else totals.overlap(span, Page(wanted.after).span)
    rest = f"ORDER BY seq {'DESC' * backwards}"
    if wanted.envelope_hash:
        rest = f"AND envelope_tag = {envelope_tag(wanted.envelope_hash):d} {rest}"
    elif most:
        rest += f" LIMIT {most:d}"
    for block, kinds in _blocks(view, wanted, span, backwards):
        within = totals.overlap(span, span_of(block))
        bounds = [within.start, within.stop, wanted.since, wanted.until]
        rows = execute(view.connection, f"{_POSITIONS} {totals.of_kinds(kinds)} {rest}", bounds)
        yield from (seq for (seq,) in rows)


def _blocks(
    view: View, wanted: DecisionFilter, span: range, backwards: bool
) -> Iterator[tuple[int, list[int] | None]]:
    """Those that may hold such a decision, each with the kinds to look for, unless any will do."""
    last, order = block_of(view.size), -1 if backwards else 1
    finished = range(block_of(span.start), min(last, block_of(span.stop - 1) + 1))
    tagged = _tagged(view, finished, wanted.envelope_hash) if wanted.envelope_hash else finished
    mask = None if wanted.takes_any_kind else view.once(Kinds).matching(wanted)

    def of_finished() -> Iterator[tuple[int, list[int] | None]]:
        stored = totals.stored(view.connection, finished, wanted.period, backwards=backwards)
        for block, days in groupby(stored, lambda total: total.block):
            if block in tagged and mask is None:
                yield block, None
            elif block in tagged and mask is not None:
                kinds = view.once(Kinds)
                held = kinds.indices(b"".join(total.kinds for total in days))
                if len(held := held[mask[held]]):
                    yield block, kinds.ids[np.unique(held)].tolist()

    def of_last() -> Iterator[tuple[int, list[int] | None]]:
        if mask is None or mask.any():
            yield last, None if mask is None else view.once(Kinds).ids[mask].tolist()

    for part in (of_finished, of_last)[::order]:
        yield from part()


def _tagged(view: View, blocks: range, envelope_hash: str) -> set[int]:
    tag = envelope_tag(envelope_hash)
    lots = ([lot.start, lot.stop] for lot in in_lots(blocks, 16))
    rows = chain.from_iterable(execute(view.connection, _TAGS, lot) for lot in lots)
    native = np.frombuffer(tag.to_bytes(4), np.uint32)
    return {block for block, held in rows if (np.frombuffer(held, np.uint32) == native).any()}


def _matches(view: View, page: Page, wanted: DecisionFilter) -> Iterator[tuple[Entry, Document]]:
    most = page.limit + 1
    positions = positions_of(view, wanted, page.span, most, backwards=page.backwards)
    for entry, line in view.store.payload_lines(
        positions if wanted.envelope_hash else islice(positions, most)
    ):
        payload = payload_or_stand_in(view.connection, entry.seq, line)
        if wanted.envelope_hash in (None, payload["decision"]["envelope_hash"]):
            yield entry, payload


def _decided(payload: Document, entry: Entry) -> str:
    """The time by which it is counted. A host's own `ts` may be in any offset."""
    ts = parse_instant(payload["decision"]["ts"]) or 0
    return format_instant(ts) if ts > 0 else entry.recorded_utc


def _figures(count: int, flawed: int) -> Document:
    return {"count": count, "sound": count - flawed, "with_findings": flawed}
