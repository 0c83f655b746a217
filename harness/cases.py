"""Who the cases of a table are: their ids, labels and subgroups."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import TypeVar

import numpy as np

from medledger.harness.metrics import Array
from medledger.harness.tables import Table

ID_COLUMNS = ("case_id", "caseid", "id")
SPLITS = ("train", "val", "test")

_SPLIT_NAMES = {"training": "train", "validation": "val", "valid": "val", "testing": "test"}

_Meaning = TypeVar("_Meaning")


@dataclass(frozen=True)
class Cases:
    """`groups` holds, by attribute, each case's value; an empty one is not known."""

    ids: Array
    labels: Array
    groups: dict[str, Array]
    has_ids: bool

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, rows: Array) -> "Cases":
        groups = {name: values[rows] for name, values in self.groups.items()}
        return Cases(self.ids[rows], self.labels[rows], groups, self.has_ids)

    @cached_property
    def digest(self) -> str:
        """Of the ids and labels, whatever their order or the file that they came in."""
        cases = zip(self.ids.tolist(), self.labels.tolist(), strict=True)
        pairs = sorted([f"{case}\t{label}\n" for case, label in cases])
        return sha256("".join(pairs).encode()).hexdigest()


def read_cases(
    table: Table, label: str, classes: Sequence[str], groups: Sequence[str] = (), prefix: str = ""
) -> Cases:
    """`prefix` picks the arrays of one split of an NPZ file."""
    labels = _labels(table, prefix + label, classes)
    own = [name.removeprefix(prefix) for name in table.columns if name.startswith(prefix)]
    values = {}
    for name in [*groups, *filter(is_subgroup, own)]:
        if prefix + name not in table.columns:
            table.refuse(f"has no column {prefix}{name}")
        texts = table.texts(prefix + name, len(labels))
        values[name.removeprefix("subgroup_")] = _spelled_alike(texts)
    has_ids = table.first_of(*(prefix + name for name in ID_COLUMNS)) is not None
    return Cases(read_ids(table, len(labels), prefix), labels, values, has_ids)


def is_subgroup(column: str) -> bool:
    return column.partition("_")[0] == "subgroup"


def read_ids(table: Table, count: int, prefix: str = "") -> Array:
    """Cases with no ids are counted from 0."""
    column = table.first_of(*(prefix + name for name in ID_COLUMNS))
    ids = table.texts(column, count) if column else list(map(str, range(count)))
    if "" in ids:
        table.refuse(f"{column} is empty", ids.index(""))
    return np.array(ids, object)


def read_splits(table: Table, count: int) -> Array:
    def split(text: str) -> str:
        if (name := _SPLIT_NAMES.get(text.casefold(), text.casefold())) not in SPLITS:
            raise ValueError(f"split is {text!r:.60}, and must be train, val or test")
        return name

    names, codes = decode(table, table.texts("split", count), split)
    return np.asarray(np.array(names)[codes])


def decode(
    table: Table, texts: Sequence[str], meaning: Callable[[str], _Meaning]
) -> tuple[list[_Meaning], Array]:
    """The distinct meanings, and each row's place among them. A spelling is read once."""
    meanings: dict[_Meaning, int] = {}
    codes = {}
    for text in dict.fromkeys(texts):
        try:
            codes[text] = meanings.setdefault(meaning(text), len(meanings))
        except ValueError as error:
            table.refuse(str(error), texts.index(text))
    return list(meanings), np.fromiter(map(codes.__getitem__, texts), np.intp, len(texts))


def match(wanted: Array, table: Table, ids: Array, rows: Array, under: str = "") -> Array:
    """For each wanted id, the one of `rows` that has it."""
    places = positions(table, ids, rows)
    try:
        return np.fromiter(map(places.__getitem__, wanted.tolist()), np.intp, len(wanted))
    except KeyError:
        missing = [one for one in wanted.tolist() if one not in places]
        count = f"{len(missing):,} of the {len(wanted):,} cases{under}"
        table.refuse(f"lacks {count}, such as {missing[0]!r:.60}")


def positions(table: Table, ids: Array, rows: Array) -> dict[str, int]:
    places = dict(zip(ids[rows].tolist(), rows.tolist(), strict=True))
    if len(places) < len(rows):
        again = next(places[ids[row]] for row in rows if places[ids[row]] != row)
        table.refuse(f"the case {ids[again]!r:.60} is there twice", again)
    return places


def _labels(table: Table, column: str, classes: Sequence[str]) -> Array:
    known = {name.casefold(): at for at, name in enumerate(classes)}
    if not any(map(str.isdigit, classes)):
        known |= {str(at): at for at in range(len(classes))}

    def label(text: str) -> int:
        if (name := re.sub(r"(?<=\d)[.,]0+$", "", text.casefold())) not in known:
            declared = f"the {len(classes)} declared classes ({classes[0]} to {classes[-1]})"
            raise ValueError(f"{column} is {text!r:.60}, which is not one of {declared}")
        return known[name]

    if column not in table.columns or not (texts := table.texts(column)):
        table.refuse(f"has no {column}")
    meanings, codes = decode(table, texts, label)
    return np.asarray(np.array(meanings)[codes])


def _spelled_alike(texts: list[str]) -> Array:
    """`F` and `f` are one group, under its first spelling."""
    first: dict[str, str] = {}
    spelling = {text: first.setdefault(text.casefold(), text) for text in dict.fromkeys(texts)}
    return np.array(list(map(spelling.__getitem__, texts)), object)
