"""Recording what is stated of results, passports, policies and the standard itself.

Each function checks what it can at once, and returns the rest as work for the write lock.
"""

from typing import Any

import orjson

from medledger.projections import exposure, passport_life, passports, policies, timeline
from medledger.projections.admission.present import Present
from medledger.projections.admission.table import ADMISSIONS
from medledger.schemas import requests
from medledger.schemas.canonical import Document, canonical_json, digest_of
from medledger.schemas.refusals import NotFoundError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.policy.validation import validate_policy
from medledger.standards.roles import TO_APPEND


def state(event_type: str, body: Any) -> Work:
    """The answer holds the payload, less a document that it repeats, and all that was found."""
    admission, stated = ADMISSIONS[event_type], _stated(event_type, body)

    def work(writer: Writer) -> Recorded:
        writer.caller.require(TO_APPEND[event_type])
        admitted = admission.admit(writer.present, stated)
        is_new = not isinstance(admitted, int)
        seq = admitted if isinstance(admitted, int) else writer.record(event_type, admitted)
        (payload,) = writer.payloads(range(seq, seq + 1))
        details = {name: value for name, value in payload.items() if name != admission.under}
        if event_type.startswith("passport."):
            standing = passports.require_passport(
                writer.connection, writer.turn.size, payload["sha256"]
            )
            details = standing.describe(writer.turn.now)
        else:
            details["findings"] = timeline.findings_of(writer.connection, seq)
        return Recorded(seq, is_new, details=details)

    return work


def state_of(event_type: str, sha256: str, body: Any) -> Work:
    """A word on one result or passport, with its reason."""
    requests.REASONED.check(body)
    return state(event_type, body | {"sha256": sha256})


def acknowledge(body: Any) -> Work:
    """Of a finding that the entry really has, so that none is acknowledged ahead of time."""
    acknowledgement = state("finding.acknowledged", body)
    target, code = int(body["target"]), body["code"]

    def work(writer: Writer) -> Recorded:
        if writer.turn.store.start <= target < writer.turn.size:
            (payload,) = writer.payloads(range(target, target + 1))
            found = payload.get("findings", []) + timeline.findings_of(writer.connection, target)
            if all(one["code"] != code for one in found):
                raise NotFoundError(f"entry {target} has no finding {code}", field="code")
        return acknowledgement(writer)

    return work


def end_ground(
    service: Service, caller: Caller, event_type: str, body: Any, dry_run: bool
) -> Document:
    """Retire or supersede what passports rest on. The answer says which, and whose hosts."""
    stated = _stated(event_type, body)
    with service.view() as view:
        present = Present(view.connection, view.size, view.time, "", caller.role, bytes)
        admitted, ended = ADMISSIONS[event_type].admit(present, stated), []
        if not isinstance(admitted, int):
            ended = passport_life.ended_by(
                view.connection, view.size, view.time, event_type, admitted
            )
        affected = {"dry_run": dry_run, "affected": exposure.exposure(view, ended)}
    return affected if dry_run else service.record(caller, state(event_type, body)) | affected


def publish_policy(policy: Any) -> Work:
    warnings, sha256 = validate_policy(policy), digest_of(policy)

    def work(writer: Writer) -> Recorded:
        admitted = policies.admit(writer.connection, policy)
        if not isinstance(admitted, int):
            writer.record("policy.published", admitted)
        (row,) = policies.find_policies(writer.connection, sha256=sha256)
        details = policies.describe(row) | {"warnings": warnings}
        return Recorded(row.seq, not isinstance(admitted, int), 1, details)

    return work


def _stated(event_type: str, body: Any) -> Document:
    """As the log will hold it, with 80.0 as 80, so that an auditor derives the very same."""
    schema, _, under = ADMISSIONS[event_type]
    schema.check(body)
    stated: Document = orjson.loads(canonical_json(body))
    return {under: stated} if under else stated
