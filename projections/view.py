"""The ledger as it stood at one position or time, and the paging that every list shares."""

import re
from bisect import bisect_right
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias, TypeVar

from sqlalchemy import Column, ColumnElement, Connection, Executable, Select, Table, func, select

from medledger.ledger.store import FAR, Store
from medledger.projections.tables import events
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import DAY, Instant, format_instant, parse_instant

T = TypeVar("T")
Query: TypeAlias = Select[*tuple[Any, ...]]


@dataclass(frozen=True)
class Page:
    """Up to `limit` items that follow the one that `cursor` names. Few lists can go `backwards`."""

    cursor: int = -FAR
    limit: int = 100
    backwards: bool = False

    @property
    def span(self) -> range:
        if self.backwards and self.cursor != -FAR:
            return range(-FAR, self.cursor)
        return range(self.cursor + 1, FAR)


EVERYTHING = Page(limit=2**31 - 2)
STREAMED = Page(limit=5000)


@dataclass(frozen=True)
class View:
    store: Store
    size: int
    time: Instant
    _made: dict[Hashable, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def open(cls, store: Store, as_of: str | None, now: Instant, field: str = "as_of") -> Self:
        """`as_of` is a position, that entry included; a recorded time; or a date, to its end."""
        if not as_of:
            return cls(store, store.size, max(now, store.entry(store.size - 1).recorded))
        if re.fullmatch("-?[0-9]{1,18}", as_of):
            if not store.start <= int(as_of) < store.size:
                raise InvalidError(
                    f"the positions are {store.start} to {store.size - 1}", field=field
                )
            return cls(store, int(as_of) + 1, store.entry(int(as_of)).recorded)
        time = parse_instant(as_of)
        if time is None:
            raise InvalidError("must be a position, a date or an ISO 8601 time", field=field)
        if re.fullmatch(r"\d{4}-\d\d-\d\d", as_of):
            time += DAY - 1
        return cls(store, size_at(store, time), time)

    @property
    def connection(self) -> Connection:
        return self.store.connection

    @property
    def positions(self) -> range:
        return range(self.store.start, self.size)

    def once(self, make: Callable[..., T], *arguments: Hashable) -> T:
        """`make(view, *arguments)`, shared by all the questions that are put to this view."""
        if (key := (make, arguments)) not in self._made:
            self._made[key] = make(self, *arguments)
        made: T = self._made[key]
        return made

    def rows(self, query: Executable) -> Sequence[Any]:
        return self.store.connection.execute(query).all()

    def page_rows(self, query: Query, seq: ColumnElement[int], page: Page) -> Sequence[Any]:
        within = query.where(seq >= page.span.start, seq < min(page.span.stop, self.size))
        return self.rows(
            within.order_by(seq.desc() if page.backwards else seq).limit(page.limit + 1)
        )

    def answer(self, **members: Any) -> Document:
        """Every answer says which position and time it reflects."""
        seq = self.size - 1 if self.size > 0 or self.size > self.store.start else None
        return {**members, "as_of": {"seq": seq, "time": format_instant(self.time)}}

    def page_of(
        self, name: str, found: Sequence[T], page: Page, describe: Callable[[T], Document]
    ) -> Document:
        """`found` holds one item more than the page if there is a next page."""
        items = [describe(item) for item in found[: page.limit]]
        cursor = items[-1]["seq"] if len(found) > page.limit else None
        return self.answer(**{name: items}, next_cursor=cursor)


def newest_row(table: Table, owner: Column[int], size: int) -> ColumnElement[bool]:
    """Joins an owner to the last of its rows below `size`. `table` is keyed by owner and `seq`."""
    past, (key, seq) = table.alias(), table.primary_key
    last = select(func.max(past.c.seq)).where(past.c[key.name] == owner, past.c.seq < size)
    return (key == owner) & (seq == last.scalar_subquery())


def size_at(store: Store, time: Instant) -> int:
    """How many entries there were at a time. Times only rise between corrections of the clock."""
    corrections = select(events.c.seq).where(events.c.type == "clock.corrected")
    stop = store.size
    for start in sorted([store.start, *store.connection.scalars(corrections)], reverse=True):
        if store.entry(start).recorded <= time:
            span = range(start, stop)
            return start + bisect_right(span, time, key=lambda seq: store.entry(seq).recorded)
        stop = start
    return store.start
