import copy
import json
from hashlib import sha256

import pytest

from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import DAY, NEVER, format_instant
from medledger.standards.passport import withdrawals
from medledger.standards.passport_rules import differences, envelope_id, passport_findings
from tests.support import samples
from tests.support.ledgers import ISSUER_KEY, START, a_record
from tests.support.mutations import fullest

RECORDS = [a_record(), a_record(task=samples.SKIN)]


def band(name, **more):
    return {
        "name": name,
        "stage": "optics",
        "unit": "",
        "point": 2,
        "ci_low": 1,
        "ci_high": 3,
        **more,
    }


def issued(records=RECORDS):
    return samples.passport(records, ISSUER_KEY, START, START + DAY)


def sound():
    full = fullest(PASSPORT.shape)
    envelope = full["envelope"] | {"reference_condition": "axial", "target_condition": "coronal"}
    envelope["calibration_corpus"]["conditions"] = ["axial", "coronal"]
    envelope["parameters"] = [band("blur", floor=1), band("gain")]
    envelope["envelope_id"] = envelope_id(envelope)
    graded = full["graded_artefact"] | {"model_id": "m"}
    return copy.deepcopy(issued()) | {"envelope": envelope, "graded_artefact": graded}


RULES = [
    ("expiry_utc", format_instant(START), "expiry_not_after_issue"),
    ("computed.evaluations.1.task", samples.CHEST.id, "duplicate_task"),
    ("computed.evaluations.1.spec_version", "v1.0", "spec_version_mismatch"),
    ("computed.evaluations.1.code_fingerprint", "another", "code_fingerprint_mismatch"),
    ("subject.code_fingerprint", None, "code_fingerprint_mismatch"),
    ("subject.code_fingerprint", "another", "code_fingerprint_mismatch"),
    ("subject.behaviour_version", None, "behaviour_version_split"),
    ("graded_artefact.model_id", "another", "graded_artefact_mismatch"),
    ("graded_artefact.weights_sha256", None, "graded_artefact_mismatch"),
    ("envelope.reference_condition", "sagittal", "envelope_condition_unknown"),
    ("envelope.target_condition", "sagittal", "envelope_condition_unknown"),
    ("envelope.calibration_corpus.pairing_grade", "UNPAIRED_SITE", "envelope_pairing_mismatch"),
    ("envelope.parameters.0.name", "zoom", "envelope_bands_unsorted"),
    ("envelope.parameters.0.name", "gain", "envelope_bands_unsorted"),
    ("envelope.parameters.1.ci_low", 4, "envelope_band_inverted"),
    ("envelope.parameters.0.floor", 1.5, "envelope_floor_inside_band"),
    ("envelope.off_generator.condition", "coronal", "envelope_off_generator_fitted"),
    ("envelope.envelope_id", "0" * 12, "envelope_id_mismatch"),
]


def put(document, path, value):
    *steps, last = [int(step) if step.isdigit() else step for step in path.split(".")]
    for step in steps:
        document = document[step]
    document[last] = value


@pytest.mark.parametrize(("path", "value", "code"), RULES, ids=[f"{r[2]}:{r[0]}" for r in RULES])
def test_each_rule_beyond_the_schema_is_found_alone(path, value, code):
    passport = sound()
    assert passport_findings(passport, START) == []
    put(passport, path, value)
    if code != "envelope_id_mismatch":
        passport["envelope"]["envelope_id"] = envelope_id(passport["envelope"])
    PASSPORT.check(passport)
    assert [found["code"] for found in passport_findings(passport, START)] == [code]


def test_envelope_id_leaves_out_the_seed_and_the_check_and_fills_in_the_tolerance():
    block = {"generator": "g", "seed": 1, "off_generator": None, "envelope_id": "x"}
    due = sha256(b'{"edge_tolerance":0.25,"generator":"g"}').hexdigest()[:12]
    assert envelope_id(block) == due != envelope_id(block | {"edge_tolerance": 0.3})


def test_two_fingerprints_make_the_single_one_null_and_two_behaviours_are_refused():
    records = [r | {"behaviour_version": "1.0.0", "code_fingerprint": r["task"]} for r in RECORDS]
    passport = issued(records)
    assert (passport["subject"]["code_fingerprint"], passport_findings(passport, START)) == (
        None,
        [],
    )
    with pytest.raises(InvalidError, match=r"behaviour versions: 1\.0\.0, none"):
        issued([records[0], RECORDS[1]])


def test_issuing_rounds_to_six_places_and_that_is_no_difference():
    record = a_record() | {"runtime_s": 0.1234565}
    record["dimensions"]["accuracy"]["auc"] = 0.98765449
    passport = issued([record])
    (item,) = json.loads(json.dumps(passport))["computed"]["evaluations"]
    assert (item["dimensions"]["accuracy"]["auc"], differences(passport, item, record)) == (
        0.987654,
        [],
    )


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("composite.index", 99),
        ("n_test", 5),
        ("dimensions.accuracy.balanced_accuracy", 0.999),
        ("dimensions.accuracy.ci95.0", 0.999),
        ("dimensions.accuracy.auc", 0.999),
        ("dimensions.corruption", None),
        ("dimensions.cost", {"score": 100}),
        ("limitations.train_capped", True),
    ],
)
def test_any_number_that_a_passport_changes_adds_or_hides_is_a_difference(path, value):
    passport = copy.deepcopy(issued())
    put(item := passport["computed"]["evaluations"][0], path, value)
    (difference,) = differences(passport, item, RECORDS[0])
    assert difference.startswith(path.removesuffix(".0"))


@pytest.mark.parametrize(
    ("changes", "spans"),
    [
        ([(2, "suspended"), (4, "active"), (6, "revoked")], [range(2, 4), range(6, NEVER)]),
        ([(2, "suspended"), (3, "superseded"), (9, "expired")], [range(2, NEVER)]),
        ([(3, "superseded"), (9, "expired")], []),
        ([(5, "expired")], [range(5, NEVER)]),
        ([(4, "suspended"), (5, "active"), (3, "revoked")], [range(3, NEVER)]),
    ],
)
def test_a_passport_stands_withdrawn_until_it_is_reinstated(changes, spans):
    assert withdrawals([(0, "active"), *changes], 9) == spans
