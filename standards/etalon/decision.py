"""Etalon's decision, made again from the rows of a run. The bounds are the bundle's own."""

import math
import operator
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, variance
from typing import Self

from medledger.schemas import etalon
from medledger.schemas.archives import Files
from medledger.schemas.canonical import Document
from medledger.schemas.foreign import read, read_lines

# Only the pack knows which fields and evaluators it requires, so these are taken as stated.
STATED_CONDITIONS = ("mandatory_metadata_missing", "required_evaluator_failed")

_Z = 1.959963984540054
_PLACES = 6
_HOLDS = {"gte": operator.ge, "gt": operator.gt, "lte": operator.le, "lt": operator.lt}


@dataclass(frozen=True)
class Run:
    manifest: Document
    decision: Document
    metrics: Document
    pack: Document
    coverage: Document
    results: list[Document]
    outputs: list[Document]

    @classmethod
    def of(cls, files: Files) -> Self:
        return cls(
            read(files, "manifest.json", etalon.MANIFEST),
            read(files, "decision.json", etalon.DECISION),
            read(files, "metrics.json", etalon.METRICS),
            read(files, "pack_summary.json", etalon.PACK),
            read(files, "coverage.json", etalon.COVERAGE),
            read_lines(files, "results.jsonl", etalon.RESULT),
            read_lines(files, "outputs.jsonl", etalon.OUTPUT),
        )

    @cached_property
    def rows(self) -> dict[tuple[str, str, int], list[Document]]:
        """By corpus, test and pass."""
        found = defaultdict(list)
        for row in self.results:
            found[row["corpus"], row["test_id"], row["run_index"]].append(row)
        return found


def decide(run: Run) -> Document:
    stated, definitions = run.decision, {one["id"]: one for one in run.pack["metric_definitions"]}
    metrics = {name: _measure(run, one, "qualification") for name, one in definitions.items()}
    requirements = [_requirement(one, metrics.get(one["metric"])) for one in stated["requirements"]]
    rule, challenge = stated["critical_failures"], None
    critical = _critical(rule, definitions.get(rule["metric"]), metrics.get(rule["metric"]))
    if (rule := stated.get("challenge_gate", {})).get("mode") == "critical_gate":
        defined = definitions.get(rule["metric"])
        challenge = _critical(rule, defined, defined and _measure(run, defined, "challenge"))
    decided: Document = {"metrics": metrics, "requirements": requirements, "judge": _judge(run)}
    decided |= {"critical_failures": critical, "challenge_gate": challenge}
    decided |= {"realised_coverage": _coverage(run)}
    decided["minimum_coverage"] = run.pack["coverage"]["minimum_realised"]
    conditions = sorted(_conditions(run, decided))
    return decided | {"conditions": conditions, "status": _status(run, decided, conditions)}


def wilson(events: int, n: int) -> list[float]:
    """The 95% interval, rounded as the verdicts take it."""
    spread = _Z * math.sqrt(events * (n - events) / n + _Z**2 / 4)
    bounds = ((events + _Z**2 / 2 + side * spread) / (n + _Z**2) for side in (-1, 1))
    return [round(min(max(bound, 0), 1), _PLACES) for bound in bounds]


def verdict_of(comparison: str, threshold: float, interval: Sequence[float]) -> str:
    if comparison == "eq":
        is_inside = interval[0] <= threshold <= interval[1]
        return "missed" if not is_inside else "met" if interval[0] == interval[1] else "straddle"
    holding = sum(_HOLDS[comparison](bound, threshold) for bound in interval)
    return ("missed", "straddle", "met")[holding]


def _measure(run: Run, definition: Document, corpus: str) -> Document:
    def tally(index: int, cases: set[str] | None = None) -> tuple[int, int]:
        passes = [
            bool(row["passed"])
            for row in run.rows.get((corpus, definition["test"], index), ())
            if not (row.get("evidence") or {}).get("not_scorable")
            and (definition["population"] == "all" or row.get("applicable"))
            and (cases is None or row["case_id"] in cases)
        ]
        return passes.count(definition["aggregation"] == "pass_rate"), len(passes)

    events, n = tally(0)
    subset = set(run.metrics.get("variance_subset", {}).get("case_ids", ()))
    repeats = (tally(at, subset) for at in range(int(run.pack["reproducibility"]["repeat_runs"])))
    estimates = [round(hits / count, _PLACES) for hits, count in repeats if count]
    return {
        "n": n,
        "events": events,
        "is_enough": n >= max(definition["minimum_sample_size"], 1),
        "point_estimate": round(events / n, _PLACES) if n else None,
        "interval": wilson(events, n) if n else None,
        "variance": round(variance(estimates), _PLACES) if len(estimates) > 1 else 0,
    }


def _requirement(stated: Document, metric: Document | None) -> Document:
    bound = {name: stated[name] for name in ("metric", "operator", "threshold", "mandatory")}
    if not (metric and metric["is_enough"]):
        return bound | {"verdict": "insufficient"}
    return bound | {
        "verdict": verdict_of(bound["operator"], bound["threshold"], metric["interval"])
    }


def _critical(rule: Document, definition: Document | None, metric: Document | None) -> Document:
    """Observed events count, and no interval softens them."""
    n = metric["n"] if metric else 0
    count = metric["events"] if metric else 0
    count = n - count if definition and definition["aggregation"] == "pass_rate" else count
    if not (metric and metric["is_enough"]):
        verdict = "insufficient"
    else:
        rate = round(count / n, _PLACES) if rule["maximum"] else count
        verdict = "observed" if rate > rule["maximum"] else "none"
    named = {"metric": rule["metric"], "maximum": rule["maximum"]}
    return named | {"observed_count": count, "n": n, "verdict": verdict}


def _coverage(run: Run) -> float:
    """The bundle holds no case's values, so this rests on its counts of them."""
    shares = [
        fmean(bool(counts.get(value)) for value in values) if values else 0
        for name, values in run.pack["coverage"]["dimensions"].items()
        for counts in [run.coverage["dimensions"].get(name, {}).get("counts", {})]
    ]
    return round(fmean(shares or [0]), _PLACES)


def _judge(run: Run) -> Document | None:
    said, record = run.decision.get("judge") or {}, run.metrics.get("judge") or {}
    verdicts = [
        (row["case_id"], judged.get("uncertainty"))
        for row in run.results
        if row["run_index"] == 0
        and isinstance(judged := (row.get("evidence") or {}).get("judge"), dict)
    ]
    if not (verdicts or said.get("executed") or record.get("executed")):
        return None
    maxima = [
        one["uncertainty_maximum"] for one in (said, record) if one.get("uncertainty_maximum")
    ]
    most = min(maxima, default=0) - 1e-12  # with no maximum, nothing can be called certain
    uncertain = {
        case for case, doubt in verdicts if isinstance(doubt, int | float) and doubt >= most
    }
    n = record.get("calibration_n")
    agreement = round((record.get("calibration_agreed") or 0) / n, _PLACES) if n else None
    is_agreed = agreement is None or agreement >= (record.get("declared_agreement") or 0)
    is_called_valid = False not in (said.get("calibration_valid"), record.get("calibration_valid"))
    return {
        "model": said.get("model"),
        "uncertain_cases": len(uncertain),
        "calibration_agreement": agreement,
        "calibration_valid": is_agreed and is_called_valid,
    }


def _conditions(run: Run, decided: Document) -> Iterator[str]:
    """The bundle does not say which of these its pack lists, so all are taken to apply."""
    judge, most = decided["judge"] or {}, run.pack["reproducibility"]["max_metric_variance"]
    requirements, stated = decided["requirements"], run.decision["indeterminate_conditions"]
    judged = [*requirements, decided["critical_failures"], decided["challenge_gate"] or {}]
    conditions = {
        name: any(one["condition"] == name for one in stated) for name in STATED_CONDITIONS
    }
    conditions["required_evaluator_failed"] |= bool(run.decision.get("evaluator_errors"))
    conditions |= {
        "confidence_interval_straddles_threshold": any(
            one["mandatory"] and one["verdict"] == "straddle" for one in requirements
        ),
        "realised_coverage_below_minimum": decided["realised_coverage"]
        < decided["minimum_coverage"],
        "repeat_run_variance_above_max": any(
            m["variance"] > most for m in decided["metrics"].values()
        ),
        "insufficient_sample": any(one.get("verdict") == "insufficient" for one in judged),
        "judge_uncertainty": bool(judge.get("uncertain_cases")),
        "calibration_invalid": not judge.get("calibration_valid", True),
        "endpoint_errors": not run.manifest.get("complete", True)
        or any(output.get("error") for output in run.outputs),
    }
    return (name for name, holds in conditions.items() if holds)


def _status(run: Run, decided: Document, conditions: list[str]) -> str:
    """The first that applies: a broken capture or judge; a hard miss; any other condition."""
    errors = [one for one in run.decision.get("evaluator_errors", ()) if isinstance(one, dict)]
    if "endpoint_errors" in conditions or any(
        e.get("error_type") == "JudgeFailure" for e in errors
    ):
        return "INDETERMINATE"
    gates = decided["critical_failures"], decided["challenge_gate"] or {}
    is_missed = any(
        one["mandatory"] and one["verdict"] == "missed" for one in decided["requirements"]
    )
    if is_missed or any(gate.get("verdict") == "observed" for gate in gates):
        return "NOT_QUALIFIED"
    return "INDETERMINATE" if conditions else "QUALIFIED"
