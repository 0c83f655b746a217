"""The forger's part in the demo."""

import re
from pathlib import Path

from medledger.ledger.proofs import tiles


def raise_a_score(bundle: Path, size: int) -> tuple[int, str, str]:
    """Change one digit of the first score that has room. Returns its entry, and both spellings."""
    path = bundle / tiles.Tile.at(tiles.PAYLOADS, 0, size).path
    data = bytearray(path.read_bytes())
    found = next(re.finditer(rb'"score":([1-8][0-9.]*)', bytes(data)))
    at, before = found.start(1), found[1].decode()
    data[at] = ord("9")
    path.write_bytes(data)
    return data.count(b"\n", 0, at), before, "9" + before[1:]
