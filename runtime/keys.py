"""A host's signing key."""

import base64
from pathlib import Path

from nacl.signing import SigningKey

from medledger.ledger import disk
from medledger.ledger.proofs import encode_b64
from medledger.runtime.link import Ledger
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.hostlog import endorsement_text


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


def register(ledger: Ledger, key: SigningKey) -> str:
    """Returns the host's name. Registering a key again changes nothing."""
    return str(ledger.post("/v1/hosts/keys", {"public_key_b64": public_key(key)})["host"])


def rotate(ledger: Ledger, path: Path) -> Document:
    """The new key is on disk before the ledger hears of it, so after a crash, run this again."""
    pending = path.with_name(f"{path.name}.next")
    old, new = host_key(path), host_key(pending)
    name = ledger.get("/v1/whoami")["name"]
    endorsement = old.sign(endorsement_text(name, public_key(new))).signature
    body = {
        "public_key_b64": public_key(new),
        "endorsement": encode_b64(endorsement),
    }
    answer = ledger.post("/v1/hosts/keys", body)
    pending.replace(path)
    disk.sync_folder(path.parent)
    return answer
