"""The log's signing key on disk."""

import os
from pathlib import Path

from medledger.ledger.proofs import ProofError, decode_b64, encode_b64
from medledger.ledger.proofs.note import Signer
from medledger.schemas.refusals import ConflictError


def write_new(path: Path, data: bytes, *, secret: bool = False) -> None:
    """Create a file, durably and never over another. A secret is private from its first byte."""
    mode = 0o600 if secret else 0o644
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def create_key(path: Path, origin: str) -> Signer:
    """The origin is kept with the seed, so that a key cannot sign for another log by mistake."""
    seed = os.urandom(32)
    write_new(path, f"{origin} {encode_b64(seed)}\n".encode(), secret=True)
    return Signer(origin, seed)


def load_key(path: Path) -> Signer:
    try:
        origin, seed = path.read_text(encoding="utf-8").split()
        return Signer(origin, decode_b64(seed))
    except (ValueError, ProofError):
        raise ConflictError(f"{path} does not hold a log key") from None
