"""The adapter contract of section 5.1, and scikit-learn's classifiers behind it."""

import copy
import importlib.util
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
import sklearn
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, clone, is_classifier

from medledger.harness.failures import NotAModelError, blamed
from medledger.harness.metrics import Array
from medledger.schemas.canonical import Document


@runtime_checkable
class Adapter(Protocol):
    def fit(self, x_train: Array, y_train: Array, x_val: Array, y_val: Array, k: int, /) -> Any: ...

    def predict_proba(self, x: Array, /) -> Any: ...

    def describe(self) -> Document: ...


# From a seed to a model that has seen no data.
Maker: TypeAlias = Callable[[int], Adapter]


class ScikitLearn:
    def __init__(self, estimator: Any, seed: int) -> None:
        self._estimator = clone(estimator)
        settings = self._estimator.get_params().items()
        unset = [
            name for name, value in settings if name.endswith("random_state") and value is None
        ]
        self._estimator.set_params(**dict.fromkeys(unset, seed))
        methods = ("predict_proba", "decision_function", "predict")
        self._method = next(name for name in methods if hasattr(self._estimator, name))
        self._classes = 0

    def fit(self, x_train: Array, y_train: Array, x_val: Array, y_val: Array, k: int, /) -> Any:
        self._estimator.fit(x_train.reshape(len(x_train), -1), y_train)
        self._classes = k
        return self

    def predict_proba(self, x: Array, /) -> Array:
        answer = getattr(self._estimator, self._method)(x.reshape(len(x), -1))
        if self._method == "predict":
            return np.asarray(np.eye(self._classes)[answer])
        if self._method == "decision_function":
            answer = expit(np.c_[-answer, answer]) if answer.ndim == 1 else softmax(answer, axis=1)
        probabilities = np.zeros((len(x), self._classes))  # a class may be absent from training
        probabilities[:, self._estimator.classes_] = answer
        return probabilities

    def describe(self) -> Document:
        final = getattr(self._estimator, "_final_estimator", self._estimator)
        return {
            "family": f"scikit-learn {sklearn.__version__}",
            "arch": type(final).__name__,
            "device": "cpu",
            "estimator": re.sub(r"\s+| at 0x\w+", " ", self._estimator.__repr__(N_CHAR_MAX=4000)),
            "probabilities_from": self._method,
            "augmentation": False,
        }


def find(reference: str) -> Any:
    """`module:name` or `file.py:name`. This runs the user's code."""
    source, _, name = reference.rpartition(":")
    if source.endswith(".py"):
        sys.path.insert(0, str(Path(source).resolve().parent))
    sys.path.append(str(Path.cwd()))
    module_name = Path(source).stem if source.endswith(".py") else source
    with blamed("import"):
        is_there = importlib.util.find_spec(module_name.partition(".")[0])
        spec = is_there and importlib.util.find_spec(module_name)
        if not spec or (source.endswith(".py") and not Path(source).is_file()):
            raise NotAModelError(f"cannot be loaded: there is no {source}", field=reference)
        module = importlib.import_module(module_name)
    if not hasattr(module, name):
        raise NotAModelError(f"cannot be loaded: {module.__file__} has no {name}", field=reference)
    return getattr(module, name)


def maker_of(model: Any) -> Maker:
    """Of an adapter or a classifier: its class, an instance, or a function that returns one."""

    def make(seed: int) -> Adapter:
        is_instance = not isinstance(model, type) and isinstance(model, Adapter | BaseEstimator)
        made = copy.deepcopy(model) if is_instance or not callable(model) else model()
        if isinstance(made, Adapter):
            return made
        if isinstance(made, BaseEstimator) and is_classifier(made):
            return ScikitLearn(made, seed)
        raise NotAModelError(
            f"a {type(made).__name__} is neither a scikit-learn classifier, nor an adapter with"
            " fit, predict_proba and describe"
        )

    return make
