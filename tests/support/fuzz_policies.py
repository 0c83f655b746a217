"""A fuzz target for policies. One that is valid decides any case, and all its readers agree."""

import json

from medledger.schemas.canonical import canonical_json, parse_json
from medledger.schemas.decision import DECISION
from medledger.schemas.refusals import RefusalError
from medledger.service.demo import samples
from medledger.standards.policy.evaluator import Rules, evaluate
from medledger.standards.policy.explanation import explain, in_words
from medledger.standards.policy.validation import validate_policy
from tests.support.fuzz_mutator import Target

_NOW = "2026-07-31T09:00:00Z"
_BAND = {"name": "a", "ci_low": 0, "ci_high": 8, "floor": -3}
_SITE = {"feature_vector_version": "1", "features": {"a": {"ci_low": 1, "ci_high": 9.5}}}
_CASE = {
    "passport": {
        "subject": {"model_id": "m"},
        "issued_utc": "2026-07-01T00:00:00Z",
        "expiry_utc": "2026-12-01",
        "uses": ["adult", 1, {"x": None}],
        "floor": 0.5,
        "bands": {"generator_version": "1", "edge_tolerance": 0.25, "parameters": [_BAND]},
    },
    "inference": {"confidence": 0.8, "ood_score": 0.1, "group": "adult", "site": _SITE, "ts": _NOW},
}
_LEAVES = [
    {"path": "inference.confidence", "op": "<", "ref": "passport.floor"},
    {"path": "inference.group", "op": "not_in", "ref": "passport.uses"},
    {"path": "passport.uses.2", "op": "!=", "value": {"x": None}},
    {"path": "passport.expiry_utc", "op": "<=", "ref": "runtime.now", "as": "timestamp"},
    {"path": "inference.ts", "op": "in", "value": ["2026-01-01"], "as": "timestamp"},
    {"path": "passport.issued_utc", "op": "older_than", "value": "P12WT1H"},
    {"not": {"all": [{"path": "inference.ts", "op": "newer_than", "value": "PT5M"}]}},
    {"any": [{"path": "runtime.signature_valid", "op": "==", "value": False}]},
    {"path": "inference.site", "op": "within_envelope", "ref": "passport.bands", "value": "warn"},
]
_EVERY_OPERATOR = samples.POLICY | {
    "rules": [{"id": f"r{n}", "when": when, "then": "reject"} for n, when in enumerate(_LEAVES)]
}


def policies(*_):
    seeds = {"policy": _EVERY_OPERATOR, "another policy": samples.REVISED_POLICY, "case": _CASE}

    def accepts(name, data):
        try:
            given = parse_json(data)
            policy, case = (_EVERY_OPERATOR, given) if name == "case" else (given, _CASE)
            canonical_json(validate_policy(policy))
        except RefusalError:
            return False
        if not isinstance(case, dict):
            return False
        passport, envelope = case.get("passport"), case.get("inference")
        decision = evaluate(passport, envelope, policy, now=_NOW, signature_valid=True)
        named = decision["passport_id"], decision["envelope_hash"]
        if isinstance(passport, dict):
            assert (
                Rules(policy, passport).decide(passport, envelope, _NOW, True, *named) == decision
            )
        assert name == "case" or DECISION.accepts(decision)
        assert all(in_words(rule["when"]) for rule in policy["rules"])
        rules = explain(policy, {"passport": passport, "inference": envelope}, _NOW, True)
        assert next((r["rule_id"] for r in rules if r["matches"]), None) == decision["rule_id"]
        return True

    return Target({name: json.dumps(one).encode() for name, one in seeds.items()}, accepts)
