"""An issuer's check of the evidence that it is about to sign."""

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.entry import payload_of
from medledger.ledger.proofs.note import Checkpoint, VerifierKey
from medledger.ledger.proofs.receipt import check_receipt
from medledger.ledger.proofs.tree import leaf_hash
from medledger.schemas.canonical import Document
from medledger.standards.issuing import Evidence, audit_block


def proven_evidence(dossier: Document, model_id: str, key: VerifierKey) -> Evidence:
    """Only what the ledger's signed head is shown to hold."""
    last, head = check_receipt(dossier["head"], key)
    heads = [head]
    for receipt in dossier["recoveries"]:  # the newest first; each entry 0 holds an earlier head
        entry, signed = check_receipt(receipt, key)
        if entry.seq == 0 and signed == heads[-1]:
            created = payload_of(receipt["payload_line"].encode())
            heads.append(Checkpoint.unverified(created["predecessor"]["surviving"]))

    def payload(item: Document, event_type: str, under: str) -> Document:
        entry, signed = check_receipt(item["receipt"], key)
        found = payload_of(item["receipt"]["payload_line"].encode())
        is_held = signed in heads and last.seq == head.size - 1
        if not is_held or entry.type != event_type or found[under]["model_id"] != model_id:
            raise ProofError(f"the ledger's proof of entry {entry.seq} is for something else")
        return found

    records = [
        payload(item, "evaluation.recorded", "record")["record"] for item in dossier["results"]
    ]
    heldout = [
        payload(item, "heldout.scored", "result") | {"attempts": item["attempts"]}
        for item in dossier["heldout"]
    ]
    rederived = sum(item["rederived"] for item in dossier["results"])
    rederived += sum(one["score_micro"] is not None for one in heldout)
    entry_hash = leaf_hash(dossier["head"]["entry"].encode())
    audit = audit_block(str(key), head.size, entry_hash, len(records) + len(heldout), rederived)
    rows = {one["task"]: item["row"] for one, item in zip(records, dossier["results"], strict=True)}
    return Evidence(records, heldout, audit, rows)
