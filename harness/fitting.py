"""The one place where a model meets data. It is never handed a test label (section 1.2)."""

import random

import numpy as np

from medledger.harness.adapters import Adapter, Maker
from medledger.harness.datasets import Split
from medledger.harness.failures import ModelError, blamed
from medledger.harness.metrics import Array, Outcomes
from medledger.harness.predictions import first_fault
from medledger.schemas.canonical import Document, canonical_json, parse_json


class Finished:
    """A model that is made afresh and fitted, and from then on only predicts."""

    def __init__(self, make: Maker, train: Split, val: Split, classes: int, seed: int) -> None:
        self._classes, self._seed = classes, seed
        random.seed(seed)
        np.random.seed(seed)
        with blamed(f"fit on {len(train.cases):,} cases"):
            adapter = make(seed)
            labels = train.cases.labels.copy(), val.cases.labels.copy()
            fitted = adapter.fit(train.x(), labels[0], val.x(), labels[1], classes)
        self._adapter = fitted if isinstance(fitted, Adapter) else adapter

    def describe(self) -> Document:
        with blamed("describe"):
            return dict(parse_json(canonical_json(dict(self._adapter.describe()))))

    def outcomes(self, x: Array, labels: Array) -> Outcomes:
        # Shuffled, since files are often sorted by their labels.
        order = np.random.default_rng(self._seed).permutation(len(x))
        with blamed("predict_proba"):
            given = np.asarray(self._adapter.predict_proba(x[order]), float)
        given = np.where(np.abs(given - 0.5) < 0.5 + 1e-6, given.clip(0, 1), given)
        if fault := first_fault(given, self._classes):
            raise ModelError(f"predict_proba: {fault[0]}")
        if len(given) != len(x):
            raise ModelError(f"predict_proba: it gave {len(given):,} rows for {len(x):,} cases")
        return Outcomes(labels, given[order.argsort()])

    def on(self, split: Split) -> Outcomes:
        return self.outcomes(split.x(), split.cases.labels)
