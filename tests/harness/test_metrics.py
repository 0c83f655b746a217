import numpy as np
import pytest
from sklearn import metrics as theirs
from sklearn.calibration import calibration_curve

from medledger.harness import measuring, metrics
from medledger.harness.conditions import CORRUPTIONS, REACQUISITIONS, Condition, all_of
from medledger.harness.metrics import Outcomes
from medledger.harness.perturbations import perturb

pytestmark = pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")


def drawn(seed, classes=4, present=4, cases=300, ties=False):
    rng = np.random.default_rng(seed)
    labels = rng.integers(present, size=cases)
    weights = rng.random((cases, classes)) + 0.5 * np.eye(classes)[labels]
    weights = np.ceil(weights * 2) if ties else weights**4
    return Outcomes(labels, weights / weights.sum(axis=1, keepdims=True))


def binary(confidences, is_right):
    given = np.array(confidences, float)
    return Outcomes(np.array(is_right, int), np.c_[1 - given, given])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("classes", "present"), [(2, 2), (4, 4), (5, 3)])
def test_each_metric_is_scikit_learns(seed, ties, classes, present):
    ours, other = (drawn(n, classes, present, ties=ties) for n in (seed, 9))
    y, p, said = ours.labels, ours.probabilities, ours.probabilities.argmax(axis=1)
    auc = np.mean([theirs.roc_auc_score(y == one, p[:, one]) for one in range(present)])
    right, sure = calibration_curve(said == y, p.max(axis=1), n_bins=15)
    sizes = np.unique(np.linspace(0, 1, 16)[1:-1].searchsorted(p.max(axis=1)), return_counts=True)
    assert [
        ours.accuracy,
        ours.balanced_accuracy,
        metrics.macro_auc(ours),
        metrics.brier(ours),
        metrics.kappa(ours, other),
        metrics.calibration_error(ours),
    ] == pytest.approx(
        [
            theirs.accuracy_score(y, said),
            theirs.balanced_accuracy_score(y, said),
            auc,
            theirs.brier_score_loss(y, p, labels=range(classes), scale_by_half=False),
            theirs.cohen_kappa_score(said, other.predicted),
            np.average(abs(right - sure), weights=sizes[1]),
        ]
    )


def test_the_interval_is_that_of_resampling_the_cases():
    ours, rng = drawn(1, cases=1000), np.random.default_rng(0)
    resamples = [rng.integers(1000, size=1000) for _ in range(2000)]
    plain = [Outcomes(ours.labels[r], ours.probabilities[r]).balanced_accuracy for r in resamples]
    mean = np.mean([metrics.bootstrap_interval(ours, seed) for seed in range(20)], axis=0)
    assert mean == pytest.approx(np.percentile(plain, [2.5, 97.5]), abs=0.003)


def test_a_bin_holds_its_upper_edge():
    # 0.6 is alone in its bin, and 0.61 and 0.65 share the next: (0.4 + |1.26 - 1|) / 3.
    assert metrics.calibration_error(binary([0.6, 0.61, 0.65], [1, 1, 0])) == pytest.approx(0.22)


def test_the_coverage_curve_of_a_worked_example():
    curve = metrics.selective_accuracies(binary([0.9, 0.8, 0.7, 0.6], [1, 1, 0, 1]))
    assert curve == pytest.approx([1] * 10 + [2 / 3] * 5 + [3 / 4] * 5)
    assert metrics.coverage_area(curve) == pytest.approx((10 + 10 / 3 + 15 / 4 - 7 / 8) / 19)


def test_equally_confident_cases_gain_nothing_from_their_order():
    for order in [1, 1, 0, 0], [0, 0, 1, 1]:
        assert metrics.selective_accuracies(binary([0.8] * 4, order)) == pytest.approx([0.5] * 20)


@pytest.mark.parametrize("classes", [2, 3, 6, 7])
def test_a_model_at_chance_scores_nothing_and_retains_nothing(classes):
    flat = Outcomes(
        np.arange(60 * classes) % classes, np.full((60 * classes, classes), 1 / classes)
    )
    found = measuring.clean_dimensions(flat, {}, 0)
    scores = [found[name]["score"] for name in ("accuracy", "subgroup", "uncertainty")]
    assert (scores, found["accuracy"]["auc"]) == (pytest.approx([0, 0, 0], abs=1e-4), 0.5)
    same = [measuring.shifted(Condition("site:b"), flat, flat)]
    kept = measuring.retention("acquisition", same, classes)
    assert (kept["score"], kept["robust_skill"], kept["conditions"][0]["kappa"]) == (None, 0, None)


def test_chance_is_that_of_the_declared_classes():
    found = measuring.clean_dimensions(Outcomes(np.array([0, 1]), np.eye(4)[[0, 0]]), {}, 0)
    assert found["accuracy"]["score"] == pytest.approx(100 / 3)
    assert found["subgroup"]["class_recalls"] == [1, 0, None, None]
    assert metrics.macro_auc(Outcomes(np.array([0, 0]), np.eye(2))) is None


def test_a_group_counts_from_twenty_cases():
    groups = np.array(["a"] * 20 + ["b"] * 20 + ["few"] * 19 + [""] * 30, object)
    is_right = [1] * 20 + [1] * 15 + [0] * 5 + [0] * 49
    outcomes = Outcomes(np.zeros(89, int), np.eye(2)[1 - np.array(is_right)])
    found = measuring.clean_dimensions(outcomes, {"sex": groups}, 0)["subgroup"]
    assert [group["name"] for group in found["groups"]] == ["sex=a", "sex=b"]
    assert (found["score"], found["gap"], found["groups_dropped"]) == (50, 0.25, 1)


@pytest.mark.parametrize("shape", [(8, 8), (28, 28), (28, 20, 3), (12, 12, 12)])
def test_each_severity_changes_an_image_more_and_alike_each_time(shape):
    grid = np.indices(shape).sum(axis=0)
    images = np.stack([(1 + np.sin(grid / n)) / 2 for n in (2, 3, 5)]).astype(np.float32)
    for name in CORRUPTIONS | REACQUISITIONS:
        changed = [perturb(images, one, 0) for one in all_of([name])]
        mild, middling, severe = (np.abs(one - images).mean() for one in changed)
        assert 0 < mild < middling < severe, name
        assert all(one.min() >= 0 and one.max() <= 1 for one in changed)
        assert np.array_equal(changed[2], perturb(images, Condition(name, 3), 0))


@pytest.mark.parametrize("name", ["defocus_blur", "pixelation", "resolution", "field_of_view"])
def test_a_spatial_change_mixes_neither_colours_nor_images(name):
    flat = np.random.default_rng(0).random((4, 1, 1, 3), np.float32) * np.ones((1, 9, 9, 1))
    assert perturb(flat, Condition(name, 3), 0) == pytest.approx(flat, abs=1e-6)
