"""Continuing, under a new origin, a log that has lost entries."""

import secrets
from contextlib import suppress

from medledger.ledger.clock import Reading
from medledger.ledger.proofs.keyring import Keyring, hand_over, recovery_digest
from medledger.ledger.proofs.note import Checkpoint, Signer, check_name
from medledger.ledger.restore_guard import Signed
from medledger.ledger.store import Store
from medledger.ledger.turn import Head, Turn
from medledger.projections.projector import Projections
from medledger.projections.reprojection import project_all
from medledger.schemas import requests
from medledger.schemas.canonical import Document
from medledger.schemas.events import RULES_VERSION
from medledger.schemas.refusals import ConflictError, HaltedError
from medledger.service import replicas
from medledger.service.callers import Caller
from medledger.service.charter import newest_key
from medledger.service.core import Service
from medledger.service.handover import keep_only
from medledger.service.witnessing import heed
from medledger.service.writer import Writer


def recover(
    service: Service, caller: Caller, origin: str | None, reason: str, shown: Document | None
) -> Document:
    """One transaction. `shown` is a checkpoint that someone else holds, if the guard knows none."""
    requests.REASONED.check({"reason": reason})
    replicas.require_stopped(service)
    if shown:
        with suppress(HaltedError):
            heed(service, shown)
    with service.database.write(at_leisure=True) as connection:
        store = Store(connection)
        lost = service.restore_guard.lost(store)
        if lost is None:
            # This may be the retry of a recovery that was stored, but reported lost.
            service.keys.keep_only({service.keys.signer_of(store.checkpoint).verifier})
            advice = "If someone holds a later one, give it with --checkpoint"
            raise ConflictError(f"the database holds every checkpoint that is known here. {advice}")
        old, notes = _last_key(service, store, lost)
        origin = (
            origin
            or f"{old.verifier.name.partition('/recovered-')[0]}/recovered-{secrets.token_hex(4)}"
        )
        check_name(origin, "origin")
        if origin in {key.name for key in Keyring(old.verifier, notes).keys}:
            raise ConflictError("has been this ledger's before: name a new one", field="origin")
        for note in (surviving := store.checkpoint), lost.checkpoint:
            Keyring(old.verifier, notes).open(note)
        created, new = store.payload(0), service.keys.add(origin)
        notes.append(hand_over(old, new, store.size, recovery_digest(surviving, lost.checkpoint)))
        now = max(service.clock.now(), store.entry(store.size - 1).recorded)
        project_all(successor := store.begin_successor(), connection)
        (projections := Projections()).begin(connection)
        turn = Turn(successor, Head(new, notes), projections, Reading(now, None))
        predecessor = {
            "surviving": surviving,
            "highest": lost.checkpoint,
            "rotations": notes,
            "reason": reason,
        }
        created |= {"origin": origin, "verifier_key": str(new.verifier), "predecessor": predecessor}
        Writer(turn, caller).record("ledger.created", created | {"rules_version": RULES_VERSION})
        turn.seal()
    service.restore_guard.note(Signed(turn.head.checkpoint, notes))
    keep_only(service, str(new.verifier))
    service.has_written = True
    sizes = {"surviving": store.size, "highest": Checkpoint.unverified(lost.checkpoint).size}
    return {"origin": origin, "verifier_key": str(new.verifier), **sizes}


def _last_key(service: Service, store: Store, lost: Signed) -> tuple[Signer, list[str]]:
    """The newest key, and the handovers to it. A recovery by an older one would look like theft."""
    notes = max(store.rotations, lost.rotations, key=len).copy()
    last = newest_key(store, notes)
    for signer in (one for one in service.keys.signers if one.verifier == last):
        return signer, notes
    advice = "Put the newest log.key back. If that is lost for good, begin a new ledger"
    raise ConflictError(f"{service.folder.key} does not hold the key {last}. {advice}")
