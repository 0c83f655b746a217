"""A host's signing key, and the verifier keys that users name."""

import base64
import os
from pathlib import Path

from nacl.signing import SigningKey

from medledger.ledger import disk
from medledger.ledger.proofs import ProofError, encode_b64
from medledger.ledger.proofs.note import ED25519, VerifierKey
from medledger.schemas.refusals import InvalidError


def host_key(path: Path) -> SigningKey:
    """Made on first use. Of workers that start at once, the first one's key stands."""
    if not path.exists():
        with disk.locked(path.with_name(f".{path.name}.lock")):
            if not path.exists():
                disk.save(path, base64.b64encode(bytes(SigningKey.generate())) + b"\n")
    return read_key(path)


def read_key(path: Path) -> SigningKey:
    try:
        return SigningKey(base64.b64decode(path.read_text(encoding="utf-8-sig")))
    except ValueError:
        raise InvalidError("must hold 32 random bytes in base64", field=str(path)) from None


def public_key(key: SigningKey) -> str:
    return encode_b64(bytes(key.verify_key))


def key_text(given: str | os.PathLike[str]) -> str:
    """A public key, or a `.pub` file's. No other file is read: a secret key looks just the same."""
    text = os.fspath(given)
    return Path(text).read_text("utf-8-sig", "replace").strip() if text.endswith(".pub") else text


def read_verifier_key(given: str, field: str, kind: bytes = ED25519) -> VerifierKey:
    """`given` is a key, or the path of a file that holds one."""
    is_key = given.count("+") >= 2 and not os.path.isfile(given)  # noqa: PTH113 - takes any length
    try:
        return VerifierKey.parse(
            given if is_key else Path(given).read_text("utf-8-sig", "replace"), kind
        )
    except ProofError as error:
        raise InvalidError(str(error), field=field) from None
