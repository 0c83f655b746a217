"""The Evidence Passport: its signature, its identity and the states of its life."""

import base64
import hashlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Any

from nacl.exceptions import BadSignatureError
from nacl.signing import SigningKey, VerifyKey

from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import DAY, NEVER, Instant, require_instant
from medledger.standards.medeval.weights import version_of


class Status(StrEnum):
    ACTIVE = "active"
    SUSPENDED = "suspended"
    SUPERSEDED = "superseded"
    EXPIRED = "expired"
    REVOKED = "revoked"


LIVE = frozenset({Status.ACTIVE, Status.SUSPENDED})

# For each event: the states that it may follow, and the state that it leaves. An expired or
# superseded passport can still be revoked, because that holds back the next of its lineage.
TRANSITIONS: dict[str, tuple[frozenset[Status], Status]] = {
    "passport.suspended": (frozenset({Status.ACTIVE}), Status.SUSPENDED),
    "passport.disqualified": (frozenset({Status.ACTIVE}), Status.SUSPENDED),
    "passport.reinstated": (frozenset({Status.SUSPENDED}), Status.ACTIVE),
    "passport.expired": (LIVE, Status.EXPIRED),
    "passport.revoked": (frozenset(Status) - {Status.REVOKED}, Status.REVOKED),
}
# What the board may do, and the event that records it.
VERBS = {
    "suspend": "passport.suspended",
    "reinstate": "passport.reinstated",
    "revoke": "passport.revoked",
}


def status_at(recorded: Status, expiry: Instant, moment: Instant) -> Status:
    """A passport expires on its date, whether or not a job has recorded that yet."""
    return Status.EXPIRED if recorded in LIVE and expiry <= moment else recorded


def signed_bytes(passport: Document) -> bytes:
    return canonical_json({name: value for name, value in passport.items() if name != "signature"})


def passport_sha256(passport: Document) -> str:
    return hashlib.sha256(signed_bytes(passport)).hexdigest()


def passport_id(passport: Document) -> str | None:
    """The id by which decisions name a passport (Trust Runtime section 5). A re-issue keeps it."""
    explicit, subject = passport.get("passport_id"), passport.get("subject")
    if isinstance(explicit, str) and explicit:
        return explicit
    if not (model := _text(subject, "model_id")):
        return None
    if behaviour := _text(subject, "behaviour_version"):
        return f"{model}@bv:{behaviour}"
    fingerprint = _text(subject, "code_fingerprint")
    return f"{model}@{fingerprint}" if fingerprint else model


def share_code(one: Document, other: Document) -> bool:
    """Whether two passports of a model rest on some of the same code, with the same behaviour."""
    ours, theirs = one["subject"], other["subject"]
    is_alike = ours.get("behaviour_version") == theirs.get("behaviour_version")
    return is_alike and not set(ours["code_fingerprints"]).isdisjoint(theirs["code_fingerprints"])


def parse_public_key(text: str, field: str) -> bytes:
    try:
        return bytes(VerifyKey(base64.b64decode(text.strip(), validate=True)))
    except ValueError:
        raise InvalidError("must be a 32-byte Ed25519 key in base64", field=field) from None


def spelled_key(text: str, field: str) -> str:
    """The one spelling under which a key is registered."""
    return base64.b64encode(parse_public_key(text, field)).decode()


def sign(passport: Document, key: SigningKey) -> Document:
    return passport | {"signature": signature_of(signed_bytes(passport), key)}


def signature_of(message: bytes, key: SigningKey) -> str:
    return base64.b64encode(key.sign(message).signature).decode()


def is_signed_by(message: bytes, signature_b64: str, public_key: bytes) -> bool:
    try:
        VerifyKey(public_key).verify(message, base64.b64decode(signature_b64, validate=True))
    except (BadSignatureError, ValueError):
        return False
    return True


def check_signature(passport: Document, public_key: bytes) -> None:
    """The key must come from the verifier: the one in the passport would certify itself."""
    if not is_signed_by(signed_bytes(passport), passport["signature"], public_key):
        stated = passport["canonicalisation"]["form"][:200]
        raise InvalidError(
            "does not verify over the passport's canonical JSON: either the passport changed"
            f" after signing, or its stated form ({stated!r}) is another one",
            field="signature",
        )


def is_withdrawn(changes: Iterable[tuple[Instant, str]], expiry: Instant) -> bool:
    spans = withdrawals(changes, expiry)
    return bool(spans) and spans[-1].stop == NEVER


def withdrawals(changes: Iterable[tuple[Instant, str]], expiry: Instant) -> list[range]:
    """When it stood revoked, suspended, or expired ahead of its date. Lapsing lifts none."""
    spans: list[range] = []
    for effective, status in changes:
        is_early = status == Status.EXPIRED and effective < expiry
        if status == Status.ACTIVE and spans and spans[-1].stop == NEVER:
            spans[-1] = range(spans[-1].start, effective)
        elif is_early or status in (Status.SUSPENDED, Status.REVOKED):
            # A compromised key can date a withdrawal before earlier ones.
            while spans and spans[-1].stop >= effective:
                effective = min(effective, spans.pop().start)
            spans.append(range(effective, NEVER))
    return spans


def validity(passport: Document) -> tuple[Instant, Instant]:
    """When it was issued, and when it expires."""
    issued = require_instant(passport["issued_utc"], "issued_utc")
    return issued, require_instant(passport["expiry_utc"], "expiry_utc")


def rests_on(passport: Document) -> Document:
    """The spec versions and held-out generations whose retirement ends this passport."""
    computed = passport["computed"]
    versions = {passport["spec_version"], *passport.get("spec_versions", [])}
    versions.update(item["spec_version"] for item in computed["evaluations"])
    entries = computed["heldout"]["entries"] if computed["heldout"] else []
    generations = {name for entry in entries if (name := _text(entry, "generation"))}
    return {
        "spec_versions": sorted(set(map(version_of, versions))),
        "generations": sorted(generations),
    }


def is_postdated(issued: Instant, recorded: Instant) -> bool:
    """Such a passport counts as issued when it was recorded, or no re-issue could replace it."""
    return issued > recorded + DAY


def _text(block: Any, name: str) -> str | None:
    value = block.get(name) if isinstance(block, dict) else None
    return value if isinstance(value, str) and value else None
