"""Reviewing a runtime decision: replaying it, and finding what it contradicts.

The outcome depends only on what is passed in, so whoever holds the log can repeat it.
"""

import struct
from binascii import unhexlify
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from medledger.schemas.canonical import Document
from medledger.standards.findings import Finding, finding
from medledger.standards.instants import MINUTE, Instant, format_span
from medledger.standards.passport import Status, status_at
from medledger.standards.policy.evaluator import Decision, Rules, effective_action

# How far a host's clock may run ahead of the ledger's.
CLOCK_LEAD = 10 * MINUTE

# The findings that come out otherwise when a decision's envelope is not at hand.
NEEDING_ENVELOPE = {"replay_diverged", "contradicts_policy", "model_mismatch"}

_CONFIRMED = {"outcome": "confirmed"}


@dataclass(frozen=True)
class KnownPassport:
    sha256: str
    document: Document
    passport_id: str
    model_id: str
    issued: Instant
    expiry: Instant
    changes: Sequence[tuple[Instant, Status]]

    def status(self, moment: Instant) -> str:
        if moment < self.issued - CLOCK_LEAD:
            return "not yet issued"
        recorded = Status.ACTIVE
        for effective, status in self.changes:
            recorded = status if effective <= moment else recorded
        return status_at(recorded, self.expiry, moment)

    @property
    def untroubled(self) -> range:
        """When it is plainly active: since its reinstatement, or until its first trouble."""
        if len(self.changes) > 1 and self.changes[-1][1] is Status.ACTIVE:
            return range(max(self.issued, self.changes[-1][0]), self.expiry)
        ends = [effective for effective, status in self.changes if status is not Status.ACTIVE]
        return range(self.issued, min([self.expiry, *ends]))


@dataclass(frozen=True)
class KnownPolicy:
    sha256: str
    rules: Rules
    is_example: bool
    published: Instant


def names_in(payload: Document) -> tuple[Any, ...]:
    """How a decision names its passport and its policy: by digest if it can, and by name."""
    said = payload["decision"]
    digests = payload.get("passport_sha256"), payload.get("policy_sha256")
    return *digests, said["passport_id"], said["policy"], said["policy_version"]


def envelope_tag(envelope_hash: str | bytes | None) -> int:
    """Enough of the hash to rule out all but a few decisions without reading them."""
    return int(envelope_hash[-8:], 16) if envelope_hash else 0


def envelope_tags(digests: Sequence[bytes]) -> Sequence[int]:
    """The same for many hashes in hex."""
    return struct.unpack(">" + "28xI" * len(digests), unhexlify(b"".join(digests)))


class Reviewer:
    """Reviews decisions that name the same things, given all that those names may stand for."""

    def __init__(
        self,
        names: tuple[Any, ...],
        passports: Sequence[KnownPassport],
        policies: Sequence[KnownPolicy],
    ) -> None:
        self._passport_sha256, self._policy_sha256, passport_id, *_ = names
        self._has_passport = bool(self._passport_sha256 or passport_id)
        self._passports, self._policies = passports, policies
        is_plain = len(passports) == len(policies) == 1
        self._bound = Rules(policies[0].rules.policy, passports[0].document) if is_plain else None
        self._untroubled = passports[0].untroubled if len(passports) == 1 else range(0)

    def review(
        self, payload: Document, envelope: Document | None, ts: Instant, recorded: Instant
    ) -> None:
        """Set the payload's `replay` and `findings`. `envelope` is its attachment, parsed."""
        said = payload["decision"]
        payload["findings"] = findings = _contradictions(payload, ts - recorded)
        passport = self._passports[0] if ts in self._untroubled else self._passport_at(ts, findings)
        policy = self._policies[0] if len(self._policies) == 1 else self._policy_at(ts)
        if passport and envelope and envelope.get("model_id") != passport.model_id:
            detail = f"the envelope's model_id is not {passport.model_id}, the passport's subject"
            findings.append(finding("model_mismatch", detail))
        if policy and policy.is_example and policy.rules.mode == "enforce":
            findings.append(finding("example_policy_enforced", "an example policy was enforced"))
        why_not = self._obstacle(payload, envelope, passport, policy)
        if policy is None or why_not:
            replay: Document = {"outcome": "not_replayable", "why": why_not}
            if policy and not _could_say(policy.rules, said):
                detail = "no rule of its policy gives this rule, action and mode"
                findings.append(finding("contradicts_policy", detail))
        else:
            replay = _replay(self._bound or policy.rules, passport, envelope, payload, findings)
        if passport and not self._passport_sha256:
            replay = replay | {"passport_sha256": passport.sha256}
        if policy and not self._policy_sha256:
            replay = replay | {"policy_sha256": policy.sha256}
        payload["replay"] = replay

    def alike_test(
        self, sound: Document, *, is_blind: bool
    ) -> Callable[[Document | None, str, Instant], bool]:
        """Whether a decision that differs from a sound one in envelope and time alone is sound too.

        It may say no to one that is. The caller answers for the envelope's hash and the clock.
        """
        if self._bound is None:
            return lambda *_: False
        rules, passport = self._bound, self._passports[0]
        start, stop = self._untroubled.start, self._untroubled.stop  # `in` would divide
        if is_blind or "attachment" not in sound:
            return lambda _envelope, _now, ts: start <= ts < stop
        said, valid = sound["decision"], sound.get("signature_valid")
        unresolved = set(said["unresolved"])
        outcomes = [rules.default, *rules.outcomes]
        fitting = {id(one) for one in outcomes if not _differences(one | _varying(said), said)}
        if sound["replay"]["outcome"] != "confirmed" or said["passport_id"] != passport.passport_id:
            fitting = set()

        match, document, model_id = rules.match, passport.document, passport.model_id

        def test(envelope: Any, now: str, ts: Instant) -> bool:
            if not envelope:
                return False
            outcome, missed = match(document, envelope, now, ts, valid)
            return (
                id(outcome) in fitting
                and (set(missed) == unresolved if missed else not unresolved)
                and start <= ts < stop
                and envelope["model_id"] == model_id
            )

        return test

    def _passport_at(self, ts: Instant, findings: list[Finding]) -> KnownPassport | None:
        candidates = self._passports
        if len(candidates) > 1:
            candidates = [known for known in candidates if known.issued <= ts]
        if len(candidates) > 1:
            candidates = [known for known in candidates if known.status(ts) == Status.ACTIVE]
            if not candidates:  # whichever it was
                findings.append(finding("passport_not_active", "no such passport was active then"))
        if len(candidates) != 1:
            return None
        if (status := candidates[0].status(ts)) != Status.ACTIVE:
            findings.append(finding("passport_not_active", f"the passport was {status} then"))
        return candidates[0]

    def _policy_at(self, ts: Instant) -> KnownPolicy | None:
        candidates = [known for known in self._policies if known.published <= ts]
        return candidates[0] if len(candidates) == 1 else None

    def _obstacle(
        self,
        payload: Document,
        envelope: Document | None,
        passport: KnownPassport | None,
        policy: KnownPolicy | None,
    ) -> str | None:
        named = payload["decision"]["envelope_hash"]
        if policy is None:
            return f"its policy is {'ambiguous' if self._policies else 'not on the ledger'}"
        if passport is None and self._has_passport:
            return f"its passport is {'ambiguous' if self._passports else 'not on the ledger'}"
        if envelope is None:
            return "it came without its envelope" if named else None
        return (
            None
            if named and named[7:] == payload["attachment"]
            else "it came with another envelope"
        )


def _contradictions(payload: Document, lead: int) -> list[Finding]:
    said, findings = payload["decision"], []
    if said["effective_action"] != (due := effective_action(said["action"], said["mode"])):
        detail = f"under {said['mode']} the effective action is {due}"
        findings.append(finding("effective_action_mismatch", detail))
    if "attachment" in payload and said["envelope_hash"] != "sha256:" + payload["attachment"]:
        detail = "the envelope that came with the decision is not the one that it names"
        findings.append(finding("envelope_hash_mismatch", detail))
    if lead > CLOCK_LEAD:
        findings.append(finding("clock_ahead", f"it is dated {format_span(lead)} after its entry"))
    return findings


def _varying(said: Document) -> Any:
    """The members of a decision that do not come from the rule that fired."""
    return {name: said[name] for name in ("passport_id", "envelope_hash", "unresolved", "ts")}


def _could_say(rules: Rules, said: Document) -> bool:
    fixed = "rule_id", "action", "mode", "policy", "policy_version"
    outcomes: list[Any] = [rules.default, *rules.outcomes]
    return any(all(said[name] == outcome[name] for name in fixed) for outcome in outcomes)


def _replay(
    rules: Rules,
    passport: KnownPassport | None,
    envelope: Document | None,
    payload: Document,
    findings: list[Finding],
) -> Document:
    said = payload["decision"]
    document, named = (passport.document, passport.passport_id) if passport else (None, None)
    now, envelope_hash = said["ts"], said["envelope_hash"]
    due = rules.decide(
        document, envelope, now, payload.get("signature_valid"), named, envelope_hash
    )
    if due == said or not (expected := _differences(due, said)):
        return _CONFIRMED
    for guess in () if "signature_valid" in payload else (True, False):
        if not _differences(
            rules.decide(document, envelope, now, guess, named, envelope_hash), said
        ):
            return {"outcome": "not_replayable", "why": "it came without signature_valid"}
    shown = ", ".join(f"{name} is {value!r:.80}" for name, value in expected.items())
    findings.append(finding("replay_diverged", f"by its policy, {shown}"))
    # Kept short, so that no policy can make the payload too large to record.
    short = {name: value for name, value in expected.items() if len(str(value)) <= 4000}
    return {"outcome": "diverged", "expected": short}


def _differences(due: Decision, said: Document) -> Document:
    """The specification fixes neither the order of `unresolved` nor a default action's wording."""
    excused = {
        "unresolved": set(due["unresolved"]) == set(said["unresolved"]),
        "because": due["rule_id"] is None,
    }
    return {
        name: value for name, value in due.items() if value != said[name] and not excused.get(name)
    }
