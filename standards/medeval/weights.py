"""Versions and their weights (sections 1.3 and 7), and the composite index (section 3)."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from medledger.schemas.governance import WEIGHTS
from medledger.schemas.refusals import InvalidError
from medledger.schemas.validation import Schema
from medledger.standards.findings import Finding, finding
from medledger.standards.medeval.rounding import settled

# Each is a ratio to the model's own clean score, and so flatters a model that barely works.
RETENTIONS = ("acquisition", "corruption", "limited_data")

_MOST_ON_RETENTION = 0.9

_WEIGHTS = Schema("Weights", WEIGHTS)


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
V0_1_DATED = "2026-07-28T00:00:00.000000Z"


def version_of(spec_version: str) -> str:
    """`0.1` for `MedEval-1 v0.1`, however it is spelled. Any other text stays as it is."""
    match = re.fullmatch(
        r"(?:medeval-1[ -]+)?v?([0-9]{1,4})\.([0-9]{1,4})", spec_version.strip().lower()
    )
    return f"{int(match[1])}.{int(match[2])}" if match else spec_version


def is_version(text: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}", text))


def require_version(text: str, field: str) -> str:
    if not is_version(version := version_of(text)):
        raise InvalidError("must be a major and a minor number, such as v1.0", field=field)
    return version


def numbers_of(version: str) -> tuple[int, ...]:
    return tuple(map(int, version.split(".")))


def parse_weights(text: str) -> dict[str, float]:
    """Read `accuracy=0.6,calibration=0.4`. A weight of 0 leaves its dimension out."""
    weights: dict[str, float] = {}
    for part in text.lower().strip(", ").split(","):
        match = re.fullmatch(r" *(\w+) *[=:] *([0-9]*\.?[0-9]+) *", part)
        if not match or match[1] in weights:
            reason = "must name each dimension once, as in accuracy=0.6,calibration=0.4"
            raise InvalidError(reason, field="weights")
        weights[match[1]] = float(match[2])
    if not any(weights.values()):
        raise InvalidError("one at least must be above 0", field="weights")
    _WEIGHTS.check(
        weights := {name: weight for name, weight in weights.items() if weight}, "weights"
    )
    return weights


def composite(
    scores: Mapping[str, float], weights: Mapping[str, float]
) -> tuple[float | None, float]:
    """The index over the dimensions measured, and the share of the weight that they carry."""
    used = {name: weight for name, weight in weights.items() if name in scores}
    if not used:
        return None, 0.0
    weight = math.fsum(used.values())
    index = math.fsum(scores[name] * (used[name] / weight) for name in used)
    return settled(index), settled(weight / math.fsum(weights.values()))


def is_retention_alone(weights: Mapping[str, float]) -> bool:
    """Or so nearly that the other weights are a token."""
    retention = math.fsum(weight for name, weight in weights.items() if name in RETENTIONS)
    return settled(retention) > settled(_MOST_ON_RETENTION * math.fsum(weights.values()))


def check_rankable(weights: Mapping[str, float], field: str) -> None:
    if is_retention_alone(weights):
        reason = "no ranking may rest on retention alone (MedEval-1 2.2.1)"
        raise InvalidError(f"{reason}: give the others a tenth at least", field=field)


def publication_findings(new: Weighting, published: Sequence[Weighting]) -> Iterator[Finding]:
    """Weights are frozen within a major version. Before 1.0, each minor one is a draft apart."""
    major = numbers_of(new.version)[0]
    for earlier in published:
        shares_weights = (
            earlier.version == new.version or 0 < major == numbers_of(earlier.version)[0]
        )
        if shares_weights and earlier.weights != new.weights:
            yield finding(
                "version_reweighted",
                f"v{new.version} is published with other weights than {earlier.name}, which were"
                " frozen: their indices do not compare, and stand on separate boards",
            )
