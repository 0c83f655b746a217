"""The log inside a bundle, read one tile at a time."""

from functools import lru_cache

from medledger.audit.bundle import Bundle
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import Entry
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tiles import TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import HASH_SIZE, root_at
from medledger.schemas.limits import MAX_DOCUMENT_BYTES

MAX_NOTE_BYTES = 64 * 1024


class LogReader:
    def __init__(self, bundle: Bundle, head: Checkpoint) -> None:
        self.bundle = bundle
        self.head = head
        self.hashes = lru_cache(16)(self._hashes)
        self.entries = lru_cache(4)(self._entries)

    def lines(self, tile: Tile) -> list[bytes]:
        data = self.bundle.read(tile.path, tile.width * (MAX_DOCUMENT_BYTES + 1))
        *lines, rest = data.split(b"\n", TILE_WIDTH + 1)
        return [*lines, rest + b"\n"] if rest else lines  # an unfinished line matches no hash

    def entry(self, seq: int) -> Entry:
        """Only for use once step 1 has passed."""
        number, offset = divmod(seq, TILE_WIDTH)
        return Entry.parse(self.entries(Tile.at(tiles.ENTRIES, number, self.head.size))[offset])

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

    def _hashes(self, tile: Tile) -> list[bytes]:
        return tiles.unpack_hashes(self.bundle.read(tile.path, TILE_WIDTH * HASH_SIZE), tile.width)

    def _entries(self, tile: Tile) -> list[bytes]:
        return tiles.unpack_entries(self.bundle.read(tile.path, TILE_WIDTH * (2 + 0xFFFF)))
