"""Scoring a table of predictions, against the operator's labels or its own."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from medledger.harness import measuring, records
from medledger.harness.cases import (
    ID_COLUMNS,
    Cases,
    decode,
    match,
    positions,
    read_cases,
    read_ids,
    read_splits,
)
from medledger.harness.conditions import (
    CLEAN,
    CORRUPTIONS,
    REACQUISITIONS,
    SITE,
    Condition,
    all_of,
)
from medledger.harness.metrics import Array, Outcomes
from medledger.harness.tables import Table, column_key, read_table
from medledger.harness.tasks import class_names, label_column, require_test_set, subgroup_columns
from medledger.schemas.canonical import Document

# Wide enough for ten classes saved with three decimals.
SUM_TOLERANCE = 0.005


@dataclass(frozen=True)
class Truth:
    """The test cases, the conditions that each was to be predicted under, and their source."""

    cases: Cases
    sha256: str
    conditions: tuple[Condition, ...] = (CLEAN,)


def score(path: Path, task: Document, model_id: str, truth: Truth | None, seed: int) -> Document:
    """With no `truth`, the table's own labels count, and the record says so."""
    table = read_predictions(path)
    artefact = {"adapter_shape": "predictions", "arch": None, "predictions_sha256": table.sha256}
    head = records.manifest(task, model_id, seed, artefact)
    if truth is None:
        if not table.first_of("label", "labels"):
            table.refuse("has no column label: give the operator's labels with --labels")
        truth = _truth_in(table, table.first_of("label") or "labels", task)
    if truth.sha256 == table.sha256:
        head["own_labels"] = True
    else:
        head["test_set_sha256"] = require_test_set(task, truth.cases.digest)
    outcomes = joined(table, truth, task["n_classes"])
    measured = measuring.clean_dimensions(outcomes[CLEAN], truth.cases.groups, seed)
    notes = ["scored from a table of predictions, so nothing is known of the training"]
    sites = sorted(one for one in outcomes if one.name.startswith(SITE))
    for name, due in (
        ("acquisition", sites or all_of(REACQUISITIONS)),
        ("corruption", all_of(CORRUPTIONS)),
    ):
        given = [measuring.shifted(c, outcomes[c], outcomes[CLEAN]) for c in due if c in outcomes]
        if given:
            measured[name] = measuring.retention(name, given, task["n_classes"])
        if 0 < len(given) < len(due):  # or the mildest alone would score best
            measured[name]["score"] = None
            notes.append(f"{name} has {len(given)} of its {len(due)} conditions, so no score")
    head |= {
        "protocol": "A" if sites else "C" if "acquisition" in measured else None,
        "n_test": len(truth.cases),
        "dataset_version": f"sha256:{truth.sha256}",
    }
    return records.scored(head, measured, notes, available=0)


def read_predictions(path: Path) -> Table:
    return read_table(path, "p0", "p_0")


def read_truth(path: Path, task: Document) -> Truth:
    return truth_of(read_table(path, label_column(task), "label"), task)


def truth_of(table: Table, task: Document) -> Truth:
    """A file with splits gives its test split."""
    label = table.first_of(label_column(task), "labels") or "label"
    if "test_labels" in table.columns:
        cases = read_cases(table, "labels", class_names(task), subgroup_columns(task), "test_")
        return Truth(cases, table.sha256)
    if table.rows is not None and not table.first_of(*ID_COLUMNS):
        table.refuse("has no column case_id, by which predictions are joined to it")
    return _truth_in(table, label, task)


def joined(table: Table, truth: Truth, classes: int) -> dict[Condition, Outcomes]:
    """Every case, under every condition, once: what a vendor left out could be its mistakes."""
    probabilities = _probabilities(table, classes)
    if not table.first_of(*ID_COLUMNS) and table.sha256 != truth.sha256:
        table.refuse("has no column case_id, by which it is joined to the labels")
    ids, rows_of = _by_condition(table, read_ids(table, len(probabilities)))
    for extra in sorted(rows_of.keys() - truth.conditions):
        table.refuse(f"the labels have no condition {extra}", rows_of[extra][0])
    outcomes = {}
    for condition in truth.conditions:
        rows = rows_of.get(condition, np.arange(0))
        under = "" if condition == CLEAN else f" under {condition}"
        found = match(truth.cases.ids, table, ids, rows, under)
        if len(found) < len(rows):
            stray = np.setdiff1d(rows, found)[0]
            table.refuse(f"the case {ids[stray]!r:.60} is not among the test cases", stray)
        outcomes[condition] = Outcomes(truth.cases.labels, probabilities[found])
    return outcomes


def _truth_in(table: Table, label: str, task: Document) -> Truth:
    cases = read_cases(table, label, class_names(task), subgroup_columns(task))
    ids, rows_of = _by_condition(table, cases.ids)
    if "split" in table.columns:
        is_test = read_splits(table, len(cases)) == "test"
        rows_of = {one: rows[is_test[rows]] for one, rows in rows_of.items()}
    if not len(clean := rows_of.get(CLEAN, np.arange(0))):
        table.refuse("has no test case in the clean condition")
    positions(table, ids, clean)
    for condition in sorted(rows_of.keys() - {CLEAN}):
        rows = match(ids[clean], table, ids, rows_of[condition], f" under {condition}")
        for at in rows[cases.labels[rows] != cases.labels[clean]]:
            table.refuse(f"the case {ids[at]!r:.60} has another label when clean", at)
    return Truth(replace(cases, ids=ids).take(clean), table.sha256, (*rows_of,))


def _by_condition(table: Table, ids: Array) -> tuple[Array, dict[Condition, Array]]:
    """The ids, and each condition's rows. With no ids, conditions pair up by their order."""
    ids, count = ids.copy(), len(ids)
    if "condition" not in table.columns:
        return ids, {CLEAN: np.arange(count)}
    texts = table.texts("condition", count)
    if "severity" in table.columns:
        texts = list(map("\0".join, zip(texts, table.texts("severity", count), strict=True)))
    conditions, codes = decode(table, texts, _condition)
    rows_of = {one: np.flatnonzero(codes == at) for at, one in enumerate(conditions)}
    for rows in () if table.first_of(*ID_COLUMNS) else rows_of.values():
        ids[rows] = list(map(str, range(len(rows))))
    return ids, rows_of


def _condition(text: str) -> Condition:
    name, _, severity = text.partition("\0")
    if (key := column_key(name)) in ("", CLEAN.name):
        return CLEAN
    if key.startswith(SITE):
        return Condition(SITE + name[len(SITE) :].strip().casefold())
    if key not in (known := CORRUPTIONS | REACQUISITIONS):
        choices = ", ".join([CLEAN.name, f"{SITE}NAME", *known])
        raise ValueError(f"condition is {name!r:.60}, and must be one of {choices}")
    if not re.fullmatch(r"[123]([.,]0+)?", severity):
        raise ValueError(f"{key} needs a severity of 1, 2 or 3, in a column of that name")
    return Condition(key, int(severity[0]))


def _probabilities(table: Table, classes: int) -> Array:
    if table.rows is None and (whole := table.first_of("probabilities", "probs")):
        given = table.numbers(whole)
    else:
        columns = list(_probability_columns(table, classes))
        if len({column.shape for column in columns}) > 1:
            table.refuse("its columns of probabilities differ in length")
        given = np.stack(columns, axis=1)
    if fault := first_fault(given, classes):
        table.refuse(*fault)
    return given


def _probability_columns(table: Table, classes: int) -> Iterator[Array]:
    if extra := table.first_of(f"p{classes}", f"p_{classes}"):
        table.refuse(f"has a column {extra}, and only {classes} classes are declared")
    for at in range(classes):
        if not (name := table.first_of(f"p{at}", f"p_{at}")):
            table.refuse(f"has no column p{at}, and {classes} classes are declared")
        yield table.numbers(name, below_a_thousand=True)


def first_fault(given: Array, classes: int) -> tuple[str, int | None] | None:
    """Why these are not one distribution for each case, and in which row."""
    if given.shape[1:] != (classes,):
        return f"the probabilities have the shape {given.shape}, for {classes} classes", None
    for row, column in np.argwhere(~((given >= 0) & (given <= 1)))[:1]:
        value = "empty or NaN" if np.isnan(given[row, column]) else given[row, column]
        return f"p{column} is {value}, and must be from 0 to 1", row
    sums = given.sum(axis=1)
    for row in np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE + 1e-9)[:1]:
        return f"the probabilities sum to {sums[row]:.6g}, not to 1", row
    return None
