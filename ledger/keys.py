"""The log's signing key on disk. The file holds a second key only in the middle of a handover."""

import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from medledger.ledger.disk import save, write_new
from medledger.ledger.proofs import ProofError, decode_b64, encode_b64
from medledger.ledger.proofs.note import ED25519, Checkpoint, Signer, VerifierKey
from medledger.schemas.refusals import ConflictError, DamagedError, UnavailableError


class KeyFile:
    """The origin is kept with each seed, so that a key cannot sign for another log by mistake."""

    def __init__(self, path: Path, kind: bytes = ED25519) -> None:
        self._path, self._kind = path, kind
        self.signers = list(self._read())

    @classmethod
    def create(cls, path: Path, origin: str) -> Signer:
        write_new(path, _line(origin), secret=True)
        return cls(path).signers[0]

    def signer_of(self, checkpoint: str) -> Signer:
        """The key that signed the head signs the next. Another process may have rotated it."""
        if not checkpoint:
            return self.signers[0]
        for is_fresh in False, True:
            for signer in self.reload() if is_fresh else self.signers:
                with suppress(ProofError):
                    Checkpoint.open(checkpoint, signer.verifier)
                    return signer
        raise DamagedError(
            f"the stored checkpoint is not this ledger's: {self._path} did not sign it."
            " If the key was rotated elsewhere, copy that log.key here"
        )

    def add(self, origin: str) -> Signer:
        """On disk before the log hears of it, so that no crash can leave a head without its key."""
        self._save(b"".join([*self._read().values(), _line(origin)]))
        return self.reload()[-1]

    def keep_only(self, keys: Collection[VerifierKey]) -> None:
        self._save(b"".join(line for one, line in self._read().items() if one.verifier in keys))
        self.reload()

    def reload(self) -> list[Signer]:
        self.signers = signers = list(self._read())
        return signers

    def _save(self, lines: bytes) -> None:
        try:
            save(self._path, lines)
        except OSError as error:
            raise UnavailableError(f"{self._path} cannot be written: {error.strerror}") from error

    def _read(self) -> dict[Signer, bytes]:
        try:
            pairs = [line.split() for line in self._path.read_text("utf-8-sig").splitlines()]
            lines = {
                Signer(origin, decode_b64(seed), self._kind): f"{origin} {seed}\n".encode()
                for origin, seed in filter(None, pairs)
            }
        except (ValueError, ProofError):
            lines = {}
        if not lines:
            raise ConflictError(f"{self._path} does not hold a log key")
        return lines


def _line(origin: str) -> bytes:
    return f"{origin} {encode_b64(os.urandom(32))}\n".encode()
