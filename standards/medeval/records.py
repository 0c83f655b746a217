"""What a result record comes to: its scores and index re-derived, and whether it may be ranked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypedDict

from medledger.schemas.canonical import Document
from medledger.standards.findings import Finding, finding
from medledger.standards.medeval.dimensions import contradictions, readings, robustness, scores_of
from medledger.standards.medeval.rounding import agree, rounding_error, settled
from medledger.standards.medeval.tasks import task_findings
from medledger.standards.medeval.weights import Weighting, composite, version_of

# With one of these, weights that are published later may yet turn out to be the record's own.
_UNPLACED = {
    *("weighting_unknown", "weighting_ambiguous"),
    *("dimension_unweighted", "index_mismatch", "coverage_mismatch"),
}


class Assessment(TypedDict):
    weighting: str | None
    index: float | None
    coverage: float | None
    scores: dict[str, float | None]
    rederived: list[str]
    stated_only: list[str]
    measured_not_scored: list[str]
    robustness: Document
    findings: list[Finding]
    not_ranked_because: list[str]


def assess(record: Document, task: Document | None, published: Sequence[Weighting]) -> Assessment:
    """`task` is None if it is not registered. A failure has no numbers, whatever it states."""
    stated = {} if record.get("error") else scores_of(record)
    classes = (task or record).get("n_classes", 0)
    derived, findings = _rederive(record, stated, classes)
    weighting, objections = _weighting_of(record, stated, published)
    findings += [*objections, *(task_findings(record, task) if task else ())]
    scores = {name: settled(score) for name, score in sorted((stated | derived).items())}
    is_scored = weighting is not None and not record.get("error")
    index, coverage = composite(scores, weighting.weights) if weighting else (None, None)
    dimensions = record.get("dimensions", {})
    return {
        "weighting": weighting.name if weighting else None,
        "index": index,
        "coverage": coverage if is_scored else None,
        "scores": {name: scores.get(name) for name in dimensions},
        "rederived": sorted(derived),
        "stated_only": sorted(stated.keys() - derived.keys()),
        "measured_not_scored": [
            name
            for name, raw in sorted(dimensions.items())
            if raw and raw["score"] is None and classes > 1 and readings(dimensions, name, classes)
        ],
        "robustness": robustness(dimensions, scores, classes) if classes > 1 else {},
        "findings": findings,
        "not_ranked_because": list(_bars(record, task, scores, findings)),
    }


def is_placed(assessment: Document) -> bool:
    """Whether its weighting is settled, so that no later publication can move it."""
    codes = {found["code"] for found in assessment["findings"]}
    return assessment["weighting"] is not None and codes.isdisjoint(_UNPLACED)


def may_hold_records(assessment: Document) -> bool:
    """It came before its task was known to be restricted, so only its scores may be shown."""
    return any(found["code"] == "attestation_invalid" for found in assessment["findings"])


def _rederive(
    record: Document, stated: Mapping[str, float], classes: int
) -> tuple[dict[str, float], list[Finding]]:
    derived, findings = {}, []
    # A later major version may define its dimensions otherwise.
    is_defined = version_of(record["spec_version"]).startswith("0.") and classes > 1
    for name, score in sorted(stated.items()):
        if not 0 <= score <= 100:
            findings.append(
                finding("score_out_of_range", f"{name} scores {score}, outside 0 to 100")
            )
        found = readings(record["dimensions"], name, classes) if is_defined else []
        if found:
            derived[name] = found[0].score
        for wrong in [one for one in found if not one.allows(score)][:1]:
            detail = f"{name} is stated as {score}, and is {wrong.score} by its {wrong.basis}"
            findings.append(finding("score_mismatch", detail))
        for detail in contradictions(record["dimensions"], name, classes) if is_defined else ():
            findings.append(finding("measurements_contradict", detail))
    return derived, findings


def _weighting_of(
    record: Document, stated: Mapping[str, float], published: Sequence[Weighting]
) -> tuple[Weighting | None, list[Finding]]:
    """The one that it names, or else the one that reproduces its index. None is guessed."""
    version, named = version_of(record["spec_version"]), record.get("weighting")
    candidates = [one for one in published if one.version == version and named in (None, one.name)]
    if not candidates:
        asked = f"{named} for " * bool(named) + repr(record["spec_version"])
        return None, [finding("weighting_unknown", f"no weights are published as {asked}")]
    if record.get("error"):
        return candidates[0] if len(candidates) == 1 else None, []
    tried = [
        (one, list(_composite_findings(record["composite"], stated, one))) for one in candidates
    ]
    if len(tried) == 1:
        return tried[0]
    for telling in {"dimension_unweighted", "index_mismatch"}, _UNPLACED:
        fitting = [pair for pair in tried if not any(f["code"] in telling for f in pair[1])]
        if len(fitting) == 1:
            return fitting[0]
        if not fitting:
            return None, [_none_fits(record["composite"], stated, candidates)]
    names = " and ".join(one.name for one, _ in fitting)
    return None, [finding("weighting_ambiguous", f"{names} all give its index: name its weighting")]


def _none_fits(said: Document, scores: Mapping[str, float], tried: Sequence[Weighting]) -> Finding:
    each = [(*composite(scores, one.weights), one.name) for one in tried]
    given = ", ".join(f"{_shown(index)} at {share} under {name}" for index, share, name in each)
    stated = f"{_shown(said['index'])} at coverage {_shown(said['coverage'])}"
    return finding("index_mismatch", f"the index is stated as {stated}, and is {given}")


def _composite_findings(
    stated: Document, scores: Mapping[str, float], weighting: Weighting
) -> Iterator[Finding]:
    for name in sorted(scores.keys() - weighting.weights.keys()):
        yield finding("dimension_unweighted", f"{weighting.name} has no weight for {name}")
    index, coverage = composite(scores, weighting.weights)
    # The stated index came from unrounded scores, so both roundings count.
    errors = {name: rounding_error([score], 1) for name, score in scores.items()}
    slack = (composite(errors, weighting.weights)[0] or 0) + rounding_error(
        [stated["index"] or 0], 1
    )
    if not agree(stated["index"], index, slack):
        detail = f"the index is stated as {_shown(stated['index'])}, and is {_shown(index)}"
        yield finding("index_mismatch", detail)
    stated_coverage = stated["coverage"] or 0
    if not agree(stated_coverage, coverage, rounding_error([stated_coverage], 2)):
        detail = f"the coverage is stated as {_shown(stated['coverage'])}, and is {coverage}"
        yield finding("coverage_mismatch", detail)
    if differing := sorted(set(stated["dimensions_scored"]) ^ set(scores)):
        detail = f"dimensions_scored disagrees with the scores on {', '.join(differing)}"
        yield finding("dimensions_mismatch", detail)


def _bars(
    record: Document, task: Document | None, scores: Mapping[str, float], findings: list[Finding]
) -> Iterator[str]:
    """Why a record is listed without a rank (4.1 and 6.3)."""
    if record.get("error"):
        yield f"failed: {record['error']}"
        return
    yield from (found["detail"] for found in findings)
    if task is None:
        yield "its task is not registered"
    if record.get("own_labels"):
        yield "its table of predictions brought its own labels"
    if "accuracy" not in scores:
        yield "accuracy was not scored" if scores else "no dimension was scored"
    if "acquisition" in scores and not record.get("protocol"):
        yield "the cross-site protocol is not stated"
    if not record.get("contamination_status"):
        yield "the contamination status is not stated"
    if not record.get("limitations"):
        yield "the compute constraints are not stated"


def _shown(number: float | None) -> str:
    return "null" if number is None else str(number)
