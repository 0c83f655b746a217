import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.standards import medeval
from tests.support.ledgers import a_record


def record_with(scores, index, coverage, **more):
    scored = [name for name, score in scores.items() if score is not None]
    return a_record() | {
        "dimensions": {name: {"score": score} for name, score in scores.items()},
        "composite": {"index": index, "coverage": coverage, "dimensions_scored": scored},
        **more,
    }


def codes(record):
    return [found["code"] for found in medeval.derive(record).findings]


def test_the_index_is_the_weighted_mean_of_all_seven():
    scores = {"accuracy": 80, "acquisition": 70, "calibration": 60, "corruption": 50}
    scores |= {"limited_data": 40, "subgroup": 30, "uncertainty": 20}
    # 20 + 14 + 9 + 7.5 + 4 + 3 + 1
    assert medeval.composite(scores, medeval.V0_1) == (58.5, 1.0)


def test_a_null_score_is_left_out_and_is_never_a_zero():
    derived = medeval.derive(
        record_with({"accuracy": 80, "calibration": 40, "subgroup": None}, 65, 0.4)
    )
    assert (derived.index, derived.coverage, derived.findings) == (65.0, 0.4, [])


def test_a_zero_score_counts():
    assert medeval.composite({"accuracy": 80, "calibration": 0}, medeval.V0_1) == (50.0, 0.4)


def test_a_mismatch_gives_both_numbers():
    findings = medeval.derive(record_with({"accuracy": 80}, 85, 1)).findings
    assert [found["detail"] for found in findings] == [
        "the index is stated as 85, and is 80.0",
        "the coverage is stated as 1, and is 0.25",
    ]


@given(
    st.dictionaries(st.sampled_from([*medeval.V0_1.weights]), st.floats(0, 100), min_size=1),
    st.integers(1, 6),
    st.integers(1, 6),
)
def test_published_rounding_is_no_finding_but_a_fifth_of_a_point_is(scores, places, index_places):
    weights = medeval.V0_1.weights
    coverage = sum(weights[name] for name in scores)
    index = sum(weights[name] * score for name, score in scores.items()) / coverage
    shown = {name: round(score, places) for name, score in scores.items()}
    assert codes(record_with(shown, round(index, index_places), round(coverage, 2))) == []
    raised = round(index + 0.21, index_places)
    assert codes(record_with(shown, raised, round(coverage, 2))) == ["index_mismatch"]


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        (record_with({"accuracy": 180}, 180, 0.25), ["score_out_of_range"]),
        (record_with({"accuracy": 80, "cost": 9}, 80, 0.25), ["dimension_unweighted"]),
        (record_with({"accuracy": 80, "cost": None}, 80, 0.25), []),
        (record_with({"accuracy": 80}, None, 0.25), ["index_mismatch"]),
        (record_with({"accuracy": None}, 0, 0), ["index_mismatch"]),
        (record_with({"accuracy": None}, None, None), []),
        (
            record_with({"accuracy": 80}, 80, 0.25, spec_version="MedEval-1 v1.0"),
            ["weighting_unknown"],
        ),
        (record_with({"accuracy": 80}, 80, 0.25, spec_version="0.1"), []),
    ],
)
def test_findings(record, expected):
    assert codes(record) == expected


@pytest.mark.parametrize(
    ("changes", "bar"),
    [
        ({"protocol": None}, "the cross-site protocol is not stated"),
        ({"contamination_status": None}, "the contamination status is not stated"),
        ({"error": "crashed"}, "failed: crashed"),
    ],
)
def test_a_result_that_omits_its_terms_is_not_ranked(changes, bar):
    assert medeval.bars_to_ranking(a_record(), 70, []) == []
    assert medeval.bars_to_ranking(a_record() | changes, 70, []) == [bar]
