"""C2SP tlog-tiles: the tree as static files, and the files that a bundle keeps beside them."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, Self

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.tree import HASH_SIZE, Node, root_of

TILE_HEIGHT = 8
TILE_WIDTH = 1 << TILE_HEIGHT

ENTRIES = "tile/entries"
PAYLOADS = "payloads"
ENVELOPES = "attachments/envelopes"
# The folder of the log that a bundle's own was recovered from.
PREDECESSOR = "predecessor/"

_PATH = re.compile(
    rf"(tile/[0-7]|{ENTRIES}|{PAYLOADS}|{ENVELOPES})/((?:x\d{{3}}/){{0,5}}\d{{3}})"
    r"(?:\.p/(\d{1,3}))?",
    re.ASCII,
)


class Tile(NamedTuple):
    """One file: up to 256 hashes of one level, or what belongs to up to 256 entries."""

    folder: str
    number: int
    width: int

    @classmethod
    def parse(cls, path: str) -> Self | None:
        if not (match := _PATH.fullmatch(path)):
            return None
        tile = cls(match[1], int(re.sub("[x/]", "", match[2])), int(match[3] or TILE_WIDTH))
        return tile if tile.path == path and 0 < tile.width <= TILE_WIDTH else None

    @classmethod
    def at(cls, folder: str, number: int, size: int) -> Self:
        """The tile as it stands in a tree of `size` entries. Its width is 0 if it has not begun."""
        left = (size >> TILE_HEIGHT * _level(folder)) - number * TILE_WIDTH
        return cls(folder, number, max(0, min(left, TILE_WIDTH)))

    @property
    def name(self) -> str:
        high, name = self.number // 1000, f"{self.number % 1000:03}"
        while high:
            high, name = high // 1000, f"x{high % 1000:03}/{name}"
        return f"{name}.p/{self.width}" if self.width < TILE_WIDTH else name

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.name}"

    @property
    def level(self) -> int:
        return _level(self.folder)

    @property
    def positions(self) -> range:
        """The entries that it covers."""
        first, shift = self.number * TILE_WIDTH, TILE_HEIGHT * self.level
        return range(first << shift, (first + self.width) << shift)


def hash_folder(level: int) -> str:
    return f"tile/{level}"


def hash_levels(size: int) -> range:
    return range(-(-size.bit_length() // TILE_HEIGHT))


def tile_count(size: int) -> int:
    """For so many entries or hashes, the last tile perhaps partial."""
    return -(-size // TILE_WIDTH)


def tiles_in(folder: str, size: int) -> Iterator[Tile]:
    count = tile_count(size >> TILE_HEIGHT * _level(folder))
    return (Tile.at(folder, number, size) for number in range(count))


def pack_entries(entries: Iterable[bytes]) -> bytes:
    return b"".join([len(entry).to_bytes(2) + entry for entry in entries])


def unpack_entries(data: bytes) -> list[bytes]:
    """Stops one entry past a full tile. A cut-off entry comes back short, so its hash differs."""
    entries: list[bytes] = []
    at = 0
    while at < len(data) and len(entries) <= TILE_WIDTH:
        end = at + 2 + int.from_bytes(data[at : at + 2])
        entries.append(data[at + 2 : end] if end <= len(data) else b"")
        at = end
    return entries


def pack_lines(lines: Iterable[bytes]) -> bytes:
    return b"\n".join([*lines, b""])


def envelope_line(envelope: bytes) -> bytes:
    """An envelope's exact bytes on one line. JSON never holds a bare record separator."""
    return envelope.replace(b"\n", b"\x1e")


def envelope_of(line: bytes) -> bytes:
    return line.replace(b"\x1e", b"\n")


def unpack_hashes(data: bytes, width: int) -> list[bytes]:
    if len(data) != width * HASH_SIZE:
        raise ProofError(f"it holds {len(data)} bytes, not {width} hashes")
    return [data[at : at + HASH_SIZE] for at in range(0, len(data), HASH_SIZE)]


def nodes_from_tiles(
    nodes: Collection[Node], size: int, read: Callable[[Tile], list[bytes]]
) -> dict[Node, bytes]:
    """A node reader over the hash tiles of a tree of `size` entries."""
    found = {}
    for height, index in nodes:
        level, rise = divmod(height, TILE_HEIGHT)
        number, offset = divmod(index << rise, TILE_WIDTH)
        row = read(Tile.at(hash_folder(level), number, size))
        found[height, index] = root_of(row[offset : offset + (1 << rise)])
    return found


def _level(folder: str) -> int:
    return int(folder[-1]) if folder[-1].isdigit() else 0
