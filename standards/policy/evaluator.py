"""(passport, inference envelope, policy) -> Decision. It holds no threshold, and reads no clock."""

from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypedDict

import orjson

from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import Instant, parse_instant
from medledger.standards.passport import passport_id
from medledger.standards.policy.compiler import compile_rules

DEFAULT_BECAUSE = "no rule matched; the policy's default_action was applied"

_NOTHING: Document = {}


class Decision(TypedDict):
    """`action` is what the policy says. `effective_action` is what the caller must do."""

    action: str
    effective_action: str
    mode: str
    rule_id: str | None
    because: str
    policy: str
    policy_version: str
    passport_id: str | None
    envelope_hash: str | None
    unresolved: list[str]
    ts: str


def effective_action(action: str, mode: str) -> str:
    return action if mode == "enforce" else "log_only"


class Rules:
    """A policy, ready to decide. Like the language itself, it takes no notice of the version."""

    def __init__(self, policy: Document, passport: Document | None = None) -> None:
        """With `passport`, it is faster, and must be asked about no other."""
        try:
            self.mode = "enforce" if policy.get("mode") == "enforce" else "log_only"
            self.policy = policy
            self.default = self._outcome(None, policy["default_action"], DEFAULT_BECAUSE)
            self._match = compile_rules([rule["when"] for rule in policy["rules"]], passport)
            self.outcomes = [
                self._outcome(rule["id"], rule["then"], rule.get("because", ""))
                for rule in policy["rules"]
            ]
        except (KeyError, TypeError, AttributeError) as error:
            raise ValueError(
                f"this is not a policy ({error!r}); validate_policy says why"
            ) from None
        self._by_index = [*self.outcomes, self.default]

    def decide(
        self,
        passport: Document | None,
        envelope: Document | None,
        now: str,
        signature_valid: bool | None,
        passport_id: str | None,
        envelope_hash: str | None,
    ) -> Decision:
        """The last two arguments derive from the first two; callers have them anyway."""
        outcome, unresolved = self.match(
            passport, envelope, now, parse_instant(now), signature_valid
        )
        decision = outcome.copy()
        decision["passport_id"] = passport_id
        decision["envelope_hash"] = envelope_hash
        decision["unresolved"] = unresolved
        decision["ts"] = now
        return decision

    def match(
        self,
        passport: Document | None,
        envelope: Document | None,
        now: str,
        instant: Instant | None,
        signature_valid: bool | None,
    ) -> tuple[Decision, list[str]]:
        """One of `outcomes`, or `default`; and the paths that could not be read on the way."""
        runtime = {
            "now": now,
            "signature_valid": signature_valid,
            "passport_present": passport is not None,
        }
        unresolved: list[str] = []
        index = self._match(
            passport if isinstance(passport, dict) else _NOTHING,
            envelope if isinstance(envelope, dict) else _NOTHING,
            runtime,
            instant,
            unresolved,
        )
        return self._by_index[index], list(dict.fromkeys(unresolved)) if unresolved else unresolved

    def _outcome(self, rule_id: str | None, action: str, because: str) -> Decision:
        return {
            "action": action,
            "effective_action": effective_action(action, self.mode),
            "mode": self.mode,
            "rule_id": rule_id,
            "because": because,
            "policy": self.policy["policy"],
            "policy_version": self.policy["policy_version"],
            "passport_id": None,
            "envelope_hash": None,
            "unresolved": [],
            "ts": "",
        }


def evaluate(
    passport: Document | None,
    envelope: Document | None,
    policy: Document,
    *,
    now: str | datetime,
    signature_valid: bool | None = None,
) -> Decision:
    """Decide one inference, or with no envelope one purchase. Only a broken policy raises."""
    if not policy:
        raise ValueError("no policy supplied: the runtime has no default")
    if not isinstance(now, str):
        utc = now.astimezone(UTC) if now.tzinfo else now.replace(tzinfo=UTC)
        now = utc.isoformat().replace("+00:00", "Z")
    named = passport_id(passport) if isinstance(passport, dict) else None
    rules = _compiled(orjson.dumps(policy))  # by content, since the caller may change it
    return rules.decide(passport, envelope, now, signature_valid, named, envelope_hash(envelope))


def envelope_hash(envelope: Any) -> str | None:
    """None if there is no envelope, or if it has no canonical form."""
    try:
        return None if envelope is None else f"sha256:{digest_of(envelope)}"
    except (InvalidError, RecursionError):
        return None


@lru_cache(maxsize=64)
def _compiled(policy: bytes) -> Rules:
    return Rules(orjson.loads(policy))
