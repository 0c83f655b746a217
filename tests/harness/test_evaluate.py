import os
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OutputCodeClassifier
from sklearn.svm import SVC

from medledger.harness import datasets, evaluation, records
from medledger.harness.tasks import read_task
from medledger.schemas.refusals import InvalidError
from medledger.service.demo import evaluations
from medledger.standards.medeval.records import assess
from medledger.standards.medeval.tasks import check_aggregates_only
from medledger.standards.medeval.weights import V0_1
from tests.support.needs import ROOT
from tests.support.scoring import board, task_file, write

MODELS = """
import os
from sklearn.linear_model import LogisticRegression as good

class Raises:
    def fit(self, *data):
        print("epoch 1")
        raise MemoryError("no room")
    predict_proba = describe = fit

class Dies(Raises):
    def fit(self, *data):
        os._exit(9)
"""


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def table(name, cases=400, flipped=False, split=None, named="c"):
    """Feature `a` tells the class, and `b` tells the case."""
    rows = [[f"{named}{n}", n % 2, (n % 2 - 0.5) * (-1) ** flipped, n / 1e4] for n in range(cases)]
    rows = [[*row, split(n)] for n, row in enumerate(rows)] if split else rows
    return write(name, ["Case ID", "Label", "a", "b", *["split"] * bool(split)], *rows)


def run(file, model=LogisticRegression, seed=0, cap=None):
    task = read_task(Path(file))
    data = datasets.load(task)
    artefact = {"adapter_shape": "test", "arch": None, "predictions_sha256": None}
    head = records.manifest(task, "m", seed, artefact) | {"n_test": len(data.test.cases)}
    record = evaluation.evaluate(task, data, model, head, cap)
    assert assess(record, task, [V0_1])["findings"] == []
    return record


def images(name="images.npz", sizes=(90, 30, 60)):
    rng, arrays = np.random.default_rng(0), {}
    for split, size in zip(("train", "val", "test"), sizes, strict=True):
        labels = np.arange(size)[:, None] % 3
        pixels = rng.integers(140, size=(size, 6, 6, 3)) + 40 * np.eye(3)[labels][:, None]
        arrays |= {f"{split}_images": pixels.astype("u1"), f"{split}_labels": labels.astype("u1")}
    np.savez_compressed(name, **arrays)
    return task_file("images", 3, {"file": name}, split_origin="official")


def spy(calls):
    class Spy:
        def fit(self, x_train, y_train, x_val, y_val, n_classes):
            calls.append((set(x_train[:, 1]), np.bincount(y_train), set(x_val[:, 1])))
            x_train[:], y_train[:] = 0, 0

        def predict_proba(self, x):
            said, x[:] = np.eye(2)[(x[:, 0] > 0).astype(int)], 0
            return said

        def describe(self):
            return {"family": "spy", "epochs": 3}

    return Spy


def test_no_fit_sees_a_test_case_and_official_splits_stay():
    file = table("t.csv", split=lambda n: ["Train", "train", "validation", "test"][n // 100])
    calls = []
    record = run(task_file("t", data={"file": file}, split_origin="official"), spy(calls), cap=120)
    assert [counts.tolist() for _, counts, _ in calls] == [[60, 60], [5, 5], [20, 20], [60, 60]]
    assert [len(val) for *_, val in calls] == [100, 10, 40, 100]
    assert all(max(train) < 0.02 <= min(val) and max(val) < 0.03 for train, _, val in calls)
    assert (record["n_train"], record["n_test"], record["composite"]["index"]) == (120, 100, 100)
    limits = record["limitations"]
    assert (limits["train_capped"], limits["n_train_available"]) == (True, 200)
    assert (record["family"], record["training_recipe"]) == ("spy", {"epochs": 3})


def test_a_minted_split_is_stratified_and_follows_its_tasks_seed():
    def minted(**data):
        return datasets.load(read_task(Path(task_file("t", data={"file": table("t.csv"), **data}))))

    one, other = minted(), minted(split_seed=1)
    parts = [split.cases for split in (one.train, one.val, one.test)]
    assert [np.bincount(part.labels).tolist() for part in parts] == [[120] * 2, [40] * 2, [40] * 2]
    assert len({case for part in parts for case in part.ids}) == 400
    assert set(one.test.cases.ids) == set(minted().test.cases.ids) != set(other.test.cases.ids)
    assert other.origin == "minted: stratified 60/20/20 with seed 1"
    with pytest.raises(InvalidError, match="has no splits"):
        run(task_file("t", data={"file": "t.csv"}, split_origin="official"))


def test_images_get_all_seven_dimensions_and_one_manifest_gives_one_record(monkeypatch):
    monkeypatch.setattr(evaluation, "MOST_PERTURBED", 30)
    model, varying = RandomForestClassifier(5), {"timestamp": 0, "runtime_s": 0}
    first, again, other = (run(images(), model, seed) | varying for seed in (1, 1, 2))
    assert first == again
    assert first["dimensions"] != other["dimensions"]
    counts = [len(first["dimensions"][n]["conditions"]) for n in ("acquisition", "corruption")]
    assert (counts, first["protocol"], first["composite"]["coverage"]) == ([15, 21], "C", 1)
    assert "perturbations are of 30 test cases" in first["limitations"]["notes"]


def test_protocol_a_pairs_cases_by_id():
    same = Path(table("same.csv")).read_text().splitlines()
    Path("same.csv").write_text("\n".join(same[:1] + same[:0:-1]))
    paired = {"north": "same.csv", "south": table("south.csv", flipped=True)}
    record = run(task_file("t", data={"file": table("t.csv"), "paired": paired}))
    found = record["dimensions"]["acquisition"]
    assert (record["protocol"], found["score"], found["robust_skill"]) == ("A", 50, 0.5)
    assert [one["kappa"] for one in found["conditions"]] == [1, -1]
    table("south.csv", cases=100)
    with pytest.raises(InvalidError, match=r"south\.csv: lacks"):
        run("t.json")


def test_protocol_b_is_the_mean_off_the_diagonal():
    transfer = {
        "like": table("like.csv", 200, named="d"),
        "unlike": table("unlike.csv", flipped=True),
    }
    record = run(task_file("t", data={"file": table("t.csv"), "transfer": transfer}))
    found = record["dimensions"]["acquisition"]
    kept = [one["name"] for one in found["conditions"] if one["balanced_accuracy"] == 1]
    assert (record["protocol"], kept) == ("B", ["t to like", "like to t"])
    assert found["score"] == pytest.approx(100 / 3)
    table("like.csv", 200)
    with pytest.raises(InvalidError, match="both fitted and tested"):
        run("t.json")


def test_neither_a_refit_nor_what_fit_returns_stands_in_for_the_finished_model():
    class Shared(spy([])):
        inner = LogisticRegression()

        def fit(self, x_train, y_train, *_):
            return self.inner.fit(-x_train, y_train if len(y_train) > 200 else 1 - y_train)

        def predict_proba(self, x):
            return self.inner.predict_proba(-x)

    record = run(task_file("t", data={"file": table("t.csv"), "paired": {"b": "t.csv"}}), Shared)
    scores = [record["dimensions"][n]["score"] for n in ("accuracy", "acquisition", "limited_data")]
    assert scores == [100, 100, 0]
    check_aggregates_only(record)


def test_data_that_would_mislead_is_refused():
    with pytest.raises(InvalidError, match="no column outcome to ignore"):
        run(task_file("t", data={"file": table("t.csv"), "ignore": ["outcome"]}))
    np.savez("t.npz", images=np.zeros((10, 3, 8, 8)), labels=np.arange(10) % 2)
    with pytest.raises(InvalidError, match="channels last"):
        run(task_file("t", data={"file": "t.npz"}))


def test_a_wide_table_is_read():
    rows = [[n % 2, *[0.1234567890123456] * 8000] for n in range(10)]
    file = write("t.csv", ["label", *(f"gene{n}" for n in range(8000))], *rows)
    data = datasets.load(read_task(Path(task_file("t", data={"file": file}))))
    assert data.test.inputs.shape == (2, 8000)


@pytest.mark.parametrize(
    ("model", "source"),
    [(SVC, "decision_function"), (OutputCodeClassifier(SVC(), code_size=9), "predict")],
)
def test_a_classifier_without_probabilities_is_scored_and_says_so(model, source):
    record = run(task_file("t", 3, {"file": table("t.csv")}), model)
    assert record["dimensions"]["accuracy"]["score"] == 100
    assert record["training_recipe"]["probabilities_from"] == source


@pytest.mark.parametrize(
    ("answer", "said"),
    [(lambda n: np.ones((n, 2)), "sum to 2"), (lambda n: np.eye(2), "2 rows for 80 cases")],
)
def test_an_answer_that_breaks_the_contract_is_a_failure(answer, said):
    broken = type("Broken", (spy([]),), {"predict_proba": lambda _, x: answer(len(x))})
    assert said in run(task_file("t", data={"file": table("t.csv")}), broken)["error"]


def test_a_crash_is_recorded_and_the_sweep_goes_on(cli):
    cli("init")
    Path("mine.py").write_text(MODELS)
    task = task_file("t", data={"file": table("t.csv")})
    models = [f"--model=mine.py:{name}" for name in ("Dies", "Raises", "good")]
    Path("ends-early.py").write_text("raise SystemExit(0)")
    ran = cli("evaluate", task, "--model=ends-early.py:x", *models, "--record", "--json")
    assert len(ran.json["results"]) == 4
    rows = board(cli, "t")
    assert (rows["good"]["rank"], rows["Raises"]["index"]) == (1, None)
    assert rows["Raises"]["error"] == "fit on 240 cases: MemoryError"
    assert rows["x"]["error"] == "import: SystemExit"
    assert "process died" in rows["Dies"]["error"]
    assert "cannot be loaded" in cli("evaluate", task, "--model=mine.py:typo", status=1).err
    assert len(list(Path("results").iterdir())) == 4
    cli("heldout", "seal", "seen", "--file", "t.csv", "--classes", 2, "--class-counts", "200,200")
    refused = cli("heldout", "score", "seen", "t.csv", "--task", task, models[2], status=1)
    assert "both fitted and tested on 240 cases" in refused.err
    sealing = "--file", table("s.csv", 10, named="s"), "--classes", 2, "--class-counts", "5,5"
    cli("heldout", "seal", "g", *sealing)
    answer = cli("heldout", "score", "g", "s.csv", "--task", task, models[2], "--json").json
    assert (answer["correct"], answer["score_micro"]) == ([5, 5], 100_000_000)


def test_restricted_data_is_never_opened(cli):
    os.mkfifo("never.csv")  # opening it would block
    cli("init")
    key = cli("issuer", "keygen", "key", "--json").json["public_key_b64"]
    held = {"access": "restricted", "holder": "a hospital", "holder_key_b64": key}
    cli("import", task_file("known", **held))
    for task in (
        task_file("marked", data={"file": "never.csv"}, **held),
        task_file("known", data={"file": "never.csv"}),
    ):
        for command in ["evaluate", task, "--model=a:b"], ["score", "never.csv", "--task", task]:
            assert "restricted-use" in cli(*command, status=1).err


def test_the_demos_results_are_what_the_harness_gives_today(cli, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/evaluation")
    import models
    import tasks

    for write_task in tasks.breast_cancer, tasks.diabetes, tasks.digits:
        write_task(Path())
    committed = evaluations.runs("logistic")
    assert len(committed) == 3
    for record in committed:
        again = run(f"{record['task']}.json", models.logistic)
        assert again["behaviour_version"] == record["behaviour_version"]
        # Another BLAS may flip a borderline case.
        assert again["composite"]["index"] == pytest.approx(record["composite"]["index"], abs=0.5)
