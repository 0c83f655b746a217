"""Granting and revoking tokens, and registering the keys of passport issuers."""

import secrets
from typing import Any

from medledger.projections import access
from medledger.schemas import requests
from medledger.schemas.refusals import ConflictError, InvalidError, NotFoundError
from medledger.service.callers import token_sha256
from medledger.service.writer import Recorded, Work, Writer, new_id
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.passport import spelled_key


def grant_token(body: Any) -> Work:
    """A second token for one name and role is for the same actor, so a rotation loses nothing."""
    requests.TOKEN_GRANT.check(body)
    name, role, stated = body["name"], body["role"], body.get("expires_utc")
    expires = None if stated is None else require_instant(stated, "expires_utc")
    secret = f"mlt_{secrets.token_urlsafe(32)}"

    def work(writer: Writer) -> Recorded:
        if expires is not None and expires <= writer.turn.now:
            raise InvalidError("is in the past", field="expires_utc")
        grant = {
            "actor": access.find_actor(writer.connection, name, role, False) or new_id(),
            "name": name,
            "role": role,
            "token_id": new_id(),
            "expires_utc": None if expires is None else format_instant(expires),
        }
        seq = writer.record("token.granted", grant | {"token_sha256": token_sha256(secret)})
        return Recorded(seq, details=grant | {"token": secret})

    return work


def revoke_tokens(body: Any) -> Work:
    """One token by its id, or every token of a name."""
    requests.TOKEN_REVOCATION.check(body)

    def work(writer: Writer) -> Recorded:
        tokens = access.tokens_called(writer.connection, body["name_or_id"])
        if not tokens:
            raise NotFoundError("no token has this name or id", field="name_or_id")
        live = [token.id for token in tokens if token.revoked_seq is None]
        if not live:
            last = max(token.revoked_seq or 0 for token in tokens)
            return Recorded(last, new=False, details={"revoked": []})
        events = [{"token_id": token_id, "reason": body.get("reason")} for token_id in live]
        seqs = [writer.record("token.revoked", event) for event in events]
        return Recorded(seqs[0], entries=len(seqs), details={"revoked": live})

    return work


def confirm_tokens(body: Any) -> Work:
    """After a recovery: an admin's word that these were not revoked in what was lost."""
    requests.TOKEN_CONFIRMATION.check(body)

    def work(writer: Writer) -> Recorded:
        tokens = access.tokens_called(writer.connection, body["name_or_id"])
        if not (
            disabled := [one.id for one in tokens if one.status(writer.turn.now) == "disabled"]
        ):
            raise NotFoundError("no disabled token has this name or id", field="name_or_id")
        seqs = [writer.record("token.confirmed", {"token_id": token_id}) for token_id in disabled]
        return Recorded(seqs[0], entries=len(seqs), details={"confirmed": disabled})

    return work


def register_issuer(body: Any) -> Work:
    """An issuer may hold several keys; a key belongs to one issuer."""
    requests.ISSUER.check(body)
    key = spelled_key(body["public_key_b64"], "public_key_b64")
    issuer = {"name": body["name"], "public_key_b64": key}

    def work(writer: Writer) -> Recorded:
        known = access.find_issuer(writer.connection, key)
        if known is None:
            return Recorded(writer.record("issuer.registered", issuer), details=issuer)
        name, seq = known
        if name != issuer["name"]:
            raise ConflictError(f"is registered to {name} already", field="public_key_b64")
        return Recorded(seq, new=False, details=issuer)

    return work
