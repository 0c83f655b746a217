"""The board's word that it has seen a finding. The finding itself stays."""

from medledger.ledger.proofs.entry import Entry
from medledger.projections.admission.present import Admitted, Present, stated_members
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError


def acknowledgement(present: Present, stated: Document) -> Admitted:
    """That of a decision names its host, whose earlier decisions it covers too."""
    if not present.start <= (target := int(stated["target"])) < present.size:
        raise NotFoundError(f"the last entry is {present.size - 1}", field="target")
    for earlier in present.facts("finding.acknowledged", stated["code"]):
        if earlier.payload["target"] == target:
            return earlier.seq
    entry = Entry.parse(present.entry_bytes(target))
    host = {"host": entry.actor} if entry.type == "decision.recorded" else {}
    return stated_members(stated, "target", "code", "reason") | host
