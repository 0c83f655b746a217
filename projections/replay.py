"""The stored log as events: every log of it in order, with what stands in for erased payloads."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import count, groupby, islice

from medledger.ledger import tables
from medledger.ledger.events import Run
from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.entry import ERASED, parse_time, payload_of
from medledger.ledger.store import FAR, Store
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError
from medledger.schemas.tool_events import FROM_FILES

# Those whose payloads name positions.
_POINTING = ("erasure.", "payload.", "attachment.", "hold.", "finding.", *FROM_FILES)


def replay(store: Store, start: int = -FAR) -> Iterator[list[Run]]:
    """Every event from `start`, a tile at a time. Raises on anything that the heads do not sign."""
    stand_ins = cache(partial(_stand_ins, store))

    def payload(seq: int, line: bytes) -> Document:
        if line != ERASED:
            return payload_of(line)
        if seq not in stand_ins():
            raise DamagedError(f"the payload of entry {seq} is gone, with no event to say so")
        return stand_ins()[seq]

    for zero, log in store.logs():
        for tile in tiles.tiles_in(tiles.ENTRIES, log.size):
            first = zero + tile.positions.start
            if (at := max(start - first, 0)) >= tile.width:
                continue
            runs, (columns, lines) = [], log.checked(tile)
            whose = zip(columns.types, columns.actors, columns.times, strict=True)
            for alike, group in groupby(islice(whose, at, None)):
                kind, actor, utc = (member.decode() for member in alike)
                seq, part = first + at, lines[at : (at := at + len(list(group)))]
                payloads = list(map(payload, count(seq), part))
                payloads = [shifted(kind, one, zero) for one in payloads] if zero else payloads
                runs.append(Run(seq, kind, actor, parse_time(utc), payloads))
            yield runs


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
