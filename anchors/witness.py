"""A witness (C2SP tlog-witness): it cosigns a checkpoint only if that extends the last it saw."""

import re
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from medledger.ledger import disk
from medledger.ledger.clock import Clock
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs import ProofError, decode_b64
from medledger.ledger.proofs.cosignature import cosign
from medledger.ledger.proofs.note import COSIGNER, Checkpoint, Signer, VerifierKey, text_of
from medledger.ledger.proofs.tree import EMPTY_ROOT, check_consistency

SIZE_TYPE = "text/x.tlog.size"
MAX_REQUEST_BYTES = 32 * 1024

_REQUEST = re.compile(r"old (0|[1-9][0-9]{0,18})\n((?:\S+\n){0,63})\n(.*)", re.DOTALL)


class Answer(NamedTuple):
    status: int
    body: str
    media_type: str = "text/plain"


def origin_hash(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()


class Witness:
    """Its folder holds its key, and the last checkpoint that it cosigned of each log."""

    def __init__(self, folder: Path, name: str, logs: Sequence[VerifierKey], clock: Clock) -> None:
        self._folder, self._logs, self._clock = folder, logs, clock
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with disk.locked(folder / "lock"):
            if not (folder / "witness.key").exists():
                KeyFile.create(folder / "witness.key", name)
            self._signer: Signer = KeyFile(folder / "witness.key", COSIGNER).signers[0]
            disk.save(folder / "witness.vkey", f"{self.key}\n".encode())

    @property
    def key(self) -> VerifierKey:
        return self._signer.verifier

    def latest(self, hashed_origin: str) -> str | None:
        with suppress(FileNotFoundError):
            return (self._folder / f"{hashed_origin}.checkpoint").read_text(encoding="utf-8")
        return None

    def add_checkpoint(self, body: bytes) -> Answer:
        try:
            if len(body) > MAX_REQUEST_BYTES or not (match := _REQUEST.fullmatch(body.decode())):
                raise ProofError("it is not an old size, a proof and a checkpoint")
            old_size, proof, note = int(match[1]), list(map(decode_b64, match[2].split())), match[3]
            new = Checkpoint.unverified(note)
        except (ProofError, UnicodeDecodeError) as error:
            return Answer(400, f"{error}\n")
        if not (keys := [key for key in self._logs if key.name == new.origin]):
            return Answer(404, "this witness does not follow that log\n")
        if not any(_is_signed(note, key) for key in keys):
            return Answer(403, "no key that this witness trusts has signed it\n")
        if old_size > new.size:
            return Answer(400, "the old size exceeds the checkpoint's\n")
        with disk.locked(self._folder / "lock"):  # to compare and to store are one step
            return self._advance(old_size, proof, note, new)

    def _advance(self, old_size: int, proof: list[bytes], note: str, new: Checkpoint) -> Answer:
        held = self.latest(origin_hash(new.origin))
        old = Checkpoint.unverified(held) if held else Checkpoint(new.origin, 0, EMPTY_ROOT)
        if old_size != old.size:
            return Answer(409, f"{old.size}\n", SIZE_TYPE)
        try:
            if old.size:
                check_consistency(old.size, old.root, new.size, new.root, proof)
            elif proof or (new.size == 0 and new.root != EMPTY_ROOT):
                raise ProofError("the empty tree has one root, and needs no proof")
        except ProofError as error:
            return Answer(422, f"{error}\n")
        line = cosign(text_of(note), self._signer, self._clock.now())
        own = f"— {self.key.name} "
        others = "".join(kept for kept in note.splitlines(True) if not kept.startswith(own))
        disk.save(self._folder / f"{origin_hash(new.origin)}.checkpoint", (others + line).encode())
        return Answer(200, line)


def _is_signed(note: str, key: VerifierKey) -> bool:
    with suppress(ProofError):
        return bool(Checkpoint.open(note, key))
    return False
