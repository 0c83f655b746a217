"""What an auditor kept from before: a checkpoint, a receipt, or the head that a host gave them."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import Receipt, checkpoint_in
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.events import RECEIPT
from medledger.schemas.hosts import HOST_HEAD
from medledger.schemas.limits import MAX_BODY_BYTES
from medledger.schemas.refusals import InvalidError, RefusalError


@dataclass(frozen=True)
class Held:
    """`answer` is what stood around a receipt that was saved with the API's whole answer."""

    name: str
    checkpoint: str | None
    rotations: list[str] = field(default_factory=list)
    receipt: Receipt | None = None
    answer: Document = field(default_factory=dict)
    chains: list[Document] = field(default_factory=list)


def read_held(path: Path) -> Held:
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(MAX_BODY_BYTES).strip()
    try:
        if text.startswith("{"):
            return held_in(path.name, parse_json(text.encode()))
        Checkpoint.unverified(text + "\n")
    except (ProofError, RefusalError) as error:
        reason = f"is not a checkpoint, a receipt or a host's head: {error}"
        raise InvalidError(reason, field=str(path)) from None
    return Held(path.name, text + "\n")


def held_in(name: str, found: Any) -> Held:
    if "chains" in found:
        HOST_HEAD.check(found)
        return Held(name, found["checkpoint"], found["rotations"], chains=found["chains"])
    RECEIPT.check(receipt := found.get("receipt", found))
    answer = {} if receipt is found else found
    return Held(name, checkpoint_in(receipt), receipt.get("rotations", []), receipt, answer)
