import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.standards.medeval.records import assess
from medledger.standards.medeval.weights import V0_1, Weighting, composite
from tests.support.ledgers import a_record
from tests.support.results import NINE, failure, scoring
from tests.support.samples import CHEST


def record_with(scores, index, coverage, **more):
    scored = [name for name, score in scores.items() if score is not None]
    return a_record() | {
        "dimensions": {name: {"score": score} for name, score in scores.items()},
        "composite": {"index": index, "coverage": coverage, "dimensions_scored": scored},
        **more,
    }


def assessed(record, published=(V0_1,), **task):
    return assess(record, CHEST.registration | task, published)


def codes(record, *published, **task):
    return [found["code"] for found in assessed(record, *published, **task)["findings"]]


def test_the_index_is_the_weighted_mean_of_all_seven():
    scores = {"accuracy": 80, "acquisition": 70, "calibration": 60, "corruption": 50}
    scores |= {"limited_data": 40, "subgroup": 30, "uncertainty": 20}
    # 20 + 14 + 9 + 7.5 + 4 + 3 + 1
    assert composite(scores, V0_1.weights) == (58.5, 1.0)


def test_a_null_score_is_left_out_and_is_never_a_zero():
    derived = assessed(record_with({"accuracy": 80, "calibration": 40, "subgroup": None}, 65, 0.4))
    assert (derived["index"], derived["coverage"], derived["findings"]) == (65.0, 0.4, [])


def test_a_zero_score_counts():
    assert composite({"accuracy": 80, "calibration": 0}, V0_1.weights) == (50.0, 0.4)


def test_a_mismatch_gives_both_numbers():
    findings = assessed(record_with({"accuracy": 80}, 85, 1))["findings"]
    assert [found["detail"] for found in findings] == [
        "the index is stated as 85, and is 80.0",
        "the coverage is stated as 1, and is 0.25",
    ]


@given(
    st.dictionaries(st.sampled_from([*V0_1.weights]), st.floats(0, 100), min_size=1),
    st.integers(1, 6),
    st.integers(1, 6),
)
def test_published_rounding_is_no_finding_but_a_fifth_of_a_point_is(scores, places, index_places):
    weights = V0_1.weights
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
        ({"limitations": None}, "the compute constraints are not stated"),
        ({"error": "crashed"}, "failed: crashed"),
    ],
)
def test_a_result_that_omits_its_terms_is_not_ranked(changes, bar):
    assert assessed(a_record())["not_ranked_because"] == []
    assert assessed(a_record() | changes)["not_ranked_because"] == [bar]


def test_a_result_is_not_ranked_until_its_task_is_registered():
    assert assess(a_record(), None, [V0_1])["not_ranked_because"] == ["its task is not registered"]


def test_a_result_without_accuracy_is_not_ranked_on_its_retention():
    found = assessed(scoring("m", {"corruption": 99}))
    assert found["not_ranked_because"] == ["accuracy was not scored"]


def test_a_failure_has_no_number_not_even_a_zero():
    for record in failure("m"), a_record() | {"error": "crashed"}:
        found = assessed(record)
        assert (found["index"], found["coverage"], any(found["scores"].values())) == (
            None,
            None,
            False,
        )


@pytest.mark.parametrize(
    ("task", "code"),
    [
        ({"split_origin": "official"}, "split_mismatch"),
        ({"contamination_status": "at-risk"}, "contamination_understated"),
        ({"n_classes": 8}, "class_count_mismatch"),
        ({"access": "restricted"}, "attestation_invalid"),
    ],
)
def test_a_result_is_held_to_its_task(task, code):
    assert codes(scoring("m", 70), **task) == [code]


def test_the_weighting_is_the_one_that_reproduces_the_index_and_is_never_guessed():
    both = [V0_1, Weighting("nine", "0.1", NINE)]
    scores = {"accuracy": 90, "limited_data": 10}
    assert assessed(scoring("m", scores), both)["weighting"] == V0_1.name
    assert assessed(scoring("m", scores, weights=NINE), both)["weighting"] == "nine"
    assert assessed(scoring("m", 70, weights=NINE), both)["weighting"] == "nine"  # by its coverage
    neither = assessed(scoring("m", scores, weights={"accuracy": 1, "limited_data": 1}), both)
    assert (neither["weighting"], neither["index"]) == (None, None)
    assert all(part in neither["findings"][0]["detail"] for part in ("50", "67.14", "68.66"))
    twins = [V0_1, Weighting("twin", "0.1", {"accuracy": 0.25, "cost": 0.75})]
    assert codes(scoring("m", 70), twins) == ["weighting_ambiguous"]
    assert assessed(scoring("m", 70, weighting="twin"), twins)["weighting"] == "twin"
