"""One model on one task, through every dimension that the task supports."""

import time
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from typing import Any

import numpy as np

from medledger.harness import measuring, records
from medledger.harness.adapters import maker_of
from medledger.harness.conditions import CORRUPTIONS, REACQUISITIONS, SITE, Condition, all_of
from medledger.harness.datasets import Dataset, Split, by_class, in_proportion
from medledger.harness.failures import ModelError
from medledger.harness.fitting import Finished
from medledger.harness.metrics import Array, Outcomes
from medledger.harness.perturbations import perturb
from medledger.schemas.canonical import Document

LABEL_BUDGETS = (5, 20, 100)
MOST_PERTURBED = 2000


def evaluate(
    task: Document, data: Dataset, model: Any, head: Document, train_cap: int | None = None
) -> Document:
    """`head` is the run's manifest. If the model fails, the record says so, and has no scores."""
    began = time.monotonic()
    try:
        record = _Run(task, data, model, head["seed"], train_cap).record(head)
    except ModelError as error:
        record = head | {"error": str(error)}
    return record | {"runtime_s": round(time.monotonic() - began, 2)}


class _Run:
    def __init__(
        self, task: Document, data: Dataset, model: Any, seed: int, cap: int | None
    ) -> None:
        self._task, self._data, self._seed, self._cap = task, data, seed, cap
        self._make, self._classes = maker_of(model), task["n_classes"]
        self._notes: list[str] = []
        self._train = self._capped(data.train)
        self._model = Finished(self._make, self._train, data.val, self._classes, seed)
        self._clean = self._model.on(data.test)

    def record(self, head: Document) -> Document:
        data, recipe = self._data, self._model.describe()
        # Every refit comes last, since a model's instances may share what they learn.
        protocol, conditions = None, {}
        if data.test.has_images:
            conditions["corruption"] = self._perturbed(all_of(CORRUPTIONS))
        if data.paired:
            protocol, conditions["acquisition"] = "A", list(self._paired())
        elif data.transfer:
            protocol, conditions["acquisition"] = "B", list(self._transfer())
        elif data.test.has_images:
            protocol, conditions["acquisition"] = "C", self._perturbed(all_of(REACQUISITIONS))
        conditions["limited_data"] = list(self._limited_data())
        measured = measuring.clean_dimensions(self._clean, data.test.cases.groups, self._seed)
        for name, found in conditions.items():
            measured[name] = measuring.retention(name, found, self._classes)
        named = ("model_name", "family", "params", "device")
        head = head | {name: str(recipe.pop(name)) for name in named if name in recipe}
        arch = str(recipe.pop("arch")) if "arch" in recipe else None
        head |= {
            "artefact": head["artefact"] | {"arch": arch},
            "protocol": protocol,
            "n_train": len(self._train.cases),
            "training_recipe": recipe,
        }
        return records.scored(head, measured, dict.fromkeys(self._notes), len(data.train.cases))

    def _capped(self, train: Split) -> Split:
        if self._cap is None or len(train.cases) <= self._cap:
            return train
        self._notes.append(f"training is capped at {self._cap:,} cases, stratified")
        return in_proportion(train, self._cap, self._seed)

    def _limited_data(self) -> Iterator[Document]:
        """The budget holds for validation too, or a model could fit on that."""
        counts = np.bincount(self._train.cases.labels)
        if (fewest := counts[counts > 0].min()) < max(LABEL_BUDGETS):
            self._notes.append(f"the smallest class has only {fewest} training cases for refits")
        for budget in LABEL_BUDGETS:
            train, val = (
                by_class(one, budget, self._seed) for one in (self._train, self._data.val)
            )
            refit = Finished(self._make, train, val, self._classes, self._seed)
            condition = Condition(f"{budget} labels a class")
            yield measuring.shifted(condition, refit.on(self._data.test), self._clean)

    def _paired(self) -> Iterator[Document]:
        for site, split in self._data.paired.items():
            yield measuring.shifted(Condition(SITE + site), self._model.on(split), self._clean)

    def _transfer(self) -> Iterator[Document]:
        """Each cell off the diagonal, against the diagonal of the acquisition that was fitted."""
        sets = [(self._task["task"], self._data), *self._data.transfer.items()]
        matrix = [[self._clean, *(self._model.on(other.test) for _, other in sets[1:])]]
        for _, source in sets[1:]:
            train = self._capped(source.train)
            model = Finished(self._make, train, source.val, self._classes, self._seed)
            matrix.append([model.on(target.test) for _, target in sets])
        for fitted, tested in permutations(range(len(sets)), 2):
            condition = Condition(f"{sets[fitted][0]} to {sets[tested][0]}")
            yield measuring.shifted(condition, matrix[fitted][tested], matrix[fitted][fitted])

    @cached_property
    def _sample(self) -> tuple[Array, Outcomes]:
        """The images that are perturbed, and what the model says of them as they are."""
        sample = in_proportion(self._data.test, MOST_PERTURBED, self._seed)
        if len(sample.cases) < len(self._data.test.cases):
            self._notes.append(f"perturbations are of {len(sample.cases):,} test cases, stratified")
        return sample.x(), self._model.on(sample)

    def _perturbed(self, conditions: list[Condition]) -> list[Document]:
        images, baseline = self._sample
        return [
            measuring.shifted(
                one,
                self._model.outcomes(perturb(images, one, self._seed), baseline.labels),
                baseline,
            )
            for one in conditions
        ]
