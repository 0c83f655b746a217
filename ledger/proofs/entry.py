"""An entry and its payload line (docs/format.md).

An entry's members are all short ASCII, so its canonical JSON is one template, and one pattern
both parses it and proves it canonical.
"""

import os
import re
import struct
from binascii import hexlify
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from operator import add
from typing import NamedTuple, Self

import orjson

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.tree import leaf_hash
from medledger.schemas.canonical import Document, canonical_each
from medledger.schemas.refusals import RefusalError
from medledger.standards.instants import Instant, parse_instant

FORMAT_VERSION = 1
NO_PREVIOUS = bytes(32)
ERASED = b"-"

_SALT_DIGITS = 32
_STRETCHES = 8  # a tile with more holds short ones, which gain nothing
_SALT = re.compile(rb"[0-9a-f]{32} ")
_TEMPLATE = (
    '{"actor":"%s","payload_hash":"%%s","prev_hash":"%%s","recorded_utc":"%s","seq":%%d,'
    '"type":"%s","v":1}'
)
_SHAPE = (
    r'\{"actor":"([A-Za-z0-9._:-]{1,64}+)","payload_hash":"(HASH)","prev_hash":"(HASH)",'
    r'"recorded_utc":"(TIME)","seq":(0|[1-9][0-9]{0,18}+),"type":"([a-z_]++\.[a-z_]++)","v":1\}'
)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z", re.ASCII)
_PATTERN = re.compile(
    _SHAPE.replace("HASH", "[0-9a-f]{64}").replace("TIME", _TIME.pattern), re.ASCII
)
_PACKED = re.compile(
    b"(..)(%s)" % _SHAPE.replace("HASH", ".{64}+").replace("TIME", ".{27}+").encode(), re.DOTALL
)


class Entry(NamedTuple):
    actor: str
    payload_hash: str
    prev_hash: str
    recorded_utc: str
    seq: int
    type: str

    @classmethod
    def parse(cls, data: bytes) -> Self:
        if not (match := _PATTERN.fullmatch(data.decode("latin-1"))):
            raise ProofError(f"it is not an entry of format {FORMAT_VERSION}")
        actor, payload_hash, prev_hash, recorded_utc, seq, kind = match.groups()
        return cls(actor, payload_hash, prev_hash, recorded_utc, int(seq), kind)

    @property
    def recorded(self) -> Instant:
        return parse_time(self.recorded_utc)

    def commits_to(self, line: bytes) -> bool:
        return sha256(line).hexdigest() == self.payload_hash


class Columns(NamedTuple):
    """The entries of one tile. Their hashes and times are unchecked: compare and parse them."""

    entries: Sequence[bytes]
    actors: Sequence[bytes]
    payload_hashes: Sequence[bytes]
    prev_hashes: Sequence[bytes]
    times: Sequence[bytes]
    seqs: Sequence[bytes]
    types: Sequence[bytes]

    @classmethod
    def parse(cls, packed: bytes) -> Self:
        """A stretch of one actor, time and type is cut at fixed offsets, in half the time."""
        columns: list[list[bytes]] = [[] for _ in cls._fields]
        at = 0
        for _ in range(_STRETCHES):
            first = _PACKED.match(packed, at)
            if not first or int.from_bytes(first[1]) != len(first[2]):
                break
            for column, more in zip(columns, stretch := _stretch(first), strict=True):
                column += more
            at += len(first[0]) * len(stretch[0])
        pieces, step = _PACKED.split(packed[at:]), 1 + _PACKED.groups
        gaps, prefixes, *rest = (pieces[group::step] for group in range(step))
        lengths = struct.unpack(f">{len(prefixes)}H", b"".join(prefixes))
        if any(gaps) or not packed or lengths != tuple(map(len, rest[0])):
            raise ProofError(f"these are not all entries of format {FORMAT_VERSION}")
        return cls(*map(add, columns, rest))


def _stretch(first: re.Match[bytes]) -> Columns:
    """An entry, and those after it that differ from it only in their hashes and their seq."""
    start, width = first.start(), len(first[0])
    (a, b), (c, d), (e, f) = map(first.span, (4, 5, 7))
    alike, layout = _layout(a - start, c - b, e - d, f - e, first.end() - f)
    end = alike.match(first.string, start).end()  # type: ignore[union-attr]  # `first` matches
    count = (end - start) // width
    entries = struct.unpack_from(f"2x{width - 2}s" * count, first.string, start)
    fields = struct.unpack_from(layout * count, first.string, start)
    actors, times, types = ([first[group]] * count for group in (3, 6, 8))
    return Columns(entries, actors, fields[::3], fields[1::3], times, fields[2::3], types)


@lru_cache(64)
def _layout(a: int, b: int, c: int, digits: int, d: int) -> tuple[re.Pattern[bytes], str]:
    """For entries with so many bytes before, between and after their two hashes and their seq."""
    one = rb"(.{%d}).{64}(.{%d}).{64}(.{%d}).{%d}(.{%d})" % (a, b, c, digits, d)
    others = rb"(?:\1.{64}+\2.{64}+\3[1-9][0-9]{%d}+\4)*+" % (digits - 1)
    return re.compile(one + others, re.DOTALL), f"{a}x64s{b}x64s{c}x{digits}s{d}x"


def parse_time(recorded_utc: str) -> Instant:
    instant = parse_instant(recorded_utc) if _TIME.fullmatch(recorded_utc) else None
    if instant is None:
        raise ProofError(f"{recorded_utc} is not a time")
    return instant


def chain_entries(
    first: int, kind: str, actor: str, recorded_utc: str, hashes: Sequence[bytes], previous: bytes
) -> tuple[list[bytes], list[bytes]]:
    """The entries for a run of hex payload hashes, each linked to the last, and their leaves."""
    template = (_TEMPLATE % (actor, recorded_utc, kind)).encode()
    entries, leaves = [], []
    for seq, payload_hash in enumerate(hashes, first):
        entry = template % (payload_hash, hexlify(previous), seq)
        previous = leaf_hash(entry)
        entries.append(entry)
        leaves.append(previous)
    return entries, leaves


def payload_lines(texts: Sequence[bytes]) -> list[bytes]:
    """The salt keeps an erased payload from being guessed back from its hash."""
    salts = os.urandom(_SALT_DIGITS // 2 * len(texts)).hex(" ", _SALT_DIGITS // 2).encode()
    return list(map(b" ".join, zip(salts.split(), texts, strict=True)))


def attachment_in(line: bytes) -> bytes | None:
    """The hex digest that a payload line names. `attachment` sorts first among any members."""
    return line[48:112] if line.startswith(b'{"attachment":"', _SALT_DIGITS + 1) else None


def payload_of(line: bytes) -> Document:
    try:
        payload = orjson.loads(line[_SALT_DIGITS + 1 :])
    except orjson.JSONDecodeError:
        payload = None
    if not isinstance(payload, dict) or not _SALT.match(line):
        raise ProofError("the payload line is not a salt and a JSON object")
    return payload


def texts_of(lines: Sequence[bytes]) -> list[bytes]:
    """What follows each line's salt. Empty if it has none."""
    return [line[_SALT_DIGITS + 1 :] if _SALT.match(line) else b"" for line in lines]


def payloads_of(texts: Sequence[bytes]) -> list[Document | None]:
    """None for each text that is not canonical JSON: two readers could differ on it."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError, RefusalError):
        payloads = list(map(orjson.loads, texts))
        if canonical_each(payloads) == list(texts):
            return payloads
    return [None] if len(texts) == 1 else [one for text in texts for one in payloads_of([text])]
