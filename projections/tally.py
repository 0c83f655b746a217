"""How many decisions there are of each kind on each day, read once and then cut any way."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import product
from typing import Any, Self

import numpy as np
from sqlalchemy import Connection

from medledger.projections import totals
from medledger.projections.kinds import DecisionFilter, Integers, Kinds, Mask
from medledger.projections.totals import Total, block_of, span_of
from medledger.projections.view import View
from medledger.standards.instants import DAY, format_instant


@dataclass(frozen=True)
class Tally:
    """Each row is a `kind`, by its index, with its `count` in one of the `parts`.

    Its view keeps it, so it does not keep the view: a cycle would hold its arrays for long.
    """

    connection: Connection
    size: int
    kinds: Kinds
    period: range
    parts: list[Total]
    part: Integers
    kind: Integers
    count: Integers

    @classmethod
    def of(cls, view: View, wanted: DecisionFilter) -> "Tally":
        whole = view.once(_of_period, wanted.since, wanted.until)
        chosen = whole if wanted.takes_any_kind else whole.where(whole.kinds.matching(wanted))
        return chosen if wanted.after is None else chosen.after(wanted.after)

    @property
    def total(self) -> int:
        return int(self.count.sum())

    def where(self, kinds: Mask) -> Self:
        return self._rows(kinds[self.kind])

    def having(self, **traits: Any) -> Self:
        return self.where(self.kinds.matching(DecisionFilter(**traits)))

    def after(self, seq: int) -> "Tally":
        """Those beyond a position. Only its own block is counted again."""
        blocks = np.array([part.block for part in self.parts], np.int64)[self.part]
        later = self._rows(blocks > block_of(seq))
        ids = self.kinds.ids[np.unique(self.kind[blocks == block_of(seq)])].tolist()
        if not ids:
            return later
        rest = range(seq + 1, min(span_of(block_of(seq)).stop, self.size))
        parts = list(totals.counted(self.connection, rest, self.period, ids))
        part, kind, count = _unpacked(self.kinds, parts)
        return replace(
            self,
            parts=self.parts + parts,
            part=np.concatenate([later.part, part + len(self.parts)]),
            kind=np.concatenate([later.kind, kind]),
            count=np.concatenate([later.count, count]),
        )

    def by(self, *names: str) -> Counter[tuple[Any, ...]]:
        """By traits and `day`. A decision counts under each of its findings or unresolved paths."""
        traits = {name: self.kinds.trait(name) for name in names if name != "day"}
        group_of, samples = np.zeros(len(self.kinds.ids), np.int64), np.zeros(1, np.int64)
        for codes, values in traits.values():
            _, samples, group_of = np.unique(
                group_of * len(values) + codes, return_index=True, return_inverse=True
            )
        if "day" in names:
            by_part = np.array([part.day for part in self.parts], np.int64)
            days, day_of = np.unique(by_part, return_inverse=True)
            keys, counts = _sums(group_of[self.kind] * len(days) + day_of[self.part], self.count)
        else:
            days, (kinds, counts) = np.zeros(1, np.int64), self._by_kind
            keys, counts = _sums(group_of[kinds], counts)
        groups, dated = np.divmod(keys, len(days) or 1)
        columns = {
            name: [values[code] for code in codes[samples[groups]].tolist()]
            for name, (codes, values) in traits.items()
        } | {"day": list(map(_date, days[dated].tolist()))}
        is_plural = not {"finding", "unresolved"}.isdisjoint(names)
        found: Counter[tuple[Any, ...]] = Counter()
        for count, *group in zip(counts.tolist(), *map(columns.__getitem__, names), strict=True):
            for key in product(*map(_each, group)) if is_plural else [tuple(group)]:
                found[key] += count
        return found

    @cached_property
    def _by_kind(self) -> tuple[Integers, Integers]:
        return _sums(self.kind, self.count)

    def _rows(self, kept: Mask) -> Self:
        at = np.flatnonzero(kept)
        return replace(self, part=self.part[at], kind=self.kind[at], count=self.count[at])


def _of_period(view: View, since: int, until: int) -> Tally:
    kinds, parts = view.once(Kinds), list(_parts(view, period := range(since, until)))
    return Tally(view.connection, view.size, kinds, period, parts, *_unpacked(kinds, parts))


def _parts(view: View, period: range) -> Iterator[Total]:
    """From stored totals, but for days that the period cuts and the block that the view cuts."""
    last = block_of(view.size)
    for total in totals.stored(view.connection, range(block_of(view.store.start), last), period):
        if period.start <= total.earliest and total.latest < period.stop:
            yield total
        else:
            hours = totals.overlap(period, range(total.earliest, total.latest + 1))
            yield from totals.counted(view.connection, span_of(total.block), hours)
    yield from totals.counted(view.connection, range(span_of(last).start, view.size), period)


def _unpacked(kinds: Kinds, parts: list[Total]) -> tuple[Integers, Integers, Integers]:
    part = np.repeat(np.arange(len(parts)), [len(one.counts) // 2 for one in parts] or 0)
    kind = kinds.indices(b"".join(one.kinds for one in parts))
    count = np.frombuffer(b"".join(one.counts for one in parts), "<u2").astype(np.int64)
    return part, kind, count


def _sums(keys: Integers, counts: Integers) -> tuple[Integers, Integers]:
    """Each key that occurs, and the sum of its counts. Only sparse keys are worth sorting."""
    if keys.max(initial=0) > 4 * len(keys):
        distinct, dense = np.unique(keys, return_inverse=True)
        return distinct, np.bincount(dense, counts).astype(np.int64)
    sums = np.bincount(keys, counts).astype(np.int64)
    return np.flatnonzero(sums), sums[sums > 0]


def _each(value: Any) -> tuple[Any, ...]:
    return (value or (None,)) if isinstance(value, tuple) else (value,)


@lru_cache(4096)
def _date(day: int) -> str:
    return format_instant(day * DAY)[:10]
