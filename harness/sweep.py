"""Running users' models, each in a process of its own, so that no crash ends the others' runs."""

import multiprocessing
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from typing import Any

from medledger.harness import adapters, datasets, records
from medledger.harness.evaluation import evaluate
from medledger.harness.failures import ModelError
from medledger.harness.tasks import require_test_set
from medledger.schemas.canonical import Document


def sweep(
    task: Document, models: Mapping[str, str], seed: int, train_cap: int | None
) -> Iterator[Document]:
    """`models` holds, by id, where each is found."""
    data = datasets.load(task)
    known = {
        "split_origin": data.origin,
        "dataset_version": f"sha256:{data.sha256}",
        "test_set_sha256": require_test_set(task, data.test.cases.digest),
        "n_val": len(data.val.cases),
        "n_test": len(data.test.cases),
    }
    for model_id, reference in models.items():
        # Without its folder, which is no business of the ledger's readers.
        shape = f"python:{reference.rpartition('/')[2].replace('.py:', ':')}"
        artefact = {"adapter_shape": shape, "arch": None, "predictions_sha256": None}
        head = records.manifest(task, model_id, seed, artefact) | known
        yield head | apart(partial(evaluate, task, data, head=head, train_cap=train_cap), reference)


def apart(job: Callable[[Any], Document], reference: str) -> Document:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(_run, job, reference).result()
        except BrokenExecutor:
            return {"error": "its process died, as one does that is out of memory or faults"}


def _run(job: Callable[[Any], Document], reference: str) -> Document:
    os.dup2(2, 1)  # what a model prints is not the command's answer
    try:
        return job(adapters.find(reference))
    except ModelError as error:
        return {"error": str(error)}
