"""Step 1, the tree: entries against their tiles, tiles against each other, all against the root.

Where an entry and its tile disagree, either may be the damaged one. So the root is computed twice,
from the entries and from the tiles, and the side that gives the signed root is in the right.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

from medledger.audit.reader import LogReader
from medledger.audit.report import Report
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.tiles import TILE_HEIGHT, TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import HASH_SIZE, leaf_hash, root_at, root_of

_UNKNOWN = bytes(HASH_SIZE)
_EDITS = {"replace": "changed", "delete": "removed", "insert": "preceded by an inserted entry"}


class TreeCheck:
    def __init__(self, log: LogReader, report: Report) -> None:
        self._log = log
        self._report = report
        self._by_entries, self._by_tiles = _Ascent(log), _Ascent(log)
        self._lacks_a_tile = False
        self._disputes: list[tuple[Tile, range, str]] = []

    def take(self, tile: Tile) -> Sequence[tuple[bytes, bytes | None]]:
        """For each position of an entry tile: its leaf hash, and its entry unless that is lost."""
        own = tile._replace(folder=tiles.hash_folder(0))
        entries, stated = self._read(tile, own)
        leaves = list(map(leaf_hash, entries))
        if stated and entries and leaves != stated:
            self._disputes += [(own, *found) for found in _differences(tile, stated, leaves)]
        fitting = leaves if len(leaves) == tile.width else stated or [_UNKNOWN] * tile.width
        root = root_of(fitting)
        self._by_entries.add(fitting, root)
        if not stated or stated == fitting:
            self._by_tiles.add(fitting, root)
        else:
            self._by_tiles.add(stated, root_of(stated))
        if leaves == stated or not stated:
            return [*zip(leaves, entries, strict=True)][: tile.width] or [(b"", None)]
        held = dict(zip(leaves, entries, strict=True))
        return [(leaf, held.get(leaf)) for leaf in stated]

    def take_sound(self, leaves: list[bytes], root: bytes) -> None:
        """A tile whose entries and hashes agree. The `leaves` of a full one are not needed."""
        for ascent in self._by_entries, self._by_tiles:
            ascent.add(leaves, root)

    def finish(self) -> bool:
        """Whether the hash tiles are all there, and are those of the signed tree."""
        signed = self._log.head.root
        tiles_hold, entries_hold = (
            self._by_tiles.root() == signed,
            self._by_entries.root() == signed,
        )
        for tile, span, edit in self._disputes:
            if tiles_hold or not entries_hold:
                path = tile._replace(folder=tiles.ENTRIES).path
                self._report.fail(1, edit if tiles_hold else f"{edit}, or its hash was", span, path)
            else:
                self._report.fail(1, "the tile holds a wrong hash", span, tile.path)
        for tile, span, detail in (self._by_tiles if tiles_hold else self._by_entries).mismatches:
            self._report.fail(1, detail, span, tile.path)
        if not tiles_hold and not entries_hold:
            detail = "the entries do not give the root that it signs"
            self._report.fail(1, detail, file="checkpoint")
        return tiles_hold and not self._by_tiles.mismatches and not self._lacks_a_tile

    def _read(self, tile: Tile, own: Tile) -> tuple[list[bytes], list[bytes]]:
        found = []
        for file, read in (tile, self._log.entries), (own, self._log.hashes):
            try:
                if not (items := read(file)):
                    raise ProofError("the file is empty")
            except ProofError as error:
                self._report.fail(1, str(error), tile.positions, file.path)
                items = []
            found.append(items)
        entries, stated = found
        self._lacks_a_tile |= not stated
        if entries and not stated and len(entries) != tile.width:
            self._report.fail(1, "the file holds the wrong number", tile.positions, tile.path)
        return entries, stated


class _Ascent:
    """Hashes its way up from level 0, holding one unfinished tile for each level."""

    def __init__(self, log: LogReader) -> None:
        self._log = log
        self._rows: dict[int, list[bytes]] = defaultdict(list)
        self._finished: dict[int, int] = defaultdict(int)
        self.mismatches: list[tuple[Tile, range, str]] = []
        # What was audited before enters as the tiles state it. The root then proves those.
        for level in tiles.hash_levels(log.start)[1:]:
            self._finished[level], count = divmod(log.start >> TILE_HEIGHT * level, TILE_WIDTH)
            tile = Tile.at(tiles.hash_folder(level), self._finished[level], log.head.size)
            self._rows[level] = log.hashes(tile)[:count] if count else []

    def add(self, row: list[bytes], root: bytes) -> None:
        if 0 < len(row) < TILE_WIDTH:
            self._rows[0] = row
        else:
            self._climb(1, root)

    def root(self) -> bytes:
        for level, row in self._rows.items():
            if level and row:
                self._compare(level)
        size, rows = self._log.head.size, self._rows
        return root_at(size, lambda n: tiles.nodes_from_tiles(n, size, lambda t: rows[t.level]))

    def _climb(self, level: int, value: bytes) -> None:
        self._rows[level].append(value)
        if len(self._rows[level]) == TILE_WIDTH:
            self._compare(level)
            self._finished[level] += 1
            self._climb(level + 1, root_of(self._rows.pop(level)))

    def _compare(self, level: int) -> None:
        row = self._rows[level]
        tile = Tile(tiles.hash_folder(level), self._finished[level], len(row))
        try:
            stated = self._log.hashes(tile)
        except ProofError as error:
            self.mismatches.append((tile, tile.positions, str(error)))
            return
        each = 1 << TILE_HEIGHT * level
        for at in (at for at, value in enumerate(row) if value != stated[at]):
            span = tile.positions[at * each : (at + 1) * each]
            self.mismatches.append((tile, span, "the tile's hash is not that of these entries"))


def _differences(
    tile: Tile, stated: list[bytes], found: list[bytes]
) -> Iterator[tuple[range, str]]:
    span = tile.positions
    if sorted(stated) == sorted(found):
        for at in (at for at, leaf in enumerate(found) if leaf != stated[at]):
            yield span[at : at + 1], "out of order"
        return
    for edit, start, stop, *_ in SequenceMatcher(None, stated, found, False).get_opcodes():
        if edit == "insert" and start == len(span):
            yield span[-1:], "followed by an inserted entry"
        elif edit != "equal":
            yield span[start : max(stop, start + 1)], _EDITS[edit]
