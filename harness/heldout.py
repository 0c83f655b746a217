"""An attempt at a sealed set, as counts. The set is parsed only once its digest has matched."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

from medledger.harness import datasets, predictions
from medledger.harness.conditions import CLEAN
from medledger.harness.datasets import Dataset, Split
from medledger.harness.metrics import Outcomes
from medledger.harness.tables import Table, read_table
from medledger.harness.tasks import label_column
from medledger.ledger.clock import Clock
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_instant
from medledger.standards.medeval.heldout import score_micro


def class_counts(path: Path, task: Document) -> list[int]:
    counts = Counter(predictions.read_truth(path, task).cases.labels.tolist())
    return [counts[label] for label in range(task["n_classes"])]


def open_sealed(path: Path, generation: Document, task: Document) -> Table:
    table = read_table(path, label_column(task), "label", digest=generation["sha256"])
    if task["n_classes"] != generation["n_classes"]:
        table.refuse(f"is sealed with {generation['n_classes']} classes, not {task['n_classes']}")
    return table


def score_table(sealed: Table, task: Document, path: Path) -> Document:
    truth, table = predictions.truth_of(sealed, task), predictions.read_predictions(path)
    return _counts(predictions.joined(table, truth, task["n_classes"])[CLEAN])


def score_model(sealed: Table, task: Document, reference: str, seed: int) -> Document:
    from medledger.harness.sweep import apart

    data = datasets.load(task)
    cases = datasets.test_cases(sealed, task, data.test)
    datasets.require_unseen(sealed, cases, data)
    return apart(partial(_fit_and_count, data, cases, task["n_classes"], seed), reference)


def attempt(generation: Document, model_id: str, counts: Document) -> Document:
    named = {"generation": generation["generation"], "generation_sha256": generation["sha256"]}
    return named | {"model_id": model_id, **counts, "timestamp": format_instant(Clock().now())}


def _fit_and_count(data: Dataset, cases: Split, classes: int, seed: int, model: Any) -> Document:
    from medledger.harness.adapters import maker_of
    from medledger.harness.fitting import Finished

    return _counts(Finished(maker_of(model), data.train, data.val, classes, seed).on(cases))


def _counts(outcomes: Outcomes) -> Document:
    correct, total = outcomes.correct.tolist(), outcomes.total.tolist()
    score = score_micro(correct, total, outcomes.classes)
    return {"correct": correct, "total": total, "score_micro": score}
