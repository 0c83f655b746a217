import json
from pathlib import Path

import pytest

from medledger.runtime import evaluate
from medledger.standards.policy.differences import differences
from medledger.standards.policy.explanation import explain, in_words

CASES = list(
    map(json.loads, Path(__file__).with_name("runtime-cases.jsonl").read_text().splitlines())
)
LOW = {"path": "inference.confidence", "op": "<", "value": 0.5}
OLD = {"path": "passport.expiry_utc", "op": "<=", "ref": "runtime.now", "as": "timestamp"}


def policy(*rules, **settings):
    return {
        "rules": [{"id": name, "when": when, "then": "reject"} for name, when in rules]
    } | settings


def test_an_explanation_agrees_with_the_evaluator_on_every_case():
    cases = [case for case in CASES if case["policy_valid"]]
    assert len(cases) > 60
    for case in cases:
        given = case["now"], case.get("signature_valid")
        known = {"passport": case.get("passport"), "inference": case.get("envelope")}
        due = evaluate(*known.values(), case["policy"], now=given[0], signature_valid=given[1])
        rules = explain(case["policy"], known, *given)
        assert next((rule["rule_id"] for rule in rules if rule["matches"]), None) == due["rule_id"]
        paths = [path for rule in rules for step in rule["steps"] for path in step["unresolved"]]
        assert list(dict.fromkeys(paths)) == due["unresolved"]


@pytest.mark.parametrize(
    ("when", "matches"),
    [
        ({"any": [LOW, OLD]}, True),
        ({"all": [LOW, OLD]}, None),
        ({"all": [LOW, {"not": OLD}]}, False),
        ({"not": LOW}, None),
    ],
)
def test_what_rests_on_a_lost_envelope_is_not_known_and_the_rest_is(when, matches):
    known = {"passport": {"expiry_utc": "2020-01-01"}}
    assert explain(policy(("r", when)), known, "2026-01-01", True)[0]["matches"] is matches


def test_a_condition_in_words_keeps_its_grouping():
    assert in_words({"all": [{"any": [LOW, {"not": OLD}]}, {"any": []}]}) == (
        "(inference.confidence is below 0.5 or (not (passport.expiry_utc is not after"
        " runtime.now)))"
        " and (never)"
    )


def test_differences_name_what_was_added_removed_changed_and_moved():
    before = policy(("a", LOW), ("b", LOW), ("c", LOW), ("gone", OLD))
    after = policy(
        ("new", OLD), ("c", LOW), ("a", LOW | {"value": 0.6}), ("b", LOW), mode="enforce"
    )
    assert [tuple(one.values())[:3] for one in differences(before, after)] == [
        (None, "mode", "changed"),
        ("new", "rule", "added"),
        ("c", "place", "moved"),
        ("a", "when", "changed"),
        ("gone", "rule", "removed"),
    ]
    assert list(differences(before, before | {"mode": "log_only"})) == []
    one, true = (policy(("a", LOW | {"op": "==", "value": value})) for value in (1, True))
    assert len(list(differences(one, true))) == 1
