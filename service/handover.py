"""Replacing the log's key."""

import time

from sqlalchemy import Connection

from medledger.ledger.proofs.keyring import hand_over, open_handover
from medledger.ledger.proofs.note import Signer, VerifierKey
from medledger.ledger.proofs.tree import leaf_hash
from medledger.ledger.store import Store
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError
from medledger.service import replicas
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Recorded, Writer

# Replicas say each second which keys they hold.
_SECONDS_FOR_REPLICAS = 3


def rotate(service: Service, caller: Caller) -> Document:
    """No key is used until every replica holds it."""
    shared = _share_next_key(service)

    def work(writer: Writer) -> Recorded:
        turn, old = writer.turn, writer.turn.head.signer
        turn.clock.require()
        if shared and shared.verifier not in _spare_keys(service, turn.head.rotations, old):
            raise ConflictError("the key has just been rotated")
        new = shared or service.keys.add(old.verifier.name)
        if lacking := _lacking(service, writer.connection, new):
            raise ConflictError(
                f"the next key is in {replicas.name_of(service)}/log.key. Copy that file to"
                f" {', '.join(lacking)}, and rotate again"
            )
        note = hand_over(old, new, turn.size, leaf_hash(turn.entry_bytes(turn.size - 1)).hex())
        seq = writer.record("key.rotated", {"handover": note})
        turn.hand_over(new, note)
        return Recorded(seq, details={"verifier_key": str(new.verifier)})

    answer = service.record(caller, work)
    keep_only(service, answer["verifier_key"])
    return answer


def drop_retired_keys(service: Service, rotations: list[str]) -> None:
    """After another replica's rotation. `rotations` must be safe from a failover."""
    retired = {open_handover(note).old for note in rotations}
    if any(signer.verifier in retired for signer in service.keys.signers):
        with service.database.write():
            if kept := {signer.verifier for signer in service.keys.reload()} - retired:
                service.keys.keep_only(kept)


def _share_next_key(service: Service) -> Signer | None:
    """With replicas elsewhere, the key that an earlier attempt left for them, or else a new one."""
    with service.database.write() as connection:
        if not replicas.elsewhere(service, connection):
            return None
        store = Store(connection)
        old = service.keys.signer_of(store.checkpoint)
        spare = list(_spare_keys(service, store.rotations, old).values())
        new = spare[-1] if spare else service.keys.add(old.verifier.name)
    for _ in range(10 * _SECONDS_FOR_REPLICAS):  # they may share this file, or have just got it
        with service.database.read() as connection:
            if not _lacking(service, connection, new):
                break
        time.sleep(0.1)
    return new


def _spare_keys(service: Service, rotations: list[str], now: Signer) -> dict[VerifierKey, Signer]:
    used = {now.verifier, *(open_handover(note).old for note in rotations)}
    held = {one.verifier: one for one in service.keys.reload()}
    return {key: held[key] for key in held if key not in used and key.name == now.verifier.name}


def _lacking(service: Service, connection: Connection, key: Signer) -> list[str]:
    others = replicas.elsewhere(service, connection)
    return [one["name"] for one in others if str(key.verifier) not in one["keys"]]


def keep_only(service: Service, key: str) -> None:
    with service.database.write() as connection:
        signing = service.keys.signer_of(Store(connection).checkpoint).verifier
        if str(signing) == key:  # or a later rotation is under way, and will do this
            service.keys.keep_only({signing})
