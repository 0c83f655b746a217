"""The project's own schemas against the published ones."""

import json
from itertools import chain, product

import jsonschema
import jsonschema_rs
import pytest

from medledger.schemas.catalogue import SCHEMAS
from medledger.schemas.policy import AGES, COMPARISONS
from medledger.schemas.refusals import InvalidError
from medledger.service.demo.samples import POLICY
from tests.support.ledgers import a_passport, a_record
from tests.support.mutations import fullest, mutations
from tests.support.needs import need_shared


def published(name):
    return json.loads(need_shared(f"spec/published/{name}.schema.json").read_text())


@pytest.mark.parametrize("name", ["passport-v0.1", "passport-v0.2", "envelope-v0.1"])
def test_ours_accepts_and_refuses_what_the_published_schema_does(name):
    theirs = jsonschema_rs.Draft202012Validator(published(name), validate_formats=True)
    # Built from each side, so that a member which only one of them knows shows up.
    seeds = [fullest(published(name)), fullest(SCHEMAS[name].shape)]
    assert all(map(theirs.is_valid, seeds))
    verdicts = []
    for seed in seeds:
        for change, document in mutations(seed):
            verdicts.append(theirs.is_valid(document))
            assert SCHEMAS[name].accepts(document) == verdicts[-1], change
    assert min(verdicts.count(True), verdicts.count(False)) > 100


@pytest.mark.parametrize("version", ["0.1", "0.2", "0.3"])
def test_our_policy_schemas_accept_and_refuse_what_the_published_ones_do(version):
    theirs = jsonschema_rs.Draft202012Validator(published(f"policy-v{version}"))
    ours, verdicts = SCHEMAS[f"policy-v{version}"], []
    base = POLICY | {"schema_version": f"nakedsignal-policy-{version}", "description": "d"}
    base |= {"mode": "enforce", "binding_time": "inference"}
    durations = ["P", "PT", "P1DT", "P3M", "P1W2DT3H4M5S", "p1d", "P1.5D", "P1D\n", "PT1S", "P1D1W"]
    sides = {
        "value": [..., None, True, 1, "warn", "warn:other", *durations],
        "ref": [..., "passport.a", "other.a", "passport", "passport.a\n"],
        "as": [..., "timestamp", "text"],
    }
    operators = [*COMPARISONS, *AGES, "exists", "within_envelope", "~"]
    candidates = [("none", base)]
    for op, *values in product(operators, *sides.values()):
        given = {name: v for name, v in zip(sides, values, strict=True) if v is not ...}
        when = {"all": [{"any": [{"path": "inference.x", "op": op, **given}]}]}
        candidates.append((when, base | {"rules": [{"id": "r", "when": when, "then": "allow"}]}))
    for change, document in chain(candidates, mutations(base)):
        verdicts.append(theirs.is_valid(document))
        assert ours.accepts(document) == verdicts[-1], change
    assert min(verdicts.count(True), verdicts.count(False)) > 100


def test_the_members_of_v0_2_are_unknown_to_v0_1():
    newest = fullest(published("passport-v0.2"))
    assert not SCHEMAS["passport-v0.1"].accepts(newest)
    assert SCHEMAS["passport-v0.2"].accepts(fullest(published("passport-v0.1")))


def test_the_simulated_passports_satisfy_the_published_schema():
    assert (
        list(jsonschema.Draft202012Validator(published("passport-v0.1")).iter_errors(a_passport()))
        == []
    )


@pytest.mark.parametrize("name", SCHEMAS)
def test_each_schema_is_itself_valid(name):
    assert jsonschema_rs.meta.is_valid(SCHEMAS[name].document)


def test_both_validators_agree_and_every_refusal_names_a_field():
    schema = SCHEMAS["result-record"]
    second = jsonschema.Draft202012Validator(schema.document)
    for change, record in mutations(a_record(), [None, "", 1.5, [], {}]):
        assert schema.accepts(record) == second.is_valid(record), change
        if not schema.accepts(record):
            with pytest.raises(InvalidError) as refused:
                schema.check(record)
            assert refused.value.field.startswith(change[0]), change


def test_a_refusal_that_only_the_deciding_validator_sees_still_names_its_field():
    with pytest.raises(InvalidError, match=r"^expiry_utc: .*date-time"):
        SCHEMAS["passport-v0.2"].check(a_passport() | {"expiry_utc": "next year"})
