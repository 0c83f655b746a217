"""`medledger passport verify`: one passport, by the verifier's own keys."""

from collections.abc import Sequence
from typing import Any

from medledger.audit.report import Verdict
from medledger.schemas.canonical import Document
from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import InvalidError
from medledger.standards import passport as rules
from medledger.standards.instants import Instant, format_instant
from medledger.standards.passport_rules import passport_findings


class PassportReport:
    def __init__(self) -> None:
        self.facts: Document = {}
        self._problems: list[tuple[Verdict, str]] = []

    def fail(self, detail: str) -> None:
        if (Verdict.FAILED, detail) not in self._problems:
            self._problems.append((Verdict.FAILED, detail))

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
