"""The log's entries, by type, by actor and by when they were recorded."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from heapq import merge
from itertools import groupby, islice

from sqlalchemy import select

from medledger.ledger.proofs.entry import Entry
from medledger.projections.access import actor_names
from medledger.projections.decision_queries import positions_of
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.kinds import DecisionFilter
from medledger.projections.tables import actors, events
from medledger.projections.totals import overlap
from medledger.projections.view import Page, View, size_at
from medledger.schemas.canonical import Document
from medledger.standards.instants import Instant

_DECISION = "decision.recorded"


@dataclass(frozen=True)
class EntryFilter:
    """`since` is included and `until` is not."""

    types: Collection[str] | None = None
    actor_name: str | None = None
    since: Instant | None = None
    until: Instant | None = None
    actor: str | None = None


def list_entries(
    view: View, page: Page, wanted: EntryFilter, *, with_payloads: bool = False
) -> Document:
    span = overlap(page.span, recorded_within(view, wanted.since, wanted.until))
    return _page_of(view, page, _positions(view, page, span, wanted), with_payloads=with_payloads)


def list_spans(view: View, page: Page, spans: Sequence[range]) -> Document:
    """The entries that an erasure or a hold names, with their payloads."""
    later = (overlap(span, page.span) for span in spans)
    positions = (seq for seq, _ in groupby(merge(*later)))
    return _page_of(view, page, positions, with_payloads=True)


def recorded_within(view: View, since: Instant | None, until: Instant | None) -> range:
    start = view.store.start if since is None else size_at(view.store, since - 1)
    stop = view.size if until is None else size_at(view.store, until - 1)
    return range(start, min(stop, view.size))


def _positions(view: View, page: Page, span: range, wanted: EntryFilter) -> Iterable[int]:
    if wanted.types is wanted.actor_name is wanted.actor is None:
        return reversed(span) if page.backwards else span
    query = select(events.c.seq).where(events.c.seq >= span.start, events.c.seq < span.stop)
    if wanted.types is not None:
        query = query.where(events.c.type.in_(wanted.types))
    if wanted.actor_name is not None:
        named = select(actors.c.id).filter_by(name=wanted.actor_name)
        query = query.where(events.c.actor.in_(named))
    query = query if wanted.actor is None else query.filter_by(actor=wanted.actor)
    rare = [row.seq for row in view.page_rows(query, events.c.seq, page)]
    if wanted.types is not None and _DECISION not in wanted.types:
        return rare
    of_host = DecisionFilter(actor=wanted.actor, host=wanted.actor_name)
    decided = positions_of(view, of_host, span, page.limit + 1, backwards=page.backwards)
    return merge(rare, decided, reverse=page.backwards)


def _page_of(view: View, page: Page, positions: Iterable[int], *, with_payloads: bool) -> Document:
    names = actor_names(view.connection)

    def describe(stored: tuple[Entry, bytes]) -> Document:
        entry, line = stored
        described = {**entry._asdict(), "actor_name": names.get(entry.actor)}
        if with_payloads:
            described["payload"] = payload_or_stand_in(view.connection, entry.seq, line)
        return described

    found = list(view.store.payload_lines(islice(positions, page.limit + 1)))
    return view.page_of("entries", found, page, describe)
