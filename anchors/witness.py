"""A witness (C2SP tlog-witness): it cosigns a checkpoint only if that extends the last it saw.

Beyond that protocol, `add-checkpoint` takes the handover of a key that the witness trusts.
"""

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
from medledger.ledger.proofs.keyring import Keyring, open_handover
from medledger.ledger.proofs.note import COSIGNER, Checkpoint, Signer, VerifierKey, text_of
from medledger.ledger.proofs.tree import EMPTY_ROOT, check_consistency

SIZE_TYPE = "text/x.tlog.size"
MAX_REQUEST_BYTES = 32 * 1024

_ROTATIONS = "rotations.state"
_REQUEST = re.compile(r"old (0|[1-9][0-9]{0,18})\n((?:\S+\n){0,63})\n(.*)", re.DOTALL)


class Answer(NamedTuple):
    status: int
    body: str
    media_type: str = "text/plain"


def origin_hash(origin: str) -> str:
    return sha256(origin.encode()).hexdigest()


class Witness:
    """Its folder holds its key, the rotations that it followed, and each log's last checkpoint."""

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
            request = body.decode() if len(body) <= MAX_REQUEST_BYTES else ""
            if request.startswith("medledger/handover/"):
                return self._follow(request)
            if not (match := _REQUEST.fullmatch(request)):
                raise ProofError("it is not an old size, a proof and a checkpoint")
            old_size, proof, note = int(match[1]), list(map(decode_b64, match[2].split())), match[3]
            new = Checkpoint.unverified(note)
        except (ProofError, UnicodeDecodeError) as error:
            return Answer(400, f"{error}\n")
        if not (keyrings := self._keyrings(new.origin)):
            return Answer(404, "this witness does not follow that log\n")
        if not any(_is_signed(note, keyring) for keyring in keyrings):
            return Answer(403, "no key that this witness trusts has signed it\n")
        if old_size > new.size:
            return Answer(400, "the old size exceeds the checkpoint's\n")
        with disk.locked(self._folder / "lock"):  # to compare and to store are one step
            return self._advance(old_size, proof, note, new)

    def _follow(self, note: str) -> Answer:
        """Only onwards from the newest key, since a retired one may be in other hands.

        Never through a recovery: to take up a log that has lost entries is the witness's choice.
        """
        handover, path = open_handover(note), self._folder / _ROTATIONS
        with disk.locked(self._folder / "lock"):
            keyrings = [] if handover.is_recovery else self._keyrings(handover.old.name)
            followed = {
                str(one.keys[0]): Keyring(one.keys[0], [*one.notes, note]).notes
                for one in keyrings
                if one.keys[-1] == handover.old
            }
            if not followed:
                return Answer(403, "it is no rotation of the newest key that this witness trusts\n")
            disk.save_state(path, disk.load_state(path) | followed)
        return Answer(200, "")

    def _keyrings(self, origin: str) -> list[Keyring]:
        rotations = disk.load_state(self._folder / _ROTATIONS)
        return [Keyring(k, rotations.get(str(k), ())) for k in self._logs if k.name == origin]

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


def _is_signed(note: str, keyring: Keyring) -> bool:
    with suppress(ProofError):
        return bool(keyring.open(note))
    return False
