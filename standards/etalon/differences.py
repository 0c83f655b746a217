"""Where what a bundle states is not what its own rows give."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from medledger.schemas.canonical import Document
from medledger.standards.etalon.decision import Run
from medledger.standards.findings import Finding, finding
from medledger.standards.policy.bands import is_number

VALID_UNTIL = "material change to any declared requalification trigger"

# Two sound formulas can round the sixth place apart.
_ROUNDING = 1.01e-6
_MOST_OF_A_KIND = 5

# A code, a place, what is stated there, and what is due.
_Pair = tuple[str, str, Any, Any]


def differences(run: Run, decided: Document) -> Iterator[Finding]:
    listed = Counter[str]()
    for code, place, stated, due in [*_figures(run, decided), *_outcomes(run, decided)]:
        is_near = is_number(stated) and is_number(due) and abs(stated - due) <= _ROUNDING
        if not is_near and stated != due and listed[code] < _MOST_OF_A_KIND:
            listed[code] += 1
            yield finding(code, f"{place} is stated as {stated!r:.80}, and is {due!r:.200}")
    yield from _gaps(run, decided)


def _figures(run: Run, decided: Document) -> Iterator[_Pair]:
    stated = {one["id"]: one for one in run.metrics["qualification"]}
    for name, metric in decided["metrics"].items():
        yield from _metric(f"{name} in metrics.json", stated.get(name, {}), metric)
        yield (
            "count_mismatch",
            f"events of {name}",
            stated.get(name, {}).get("events"),
            metric["events"],
        )
    for said, due in zip(run.decision["requirements"], decided["requirements"], strict=True):
        if metric := decided["metrics"].get(due["metric"]):
            yield from _metric(f"{due['metric']} in decision.json", said, metric)
        yield (
            "verdict_mismatch",
            f"the verdict on {due['metric']}",
            said.get("verdict"),
            due["verdict"],
        )
    for place, said in (
        ("coverage.json", run.coverage.get("realised")),
        *((name, one.get("realised_coverage")) for name, one in _decisions(run)),
    ):
        yield "coverage_mismatch", f"the coverage in {place}", said, decided["realised_coverage"]
    least = run.decision.get("minimum_coverage")
    yield "threshold_mismatch", "the minimum coverage", least, decided["minimum_coverage"]


def _metric(place: str, said: Document, due: Document) -> Iterator[_Pair]:
    yield "count_mismatch", f"n of {place}", said.get("n"), due["n"]
    yield (
        "count_mismatch",
        f"the estimate of {place}",
        said.get("point_estimate"),
        due["point_estimate"],
    )
    yield "count_mismatch", f"the variance of {place}", said.get("variance", 0), due["variance"]
    interval = said.get("confidence_interval")
    for side, bound in zip(("lower", "upper"), due["interval"] or (None, None), strict=True):
        stated = interval.get(side) if isinstance(interval, dict) else None
        yield "interval_mismatch", f"the {side} bound of {place}", stated, bound


def _outcomes(run: Run, decided: Document) -> Iterator[_Pair]:
    for gate in "critical_failures", "challenge_gate":
        for name in ("observed_count", "n", "verdict") if decided[gate] else ():
            code = "verdict_mismatch" if name == "verdict" else "count_mismatch"
            yield code, f"{gate}.{name}", run.decision[gate].get(name), decided[gate][name]
    verdicts = Counter(one["verdict"] for one in decided["requirements"] if one["mandatory"])
    status = decided["status"]
    for place, said in _decisions(run):
        for verdict in "met", "missed":
            name = f"requirements_{verdict}"
            yield "count_mismatch", f"{name} in {place}", said.get(name), verdicts[verdict]
        why = f", with {', '.join(decided['conditions'])}," * bool(decided["conditions"])
        yield "status_mismatch", f"the status in {place}{why}", said["status"], status
        yield "validity_mismatch", f"valid_until in {place}", said.get("valid_until"), VALID_UNTIL
    for name in (one["condition"] for one in run.decision["indeterminate_conditions"]):
        yield "status_mismatch", f"the condition {name}", True, name in decided["conditions"]


def _gaps(run: Run, decided: Document) -> Iterator[Finding]:
    bounds = [
        {(one["metric"], one["operator"], one["threshold"]) for one in each}
        for each in (run.pack["thresholds"], decided["requirements"])
    ]
    if differing := sorted({metric for metric, *_ in bounds[0] ^ bounds[1]}):
        detail = f"the decision and the pack have other bounds on {', '.join(differing):.400}"
        yield finding("threshold_mismatch", detail)
    if "required_evaluator_failed" in decided["conditions"]:
        return
    asked = Counter(
        output["case_id"]
        for output in run.outputs
        if (output["corpus"], output["run_index"]) == ("qualification", 0)
    )
    for test in sorted({one["test"] for one in run.pack["metric_definitions"]}):
        scored = Counter(row["case_id"] for row in run.rows.get(("qualification", test, 0), ()))
        if scored != asked or max(scored.values(), default=1) > 1:
            detail = f"{test:.100} has {scored.total()} results, for {len(asked)} cases"
            yield finding("results_incomplete", detail)
            return


def _decisions(run: Run) -> list[tuple[str, Document]]:
    return [("decision.json", run.decision), ("manifest.json", run.manifest["decision"])]
