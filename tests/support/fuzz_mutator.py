"""What a fuzz target is, and random changes to its seeds: of bytes, of words, and of JSON."""

import copy
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from tests.support.mutations import ODD_VALUES, places

_VALUES = [
    *ODD_VALUES,
    *(2**31, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, -(2**63), 2**64, 1e-320, 1e308, 3.0, -0.0),
    *("\0", "\ud800", "\u2028", "é" * 300, " ", "-", "=", "AA==", "٣", "x" * 5000, "P1D"),
    *("0001-01-01T00:00:00Z", "9999-12-31T23:59:59-23:59", "2026-02-30T00:00:00Z"),
    *([[0, 2**63 - 1]], [[5, 2]], [None], [[]], {"erased": True}, {"\0": {}}),
    json.loads("[" * 70 + "]" * 70),
    json.loads("[" * 300 + "]" * 300),
]
_PIECES = [
    *(b"", b"\n", b"\n\n", b"\r\n", b" ", b"\0", b"\xff", b"\x1e", b"\xed\xa0\x80", b"+", b"-"),
    *(b"0", b"00", b"-1", b"255", b"256", b"1.0", b"1e999", b"9" * 19, b"9" * 5000, b"=", b"../"),
    *(b'"', b"\\", b"\\ud800", b"[" * 2000, b"null", "— ".encode(), "\u2028٣".encode()),
]


class Target(NamedTuple):
    """`accepts` takes a seed's name and bytes in its place. It raises only for a fault."""

    seeds: dict[str, bytes]
    accepts: Callable[[str, bytes], bool]


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 1, 2, 4])):
        data = (rng.random() < 0.8 and _in_json(data, rng)) or _in_bytes(data, rng)
    return data


def _in_bytes(data, rng):
    start = rng.randrange(len(data) + 1)
    stop = start + rng.choice([0, 1, 1, 4, 32, len(data)])
    way = rng.randrange(6)
    if way == 0 and (words := list(re.finditer(rb"[\w/=]+", data))):
        start, stop = rng.choice(words).span()
    if way == 1:
        lines = data.split(b"\n")
        at = rng.randrange(len(lines))
        lines[at : at + rng.randrange(2)] = rng.choices(lines, k=rng.randrange(3))
        return b"\n".join(lines)
    if way in (2, 3) and start < len(data):
        return data[:start] + bytes([data[start] ^ 1 << rng.randrange(8)]) + data[start + 1 :]
    piece = data[rng.randrange(len(data) + 1) :][:40] if way == 4 else rng.choice(_PIECES)
    return data[:start] + piece + data[stop:]


def _in_json(data, rng):
    """Changes one member in one row, so that the rest gets past the parser. None if it cannot."""
    rows = data.split(b"\n")
    at = rng.randrange(len(rows))
    try:
        holder = [json.loads(rows[at])]
        found = list(places(holder))[1:]
        (*path, key), value = rng.choice(found)
        other_path, other = rng.choice(found)
        inner = holder
        for step in path:
            inner = inner[step]
        way = rng.randrange(10) if path else 9
        if way == 0:
            del inner[key]
        elif way == 1 and isinstance(inner, list):
            inner.insert(key, copy.deepcopy(value))
        elif way == 1:
            inner[rng.choice([str(other_path[-1]), "erased", "\0"])] = copy.deepcopy(other)
        else:
            inner[key] = copy.deepcopy(other) if way == 2 else _another(value, rng, way < 7)
        rows[at] = json.dumps(holder[0], sort_keys=True, separators=(",", ":")).encode()
    except (ValueError, RecursionError):
        return None
    return b"\n".join(rows)


def _another(value, rng, of_its_type):
    if of_its_type and isinstance(value, str) and rng.random() < 0.5:
        changed = _in_bytes(value.encode(errors="replace"), rng)
        return changed.decode(errors="surrogateescape")
    kinds = (int, float) if type(value) in (int, float) else (type(value),)
    return rng.choice([one for one in _VALUES if type(one) in kinds or not of_its_type])
