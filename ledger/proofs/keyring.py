"""Following a log's key through its rotations and recoveries (docs/format.md).

    medledger/handover/v1 LF <old verifier key> LF <new verifier key> LF <position> LF <hash> LF

Both keys sign that text, so whoever trusts any one key of the chain can trust the others.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import Checkpoint, Signer, VerifierKey, open_note, text_of

_DOMAIN = "medledger/handover/v1"
_HANDOVER = re.compile(rf"{_DOMAIN}\n(\S+)\n(\S+)\n(0|[1-9][0-9]{{0,18}})\n([0-9a-f]{{64}})\n")
_MOST_HANDOVERS = 1000


class Handover(NamedTuple):
    """A rotation names its entry's position and `prev_hash`. A recovery has a new origin."""

    old: VerifierKey
    new: VerifierKey
    position: int
    digest: str

    @property
    def is_recovery(self) -> bool:
        return self.old.name != self.new.name


def hand_over(old: Signer, new: Signer, position: int, digest: str) -> str:
    text = f"{_DOMAIN}\n{old.verifier}\n{new.verifier}\n{position}\n{digest}\n"
    return old.sign(text) + new.signature_line(text)


def recovery_digest(surviving: str, highest: str) -> str:
    return sha256((surviving + highest).encode()).hexdigest()


@lru_cache(_MOST_HANDOVERS)
def open_handover(note: str) -> Handover:
    if not (match := _HANDOVER.fullmatch(text_of(note))):
        raise ProofError("it is not a handover of the log's key")
    old, new = VerifierKey.parse(match[1]), VerifierKey.parse(match[2])
    for key in old, new:
        open_note(note, key)
    return Handover(old, new, int(match[3]), match[4])


def count_recoveries(notes: Sequence[str]) -> int:
    return sum(open_handover(note).is_recovery for note in notes)


class Keyring:
    def __init__(self, pinned: VerifierKey, notes: Sequence[str] = ()) -> None:
        if len(notes) > _MOST_HANDOVERS:
            raise ProofError(f"a key may be handed over {_MOST_HANDOVERS} times at most")
        self.notes, self.handovers = list(notes), list(map(open_handover, notes))
        self.keys = [one.old for one in self.handovers[:1]] + [one.new for one in self.handovers]
        self.keys = self.keys or [pinned]
        if [one.old for one in self.handovers] != self.keys[:-1]:
            raise ProofError("the handovers of its key do not form one chain")
        if len({key.public_key for key in self.keys}) != len(self.keys):
            raise ProofError("a key is used twice, or for two origins")
        if pinned not in self.keys:
            raise ProofError(f"it is not signed by the key {pinned.name}+{pinned.key_id.hex()}")

    @property
    def origin(self) -> str:
        """That of the newest log."""
        return self.keys[-1].name

    def age(self, origin: str) -> int:
        """How many recoveries have come since it; -1 if it was never this ledger's."""
        origins = list(dict.fromkeys(key.name for key in reversed(self.keys)))
        return origins.index(origin) if origin in origins else -1

    def open(self, note: str) -> Checkpoint:
        """A key that was rotated out at position r signs no size above r + 1."""
        claimed = Checkpoint.unverified(note)
        *earlier, last = [
            key
            for at, key in enumerate(self.keys)
            if key.name == claimed.origin and self._may_sign(at, claimed.size)
        ] or self.keys[-1:]
        for key in earlier:
            with suppress(ProofError):
                return Checkpoint.open(note, key)
        return Checkpoint.open(note, last)

    def _may_sign(self, at: int, size: int) -> bool:
        came, went = self.handovers[max(at - 1, 0) : at], self.handovers[at : at + 1]
        return all(one.is_recovery or size > one.position for one in came) and all(
            one.is_recovery or size <= one.position + 1 for one in went
        )
