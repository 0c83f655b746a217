"""Passports, the board's word on them, and the keys that sign them."""

from sqlalchemy import Connection

from medledger.ledger.proofs import encode_b64
from medledger.ledger.proofs.tree import leaf_hash
from medledger.projections import access, passport_evidence, passports, qualifications
from medledger.projections.admission.present import Admitted, Present
from medledger.projections.facts import Fact
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError, InvalidError, NotFoundError
from medledger.schemas.shapes import NAME
from medledger.schemas.validation import Schema
from medledger.standards import passport as rules
from medledger.standards.findings import Finding, finding
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.issuing import audited_by
from medledger.standards.passport_rules import passport_findings

_NAME = Schema("Name", NAME)
_KEY_FIELD = "issuer.public_key_b64"


def passport(present: Present, stated: Document) -> Admitted:
    signed, connection = stated["passport"], present.connection
    for name in "model_id", "behaviour_version", "code_fingerprint":  # they make its id
        if signed["subject"].get(name) or name == "model_id":
            _NAME.check(signed["subject"][name], f"subject.{name}")
    key = rules.parse_public_key(signed["issuer"]["public_key_b64"], _KEY_FIELD)
    rules.check_signature(signed, key)
    if known := passports.find_passport(
        connection, present.size, sha256 := rules.passport_sha256(signed)
    ):
        return known.seq
    evidence, found = passport_evidence.compare(connection, present.size, signed)
    head, wrong_head = _check_head(present, signed, evidence)
    return {
        "sha256": sha256,
        "passport": signed,
        "issuer": issuer_of(connection, present.size, encode_b64(key), _KEY_FIELD),
        "issuer_key_b64": encode_b64(key),
        "rests_on": rules.rests_on(signed),
        "ledger_head": head,
        "findings": [*passport_findings(signed, present.now), *wrong_head, *found],
    }


def issuer_of(connection: Connection, size: int, public_key_b64: str, field: str) -> str:
    """The name of a key that may still sign."""
    issuer = access.find_issuer(connection, public_key_b64)
    if issuer is None:
        advice = "an admin registers one with `medledger issuer add`"
        raise InvalidError(f"is not a registered issuer's key; {advice}", field=field)
    for end in access.key_endings(connection, size, public_key_b64)[-1:]:
        raise InvalidError(f"was {_verb(end)} at entry {end.seq}, and signs no more", field=field)
    return issuer[0]


def change(event_type: str, present: Present, stated: Document) -> Admitted:
    """Suspend, reinstate or revoke. To repeat the change that stands is a retry of it."""
    may_follow, target = rules.TRANSITIONS[event_type]
    standing = passports.require_passport(present.connection, present.size, stated["sha256"])
    status = standing.status(present.now)
    if (standing.event, standing.reason, status) == (event_type, stated["reason"], target):
        return standing.changed_seq
    if status not in may_follow:
        verb = event_type.removeprefix("passport.")
        raise ConflictError(f"the passport is {status}, so it cannot be {verb}")
    if target is rules.Status.ACTIVE and (
        ended := qualifications.ended_under(present.connection, present.size, standing)
    ):
        raise ConflictError(f"its qualification {ended[:12]} has ended: bind it to a new one first")
    return stated | {"effective_utc": format_instant(present.now)}


def key_ending(event_type: str, present: Present, stated: Document) -> Admitted:
    """A retired key can still be found compromised, and a compromise can be dated earlier."""
    key = rules.spelled_key(stated["public_key_b64"], "public_key_b64")
    if access.find_issuer(present.connection, key) is None:
        raise NotFoundError("no issuer has this key", field="public_key_b64")
    if "from_utc" not in stated and event_type == "issuer.compromised":
        raise InvalidError(
            "is required: the earliest time that it may have leaked", field="from_utc"
        )
    start = require_instant(stated.get("from_utc", format_instant(present.now)), "from_utc")
    if start > present.now:
        raise InvalidError("must not be in the future", field="from_utc")
    payload = stated | {"public_key_b64": key, "from_utc": format_instant(start)}
    for end in access.key_endings(present.connection, present.size, key)[-1:]:
        then = end.payload["from_utc"]
        if end.type == event_type and end.payload == payload | (
            {} if "from_utc" in stated else {"from_utc": then}
        ):
            return end.seq
        is_graver = end.type != event_type == "issuer.compromised"
        if not (is_graver or (end.type == event_type and payload["from_utc"] < then)):
            raise ConflictError(f"the key was {_verb(end)} from {then}, at entry {end.seq}")
    return payload


def _verb(end: Fact) -> str:
    return "retired" if end.type == "issuer.retired" else "declared compromised"


def _check_head(
    present: Present, signed: Document, evidence: list[Document]
) -> tuple[str, list[Finding]]:
    """Another ledger's head is not ours to check. Ours is named, or goes with our own results."""
    audit, sources = signed["computed"]["audit"], signed["computed"]["sources"]
    if audit is None:
        return "not_checked", []
    size, named = int(audit["ledger_entries"]), audited_by(audit)
    # After a recovery, it may speak of an earlier log, and of entries that were lost from that.
    zeros = {fact.about: fact.seq for fact in present.facts("ledger.created")}
    zero = zeros.get(named or "", 0)
    end = min([one for one in zeros.values() if one > zero], default=present.size)
    is_there = 0 < size <= end - zero
    head = leaf_hash(present.entry_bytes(zero + size - 1)).hex() if is_there else None
    if head == audit["ledger_head"].removeprefix("sha256:").lower():
        return "confirmed", []
    cites_ours = not {check["sha256"] for check in evidence}.isdisjoint(
        s["sha256"] for s in sources
    )
    if not (named in zeros if named else cites_ours) or (zero and head is None):
        return "not_checked", []
    held = f"is {head}" if head else "did not exist yet"
    detail = f"ledger_head is stated as {audit['ledger_head']:.80} for {size} entries, and {held}"
    return "differs", [finding("ledger_head_mismatch", detail)]
