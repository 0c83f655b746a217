"""Each score of MedEval-1 section 2, from measurements whose results were worked out by hand."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.schemas.evaluation import RESULT_RECORD
from medledger.standards.medeval.records import assess
from medledger.standards.medeval.weights import V0_1
from tests.support.results import codes, scoring
from tests.support.samples import CHEST

ACCURACY = {"score": 80, "balanced_accuracy": 0.85}  # with four classes


def assessed(classes=4, version="0.1", **dimensions):
    dimensions = {"accuracy": ACCURACY} | dimensions
    record = scoring("m", {name: raw["score"] for name, raw in dimensions.items()})
    record |= {"dimensions": dimensions, "n_classes": classes, "spec_version": version}
    RESULT_RECORD.check(record)
    return assess(record, CHEST.registration | {"n_classes": classes}, [V0_1])


def shifted(*accuracies, **more):
    return [{"name": "blur", "balanced_accuracy": share, **more} for share in accuracies]


def group(name, n, share):
    return {"name": name, "n": n, "balanced_accuracy": share}


RULES = {
    "accuracy is chance-corrected": ("accuracy", {"balanced_accuracy": 0.625}, 50),
    "below chance is zero": ("accuracy", {"balanced_accuracy": 0.1}, 0),
    "calibration is 1 - ECE / 0.20": ("calibration", {"ece": 0.051}, 74.5),
    "calibration is floored at zero": ("calibration", {"ece": 0.31}, 0),
    "uncertainty is the corrected area": ("uncertainty", {"coverage_auc": 0.925}, 90),
    "retention is of corrected skill": ("corruption", {"conditions": shifted(0.55, 0.7)}, 62.5),
    "a subsample has its own baseline": (
        "corruption",
        {"conditions": shifted(0.55), "baseline": 1},
        40,
    ),
    "each source site has its own": (
        "acquisition",
        {"conditions": shifted(0.4, baseline=0.55)},
        50,
    ),
    "retention is a mean": ("limited_data", {"mean_retention": 0.642}, 64.2),
    "a score stops at 100": ("acquisition", {"mean_retention": 1.2}, 100),
    "the worst group counts": (
        "subgroup",
        {"groups": [group("a", 20, 0.7), group("b", 90, 0.9)]},
        60,
    ),
    "groups under 20 are dropped": (
        "subgroup",
        {"groups": [group("a", 19, 0.3), group("b", 90, 0.7)]},
        60,
    ),
    "without groups, the worst class": ("subgroup", {"class_recalls": [0.9, None, 0.55]}, 40),
    "a stated worst group": ("subgroup", {"worst_group": 0.775}, 70),
}


@pytest.mark.parametrize(("name", "raw", "score"), RULES.values(), ids=RULES)
def test_a_score_is_rederived_and_a_mismatch_gives_both_numbers(name, raw, score):
    sound = assessed(**{name: raw | {"score": score}})
    assert (sound["scores"][name], name in sound["rederived"], sound["findings"]) == (
        score,
        True,
        [],
    )
    stated = abs(score - 4)
    wrong = assessed(**{name: raw | {"score": stated}})
    assert codes(wrong) == ["score_mismatch"]
    assert f"stated as {stated}, and is {float(score)}" in wrong["not_ranked_because"][0]
    assert wrong["index"] == sound["index"]


def test_the_class_count_is_the_tasks_and_not_the_records():
    record = scoring("m", 50) | {"n_classes": 2}
    record["dimensions"]["accuracy"]["balanced_accuracy"] = 0.75
    found = assess(record, CHEST.registration | {"n_classes": 6}, [V0_1])
    assert (found["scores"]["accuracy"], codes(found)) == (
        70,
        ["score_mismatch", "class_count_mismatch"],
    )


def test_a_headline_must_agree_with_the_measurements_under_it():
    raw = {"score": 90, "mean_retention": 0.9, "conditions": shifted(0.55)}
    assert "is 50.0 by its conditions" in assessed(corruption=raw)["findings"][0]["detail"]


def test_a_score_without_measurements_is_marked_as_only_stated():
    found = assessed(calibration={"score": 50, "brier": 0.2})
    assert (found["rederived"], found["stated_only"]) == (["accuracy"], ["calibration"])


def test_a_null_score_stays_null_whatever_was_measured():
    found = assessed(calibration={"score": None, "ece": 0.05})
    assert (found["scores"]["calibration"], found["coverage"]) == (None, 0.25)
    assert found["measured_not_scored"] == ["calibration"]


def test_a_model_at_chance_has_no_retention_to_rederive():
    chance = {"score": 0, "balanced_accuracy": 0.25}
    found = assessed(accuracy=chance, corruption={"score": 0, "conditions": shifted(0.25)})
    assert (found["stated_only"], found["findings"]) == (["corruption"], [])


def test_another_major_version_is_not_held_to_these_formulas():
    assert assessed(version="v1.0")["rederived"] == []


def test_retention_stands_beside_robust_skill_and_accuracy():
    found = assessed(
        corruption={"score": 62.5, "conditions": shifted(0.55, 0.7)}, limited_data={"score": 25}
    )
    assert found["robustness"] == {
        "corruption": {"retention": 62.5, "robust_skill": 50, "accuracy": 80},
        "limited_data": {"retention": 25, "robust_skill": 20, "accuracy": 80},
    }


@given(
    st.integers(2, 12),
    st.floats(0.55, 1),
    st.lists(st.floats(0, 1), min_size=1, max_size=5),
    st.floats(0, 0.3),
    st.integers(2, 6),
    st.integers(1, 4),
    st.booleans(),
)
def test_published_rounding_is_never_a_finding(k, clean, shares, ece, places, score_places, caps):
    def corrected(share):
        return max(0, (share - 1 / k) / (1 - 1 / k))

    def shown(share):
        return round(100 * min(max(share, 0), 1), score_places)

    each = [min(corrected(share) / corrected(clean), 1 if caps else 99) for share in shares]
    found = assessed(
        k,
        accuracy={"score": shown(corrected(clean)), "balanced_accuracy": round(clean, places)},
        calibration={"score": shown(1 - ece / 0.2), "ece": round(ece, places)},
        corruption={
            "score": shown(sum(each) / len(each)),
            "conditions": shifted(*(round(share, places) for share in shares)),
        },
    )
    assert (found["findings"], found["stated_only"]) == ([], [])


@pytest.mark.parametrize(("stated", "found"), [(100, []), (70, []), (85, ["score_mismatch"])])
def test_a_mean_retention_caps_each_condition_or_none(stated, found):
    conditions = [{"name": "a", "retention": 0.4}, {"name": "b", "retention": 1.6}]
    one = assessed(corruption={"score": stated, "conditions": conditions})
    assert (codes(one), one["scores"]["corruption"]) == (found, 100 if found else stated)


@pytest.mark.parametrize(
    ("raw", "code"),
    [
        ({"score": 95, "conditions": shifted(0.55, retention=0.95)}, "score_mismatch"),
        ({"score": 50, "conditions": shifted(0.55, retention=0.95)}, "score_mismatch"),
        ({"score": 95, "conditions": [*shifted(0.55), {"name": "bare"}]}, "score_mismatch"),
        (
            {"score": 50, "conditions": shifted(0.55), "robust_skill": 0.6},
            "measurements_contradict",
        ),
        ({"score": 50, "robust_skill": 0.9}, "measurements_contradict"),
    ],
)
def test_no_measurement_is_passed_over(raw, code):
    assert codes(assessed(corruption=raw)) == [code]


def test_a_reversed_interval_is_a_finding():
    assert codes(assessed(accuracy=ACCURACY | {"ci95": [0.9, 0.8]})) == ["measurements_contradict"]


def test_each_score_has_its_own_rounding():
    found = assessed(calibration={"score": 74.4, "ece": 0.051234}, limited_data={"score": 33.33333})
    assert found["findings"] == []
