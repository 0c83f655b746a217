"""A task's cases with their inputs, in splits (section 4.2)."""

from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

import numpy as np

from medledger.harness.cases import (
    ID_COLUMNS,
    SPLITS,
    Cases,
    is_subgroup,
    match,
    positions,
    read_cases,
    read_splits,
)
from medledger.harness.metrics import Array
from medledger.harness.tables import Table, column_key, read_table
from medledger.harness.tasks import (
    class_names,
    label_column,
    require_unrestricted,
    subgroup_columns,
)
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError

_WHOLE = ""
_MINTED_PARTS = 5


@dataclass(frozen=True)
class Split:
    """`features` names a table's columns. Images stay as they are stored until they are used."""

    inputs: Array
    cases: Cases
    features: tuple[str, ...] = ()

    @property
    def has_images(self) -> bool:
        return self.inputs.ndim > 2

    def take(self, rows: Array) -> "Split":
        return Split(self.inputs[rows], self.cases.take(rows), self.features)

    def x(self) -> Array:
        """A copy, so that a model which writes to its input changes nothing here."""
        if not self.has_images:
            return self.inputs.astype(float)
        return self.inputs.astype(np.float32) / (255 if self.inputs.dtype == np.uint8 else 1)


@dataclass(frozen=True)
class Dataset:
    """`paired` holds the test cases as other sites took them; `transfer`, other acquisitions."""

    train: Split
    val: Split
    test: Split
    origin: str
    sha256: str
    paired: dict[str, Split] = field(default_factory=dict)
    transfer: dict[str, "Dataset"] = field(default_factory=dict)


def load(task: Document) -> Dataset:
    require_unrestricted(task)
    if not (data := task.get("data")):
        raise InvalidError("its task file has no member `data`", field=task["task"])
    own = _dataset(_table(data["file"], task), task)
    paired, digests = {}, [own.sha256]
    transfer: dict[str, Dataset] = {}
    for name, file in sorted(data.get("paired", {}).items()):
        paired[name] = _paired(table := _table(file, task), task, own.test)
        digests.append(table.sha256)
    for name, file in sorted(data.get("transfer", {}).items()):
        new = _dataset(table := _table(file, task), task, own.test)
        for earlier in own, *transfer.values():
            require_unseen(table, new.test, earlier)
            require_unseen(table, earlier.test, new)
        transfer[name] = new
        digests.append(table.sha256)
    version = sha256("".join(digests).encode()).hexdigest() if digests[1:] else own.sha256
    return replace(own, sha256=version, paired=paired, transfer=transfer)


def test_cases(table: Table, task: Document, like: Split) -> Split:
    """Those of a file that is only predicted on: its test split, or all if it has no splits."""
    splits = _splits(table, task, like)
    if not splits.keys() & {"test", _WHOLE}:
        table.refuse("has no test split")
    return splits["test" if "test" in splits else _WHOLE]


def require_unseen(table: Table, test: Split, data: Dataset) -> None:
    """Cases that have only positions are the same ones if their inputs are, too."""
    for seen in data.train, data.val:
        ids, here, there = np.intersect1d(test.cases.ids, seen.cases.ids, return_indices=True)
        has_ids = test.cases.has_ids and seen.cases.has_ids
        if len(ids) and (has_ids or np.array_equal(test.inputs[here], seen.inputs[there], True)):
            shared = f"{len(ids):,} cases, such as {ids[0]!r:.60}"
            table.refuse(f"a model would be both fitted and tested on {shared}")


def in_proportion(split: Split, most: int, seed: int) -> Split:
    """A stratified sample. Each class keeps one case at least."""
    counts = np.bincount(split.cases.labels)
    return by_class(split, np.maximum(counts * min(most, counts.sum()) // counts.sum(), 1), seed)


def by_class(split: Split, most: int | Array, seed: int) -> Split:
    labels = split.cases.labels
    limits = most if isinstance(most, int) else most[labels]
    return split.take(np.flatnonzero(_ranks(labels, seed) < limits))


def _ranks(labels: Array, seed: int) -> Array:
    """Each case's place in a seeded order of its class."""
    order = np.lexsort((np.random.default_rng(seed).permutation(len(labels)), labels))
    ranks = np.empty(len(labels), int)
    ranks[order] = np.arange(len(labels)) - labels[order].searchsorted(labels[order])
    return ranks


def _table(file: str, task: Document) -> Table:
    return read_table(Path(file), label_column(task))


def _dataset(table: Table, task: Document, like: Split | None = None) -> Dataset:
    splits, origin = _splits(table, task, like), task["split_origin"]
    if _WHOLE in splits:
        if origin == "official":
            table.refuse("has no splits, and its task says that they are official")
        # The task's seed and not the run's, so that every model meets the same test cases.
        seed = task["data"].get("split_seed", 0)
        whole = splits[_WHOLE]
        whole = whole.take(whole.cases.ids.argsort()) if whole.cases.has_ids else whole
        part = _ranks(whole.cases.labels, seed) % _MINTED_PARTS
        parts = {"train": part % 2 == 0, "val": part == 3, "test": part == 1}
        splits = {name: whole.take(np.flatnonzero(part)) for name, part in parts.items()}
        origin = f"minted: stratified 60/20/20 with seed {seed}"
    for name in (name for name in ("train", "test") if not (name in splits and splits[name].cases)):
        table.refuse(f"has no cases to {name} on")
    val = splits.get("val", splits["train"].take(np.arange(0)))
    return Dataset(splits["train"], val, splits["test"], origin, table.sha256)


def _paired(table: Table, task: Document, test: Split) -> Split:
    other = test_cases(table, task, test)
    rows = np.arange(len(other.cases))
    if other.cases.has_ids or len(other.cases) != len(test.cases):
        rows = match(test.cases.ids, table, other.cases.ids, rows)
    for case in test.cases.ids[other.cases.labels[rows] != test.cases.labels]:
        table.refuse(f"gives the case {case!r:.60} another label, so it is not paired")
    return other.take(rows)


def _splits(table: Table, task: Document, like: Split | None) -> dict[str, Split]:
    if table.rows is not None:
        splits = _tabular(table, task, like)
    else:
        prefixes = {name: f"{name}_" for name in SPLITS if f"{name}_labels" in table.columns}
        splits = {n: _arrays(table, task, p) for n, p in (prefixes or {_WHOLE: ""}).items()}
    shapes = {split.inputs.shape[1:] for split in [*splits.values(), *filter(None, [like])]}
    if len(shapes) > 1:
        table.refuse(f"the task's inputs differ in shape: {' and '.join(map(str, sorted(shapes)))}")
    return splits


def _tabular(table: Table, task: Document, like: Split | None) -> dict[str, Split]:
    label, groups = label_column(task), subgroup_columns(task)
    cases = read_cases(table, label, class_names(task), groups)
    positions(table, cases.ids, np.arange(len(cases)))  # one case in two splits would be a leak
    ignored = list(map(column_key, task["data"].get("ignore", ())))
    for name in (name for name in ignored if name not in table.columns and not like):
        table.refuse(f"has no column {name} to ignore")
    others = {label, "split", *ID_COLUMNS, *groups, *ignored}
    own = tuple(name for name in table.columns if name not in others and not is_subgroup(name))
    if not (features := like.features if like else own):
        table.refuse("has no column of features")
    for name in (name for name in features if name not in own):
        table.refuse(f"has no column {name}")
    whole = Split(np.stack(list(map(table.numbers, features)), axis=1), cases, features)
    if "split" not in table.columns:
        return {_WHOLE: whole}
    names = read_splits(table, len(cases))
    return {name: whole.take(np.flatnonzero(names == name)) for name in SPLITS if name in names}


def _arrays(table: Table, task: Document, prefix: str) -> Split:
    groups = subgroup_columns(task) if prefix in ("test_", "") else []
    cases = read_cases(table, "labels", class_names(task), groups, prefix)
    if not (name := table.first_of(f"{prefix}images", f"{prefix}features")):
        table.refuse(f"has no {prefix}images")
    inputs = np.asarray(table.columns[name])
    if len(inputs) != len(cases) or inputs.ndim < 2 or inputs.dtype.kind not in "biuf":
        table.refuse(f"{name} is {inputs.dtype} {inputs.shape}, for {len(cases):,} labels")
    if inputs.ndim > 3 and inputs.shape[1] in (1, 3) and inputs.shape[-1] not in (1, 3):
        table.refuse(f"{name} has the shape {inputs.shape}: put its channels last")
    if inputs.ndim > 2 and inputs.dtype != np.uint8 and not 0 <= inputs.min() <= inputs.max() <= 1:
        table.refuse(f"{name} must be uint8, or run from 0 to 1")
    return Split(inputs, cases)
