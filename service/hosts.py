"""A host's life: its key, its retirement, and being missed."""

import base64
from typing import Any

from medledger.ledger.events import Drafts
from medledger.ledger.store import Store
from medledger.projections import access, hosts
from medledger.schemas import requests
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError, InvalidError, NotFoundError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.findings import finding
from medledger.standards.hostlog import endorsement_text
from medledger.standards.instants import Instant, format_instant
from medledger.standards.passport import is_signed_by, spelled_key

HEARTBEATS_MISSED = 3


def register_key(body: Any) -> Work:
    """A host's first key needs only its token. Each later one must be signed by the one before."""
    requests.HOST_KEY.check(body)
    key = spelled_key(body["public_key_b64"], "public_key_b64")

    def work(writer: Writer) -> Recorded:
        name, change = writer.caller.name, {"host": writer.actor, "public_key_b64": key}
        details = {"host": name, "public_key_b64": key}
        seq, current = hosts.current_key(writer.connection, writer.actor)
        if current == key:
            return Recorded(seq, new=False, details=details)
        if current is None:
            return Recorded(writer.record("host.registered", change), details=details)
        if "endorsement" not in body:
            advice = (
                "replicas share one key file; if it is lost, an admin runs `medledger host rekey`"
            )
            raise ConflictError(
                f"{name} has another key than {key}: {advice}", field="public_key_b64"
            )
        if not is_signed_by(
            endorsement_text(name, key), body["endorsement"], base64.b64decode(current)
        ):
            raise InvalidError("is not by this host's current key", field="endorsement")
        endorsed = change | {"endorsement": body["endorsement"]}
        return Recorded(writer.record("host.rotated", endorsed), details=details)

    return work


def rekey(body: Any) -> Work:
    """An admin's word in place of a lost key's. The log shows that it was."""
    requests.HOST_REKEYING.check(body)
    key = spelled_key(body["public_key_b64"], "public_key_b64")

    def work(writer: Writer) -> Recorded:
        host = _host_named(writer, body["name"])
        seq, current = hosts.current_key(writer.connection, host)
        if current == key:
            return Recorded(seq, new=False)
        change = {"host": host, "public_key_b64": key, "reason": body["reason"]}
        return Recorded(writer.record("host.registered", change))

    return work


def retire(body: Any) -> Work:
    """Its key and its tokens end, and it is missed no more."""
    requests.HOST_RETIREMENT.check(body)

    def work(writer: Writer) -> Recorded:
        host, reason = _host_named(writer, body["name"]), {"reason": body["reason"]}
        tokens = access.tokens_called(writer.connection, body["name"])
        live = [t.id for t in tokens if t.actor == host and t.revoked_seq is None]
        changed_seq, key = hosts.current_key(writer.connection, host)
        if changed_seq and key is None and not live:
            return Recorded(changed_seq, new=False)
        seq = writer.record("host.retired", {"host": host} | reason)
        for token_id in live:
            writer.record("token.revoked", {"token_id": token_id} | reason)
        return Recorded(seq, entries=1 + len(live))

    return work


def note_silence(service: Service, caller: Caller, listening_since: Instant) -> Document:
    """Once for each silence. The ledger's own downtime is not held against a host."""

    def work(writer: Writer) -> list[Document]:
        if due := _silent(writer.turn.store, writer.turn.size, writer.turn.now, listening_since):
            writer.append(Drafts("host.missed", due))
        return due

    with service.read() as store:
        due = _silent(store, store.size, service.clock.now(), listening_since)
    return {"missed": service.run(caller, work) if due else []}


def _silent(store: Store, size: int, now: Instant, listening_since: Instant) -> list[Document]:
    due, names = [], access.actor_names(store.connection)
    for chain in hosts.chains(store.connection, size):
        quiet = now - max(chain.last_heard, listening_since)
        if chain.state == "open" and quiet > HEARTBEATS_MISSED * chain.heartbeat:
            _, key = hosts.current_key(store.connection, chain.host)
            since = format_instant(chain.last_heard)
            detail = f"{names[chain.host]} has sent nothing on chain {chain.chain} since {since}"
            missed = {"host": chain.host, "chain": chain.chain}
            due += [missed | {"findings": [finding("host_silent", detail)]}] if key else []
    return due


def _host_named(writer: Writer, name: str) -> str:
    if host := access.find_actor(writer.connection, name, "host", False):
        return host
    raise NotFoundError("no host has this name", field="name")
