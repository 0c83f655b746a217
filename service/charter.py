"""What a log holds itself to: the promise of its entry 0, and the key that signs for it now."""

from collections.abc import Sequence

from medledger.ledger.proofs.keyring import open_handover
from medledger.ledger.proofs.note import VerifierKey
from medledger.ledger.store import Store
from medledger.standards.instants import SECOND


def promised_delay(store: Store) -> int:
    """The longest that an entry may wait for its first anchor."""
    return int(store.payload(0)["anchoring"]["max_delay_seconds"]) * SECOND


def newest_key(store: Store, handovers: Sequence[str]) -> VerifierKey:
    if handovers:
        return open_handover(handovers[-1]).new
    return VerifierKey.parse(store.payload(0)["verifier_key"])
