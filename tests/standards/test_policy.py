"""runtime-cases.jsonl holds cases that a model labelled from the specification's text."""

import copy
import json
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.runtime import RefusalError, evaluate, validate_policy
from medledger.schemas.policy import AGES, COMPARISONS, VERDICTS
from medledger.standards.policy.evaluator import Rules
from tests.standards.naive_evaluator import naive
from tests.support.needs import ROOT

CASES = [
    json.loads(line)
    for line in Path(__file__).with_name("runtime-cases.jsonl").read_text().splitlines()
]
NOW = "2026-07-31T09:00:00Z"
OPERATORS = {"0.1": COMPARISONS, "0.2": (*COMPARISONS, *AGES, "exists")}
OPERATORS["0.3"] = (*OPERATORS["0.2"], *["within_envelope"] * 3)
SCALARS = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    0.5,
    -2,
    "",
    "a",
    "b",
    "1",
    NOW,
    "2026-07-30",
    "2026-07-31T11:00:00+02:00",
]
PATHS = [
    "inference.x",
    "inference.y",
    "inference.x.0",
    "passport.x",
    "passport.y.x",
    "passport.y.1",
]
PATHS += ["runtime.now", "runtime.signature_valid", "runtime.passport_present"]


def policy_of(*conditions, version="0.3", then="reject", **more):
    rules = [{"id": f"r{n}", "when": when, "then": then} for n, when in enumerate(conditions)]
    named = {
        "schema_version": f"nakedsignal-policy-{version}",
        "policy": "p",
        "policy_version": "1",
    }
    return (
        named | {"author": "a", "example": False, "default_action": "allow", "rules": rules} | more
    )


def leaf(path, op, value=..., **more):
    return {"path": path, "op": op, **more} | ({} if value is ... else {"value": value})


def a_value(rng):
    return rng.choice(
        [rng.choice(SCALARS)] * 4 + [rng.sample(SCALARS, 3), {"x": rng.choice(SCALARS)}]
    )


def a_condition(rng, operators, depth=2):
    if depth and rng.random() < 0.4:
        parts = [a_condition(rng, operators, depth - 1) for _ in range(rng.randrange(1, 4))]
        return rng.choice([{"all": parts}, {"any": parts[1:]}, {"not": parts[0]}])
    op, path = rng.choice(operators), rng.choice(PATHS)
    if op == "within_envelope":
        return leaf("inference.site", op, rng.choice([..., *VERDICTS]), ref="passport.envelope")
    if op not in COMPARISONS:
        return leaf(
            path, op, rng.choice([..., True, False] if op == "exists" else ["P1D", "PT33H", "P1W"])
        )
    right = {"ref": rng.choice(PATHS)} if rng.random() < 0.3 else {"value": a_value(rng)}
    return leaf(path, op, **right) | ({"as": "timestamp"} if rng.random() < 0.2 else {})


def a_case(rng, version):
    def interval():
        low = rng.randrange(-4, 12)
        return {"ci_low": low, "ci_high": low + rng.randrange(-1, 5)}

    bands = [
        {"name": n, "ci_low": 0, "ci_high": 8, "floor": rng.choice([None, 0, -3])} for n in "ab"
    ]
    fitted = {"generator_version": "1", "parameters": bands} | rng.choice(
        [{}, {"edge_tolerance": 0.5}]
    )
    site = {
        "feature_vector_version": rng.choice("1111112"),
        "features": {n: interval() for n in rng.choice(["ab"] * 5 + ["a"])},
    }
    passport = rng.choice([{"x": a_value(rng), "y": a_value(rng), "envelope": fitted}] * 9 + [None])
    envelope = rng.choice([{"x": a_value(rng), "y": a_value(rng), "site": site}] * 9 + [None])
    policy = policy_of(*[a_condition(rng, OPERATORS[version]) for _ in range(3)], version=version)
    terms = {
        "now": rng.choice([NOW] * 9 + ["soon"]),
        "signature_valid": rng.choice([None, True, False]),
    }
    return (passport, envelope, policy), terms


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_the_written_cases(case):
    terms = {"now": case["now"], "signature_valid": case["signature_valid"]}
    assert evaluate(case["passport"], case["envelope"], case["policy"], **terms) == case["expected"]
    if case["policy_valid"]:
        validate_policy(case["policy"])
    else:
        with pytest.raises(RefusalError):
            validate_policy(case["policy"])


def test_the_evaluator_agrees_with_the_naive_one():
    rng, fired = Random(1), Counter()
    for _ in range(20_000):
        documents, terms = a_case(rng, "0.3")
        decision = evaluate(*documents, **terms)
        assert (decision["rule_id"], decision["unresolved"]) == naive(*documents, **terms), (
            documents
        )
        passport, envelope, policy = documents
        named = decision["passport_id"], decision["envelope_hash"]
        assert (
            Rules(policy, passport).decide(passport, envelope, *terms.values(), *named) == decision
        )
        fired[decision["rule_id"]] += 1
    assert min(fired.values()) > 1000


@pytest.mark.parametrize("version", ["0.1", "0.2"])
def test_an_older_policy_stays_valid_and_decides_alike_when_its_version_is_raised(version):
    rng = Random(2)
    for _ in range(500):
        (passport, envelope, policy), terms = a_case(rng, version)
        raised = policy | {"schema_version": "nakedsignal-policy-0.3"}
        assert validate_policy(policy) == validate_policy(raised)
        assert evaluate(passport, envelope, policy, **terms) == evaluate(
            passport, envelope, raised, **terms
        )


def test_no_rule_that_is_called_unreachable_ever_fires():
    rng, called = Random(3), 0
    for _ in range(1500):
        (passport, envelope, policy), terms = a_case(rng, "0.2")
        warned = [
            w["detail"].split()[1]
            for w in validate_policy(policy)
            if w["code"] == "unreachable_rule"
        ]
        assert evaluate(passport, envelope, policy, **terms)["rule_id"] not in warned
        called += len(warned)
    assert called > 20


anything = st.recursive(
    st.none()
    | st.floats()
    | st.integers(-(10**400), 10**400)
    | st.text()
    | st.binary()
    | st.sets(st.integers()),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(
            st.sampled_from(["x", "y", "site", "envelope", "subject", "model_id", 1]), inner
        )
    ),
)


@given(anything, anything, st.integers(0, 50))
def test_nothing_that_a_passport_or_envelope_holds_makes_it_raise(passport, envelope, seed):
    (_, _, policy), terms = a_case(Random(seed), "0.3")
    assert evaluate(passport, envelope, policy, **terms)["action"] in ("allow", "reject")


def test_a_nan_passes_no_threshold_and_is_unresolved():
    decision = evaluate(
        None, {"x": float("nan")}, policy_of(leaf("inference.x", ">=", 0.5)), now=NOW
    )
    assert (decision["unresolved"], decision["envelope_hash"]) == (["inference.x"], None)


def test_the_largest_double_is_a_number():
    policy = policy_of(leaf("inference.x", ">", 5))
    assert evaluate(None, {"x": 1.7e308}, policy, now=NOW)["action"] == "reject"


def test_there_is_no_default_policy_and_only_the_policy_turns_on_enforcement():
    with pytest.raises(ValueError, match="no policy supplied"):
        evaluate(None, None, None, now=NOW)
    policy = policy_of({"all": []})
    assert evaluate(None, None, policy, now=NOW)["effective_action"] == "log_only"
    policy["mode"] = "enforce"  # the same object, changed: nothing stale may be remembered
    before = copy.deepcopy(policy)
    decision = evaluate(None, None, policy, now=datetime(2026, 7, 31, 9, tzinfo=UTC))
    assert (decision["effective_action"], decision["ts"], policy) == ("reject", NOW, before)


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (policy_of(version="0.4"), "schema_version: 'nakedsignal-policy-0.4' is not a known"),
        (
            policy_of(leaf("inference.x", "exists"), version="0.1"),
            "rules[0].when.op: 'exists' is not one",
        ),
        (policy_of(example=True), "author: an example's author must hold the word EXAMPLE"),
        (
            policy_of(
                {"not": leaf("passport.x", "==", ref="inference.x")}, binding_time="procurement"
            ),
            "has no inference.x",
        ),
        (policy_of({"any": [leaf("passport.x", "older_than", "P3M")]}), "for P3M write P90D"),
        (policy_of({"all": [leaf("os.environ", "==", 1)]}), "rules[0].when.all[0].path: "),
        (policy_of(leaf("inference.x", "==", 1, ref="passport.x")), "rules[0].when.value: "),
        (policy_of(leaf("inference.x", "==")), "rules[0].when.value: is required"),
        (policy_of(7), "rules[0].when: "),
    ],
)
def test_an_invalid_policy_is_refused_by_field(policy, cause):
    with pytest.raises(RefusalError) as refused:
        validate_policy(policy)
    assert cause in str(refused.value)


LOW, ABSENT = leaf("inference.x", "<", 0.5), leaf("inference.x", "exists", False)
SIGNATURE = "runtime.signature_valid"


@pytest.mark.parametrize(
    ("policy", "codes"),
    [
        (policy_of(LOW), ["fails_open"]),
        (policy_of({"any": [ABSENT, LOW]}), []),
        (policy_of({"not": leaf("inference.x", ">=", 0.5)}), []),
        (policy_of(LOW, then="allow"), []),
        (policy_of(ABSENT, LOW, leaf("inference.x", "<", 0.3)), ["unreachable_rule"]),
        (policy_of(ABSENT, LOW, leaf("inference.x", "<=", 0.5)), []),
        (policy_of(ABSENT, {"all": [ABSENT, leaf("inference.y", "==", 1)]}), ["unreachable_rule"]),
        (policy_of({"all": []}, ABSENT), ["unreachable_rule"]),
        (
            policy_of(rules=[{"id": "r", "when": w, "then": "reject"} for w in (ABSENT, LOW)]),
            ["duplicate_rule_id"],
        ),
        (
            policy_of(leaf("passport.expiry_utc", ">", ref="runtime.now"), then="allow"),
            ["date_without_as"],
        ),
        (policy_of(leaf("inference.y", ">", "2026-01-01"), then="allow"), ["date_without_as"]),
        (policy_of(leaf(SIGNATURE, "==", False)), ["null_signature_passes"]),
        (policy_of(leaf(SIGNATURE, "!=", True)), ["null_signature_passes"]),
        (policy_of({"not": leaf(SIGNATURE, "==", True)}), []),
        (policy_of(leaf(SIGNATURE, "exists", False), leaf(SIGNATURE, "==", False)), []),
    ],
)
def test_warnings(policy, codes):
    assert [warning["code"] for warning in validate_policy(policy)] == codes


def test_the_examples_are_marked_only_observe_and_draw_no_warning():
    examples = [json.loads(path.read_text()) for path in (ROOT / "examples/policies").iterdir()]
    assert len(examples) == 3
    for policy in examples:
        assert (validate_policy(policy), policy["example"]) == ([], True)
        assert policy.get("mode") != "enforce"


def test_no_text_of_a_policy_is_ever_run_as_code():
    hostile = "x')) or exit(1) #\n"
    leaf = {"path": f"inference.{hostile}", "op": "==", "value": hostile}
    assert evaluate(None, {hostile: hostile}, policy_of(leaf), now=NOW)["rule_id"] == "r0"
    with pytest.raises(ValueError, match="not an operator"):
        evaluate(None, {}, policy_of(leaf | {"op": "== 1 or exit(1) ==", "value": 1}), now=NOW)


def test_the_widest_and_deepest_valid_conditions_are_evaluated():
    leaves = [{"path": "inference.n", "op": "==", "value": n} for n in range(10_000)]
    deep = leaves[-1]
    for _ in range(29):
        deep = {"all": [deep, *[{"all": []}] * 6]}
    for when in {"any": leaves}, deep:
        validate_policy(policy := policy_of(when))
        assert evaluate(None, {"n": 9999}, policy, now=NOW)["rule_id"] == "r0"
