"""The forger's part in the demo."""

from pathlib import Path

from medledger.ledger.proofs import tiles


def raise_a_score(bundle: Path, size: int) -> tuple[int, str, str]:
    """Change one digit of the first score in a bundle. Returns its entry, and both spellings."""
    path = bundle / tiles.Tile.at(tiles.PAYLOADS, 0, size).path
    data = bytearray(path.read_bytes())
    at = data.index(b'"score":') + len(b'"score":')
    before = data[at : data.index(b"}", at)].decode()
    data[at] = ord("9")
    path.write_bytes(data)
    return data.count(b"\n", 0, at), before, "9" + before[1:]
