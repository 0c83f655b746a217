"""A model that stays with its vendor: the cases to answer, and the score of the answers."""

from pathlib import Path

from medledger.harness import datasets, predictions
from medledger.harness.tasks import require_test_set
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError


def case_ids(task: Document, split: str, labels: Path | None) -> list[str]:
    """Sorted, since a file's own order may be by label."""
    if labels and split != "test":
        raise InvalidError("gives only test cases", field="--labels")
    if labels:
        cases = predictions.read_truth(labels, task).cases
    elif "data" not in task:
        reason = "names no data: give a task file that does, or --labels"
        raise InvalidError(reason, field=task["task"])
    else:
        data = datasets.load(task)
        require_test_set(task, data.test.cases.digest)
        cases = getattr(data, split).cases
    return sorted(cases.ids.tolist(), key=lambda case: (len(case), case))


def score(path: Path, task: Document, model_id: str, labels: Path | None, seed: int) -> Document:
    """Against `labels`, or else the task's test split, or else the table's own."""
    truth = None
    if "data" in task:
        data = datasets.load(task)
        truth = predictions.Truth(data.test.cases, data.sha256)
        test_set = require_test_set(task, truth.cases.digest)
        task = task | {"test_set_sha256": test_set, "split_origin": data.origin}
    truth = predictions.read_truth(labels, task) if labels else truth
    return predictions.score(path, task, model_id, truth, seed)
