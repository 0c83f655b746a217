"""The stored log as events: every log of it in order, with what stands in for erased payloads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import chain, groupby, islice

from medledger.ledger import tables
from medledger.ledger.checks import checked_tile
from medledger.ledger.cores import WORTH_WORKERS, in_lots, on_every_core
from medledger.ledger.events import Run
from medledger.ledger.excerpt import Excerpt
from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.entry import ERASED, parse_time, payload_of
from medledger.ledger.proofs.tiles import TILE_WIDTH, Tile
from medledger.ledger.store import FAR, Store
from medledger.projections.outlines import Outline, outlined
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError
from medledger.schemas.tool_events import FROM_FILES

# Those whose payloads name positions.
_POINTING = ("erasure.", "payload.", "attachment.", "hold.", "finding.", *FROM_FILES)
_TILES_PER_TASK = 64


def replay(store: Store, start: int = -FAR) -> Iterator[list[Run]]:
    """Every event from `start`, a tile at a time. Raises on anything that the heads do not sign."""
    stand_ins = cache(partial(_stand_ins, store))
    for zero, log in store.logs():
        for number in _numbers(zero, log, start):
            yield _runs_in(log, zero, number, start, stand_ins)


def replay_outlined(store: Store) -> Iterator[Sequence[Run | Outline]]:
    """The same from the start, on every core if the log is long."""
    if store.size - store.start < WORTH_WORKERS:
        yield from replay(store)
        return
    stand_ins = cache(partial(_stand_ins, store))
    for zero, log in store.logs():
        numbers = _numbers(zero, log, -FAR)
        excerpts = map(partial(Excerpt, log), in_lots(numbers, _TILES_PER_TASK))
        outlines = on_every_core(partial(_outline_tiles, zero), excerpts, "spawn")
        for number, runs in zip(numbers, chain.from_iterable(outlines), strict=True):
            yield runs or _runs_in(log, zero, number, -FAR, stand_ins)


def _outline_tiles(zero: int, excerpt: Excerpt) -> list[list[Run | Outline] | None]:
    """None for a tile with damage or an erasure, which takes the whole log to judge."""
    found: list[list[Run | Outline] | None] = [None] * len(excerpt.numbers)
    for at, number in enumerate(excerpt.numbers):
        with suppress(DamagedError):
            found[at] = list(map(outlined, _runs_in(excerpt, zero, number, -FAR, dict)))
    return found


def _numbers(zero: int, log: Store, start: int) -> range:
    """Of the tiles that hold anything from `start` on."""
    first = max(start - zero, 0)
    return range(first // TILE_WIDTH, tiles.tile_count(log.size) if first < log.size else 0)


def _runs_in(
    log: Store, zero: int, number: int, start: int, stand_ins: Callable[[], dict[int, Document]]
) -> list[Run]:
    def kept(seq: int) -> Document:
        if seq not in stand_ins():
            raise DamagedError(f"the payload of entry {seq} is gone, with no event to say so")
        return stand_ins()[seq]

    columns, lines = checked_tile(log, Tile.at(tiles.ENTRIES, number, log.size))
    first = zero + number * TILE_WIDTH
    runs, at = [], max(start - first, 0)
    whose = zip(columns.types, columns.actors, columns.times, strict=True)
    for alike, group in groupby(islice(whose, at, None)):
        kind, actor, utc = map(bytes.decode, alike)
        part = enumerate(lines[at : at + len(list(group))], first + at)
        payloads = [kept(seq) if line == ERASED else payload_of(line) for seq, line in part]
        payloads = [shifted(kind, one, zero) for one in payloads] if zero else payloads
        runs.append(Run(first + at, kind, actor, parse_time(utc), payloads))
        at += len(payloads)
    return runs


def shifted(event_type: str, payload: Document, zero: int) -> Document:
    """A payload of the log whose entry 0 stands at `zero`, with the positions that it names."""
    if not event_type.startswith(_POINTING):
        return payload
    moved = {name: payload[name] + zero for name in ("request", "target") if name in payload}
    spans = [[first + zero, last + zero] for first, last in payload.get("spans", ())]
    return payload | moved | ({"spans": spans} if spans else {})


def _stand_ins(store: Store) -> dict[int, Document]:
    """An erasure comes after what it erases, so this looks ahead. The replay checks it later."""
    found = {}
    for zero, log in store.logs():
        for tile in tiles.tiles_in(tiles.ENTRIES, log.size):
            for erasure in map(log.payload, erasures_in(log, tile.positions)):
                found[erasure["target"] + zero] = erasure["kept"]
    return found


def erasures_in(log: Store, span: range) -> list[int]:
    """The positions of erasures of payloads, by the log's word and not a projection's."""
    entries = enumerate(log.lines(tables.entries, span), span.start)
    return [seq for seq, entry in entries if b'"type":"payload.erased"' in entry]
