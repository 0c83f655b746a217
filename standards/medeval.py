"""MedEval-1: the composite index and its coverage (section 3), and who may be ranked (6.3)."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from medledger.schemas.canonical import Document
from medledger.standards.findings import Finding, finding


@dataclass(frozen=True)
class Weighting:
    """Indices compare only under one weighting, so each has boards of its own."""

    name: str
    version: str
    weights: Mapping[str, float]


V0_1 = Weighting(
    name="medeval-1-v0.1",
    version="0.1",
    weights={
        "accuracy": 0.25,
        "acquisition": 0.20,
        "calibration": 0.15,
        "corruption": 0.15,
        "limited_data": 0.10,
        "subgroup": 0.10,
        "uncertainty": 0.05,
    },
)


@dataclass(frozen=True)
class Derivation:
    weighting: str | None
    index: float | None
    coverage: float | None
    findings: list[Finding]


def scores_of(record: Document) -> dict[str, float]:
    """The dimensions that were measured. A null is a disclosure, never a zero."""
    return {
        name: dimension["score"]
        for name, dimension in record.get("dimensions", {}).items()
        if dimension is not None and dimension["score"] is not None
    }


def composite(scores: Mapping[str, float], weighting: Weighting) -> tuple[float | None, float]:
    """The index over the dimensions measured, and the share of the weight that they carry."""
    used = {name: weight for name, weight in weighting.weights.items() if name in scores}
    if not used:
        return None, 0.0
    weight = math.fsum(used.values())
    index = math.fsum(scores[name] * used[name] for name in used) / weight
    # Rounded, so that equal indices tie whatever the last bits of a float say.
    return round(index, 6), round(weight / math.fsum(weighting.weights.values()), 6)


def derive(record: Document) -> Derivation:
    """Recompute a record's composite, and compare it with the one that the record states."""
    weighting = _weighting_of(record["spec_version"])
    if weighting is None:
        detail = f"no weights are known for {record['spec_version']!r}"
        return Derivation(None, None, None, [finding("weighting_unknown", detail)])
    if record.get("error"):
        return Derivation(weighting.name, None, None, [])
    scores = scores_of(record)
    index, coverage = composite(scores, weighting)
    findings = [
        *_score_findings(scores, weighting),
        *_composite_findings(record["composite"], scores, index, coverage),
    ]
    return Derivation(weighting.name, index, coverage, findings)


def bars_to_ranking(record: Document, index: float | None, findings: list[Finding]) -> list[str]:
    """Why a record is listed without a rank. Empty for one that is ranked."""
    if record.get("error"):
        return [f"failed: {record['error']}"]
    bars = [found["detail"] for found in findings]
    if index is None and not bars:
        bars.append("no dimension was scored")
    if "acquisition" in scores_of(record) and not record.get("protocol"):
        bars.append("the cross-site protocol is not stated")
    if not record.get("contamination_status"):
        bars.append("the contamination status is not stated")
    return bars


def _weighting_of(spec_version: str) -> Weighting | None:
    version = re.sub(r"^(medeval-1 )?v?", "", spec_version, flags=re.IGNORECASE)
    return V0_1 if version == V0_1.version else None


def _score_findings(scores: Mapping[str, float], weighting: Weighting) -> Iterator[Finding]:
    for name, score in sorted(scores.items()):
        if name not in weighting.weights:
            yield finding("dimension_unweighted", f"{weighting.name} has no weight for {name}")
        if not 0 <= score <= 100:
            yield finding("score_out_of_range", f"{name} scores {score}, outside 0 to 100")


def _composite_findings(
    stated: Document, scores: Mapping[str, float], index: float | None, coverage: float
) -> Iterator[Finding]:
    # The stated index came from unrounded scores, so both roundings count.
    slack = _rounding_error(scores.values(), 1) + _rounding_error([stated["index"] or 0], 1)
    if not _agree(stated["index"], index, slack):
        detail = f"the index is stated as {_shown(stated['index'])}, and is {_shown(index)}"
        yield finding("index_mismatch", detail)
    stated_coverage = stated["coverage"] or 0
    if not _agree(stated_coverage, coverage, _rounding_error([stated_coverage], 2)):
        detail = f"the coverage is stated as {_shown(stated['coverage'])}, and is {coverage}"
        yield finding("coverage_mismatch", detail)
    if differing := sorted(set(stated["dimensions_scored"]) ^ set(scores)):
        detail = f"dimensions_scored disagrees with the scores on {', '.join(differing)}"
        yield finding("dimensions_mismatch", detail)


def _rounding_error(numbers: Iterable[float], fewest_places: int) -> float:
    """Half a unit in the last place to which these numbers were published."""
    places = [-int(Decimal(repr(number)).as_tuple().exponent) for number in numbers]
    return 0.5 * 10.0 ** -max([fewest_places, *places]) + 1e-6


def _agree(stated: float | None, derived: float | None, slack: float) -> bool:
    if stated is None or derived is None:
        return stated is derived
    return abs(stated - derived) <= slack


def _shown(number: float | None) -> str:
    return "null" if number is None else str(number)
