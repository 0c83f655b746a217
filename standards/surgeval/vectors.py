"""Gate outcomes, counts and metrics, from a result's vectors and never from its own totals."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import cache
from statistics import fmean
from typing import Any

from medledger.schemas.canonical import Document
from medledger.schemas.foreign import jcs_digest
from medledger.schemas.refusals import InvalidError
from medledger.schemas.shapes import MAX_NAME_LENGTH
from medledger.schemas.surgeval import GATE_STATUSES
from medledger.standards.findings import Finding, finding

_NON_FINITE = [f"__nonfinite__:{what}" for what in ("nan", "+inf", "-inf")]
_TYPES = {"boolean": (bool,), "continuous": (int, float), "categorical": (str,)}
_MOST_CATEGORIES = 100
_OTHER = "(other)"


def summarise(result: Document, task: Document | None) -> Document:
    """`task` is its task.toml, if the job has that. Only there do gates have units."""
    vectors = [trial["vector"] for trial in result["trials"]]
    statuses = [{gate["id"]: _status(gate) for gate in vector["gates"]} for vector in vectors]
    units = {gate["id"]: gate.get("unit", "") for gate in _declared(task, "gates")}
    gates = [
        {"gate_id": name, "unit": units.get(name)}
        | dict.fromkeys(GATE_STATUSES, 0)
        # A gate that a trial leaves out has not passed there.
        | Counter(one.get(name, "not_assessable") for one in statuses)
        for name in dict.fromkeys([*units, *(name for one in statuses for name in one)])
    ]
    failed = sum("fail" in one.values() for one in statuses)
    is_assessed = gates and all(gate["pass"] and not gate["not_assessable"] for gate in gates)
    categories = {one["id"]: one.get("categories") for one in _declared(task, "metrics")}
    by_name = [{metric["id"]: metric for metric in vector["metrics"]} for vector in vectors]
    if result["headline"] not in by_name[0]:
        raise InvalidError("its headline is not one of its metrics", field="result.json")
    return {
        "n": len(vectors),
        "gates": gates,
        "any_gate_failed": failed,
        "gate_outcome": "failed" if failed else "passed" if is_assessed else "not-assessable",
        "metrics": {
            name: _summary(first, [one.get(name) for one in by_name], categories.get(name))
            | {"headline": name == result["headline"]}
            for name, first in by_name[0].items()
        },
    }


def vector_findings(
    result: Document, task: Document | None, derived: Document
) -> Iterator[Finding]:
    headline = derived["metrics"][result["headline"]]
    totals = {
        f"headline_{name}": headline.get(name, 0) for name in ("true", "false", "unassessable")
    }
    totals |= {name: derived[name] for name in ("n", "any_gate_failed")}
    # Some releases leave the outcome out, and one calls a task without gates passed.
    if derived["gates"] and result.get("gate_outcome", "unknown") != "unknown":
        totals["gate_outcome"] = derived["gate_outcome"]
    for name, due in totals.items():
        if result.get(name, due) != due:
            yield finding(
                "count_mismatch", f"{name} is stated as {result[name]!r:.40}, and is {due}"
            )
    if len({trial["seed"] for trial in result["trials"]}) < len(result["trials"]):
        yield finding("vector_mismatch", "two trials have one seed")
    first = result["trials"][0]["vector"]
    shape = [_ids(_declared(task, kind) if task else first[kind]) for kind in ("gates", "metrics")]
    faults = (
        f"trial {trial['seed']} {fault}"
        for trial in result["trials"]
        if (fault := _fault(result, trial, shape, derived["metrics"]))
    )
    if fault := next(faults, None):
        yield finding("vector_mismatch", fault)


def _fault(
    result: Document, trial: Document, shape: list[list[str]], kinds: Document
) -> str | None:
    vector = trial["vector"]
    names = "task_id", "task_version", "agent_identity"
    if vector["seed"] != trial["seed"] or any(vector[name] != result[name] for name in names):
        return "is of another task, agent or seed"
    if [_ids(vector["gates"]), _ids(vector["metrics"])] != shape:
        return "has other gates or metrics than its task"
    if [metric["id"] for metric in vector["metrics"] if metric["headline"]] != [result["headline"]]:
        return "has another headline"
    for gate in (g for g in vector["gates"] if g["status"] == "pass" != _status(g)):
        return f"passes {gate['id']} on a non-finite reading"
    for metric in vector["metrics"]:
        due = kinds.get(metric["id"], metric)
        is_value = (
            metric["value"] in (None, *_NON_FINITE) or _value(metric, due["kind"]) is not None
        )
        if not is_value or any(metric[name] != due[name] for name in ("kind", "direction")):
            return f"has another kind of value for {metric['id']}"
    return None


def _summary(
    first: Document, each: list[Document | None], categories: list[str] | None
) -> Document:
    kind = first["kind"]
    values = [value for one in each if one and (value := _value(one, kind)) is not None]
    summary = {"kind": kind, "unit": first.get("unit", ""), "direction": first["direction"]}
    summary |= {"assessed": len(values), "unassessable": len(each) - len(values)}
    if kind == "boolean":
        true = sum(values)
        rate = true / len(values) if values else None
        return summary | {"true": true, "false": len(values) - true, "rate": rate}
    if kind == "continuous":
        figures: dict[str, Callable[[list[float]], float]] = {"mean": _mean, "min": min, "max": max}
        return summary | {n: _storable(f(values)) if values else None for n, f in figures.items()}
    # A value that is no declared category could be anything that the agent wrote.
    named = set(values if categories is None else categories)
    named = named if len(named) <= _MOST_CATEGORIES else set()
    counts = Counter(v if v in named and len(v) <= MAX_NAME_LENGTH else _OTHER for v in values)
    return summary | {"counts": dict(counts)}


def _mean(values: list[float]) -> float:
    try:
        return fmean(values)
    except OverflowError:
        return sum(value / len(values) for value in values)


def _storable(number: float) -> float | str:
    """Canonical JSON has no whole number beyond 64 bits, which a diverging solver can reach."""
    return number if abs(number) < 2**63 else repr(number)


def _value(metric: Document, kind: str) -> Any:
    """None if it is unassessable."""
    value = metric["value"]
    return value if type(value) in _TYPES[kind] and value not in _NON_FINITE else None


def _status(gate: Document) -> str:
    status: str = gate["status"].replace("-", "_")
    is_unread = any(
        item.get("digest") in _non_finite_digests() for item in gate.get("evidence", ())
    )
    return "not_assessable" if status == "pass" and is_unread else status


@cache
def _non_finite_digests() -> set[str]:
    return set(map(jcs_digest, _NON_FINITE))


def _declared(task: Document | None, kind: str) -> list[Document]:
    return list(task["verifier"].get(kind, ())) if task else []


def _ids(items: list[Document]) -> list[str]:
    return sorted(item["id"] for item in items)
