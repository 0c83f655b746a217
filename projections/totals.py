"""Positions fall into blocks, and a finished block's decisions are totalled once.

A total is of one block and one day. It holds each kind of decision and its count as two packed
arrays, so that a query over millions of decisions reads a few hundred rows.
"""

import struct
from collections.abc import Collection, Iterator
from itertools import chain, groupby
from typing import NamedTuple

from sqlalchemy import Connection, delete

from medledger.ledger.statements import execute, insert_rows
from medledger.projections import tables
from medledger.standards.instants import DAY, NEVER, Instant

BLOCK_SIZE = 16_384

_BLOCKS_PER_READ = 64
_COUNT = (
    f"SELECT ts / {DAY}, kind, count(*), min(ts), max(ts) FROM decisions"
    " WHERE seq >= ? AND seq < ? AND ts >= ? AND ts < ? {} GROUP BY 1, 2 ORDER BY 1, 2"
)
_STORED = (
    "SELECT block, day, earliest, latest, kinds, counts FROM decision_totals"
    " WHERE block >= ? AND block < ? AND latest >= ? AND earliest < ? ORDER BY block, day"
)


class Total(NamedTuple):
    """`kinds` holds little-endian integers of 8 bytes, in order, and `counts` those of 2."""

    block: int
    day: int
    earliest: Instant
    latest: Instant
    kinds: bytes
    counts: bytes


def block_of(seq: int) -> int:
    return seq // BLOCK_SIZE


def span_of(block: int) -> range:
    return range(block * BLOCK_SIZE, (block + 1) * BLOCK_SIZE)


def overlap(one: range, other: range) -> range:
    return range(max(one.start, other.start), min(one.stop, other.stop))


def of_kinds(kinds: Collection[int] | None) -> str:
    """Spelled out, since there can be more than a statement takes parameters."""
    return "" if kinds is None else f"AND kind IN ({','.join(f'{kind:d}' for kind in kinds)})"


def counted(
    connection: Connection,
    span: range,
    period: range = range(NEVER),
    kinds: Collection[int] | None = None,
) -> Iterator[Total]:
    """From the rows themselves, for a span within one block."""
    bounds = [span.start, span.stop, period.start, period.stop]
    rows = execute(connection, _COUNT.format(of_kinds(kinds)), bounds)
    for day, group in groupby(rows, lambda row: row[0]):
        _, ids, counts, firsts, lasts = zip(*group, strict=True)
        packed = struct.pack(f"<{len(ids)}q", *ids), struct.pack(f"<{len(ids)}H", *counts)
        yield Total(block_of(span.start), day, min(firsts), max(lasts), *packed)


def stored(
    connection: Connection, blocks: range, period: range = range(NEVER), *, backwards: bool = False
) -> Iterator[Total]:
    """Those with any decision in the period. They are read as they are asked for."""
    order = -1 if backwards else 1
    for first in blocks[::_BLOCKS_PER_READ][::order]:
        bounds = [first, min(first + _BLOCKS_PER_READ, blocks.stop), period.start, period.stop]
        yield from map(Total._make, execute(connection, _STORED, bounds)[::order])


def finish(connection: Connection, block: int) -> None:
    """Its envelopes' tags are packed too: an index of hashes would dirty a page for each."""
    span = span_of(block)
    insert_rows(connection, tables.decision_totals, list(counted(connection, span)))
    held = "SELECT envelope_tag FROM decisions WHERE seq >= ? AND seq < ? ORDER BY seq"
    rows = execute(connection, held, [span.start, span.stop])
    packed = struct.pack(f">{len(rows)}I", *chain.from_iterable(rows))
    insert_rows(connection, tables.envelope_tags, [(block, packed)])


def finish_again(connection: Connection, blocks: range, kinds: set[int]) -> None:
    """Each of the blocks whose totals name one of these kinds."""
    stale = {
        total.block
        for total in stored(connection, blocks)
        if not kinds.isdisjoint(struct.unpack(f"<{len(total.kinds) // 8}q", total.kinds))
    }
    for block in stale:
        for table in tables.decision_totals, tables.envelope_tags:
            connection.execute(delete(table).filter_by(block=block))
        finish(connection, block)
