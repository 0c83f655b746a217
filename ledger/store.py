"""Reading and writing the log's tables, inside a transaction that the caller holds."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import groupby, pairwise

import zstandard
from sqlalchemy import Connection, Table, update

from medledger.ledger import tables
from medledger.ledger.database import execute, insert_rows, select_among
from medledger.ledger.events import Run
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, NO_PREVIOUS, Entry, payload_of
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import Receipt, make_receipt
from medledger.ledger.proofs.tiles import TILE_HEIGHT, TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import (
    HASH_SIZE,
    Node,
    check_inclusion,
    leaf_hash,
    prove_inclusion,
    root_of,
)
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError

# Lower nodes are recomputed from at most 16 entries, which saves seven rows in eight.
_LOWEST_STORED = 4
_TABLE_OF = {
    tiles.ENTRIES: tables.entries,
    tiles.PAYLOADS: tables.payloads,
    tiles.ENVELOPES: tables.envelopes,
}

_CHUNKS = (
    "SELECT first_seq, lines FROM {} WHERE first_seq < ? AND first_seq >="
    " (SELECT max(first_seq) FROM entries WHERE first_seq <= ?)"
)


class _Codecs(threading.local):
    """A zstd context is costly to make, and not safe to share."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


class Store:
    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @cached_property
    def checkpoint(self) -> str:
        """The newest signed checkpoint; empty before entry 0."""
        return str(execute(self.connection, "SELECT checkpoint FROM head")[0][0])

    @cached_property
    def size(self) -> int:
        try:
            return Checkpoint.unverified(self.checkpoint).size if self.checkpoint else 0
        except ProofError as error:
            raise DamagedError(f"the stored checkpoint is damaged: {error}") from None

    def entry(self, seq: int) -> Entry:
        return _parse(seq, self.lines(tables.entries, range(seq, seq + 1))[0])

    def payload(self, seq: int) -> Document:
        return payload_of(self.lines(tables.payloads, range(seq, seq + 1))[0])

    def payload_lines(self, positions: Iterable[int]) -> Iterator[tuple[Entry, bytes]]:
        """Entries and their payload lines at ascending positions, with one read for each tile."""
        for _, group in groupby(positions, lambda seq: seq // TILE_WIDTH):
            wanted = list(group)
            span = range(wanted[0], wanted[-1] + 1)
            entries, lines = self.lines(tables.entries, span), self.lines(tables.payloads, span)
            for seq in wanted:
                yield _parse(seq, entries[seq - span.start]), lines[seq - span.start]

    def envelope(self, seq: int) -> bytes:
        return tiles.envelope_of(self.lines(tables.envelopes, range(seq, seq + 1))[0])

    def lines(self, table: Table, span: range, *, in_place_of_lost: bytes = b"") -> list[bytes]:
        found: dict[int, bytes] = {}
        for first, chunk in self._chunks(table, span):
            try:
                found.update(enumerate(_unpack(table, first, chunk), first))
            except DamagedError:
                if not in_place_of_lost:
                    raise
        if table is tables.envelopes:  # a chunk without envelopes is not stored
            return [found.get(seq, b"") for seq in span]
        try:
            return [
                found.get(seq, in_place_of_lost) if in_place_of_lost else found[seq] for seq in span
            ]
        except KeyError as missing:
            raise DamagedError(f"position {missing} is missing from {table.name}") from None

    def nodes(self, wanted: Collection[Node]) -> dict[Node, bytes]:
        stored = {_node_id(node): node for node in wanted if node[0] >= _LOWEST_STORED}
        rows = select_among(self.connection, tables.tree_nodes, stored) if stored else []
        if len(rows) != len(stored):
            raise DamagedError("hashes are missing from tree_nodes")
        found = {stored[node_id]: value for node_id, value in rows}
        low = sorted((index << h, h) for h, index in wanted if h < _LOWEST_STORED)
        for _, group in groupby(low, lambda node: node[0] >> _LOWEST_STORED):
            near = list(group)
            span = range(near[0][0], max(start + (1 << height) for start, height in near))
            leaves = list(map(leaf_hash, self.lines(tables.entries, span)))
            for start, height in near:
                at = start - span.start
                found[height, start >> height] = root_of(leaves[at : at + (1 << height)])
        return found

    def receipt(self, seq: int) -> Receipt:
        span = range(seq, seq + 1)
        (entry,), (line,) = self.lines(tables.entries, span), self.lines(tables.payloads, span)
        path = prove_inclusion(seq, self.size, self.nodes)
        return make_receipt(seq, entry, line, path, self.checkpoint)

    def tile(self, tile: Tile) -> bytes:
        """One file of a bundle. What is lost gets a stand-in, for the verifier to name."""
        if tile.level:
            first = tile.number * TILE_WIDTH
            ids = [_node_id((tile.level * TILE_HEIGHT, first + at)) for at in range(tile.width)]
            held = dict(select_among(self.connection, tables.tree_nodes, ids))
            return b"".join(held.get(node_id, bytes(HASH_SIZE)) for node_id in ids)
        table = _TABLE_OF.get(tile.folder, tables.entries)
        lines = self.lines(table, tile.positions, in_place_of_lost=b"unreadable")
        if tile.folder not in _TABLE_OF:
            return b"".join(map(leaf_hash, lines))
        return (tiles.pack_entries if table is tables.entries else tiles.pack_lines)(lines)

    def replay(self) -> Iterator[list[Run]]:
        """Every event, a tile at a time. Raises on anything that the head does not sign."""
        previous = NO_PREVIOUS
        for tile in tiles.tiles_in(tiles.ENTRIES, self.size):
            span, runs, alike = tile.positions, [], None
            stored = self.lines(tables.entries, span), self.lines(tables.payloads, span)
            for seq, data, line in zip(span, *stored, strict=True):
                entry = _parse(seq, data)
                if entry.seq != seq or entry.prev_hash != previous.hex():
                    raise DamagedError(f"entry {seq} does not follow from entry {seq - 1}")
                if not entry.commits_to(line):
                    raise DamagedError(f"the payload of entry {seq} does not match its hash")
                if alike != (alike := (entry.type, entry.actor, entry.recorded_utc)):
                    payloads: list[Document] = []
                    runs.append(Run(seq, entry.type, entry.actor, entry.recorded, payloads))
                payloads.append(payload_of(line))
                previous = leaf_hash(data)
            yield runs
        self._check_last(previous)

    def append(
        self, first: int, entries: list[bytes], lines: list[bytes], envelopes: list[bytes]
    ) -> None:
        cuts = [0, *range(TILE_WIDTH - first % TILE_WIDTH, len(entries), TILE_WIDTH), len(entries)]
        spans = list(pairwise(cuts))
        rows = [(first + a, _pack(entries[a:b]), b - a) for a, b in spans]
        insert_rows(self.connection, tables.entries, rows)
        envelopes = list(map(tiles.envelope_line, envelopes))
        for table, items in (tables.payloads, lines), (tables.envelopes, envelopes):
            rows = [(first + a, _pack(items[a:b]), 0) for a, b in spans if any(items[a:b])]
            insert_rows(self.connection, table, rows)

    def move_head(self, checkpoint: str, fresh: Mapping[Node, bytes]) -> None:
        rows = [(_node_id(n), value) for n, value in fresh.items() if n[0] >= _LOWEST_STORED]
        insert_rows(self.connection, tables.tree_nodes, sorted(rows))
        execute(self.connection, "UPDATE head SET checkpoint = ?", [checkpoint])

    def erase(self, table: Table, seq: int) -> None:
        """Drop one payload or envelope. Its entry stays, and so every proof still holds."""
        for first, chunk in self._chunks(table, range(seq, seq + 1)):
            lines = _unpack(table, first, chunk)
            lines[seq - first] = ERASED
            erased = update(table).values(lines=_pack(lines), erasures=table.c.erasures + 1)
            self.connection.execute(erased.where(table.c.first_seq == first))

    def _chunks(self, table: Table, span: range) -> list[tuple[int, bytes]]:
        return execute(self.connection, _CHUNKS.format(table.name), [span.stop, span.start])

    def _check_last(self, leaf: bytes) -> None:
        """The chain vouches for every entry but the last; the checkpoint vouches for that."""
        last, root = self.size - 1, Checkpoint.unverified(self.checkpoint).root
        try:
            check_inclusion(
                leaf, last, self.size, prove_inclusion(last, self.size, self.nodes), root
            )
        except ProofError:
            raise DamagedError(f"entry {last} is not the one that the checkpoint signs") from None


def _node_id(node: Node) -> int:
    """Ordered by the size at which a node is completed, so that rows only ever go at the end."""
    height, index = node
    return (index + 1) << height << 6 | height


def _pack(lines: Sequence[bytes]) -> bytes:
    return _codecs.compress(b"\n".join(lines))


def _unpack(table: Table, first: int, chunk: bytes) -> list[bytes]:
    try:
        return _codecs.decompress(chunk).split(b"\n")
    except (zstandard.ZstdError, TypeError, MemoryError):
        raise DamagedError(f"the chunk of {table.name} at position {first} is unreadable") from None


def _parse(seq: int, data: bytes) -> Entry:
    try:
        return Entry.parse(data)
    except ProofError as error:
        raise DamagedError(f"entry {seq} is damaged: {error}") from None
