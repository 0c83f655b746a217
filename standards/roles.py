"""Who may do what: the one table, for the server that enforces it and the auditor who checks it."""

from enum import StrEnum

from medledger.schemas.tool_events import FROM_FILES


class Permission(StrEnum):
    """Each value completes the sentence "this role may not …"."""

    ADMINISTER = "manage tokens, issuers, hosts, webhooks, the clock or the projections"
    RECORD_EVALUATIONS = "record evaluations"
    RECORD_PASSPORTS = "record passports"
    RECORD_DECISIONS = "record decisions"
    PUBLISH_POLICIES = "publish policies"
    GOVERN = "withdraw passports or their grounds, or speak for the board"
    REGISTER_TASKS = "register tasks, seal generations, retract results or check qualifications"
    ERASE = "erase payloads or attachments"
    ANCHOR = "anchor the log"
    EXPIRE = "expire passports, or note silent hosts"
    READ_EVALUATIONS = "read evaluations"
    READ_PASSPORTS = "read passports or policies"
    READ_OWN_DECISIONS = "read decisions"
    READ_LOG = "read the whole log"
    READ_ENVELOPES = "read inference envelopes"
    EXPORT = "export the log"
    READ_METRICS = "read metrics"


_P = Permission
_EVIDENCE = {_P.READ_EVALUATIONS, _P.READ_PASSPORTS}
_HISTORY = {*_EVIDENCE, _P.READ_OWN_DECISIONS, _P.READ_LOG}

PERMISSIONS: dict[str, set[Permission]] = {
    "admin": set(Permission),
    "evaluator": {_P.RECORD_EVALUATIONS, _P.REGISTER_TASKS, *_EVIDENCE},
    "issuer": {_P.RECORD_PASSPORTS, *_EVIDENCE},
    "host": {
        _P.RECORD_DECISIONS,
        _P.PUBLISH_POLICIES,
        _P.READ_PASSPORTS,
        _P.READ_OWN_DECISIONS,
        _P.READ_ENVELOPES,
    },
    "board": {_P.GOVERN, _P.ERASE, _P.REGISTER_TASKS, _P.PUBLISH_POLICIES, *_HISTORY},
    "auditor": {_P.EXPORT, _P.READ_ENVELOPES, *_HISTORY},
    "scheduler": {_P.ANCHOR, _P.EXPIRE, _P.ERASE},
    "metrics": {_P.READ_METRICS},
}

# What it takes to append each type of event. An authority's word on the clock comes with an anchor.
TO_APPEND: dict[str, Permission] = {
    "ledger.created": _P.ADMINISTER,
    "operator.enrolled": _P.ADMINISTER,
    "token.granted": _P.ADMINISTER,
    "token.revoked": _P.ADMINISTER,
    "token.confirmed": _P.ADMINISTER,
    "key.rotated": _P.ADMINISTER,
    "issuer.registered": _P.ADMINISTER,
    "issuer.retired": _P.GOVERN,
    "issuer.compromised": _P.GOVERN,
    "spec.proposed": _P.GOVERN,
    "spec.published": _P.GOVERN,
    "spec.superseded": _P.GOVERN,
    "interest.declared": _P.GOVERN,
    "task.registered": _P.REGISTER_TASKS,
    "generation.sealed": _P.REGISTER_TASKS,
    "generation.retired": _P.GOVERN,
    "heldout.scored": _P.RECORD_EVALUATIONS,
    "evaluation.recorded": _P.RECORD_EVALUATIONS,
    "evaluation.retracted": _P.REGISTER_TASKS,
    "passport.issued": _P.RECORD_PASSPORTS,
    "passport.suspended": _P.GOVERN,
    "passport.reinstated": _P.GOVERN,
    "passport.revoked": _P.GOVERN,
    "passport.expired": _P.EXPIRE,
    "passport.bound": _P.GOVERN,
    "passport.disqualified": _P.EXPIRE,
    **dict.fromkeys(FROM_FILES, _P.RECORD_EVALUATIONS),
    "attachment.stored": _P.RECORD_EVALUATIONS,
    "qualifier.registered": _P.ADMINISTER,
    "qualification.checked": _P.REGISTER_TASKS,
    "qualification.reviewed": _P.GOVERN,
    "decision.recorded": _P.RECORD_DECISIONS,
    "policy.published": _P.PUBLISH_POLICIES,
    "host.registered": _P.RECORD_DECISIONS,
    "host.rotated": _P.RECORD_DECISIONS,
    "host.shipped": _P.RECORD_DECISIONS,
    "host.reported": _P.RECORD_DECISIONS,
    "host.garbled": _P.RECORD_DECISIONS,
    "host.forked": _P.RECORD_DECISIONS,
    "host.missed": _P.EXPIRE,
    "host.retired": _P.ADMINISTER,
    "erasure.requested": _P.GOVERN,
    "erasure.approved": _P.GOVERN,
    "payload.erased": _P.ERASE,
    "attachment.erased": _P.ERASE,
    "attachment.read": _P.READ_ENVELOPES,
    "hold.placed": _P.GOVERN,
    "hold.released": _P.GOVERN,
    "finding.acknowledged": _P.GOVERN,
    "backtest.requested": _P.READ_OWN_DECISIONS,
    "webhook.added": _P.ADMINISTER,
    "webhook.removed": _P.ADMINISTER,
    "log.exported": _P.EXPORT,
    "anchor.recorded": _P.ANCHOR,
    "clock.confirmed": _P.ANCHOR,
    "clock.corrected": _P.ANCHOR,
}

_TO_READ = {
    **dict.fromkeys(["evaluation", "heldout", "generation"], _P.READ_EVALUATIONS),
    **dict.fromkeys(["spec", "task", "interest"], _P.READ_EVALUATIONS),
    **dict.fromkeys(["surgeval", "conformance", "equivalence", "shelf"], _P.READ_EVALUATIONS),
    **dict.fromkeys(["qualification", "qualifier"], _P.READ_EVALUATIONS),
    "passport": _P.READ_PASSPORTS,
    "policy": _P.READ_PASSPORTS,
}


def needed_to_read(event_type: str, *, own: bool) -> Permission:
    """What it takes to read an entry's payload. `own` says that the reader appended it."""
    noun = event_type.partition(".")[0]
    if noun in ("decision", "host", "backtest") and own:
        return _P.READ_OWN_DECISIONS
    return _TO_READ.get(noun, _P.READ_LOG)
