"""Lines as they are stored: up to a tile's worth, compressed together."""

import threading
from collections.abc import Sequence
from typing import NamedTuple, Self

import zstandard

from medledger.ledger.proofs.tiles import TILE_WIDTH, envelope_line


class _Codecs(threading.local):
    """A zstd context is costly to make, and not safe to share."""

    def __init__(self) -> None:
        self.compress = zstandard.ZstdCompressor(level=1, write_checksum=True).compress
        self.decompress = zstandard.ZstdDecompressor().decompress


_codecs = _Codecs()


class Packed(NamedTuple):
    """Consecutive payload lines and their envelopes, as chunks, each under its offset."""

    payloads: list[tuple[int, bytes]]
    envelopes: list[tuple[int, bytes]]

    @classmethod
    def of(cls, lines: Sequence[bytes], envelopes: Sequence[bytes]) -> Self:
        return cls(_chunks(lines), _chunks(list(map(envelope_line, envelopes))))


def pack(lines: Sequence[bytes]) -> bytes:
    return _codecs.compress(b"\n".join(lines))


def unpack(chunk: bytes) -> bytes | None:
    """Its lines, not yet cut: most readers want few. None if it is damaged."""
    try:
        return _codecs.decompress(chunk)
    except (zstandard.ZstdError, TypeError, MemoryError):
        return None


def _chunks(lines: Sequence[bytes]) -> list[tuple[int, bytes]]:
    starts = range(0, len(lines), TILE_WIDTH)
    return [(at, pack(part)) for at in starts if any(part := lines[at : at + TILE_WIDTH])]
