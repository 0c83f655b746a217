"""`runtime.signature_valid`: the passport's signature, and the ledger's word on the passport."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from medledger.ledger import disk
from medledger.ledger.proofs import ProofError
from medledger.runtime.link import Ledger, recoveries_seen
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusedError
from medledger.standards.instants import SECOND, Instant
from medledger.standards.passport import (
    is_signed_by,
    parse_public_key,
    passport_sha256,
    signed_bytes,
)


class Standing:
    """What is known is kept on disk, so that a withdrawal outlasts an outage and a restart."""

    def __init__(
        self, passport: Document, issuer_keys: Sequence[str], log_dir: Path, max_age: int | None
    ) -> None:
        self.sha256 = passport_sha256(passport)
        keys = [parse_public_key(key, "issuer_keys") for key in issuer_keys]
        signed = signed_bytes(passport), passport["signature"]
        self._is_signed = any(is_signed_by(*signed, key) for key in keys) if keys else None
        self._max_age = max_age
        self._log_dir = log_dir
        self._file = log_dir / f"passport-{self.sha256}.state"
        self._known = disk.load_state(self._file)

    def verdict(self, now: Instant) -> tuple[bool | None, str]:
        """The value, and its grounds."""
        if self._max_age is not None and not self._is_fresh(now):
            self.reload()
        known = self._known
        if self._is_signed is False:
            return False, "not signed by a pinned issuer key"
        if known.get("withdrawn"):
            return False, f"withdrawn, as of entry {known['seq']}"
        if self._is_signed is None:
            return None, "no issuer key is pinned"
        if self._max_age is None:
            return True, "signed; no ledger is followed"
        if not self._is_fresh(now):
            return None, "signed; its status at the ledger is not known, or is too old"
        return True, "signed, and not withdrawn"

    def reload(self) -> None:
        """Another worker may know more."""
        with suppress(OSError, ValueError):
            self._learn(disk.load_state(self._file))

    def refresh(self, ledger: Ledger, now: Instant) -> None:
        self.reload()
        try:
            answer = ledger.get(f"/v1/passports/{self.sha256}")
        except RefusedError as refusal:
            if refusal.problem()["status"] == 404:
                return
            raise
        news = {
            "withdrawn": answer["withdrawn"],
            "seq": answer["history"][-1]["seq"],
            "recoveries": answer["recoveries"],
            "checked": now,
        }
        if news["withdrawn"]:
            self._learn(news)  # even if the disk turns out to be full
        elif self._known.get("withdrawn"):
            self._prove_reinstated(ledger, answer)
        with disk.locked(self._log_dir / ".status.lock"):
            if _place(disk.load_state(self._file)) <= _place(news):
                disk.save_state(self._file, news)
            self._learn(disk.load_state(self._file))

    def _is_fresh(self, now: Instant) -> bool:
        # A thread may have heard from the ledger just after `now` was read.
        return bool(self._known) and -SECOND <= now - self._known["checked"] <= (self._max_age or 0)

    def _learn(self, news: Document) -> None:
        if _place(news) >= _place(self._known):
            self._known = news

    def _prove_reinstated(self, ledger: Ledger, state: Document) -> None:
        """A ledger that has merely forgotten the withdrawal, as after a restore, lifts nothing."""
        seq = max(
            (c["seq"] for c in state["history"] if c["event"] == "passport.reinstated"), default=-1
        )
        if seq >= 0 and (state["recoveries"], seq) > _place(self._known):
            answer = ledger.get(f"/v1/entries/{seq}")
            entry, payload, _ = ledger.open_receipt(answer, self._log_dir)
            if (recoveries_seen(self._log_dir), entry.seq, entry.type, payload["sha256"]) == (
                state["recoveries"],
                seq,
                "passport.reinstated",
                self.sha256,
            ):
                return
        raise ProofError("the ledger calls a withdrawn passport good, and shows no reinstatement")


def _place(news: Document) -> tuple[int, int]:
    """Positions begin anew after a recovery."""
    return news.get("recoveries", 0 if news else -1), news.get("seq", 0)
