"""C2SP tlog-cosignature, with Ed25519: a witness's word that a checkpoint extends all it saw."""

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import Signer, VerifierKey, check_signature, signatures_by
from medledger.standards.instants import SECOND, Instant


def cosign(text: str, signer: Signer, now: Instant) -> str:
    """The signature line for a checkpoint's text."""
    seconds = now // SECOND
    return signer.signature_line(_message(text, seconds), seconds.to_bytes(8))


def cosigned_at(note: str, key: VerifierKey) -> Instant | None:
    """None if this witness has not signed it. Raises if a signature in its name is false."""
    text, own = signatures_by(note, key)
    times = [int.from_bytes(signature[:8]) for signature in own]
    for seconds, signature in zip(times, own, strict=True):
        check_signature(_message(text, seconds), signature[8:], key)
        if not 0 < seconds < 2**63:
            raise ProofError("its cosignature has no valid time")
    return max(times) * SECOND if times else None


def _message(text: str, seconds: int) -> str:
    return f"cosignature/v1\ntime {seconds}\n{text}"
