"""The one place where a model meets data. It is never handed a test label (section 1.2)."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from medledger.harness.adapters import Adapter, Maker, NotAModelError
from medledger.harness.datasets import Split
from medledger.harness.metrics import Array, Outcomes
from medledger.harness.predictions import first_fault
from medledger.schemas.canonical import Document, canonical_json, parse_json

# As long as a held-out result's `error` may be, with room for its stage.
_LONGEST_ERROR = 2000


class ModelError(Exception):
    """The model failed, which is a result."""


class Finished:
    """A model that is made afresh and fitted, and from then on only predicts."""

    def __init__(self, make: Maker, train: Split, val: Split, classes: int, seed: int) -> None:
        self._classes, self._seed = classes, seed
        random.seed(seed)
        np.random.seed(seed)
        with _blamed(f"fit on {len(train.cases):,} cases"):
            adapter = make(seed)
            labels = train.cases.labels.copy(), val.cases.labels.copy()
            fitted = adapter.fit(train.x(), labels[0], val.x(), labels[1], classes)
        self._adapter = fitted if isinstance(fitted, Adapter) else adapter
        self._predictor = fitted if hasattr(fitted, "predict_proba") else adapter

    def describe(self) -> Document:
        with _blamed("describe"):
            return dict(parse_json(canonical_json(dict(self._adapter.describe()))))

    def outcomes(self, x: Array, labels: Array) -> Outcomes:
        # Shuffled, since files are often sorted by their labels.
        order = np.random.default_rng(self._seed).permutation(len(x))
        with _blamed("predict_proba"):
            given = np.asarray(self._predictor.predict_proba(x[order]), float)
            given = np.where(np.abs(given - 0.5) < 0.5 + 1e-6, given.clip(0, 1), given)
            if fault := first_fault(given, self._classes):
                raise ValueError(fault[0])
            if len(given) != len(x):
                raise ValueError(f"it gave {len(given):,} rows for {len(x):,} cases")
        return Outcomes(labels, given[order.argsort()])

    def on(self, split: Split) -> Outcomes:
        return self.outcomes(split.x(), split.cases.labels)


@contextmanager
def _blamed(stage: str) -> Iterator[None]:
    try:
        yield
    except NotAModelError:
        raise
    except (Exception, SystemExit) as error:
        said = " ".join(str(error).split()).encode(errors="replace").decode()[:_LONGEST_ERROR]
        raise ModelError(f"{stage}: {type(error).__name__}: {said}") from error
