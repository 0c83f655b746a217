"""C2SP signed notes with Ed25519, and the checkpoint that is the text of ours.

<origin> LF <size> LF <base64 root> LF
LF
— <key name> <base64(key id || signature)> LF
"""

import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Self

from nacl.bindings import crypto_sign, crypto_sign_BYTES, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError
from nacl.signing import VerifyKey

from medledger.ledger.proofs import ProofError, decode_b64, encode_b64
from medledger.ledger.proofs.tree import HASH_SIZE
from medledger.schemas.refusals import InvalidError
from medledger.schemas.shapes import MAX_NAME_LENGTH

KEY_NAME = re.compile(r"[^\s+\x00-\x1f\ud800-\udfff]+")

ED25519 = b"\x01"
COSIGNER = b"\x04"
_MAX_SIGNATURES = 100
_SIGNATURE_LINE = re.compile(rf"— ({KEY_NAME.pattern}) (\S+)")
_CHECKPOINT = re.compile(r"([^\n]+)\n(0|[1-9][0-9]{0,18})\n(\S+)\n(?:[^\n]+\n)*")


@dataclass(frozen=True)
class VerifierKey:
    name: str
    public_key: bytes
    kind: bytes = ED25519

    @classmethod
    def parse(cls, text: str, kind: bytes = ED25519) -> Self:
        """Read `<name>+<key id>+<base64 key>`."""
        parts = text.strip().split("+", 2)
        if len(parts) != 3 or not KEY_NAME.fullmatch(parts[0]):
            raise ProofError("a verifier key reads <name>+<8 hex digits>+<base64>")
        typed = decode_b64(parts[2])
        key = cls(parts[0], typed[1:], kind)
        if typed[:1] != kind or len(key.public_key) != 32 or key.key_id.hex() != parts[1]:
            raise ProofError(
                f"the key is not Ed25519 of type {kind[0]}, or does not match its own id"
            )
        return key

    @cached_property
    def key_id(self) -> bytes:
        return sha256(self.name.encode() + b"\n" + self.kind + self.public_key).digest()[:4]

    def __str__(self) -> str:
        return f"{self.name}+{self.key_id.hex()}+{encode_b64(self.kind + self.public_key)}"


class Signer:
    """Holds the secret key out of sight: PyNaCl's own prints its seed."""

    def __init__(self, name: str, seed: bytes, kind: bytes = ED25519) -> None:
        public_key, self._secret = crypto_sign_seed_keypair(seed)
        self.verifier = VerifierKey(name, public_key, kind)

    def sign(self, text: str) -> str:
        return f"{text}\n{self.signature_line(text)}"

    def signature_line(self, message: str, prefix: bytes = b"") -> str:
        signed = crypto_sign(message.encode(), self._secret)
        signature = self.verifier.key_id + prefix + signed[:crypto_sign_BYTES]
        return f"— {self.verifier.name} {encode_b64(signature)}\n"


def check_name(name: str, field: str) -> None:
    fits = KEY_NAME.fullmatch(name) and name.isprintable() and len(name) <= MAX_NAME_LENGTH
    if not fits or "://" in name:
        example = "such as ledger.example.org/evidence"
        raise InvalidError(f"must have no scheme, space or plus sign, {example}", field=field)


def open_note(note: str, key: VerifierKey) -> str:
    """Return the text of a note that `key` signed. Other keys' signatures are passed over."""
    text, own = signatures_by(note, key)
    if not own:
        raise ProofError(f"it is not signed by the key {key.name}+{key.key_id.hex()}")
    for signature in own:
        check_signature(text, signature, key)
    return text


def signatures_by(note: str, key: VerifierKey) -> tuple[str, list[bytes]]:
    """A note's text, and what follows the key's id in each of its signatures. None is checked."""
    text, signatures = _split(note)
    return text, [s[4:] for name, s in signatures if name == key.name and s[:4] == key.key_id]


def check_signature(message: str, signature: bytes, key: VerifierKey) -> None:
    try:
        VerifyKey(key.public_key).verify(message.encode(), signature)
    except (BadSignatureError, ValueError):
        raise ProofError("its signature does not verify") from None


@dataclass(frozen=True)
class Checkpoint:
    origin: str
    size: int
    root: bytes

    @classmethod
    def open(cls, note: str, key: VerifierKey) -> "Checkpoint":
        open_note(note, key)
        checkpoint = cls.unverified(note)
        if checkpoint.origin != key.name:
            raise ProofError(f"it is a checkpoint of {checkpoint.origin}, not of {key.name}")
        return checkpoint

    @staticmethod
    @lru_cache(8)  # a turn at the write lock asks about two or three, again and again
    def unverified(note: str) -> "Checkpoint":
        """What a note claims, whoever signed it."""
        match = _CHECKPOINT.fullmatch(text_of(note))
        if not match or len(root := decode_b64(match[3])) != HASH_SIZE:
            raise ProofError("its text is not an origin, a size and a root")
        return Checkpoint(match[1], int(match[2]), root)

    def signed_by(self, signer: Signer) -> str:
        return signer.sign(f"{self.origin}\n{self.size}\n{encode_b64(self.root)}\n")


def text_of(note: str) -> str:
    """What a note says, whoever signed it."""
    return _split(note)[0]


def _split(note: str) -> tuple[str, list[tuple[str, bytes]]]:
    text, _, block = note.rpartition("\n\n")
    lines = block.removesuffix("\n").split("\n")
    malformed = ProofError("it is not a signed note")
    if not text or not block.endswith("\n") or len(lines) > _MAX_SIGNATURES:
        raise malformed
    if re.search(r"[\x00-\x09\x0b-\x1f\ud800-\udfff]", note):
        raise malformed
    signatures = []
    for line in lines:
        if not (match := _SIGNATURE_LINE.fullmatch(line)):
            raise malformed
        signatures.append((match[1], decode_b64(match[2])))
    return text + "\n", signatures
