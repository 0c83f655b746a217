"""`passport verify`, and an issuer's check of the evidence that it is about to sign."""

from collections.abc import Sequence
from typing import Any

from medledger.audit.report import Verdict
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.entry import payload_of
from medledger.ledger.proofs.note import Checkpoint, VerifierKey
from medledger.ledger.proofs.receipt import check_receipt
from medledger.ledger.proofs.tree import leaf_hash
from medledger.schemas.canonical import Document
from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import InvalidError
from medledger.standards import passport as rules
from medledger.standards.instants import Instant, format_instant
from medledger.standards.issuing import Evidence, audit_block
from medledger.standards.passport_rules import passport_findings


class PassportReport:
    def __init__(self) -> None:
        self.facts: Document = {}
        self._problems: list[tuple[Verdict, str]] = []

    def fail(self, detail: str) -> None:
        self._problems += [(Verdict.FAILED, detail)] * (
            (Verdict.FAILED, detail) not in self._problems
        )

    def doubt(self, detail: str) -> None:
        self._problems.append((Verdict.COULD_NOT_ESTABLISH, detail))

    @property
    def verdict(self) -> Verdict:
        return min((verdict for verdict, _ in self._problems), default=Verdict.VERIFIED)

    def document(self) -> Document:
        problems = [
            {"verdict": verdict.label, "detail": detail} for verdict, detail in self._problems
        ]
        return {"verdict": self.verdict.label, **self.facts, "problems": problems}

    def check(self, passport: Any, keys: Sequence[bytes], at: Instant) -> None:
        """The key in a passport would certify itself, so it must be one of the verifier's."""
        if not isinstance(passport, dict) or passport.get("passport_version") != "0.1":
            self.doubt("this is not a passport of version 0.1")
            return
        try:
            PASSPORT.check(passport)
            self.facts |= {
                "sha256": rules.passport_sha256(passport),
                "passport_id": rules.passport_id(passport),
            }
            self.facts |= {
                "issuer": passport["issuer"]["name"],
                "expiry_utc": passport["expiry_utc"],
            }
            key = rules.parse_public_key(
                passport["issuer"]["public_key_b64"], "issuer.public_key_b64"
            )
            rules.check_signature(passport, key)
            _, expiry = rules.validity(passport)
        except InvalidError as error:
            self.fail(str(error))
            return
        if not keys:
            self.doubt("no key is trusted, so anyone could have signed this: give --issuer-key")
        elif key not in keys:
            self.fail("it is signed by another key than the one that you gave")
        for found in passport_findings(passport, at):
            self.fail(found["detail"])
        if expiry <= at:
            self.fail(f"it expired at {format_instant(expiry)}")

    def add_state(self, state: Document) -> None:
        """What a ledger says of it."""
        self.facts |= {
            name: state[name] for name in ("status", "reason", "evidence", "ledger_head", "as_of")
        }
        if state["status"] != rules.Status.ACTIVE:
            self.fail(f"the ledger has it as {state['status']}: {state['reason']}")
        for found in state["findings"]:
            self.fail(found["detail"])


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
