"""Gathering cosignatures, and heeding a checkpoint that someone else has seen."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from medledger.anchors import cosignatures
from medledger.anchors.cosignatures import DisagreementError, RemoteWitness
from medledger.anchors.exchange import ExchangeError
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.keyring import Keyring
from medledger.ledger.proofs.note import Checkpoint, VerifierKey
from medledger.ledger.proofs.tree import prove_consistency
from medledger.ledger.restore_guard import Signed
from medledger.ledger.store import Store
from medledger.schemas import requests
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import HaltedError, InvalidError
from medledger.schemas.text import printable
from medledger.service.charter import newest_key
from medledger.service.core import Service


def gather(service: Service, checkpoint: str | None = None, *, again: bool = False) -> Document:
    """Ask every witness at once about one checkpoint, by default the newest.

    `again` asks those too who have cosigned it: after a restore, they may have seen more.
    """
    if not service.witnesses:
        return {"witnesses": []}
    with service.read() as store:
        ask = partial(_ask, service, checkpoint or store.checkpoint, store.rotations, again)
    with ThreadPoolExecutor() as pool:
        return {"witnesses": list(pool.map(ask, service.witnesses))}


def heed(service: Service, body: Any) -> Document:
    """Halts the ledger if its own key signed this checkpoint, and the log does not hold it."""
    requests.SEEN.check(body)
    with service.database.write() as connection:  # or the log could be merely ahead of a snapshot
        store = Store(connection)
        key = newest_key(store, store.rotations)
        try:
            keyring = Keyring(key, max(body.get("rotations", []), store.rotations, key=len))
            signed = keyring.open(body["checkpoint"])
        except ProofError as error:
            raise InvalidError(str(error), field="checkpoint") from None
        # A retired key may be in other hands, and must not be able to halt the ledger.
        if signed.origin != key.name or signed.size >= _first_size_of(keyring, key):
            service.restore_guard.show(store, Signed(body["checkpoint"], keyring.notes))
    service.check_signing()
    return {"size": store.size}


def _first_size_of(keyring: Keyring, key: VerifierKey) -> int:
    came = [one for one in keyring.handovers if one.new == key and not one.is_recovery]
    return came[0].position + 2 if came else 0


def _ask(
    service: Service, checkpoint: str, rotations: list[str], again: bool, witness: RemoteWitness
) -> Document:
    head, error = Checkpoint.unverified(checkpoint), None
    with service.database.read() as connection:
        note, earlier_error = cosignatures.last_word(connection, witness.key)
    if note and note.startswith(checkpoint) and not (earlier_error or again):
        return {"witness": witness.key.name, "error": None}
    seen = Checkpoint.unverified(note) if note else None

    def prove(old_size: int) -> list[bytes]:
        with service.read() as store:
            return prove_consistency(old_size, head.size, store.nodes)

    try:
        old_size = min(seen.size, head.size) if seen and seen.origin == head.origin else 0
        note = witness.cosign(checkpoint, old_size, prove, rotations)
    except ExchangeError as failure:
        error = printable(str(failure))
        with suppress(ExchangeError, InvalidError, HaltedError):
            if isinstance(failure, DisagreementError) and (shown := witness.latest(head.origin)):
                heed(service, {"checkpoint": shown})
    with service.database.write() as connection:
        cosignatures.save_word(connection, witness.key, note, error)
    return {"witness": witness.key.name, "error": error}
