"""One log inside a bundle, read a tile at a time."""

from functools import lru_cache

from medledger.audit.bundle import Bundle
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import Entry
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tiles import TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import HASH_SIZE, leaf_hash, root_at, root_of
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.lines import split_lines

MAX_NOTE_BYTES = 64 * 1024


class LogReader:
    """Step 1 rehashes from `start` on. A tile before that is proven whenever it is read."""

    def __init__(self, bundle: Bundle, head: Checkpoint, start: int = 0) -> None:
        self.bundle = bundle
        self.head = head
        self.start = start
        self.hashes = lru_cache(16)(self._hashes)
        self.entries = lru_cache(4)(self._entries)
        self.lines = lru_cache(1)(self._lines)

    def tile(self, folder: str, seq: int) -> Tile:
        return Tile.at(folder, seq // TILE_WIDTH, self.head.size)

    def packed_entries(self, tile: Tile) -> bytes:
        return self.bundle.read(tile.path, TILE_WIDTH * (2 + 0xFFFF))

    def packed_hashes(self, tile: Tile) -> bytes:
        return self.bundle.read(tile.path, TILE_WIDTH * HASH_SIZE)

    def packed_lines(self, tile: Tile) -> bytes:
        return self.bundle.read(tile.path, tile.width * (MAX_DOCUMENT_BYTES + 1))

    def entry_bytes(self, seq: int) -> bytes:
        """Like `entry` and `line`, only for use once step 1 has passed."""
        return self.entries(self.tile(tiles.ENTRIES, seq))[seq % TILE_WIDTH]

    def entry(self, seq: int) -> Entry:
        return Entry.parse(self.entry_bytes(seq))

    def line(self, seq: int) -> bytes:
        """Of an entry from `start` on."""
        return self.lines(self.tile(tiles.PAYLOADS, seq))[seq % TILE_WIDTH]

    def extends(self, earlier: Checkpoint) -> None:
        """Raise unless this log begins with the one that `earlier` describes."""
        size = self.head.size
        if earlier.origin != self.head.origin:
            raise ProofError(f"it is a checkpoint of another log, {earlier.origin}")
        if not 0 < earlier.size <= size:
            raise ProofError(f"it is for {earlier.size} entries, and this log has {size}")
        root = root_at(earlier.size, lambda nodes: tiles.nodes_from_tiles(nodes, size, self.hashes))
        if root != earlier.root:
            raise ProofError(f"it signs another history of the first {earlier.size} entries")

    def _lines(self, tile: Tile) -> list[bytes]:
        lines = split_lines(self.packed_lines(tile), TILE_WIDTH + 1)
        if rest := lines.pop():
            lines.append(rest + b"\n")  # an unfinished line matches no hash
        return lines

    def _hashes(self, tile: Tile) -> list[bytes]:
        row = tiles.unpack_hashes(self.packed_hashes(tile), tile.width)
        if tile.width == TILE_WIDTH and tile.positions.stop <= self.start:
            number, offset = divmod(tile.number, TILE_WIDTH)
            above = Tile.at(tiles.hash_folder(tile.level + 1), number, self.head.size)
            if root_of(row) != self.hashes(above)[offset]:
                raise ProofError(f"{tile.path} is not of the signed tree")
        return row

    def _entries(self, tile: Tile) -> list[bytes]:
        entries = tiles.unpack_entries(self.packed_entries(tile))
        if tile.positions.stop <= self.start:
            leaves = self.hashes(tile._replace(folder=tiles.hash_folder(0)))
            if list(map(leaf_hash, entries)) != leaves:
                raise ProofError(f"{tile.path} is not of the signed tree")
        return entries
