"""Recording evaluations, passports and policies, and the board's word on a passport.

Each function checks what it can at once, and returns the rest as work for the write lock.
"""

from dataclasses import asdict
from typing import Any

from medledger.ledger.events import Drafts
from medledger.ledger.proofs import encode_b64
from medledger.projections import access, leaderboards, passports, policies
from medledger.schemas import requests
from medledger.schemas.canonical import digest_of
from medledger.schemas.evaluation import RESULT_RECORD
from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.schemas.shapes import NAME
from medledger.schemas.validation import Schema
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards import medeval
from medledger.standards import passport as rules
from medledger.standards.findings import finding
from medledger.standards.instants import format_instant, require_instant
from medledger.standards.policy.validation import validate_policy

_NAME = Schema("Name", NAME)


def record_evaluation(record: Any) -> Work:
    RESULT_RECORD.check(record)
    require_instant(record["timestamp"], "timestamp")
    derived = asdict(medeval.derive(record))
    findings = derived.pop("findings")
    sha256 = digest_of(record)
    details = {"sha256": sha256, "derived": derived, "findings": findings}
    drafts = Drafts("evaluation.recorded", [details | {"record": record}])

    def work(writer: Writer) -> Recorded:
        known = leaderboards.find_evaluation(writer.connection, sha256)
        seq = writer.append(drafts) if known is None else known
        return Recorded(seq, new=known is None, details=details)

    return work


def record_passport(passport: Any) -> Work:
    PASSPORT.check(passport)
    for name in "model_id", "behaviour_version", "code_fingerprint":  # they make its id
        if passport["subject"].get(name) or name == "model_id":
            _NAME.check(passport["subject"][name], f"subject.{name}")
    key_field = "issuer.public_key_b64"
    key = rules.parse_public_key(passport["issuer"]["public_key_b64"], key_field)
    rules.check_signature(passport, key)
    sha256 = rules.passport_sha256(passport)

    def work(writer: Writer) -> Recorded:
        issuer = access.find_issuer(writer.connection, encode_b64(key))
        if issuer is None:
            advice = "an admin registers one with `medledger issuer add`"
            raise InvalidError(f"is not a registered issuer's key; {advice}", field=key_field)
        is_new = not passports.find_passport(writer.connection, writer.turn.size, sha256)
        if is_new:
            grounds: dict[str, Any] = {"issuer": issuer[0], "rests_on": rules.rests_on(passport)}
            grounds["findings"] = list(rules.passport_findings(passport, writer.turn.now))
            writer.record("passport.issued", {"sha256": sha256, "passport": passport, **grounds})
        standing = passports.require_passport(writer.connection, writer.turn.size, sha256)
        return Recorded(standing.seq, new=is_new, details=standing.describe(writer.turn.now))

    return work


def publish_policy(policy: Any) -> Work:
    warnings, sha256 = validate_policy(policy), digest_of(policy)

    def work(writer: Writer) -> Recorded:
        named = {"name": policy["policy"], "version": policy["policy_version"]}
        twins = [row.sha256 for row in policies.find_policies(writer.connection, **named)]
        if sha256 not in twins:
            findings = []
            if twins:
                detail = f"this name and version were published before as {twins[0]}"
                findings.append(finding("policy_version_reused", detail))
            writer.record(
                "policy.published", {"sha256": sha256, "policy": policy, "findings": findings}
            )
        (row,) = policies.find_policies(writer.connection, sha256=sha256)
        return Recorded(
            row.seq, sha256 not in twins, 1, policies.describe(row) | {"warnings": warnings}
        )

    return work


def change_passport(event_type: str, sha256: str, body: Any) -> Work:
    """Suspend, reinstate or revoke. To repeat the change that stands is a retry of it."""
    requests.REASONED.check(body)
    may_follow, target = rules.TRANSITIONS[event_type]

    def work(writer: Writer) -> Recorded:
        now = writer.turn.now
        standing = passports.require_passport(writer.connection, writer.turn.size, sha256)
        status = standing.status(now)
        details = {"sha256": sha256, "status": target}
        is_repeat = status == target and standing.reason == body["reason"]
        if is_repeat and standing.changed_seq != standing.seq:
            return Recorded(standing.changed_seq, new=False, details=details)
        if status not in may_follow:
            verb = event_type.removeprefix("passport.")
            raise ConflictError(f"the passport is {status}, so it cannot be {verb}")
        change = {"sha256": sha256, "reason": body["reason"], "effective_utc": format_instant(now)}
        return Recorded(writer.record(event_type, change), details=details)

    return work
