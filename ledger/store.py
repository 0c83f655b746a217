"""Reading and writing the log's tables, inside a transaction that the caller holds."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import groupby, pairwise
from typing import Any, TypeAlias

import orjson
from sqlalchemy import Connection, Table, insert, update

from medledger.ledger import tables
from medledger.ledger.chunks import Packed, pack, unpack
from medledger.ledger.database import REVISION, objection_to
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, Entry, payload_of
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import Receipt, make_receipt, path_line
from medledger.ledger.proofs.tiles import TILE_HEIGHT, TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import (
    HASH_SIZE,
    Growth,
    Node,
    fold,
    leaf_hashes,
    prove_inclusion,
    root_of,
    subtrees,
)
from medledger.ledger.statements import execute, insert_rows, select_among
from medledger.schemas.canonical import Document
from medledger.schemas.lines import lines_within, split_lines
from medledger.schemas.refusals import DamagedError, UnavailableError

# Lower nodes are recomputed from at most 16 entries, which saves seven rows in eight.
LOWEST_STORED = 4
_TABLE_OF = {
    tiles.ENTRIES: tables.entries,
    tiles.PAYLOADS: tables.payloads,
    tiles.ENVELOPES: tables.envelopes,
}

# Beyond any position.
FAR = 2**62

_HEAD = (
    "SELECT base, checkpoint, rotations, lost, rebuilds, (SELECT version_num FROM alembic_version)"
    " FROM head WHERE base <= ? ORDER BY base DESC LIMIT 1"
)
# No chunk is wider than a tile, and one without envelopes is not stored.
_CHUNKS = (
    "SELECT first_seq, lines FROM {0} WHERE first_seq < ? AND first_seq >="
    " (SELECT coalesce(max(first_seq), ?) FROM {0} WHERE first_seq <= ? AND first_seq > ?)"
)
_NO_CHUNK = 0, None, b""
_edges: dict[Checkpoint, dict[Node, bytes]] = {}
StoredHead: TypeAlias = tuple[int, str, str, str | None, int]


class Store:
    """The newest log. Those that it was recovered from come before it, at negative positions."""

    def __init__(
        self, connection: Connection, base: int = FAR, head: StoredHead | None = None
    ) -> None:
        """With another's `head`, it is the log up to that, read from wherever has reached it."""
        self.connection, self._at_most = connection, base
        # Not `cached_property`: before Python 3.12, one stalled read would hold its lock for all.
        self._row = head
        self._unpacked: dict[Table, tuple[int, bytes, bytes]] = {}

    @property
    def head(self) -> StoredHead:
        if self._row is None:
            if not (rows := execute(self.connection, _HEAD, [self._at_most])):
                raise DamagedError("a log's row is missing from head")
            if (revision := rows[0][-1]) != REVISION:  # it was migrated while this process ran
                raise UnavailableError(objection_to(revision))
            self._row = rows[0][:-1]
        return self._row

    @property
    def start(self) -> int:
        """The first position: 0, unless there was a recovery."""
        return -self.head[0]

    @property
    def checkpoint(self) -> str:
        """The newest signed checkpoint; empty before entry 0."""
        return self.head[1]

    @property
    def rotations(self) -> list[str]:
        return list(orjson.loads(self.head[2]))

    @property
    def lost(self) -> str | None:
        """What a replica has said with `tell_lost`."""
        return self.head[3]

    @property
    def rebuilds(self) -> int:
        return self.head[4]

    @property
    def predecessor(self) -> "Store | None":
        return Store(self.connection, -self.start - 1) if self.start else None

    def logs(self) -> list[tuple[int, "Store"]]:
        """Each log, the oldest first, with the position here of its entry 0."""
        before = self.predecessor
        earlier = [(at - before.size, log) for at, log in before.logs()] if before else []
        return [*earlier, (0, self)]

    def log_at(self, seq: int) -> tuple[int, "Store"]:
        """The one of `logs` that holds a position."""
        return [pair for pair in self.logs() if pair[0] <= seq][-1] if seq < 0 else (0, self)

    @property
    def size(self) -> int:
        try:
            return Checkpoint.unverified(self.checkpoint).size if self.checkpoint else 0
        except ProofError as error:
            raise DamagedError(f"the stored checkpoint is damaged: {error}") from None

    def entry(self, seq: int) -> Entry:
        return parse_entry(seq, self.entry_bytes(seq))

    def entry_bytes(self, seq: int) -> bytes:
        return self.lines(tables.entries, range(seq, seq + 1))[0]

    def payload(self, seq: int) -> Document:
        return payload_of(self.lines(tables.payloads, range(seq, seq + 1))[0])

    def payload_lines(self, positions: Iterable[int]) -> Iterator[tuple[Entry, bytes]]:
        """Entries and their payload lines at rising or falling positions, a tile at a read."""
        for _, group in groupby(positions, lambda seq: seq // TILE_WIDTH):
            wanted = list(group)
            span = range(min(wanted), max(wanted) + 1)
            entries, lines = self.lines(tables.entries, span), self.lines(tables.payloads, span)
            for seq in wanted:
                yield (
                    parse_entry(seq, entries[seq - span.start])._replace(seq=seq),
                    lines[seq - span.start],
                )

    def envelope(self, seq: int) -> bytes:
        return tiles.envelope_of(self.lines(tables.envelopes, range(seq, seq + 1))[0])

    def lines(self, table: Table, span: range, *, in_place_of_lost: bytes = b"") -> list[bytes]:
        first, _, text = self._unpacked.get(table, _NO_CHUNK)
        if table is tables.entries and text and first <= span.start < first + TILE_WIDTH:
            held = lines_within(text, span.start - first, span.stop - first)
            if len(held) == len(span):  # entries never change, so the last chunk will do
                return held
        # A chunk without envelopes is not stored.
        gap = b"" if table is tables.envelopes else in_place_of_lost or None
        found: list[Any] = [gap] * len(span)
        for first, chunk in self.chunks(table, span):
            try:
                text = self._unpack(table, first, chunk)
            except DamagedError:
                if not in_place_of_lost:
                    raise
                continue
            held = lines_within(text, max(span.start - first, 0), span.stop - first)
            at = max(first - span.start, 0)
            found[at : at + len(held)] = held
        if gap is None and None in found:
            raise DamagedError(f"position {span[found.index(None)]} is missing from {table.name}")
        return found

    def nodes(self, wanted: Collection[Node]) -> dict[Node, bytes]:
        stored = {self._node_id(node): node for node in wanted if node[0] >= LOWEST_STORED}
        rows = select_among(self.connection, tables.tree_nodes, stored) if stored else []
        if len(rows) != len(stored):
            raise DamagedError("hashes are missing from tree_nodes")
        found = {stored[node_id]: value for node_id, value in rows}
        low = sorted((index << h, h) for h, index in wanted if h < LOWEST_STORED)
        for _, group in groupby(low, lambda node: node[0] >> LOWEST_STORED):
            near = list(group)
            span = range(near[0][0], max(start + (1 << height) for start, height in near))
            leaves = leaf_hashes(self.lines(tables.entries, span))
            for start, height in near:
                at = start - span.start
                found[height, start >> height] = root_of(leaves[at : at + (1 << height)])
        return found

    def prove(self, index: int, signed: Checkpoint, height: int = 0) -> list[bytes]:
        """`prove_inclusion`. Every proof under one checkpoint needs its edge, so that is kept."""
        if (edge := _edges.get(signed)) is None:
            edge = self.nodes(right := subtrees(0, signed.size))
            if fold([edge[node] for node in right]) == signed.root:
                _edges.clear()
                _edges[signed] = edge

        def read(wanted: Collection[Node]) -> dict[Node, bytes]:
            return edge | self.nodes([node for node in wanted if node not in edge])

        return prove_inclusion(index, signed.size, read, height)

    def receipt(self, seq: int, checkpoint: str | None = None) -> Receipt:
        """Under the newest checkpoint of the entry's own log, unless an earlier one is given."""
        zero, log = self.log_at(seq)
        span, checkpoint = range(seq, seq + 1), checkpoint or log.checkpoint
        (entry,), (line,) = self.lines(tables.entries, span), self.lines(tables.payloads, span)
        path = b"".join(map(path_line, log.prove(seq - zero, Checkpoint.unverified(checkpoint))))
        return make_receipt(seq - zero, entry, line, path, checkpoint, self.rotations)

    def tile(self, tile: Tile) -> bytes:
        """One file of a bundle. What is lost gets a stand-in, for the verifier to name."""
        if tile.level:
            first = tile.number * TILE_WIDTH
            ids = [
                self._node_id((tile.level * TILE_HEIGHT, first + at)) for at in range(tile.width)
            ]
            held = dict(select_among(self.connection, tables.tree_nodes, ids))
            return b"".join(held.get(node_id, bytes(HASH_SIZE)) for node_id in ids)
        table = _TABLE_OF.get(tile.folder, tables.entries)
        lines = self.lines(table, tile.positions, in_place_of_lost=b"unreadable")
        if tile.folder not in _TABLE_OF:
            return b"".join(leaf_hashes(lines))
        return (tiles.pack_entries if table is tables.entries else tiles.pack_lines)(lines)

    def append(self, first: int, entries: list[bytes], packed: Mapping[int, Packed]) -> None:
        """`packed` holds their payloads and envelopes, by the position at which each lot begins."""
        cuts = [0, *range(TILE_WIDTH - first % TILE_WIDTH, len(entries), TILE_WIDTH), len(entries)]
        rows = [(first - self.start + a, pack(entries[a:b]), b - a) for a, b in pairwise(cuts)]
        for side, table in enumerate([tables.payloads, tables.envelopes]):
            chunks = [
                (seq - self.start + at, chunk, 0)
                for seq, lot in packed.items()
                for at, chunk in lot[side]
            ]
            insert_rows(self.connection, table, chunks)
        insert_rows(self.connection, tables.entries, rows)  # last: nothing may go in below them

    def move_head(self, checkpoint: str, rotations: list[str], fresh: Growth) -> None:
        rows = [(self._node_id(n), value) for n, value in fresh.new_from(LOWEST_STORED).items()]
        insert_rows(self.connection, tables.tree_nodes, sorted(rows))
        change = "UPDATE head SET checkpoint = ?, rotations = ? WHERE base = ?"
        execute(
            self.connection, change, [checkpoint, orjson.dumps(rotations).decode(), -self.start]
        )

    def tell_lost(self, text: str) -> None:
        self.connection.execute(update(tables.head).filter_by(base=-self.start).values(lost=text))

    def tell_rebuilt(self) -> None:
        self.connection.execute(update(tables.head).values(rebuilds=tables.head.c.rebuilds + 1))

    def begin_successor(self) -> "Store":
        """Close this log. The next has no entry yet."""
        row = {"base": self.size - self.start, "checkpoint": "", "rotations": "[]"}
        self.connection.execute(insert(tables.head), row | {"rebuilds": self.rebuilds})
        return Store(self.connection)

    def erase(self, table: Table, span: range) -> None:
        """Drop payloads or envelopes. Their entries stay, and so every proof still holds."""
        for start in span[:: 16 * TILE_WIDTH]:
            for first, chunk in self.chunks(
                table, range(start, min(start + 16 * TILE_WIDTH, span.stop))
            ):
                held = split_lines(self._unpack(table, first, chunk))
                lines = [
                    ERASED if one and seq in span else one for seq, one in enumerate(held, first)
                ]
                if lines != held:
                    erased = update(table).values(lines=pack(lines), erasures=table.c.erasures + 1)
                    self.connection.execute(erased.where(table.c.first_seq == first - self.start))

    def chunks(self, table: Table, span: range) -> list[tuple[int, bytes]]:
        start = self.start
        low = span.start - start
        bounds = [span.stop - start, low, low, low - TILE_WIDTH]
        rows = execute(self.connection, _CHUNKS.format(table.name), bounds)
        return [(first + start, chunk) for first, chunk in rows] if start else rows

    def _unpack(self, table: Table, first: int, chunk: bytes) -> bytes:
        """A proof, or a walk from tile to tile, asks for one chunk several times in a row."""
        _, last, held = self._unpacked.get(table, _NO_CHUNK)
        if (text := held if last is not None and last == chunk else unpack(chunk)) is None:
            raise DamagedError(f"the chunk of {table.name} at position {first} is unreadable")
        self._unpacked[table] = first, chunk, text
        return text

    def _node_id(self, node: Node) -> int:
        """Ordered by the size at which a node is completed, so that rows only go at the end."""
        height, index = node
        return ((index + 1) << height) - self.start << 6 | height


def parse_entry(seq: int, data: bytes) -> Entry:
    try:
        return Entry.parse(data)
    except ProofError as error:
        raise DamagedError(f"entry {seq} is damaged: {error}") from None
