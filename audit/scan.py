"""Step 1 on a sound tile, a column at a time. Whatever is amiss is left to be named elsewhere."""

from binascii import hexlify
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import orjson

from medledger.audit.reader import LogReader
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, Columns, Entry, attachment_in, parse_time
from medledger.ledger.proofs.tiles import TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import HASH_SIZE, digests, leaf_hashes, root_of
from medledger.schemas.lines import ended_lines
from medledger.standards.erasure import ERASABLE

# What hosts append, which is nearly all of a log.
ROUTINE = {"decision.recorded", "host.shipped", "host.reported", "host.garbled"}
# Those whose payloads step 1 needs.
LANDMARKS = {
    *("ledger.created", "key.rotated", "anchor.recorded", "clock.corrected"),
    *("payload.erased", "attachment.erased"),
}

_ROUTINE = {name.encode() for name in ROUTINE}


class Scanned(NamedTuple):
    """`leaves` is empty for a full tile. `others` holds a position, a type and perhaps a line."""

    root: bytes
    leaves: list[bytes]
    first: bytes
    last: bytes
    others: list[tuple[int, str, bytes]]
    last_run: int | None
    gone_payloads: list[int]
    gone_attachments: list[range]


def scan(log: LogReader, numbers: range) -> list[Scanned | None]:
    found: list[Scanned | None] = [None] * len(numbers)
    for at, number in enumerate(numbers):
        with suppress(ProofError):
            found[at] = _scan(log, Tile.at(tiles.ENTRIES, number, log.head.size))
    return found


def compare_attachments(
    positions: Sequence[int], lines: Sequence[bytes], attachments: Sequence[bytes]
) -> tuple[list[int], list[range]]:
    """The positions at which one was changed, and those at which one is gone."""
    changed: list[int] = []
    gone: list[range] = []
    named = list(map(attachment_in, lines))
    hashes = map(hexlify, digests(map(tiles.envelope_of, attachments)))
    held = [digest if stored else None for digest, stored in zip(hashes, attachments, strict=True)]
    rows = zip(positions, lines, attachments, named, held, strict=True)
    for seq, line, attachment, due, digest in rows if held != named else ():
        if attachment == ERASED and due:
            start = gone.pop().start if gone and gone[-1].stop == seq else seq
            gone.append(range(start, seq + 1))
        elif digest != due and (line, attachment) != (ERASED, ERASED):
            changed.append(seq)
    return changed, gone


def _scan(log: LogReader, tile: Tile) -> Scanned | None:
    span, columns = tile.positions, Columns.parse(log.packed_entries(tile))
    leaves = leaf_hashes(columns.entries)
    row, payloads = b"".join(leaves), log.packed_lines(tile._replace(folder=tiles.PAYLOADS))
    lines = partial(ended_lines, payloads, tile.width + 1)
    hashes = digests(lines())
    if (
        not len(leaves) == len(hashes) == tile.width
        or not payloads.endswith(b"\n")
        or row != log.packed_hashes(tile._replace(folder=tiles.hash_folder(0)))
        or b"".join(columns.prev_hashes[1:]) != hexlify(row[:-HASH_SIZE])
        or b"[%s]" % b",".join(columns.seqs) != orjson.dumps(list(span))
        or not _times_rise(columns)
        or (gone_payloads := _gone_payloads(span, columns, lines(), hashes)) is None
    ):
        return None
    gone_attachments: list[range] = []
    if log.bundle.has_attachments:
        attachments = log.lines(tile._replace(folder=tiles.ENVELOPES))
        if len(attachments) != tile.width:
            return None
        changed, gone_attachments = compare_attachments(span, list(lines()), attachments)
        if changed:
            return None
    types, others = set(columns.types), []
    if not types <= _ROUTINE or span.start == 0:
        others = [
            (seq, name := kind.decode(), line if name in LANDMARKS else b"")
            for seq, kind, line in zip(span, columns.types, lines(), strict=True)
            if kind not in _ROUTINE or seq == 0
        ]
    has_run = b"host.shipped" in types
    return Scanned(
        root_of(leaves),
        leaves if tile.width < TILE_WIDTH else [],
        columns.entries[0],
        columns.entries[-1],
        others,
        span[-1 - columns.types[::-1].index(b"host.shipped")] if has_run else None,
        gone_payloads,
        gone_attachments,
    )


def _times_rise(columns: Columns) -> bool:
    for time in set(columns.times):
        parse_time(time.decode("latin-1"))
    return list(columns.times) == sorted(columns.times) or all(
        earlier <= later or kind == b"clock.corrected"
        for (earlier, later), kind in zip(pairwise(columns.times), columns.types[1:], strict=True)
    )


def _gone_payloads(
    span: range, columns: Columns, lines: Iterable[bytes], hashes: list[bytes]
) -> list[int] | None:
    """None unless each of the others has its hash."""
    if hexlify(b"".join(hashes)) == b"".join(columns.payload_hashes):
        return []
    rows = zip(span, lines, hashes, columns.payload_hashes, columns.types, strict=True)
    odd = [row for row in rows if hexlify(row[2]) != row[3]]
    for seq, line, _, _, kind in odd:
        if line != ERASED or kind.decode() not in ERASABLE:
            return None
        Entry.parse(columns.entries[seq - span.start])
    return [seq for seq, *_ in odd]
