"""The held-out track: a sealed generation's shape, and the integer score (section 2)."""

from collections.abc import Iterator, Sequence

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.findings import Finding, finding
from medledger.standards.instants import MINUTE, Instant, format_instant, require_instant

_UNIT = 10**12
_FULL_SCORE = 100 * 10**6
# How far an evaluator's clock may run behind the ledger's.
_CLOCK_LAG = 10 * MINUTE


def score_micro(correct: Sequence[int], total: Sequence[int], classes: int) -> int:
    """Chance-corrected balanced accuracy in millionths of a point, rounded half up at each step."""
    recalls = [_half_up(hits * _UNIT, n) for hits, n in zip(correct, total, strict=True) if n]
    mean = _half_up(sum(recalls), len(recalls))
    corrected = _half_up(max(0, classes * mean - _UNIT), classes - 1)
    return _half_up(corrected * _FULL_SCORE, _UNIT)


def check_shape(generation: Document) -> None:
    counts = generation["class_counts"]
    if len(counts) != generation["n_classes"] or not any(counts):
        reason = f"must count the cases of each of the {generation['n_classes']} classes, not all 0"
        raise InvalidError(reason, field="class_counts")


def score_result(result: Document, generation: Document, sealed: Instant) -> Document:
    """Its `score_micro`, None for a failure, and its `findings`."""
    findings = list(_seal_findings(result, generation, sealed))
    if "error" in result:
        return {"score_micro": None, "findings": findings}
    correct, total = result["correct"], result["total"]
    if len(correct) != len(total) or not any(total):
        raise InvalidError(
            "must have a count for each class of `correct`, not all 0", field="total"
        )
    for at in (at for at, hits in enumerate(correct) if hits > total[at]):
        raise InvalidError(f"is more than the class's {total[at]} cases", field=f"correct[{at}]")
    score = score_micro(correct, total, generation["n_classes"])
    if total != generation["class_counts"]:
        shapes = f"{total!s:.200}, and the sealed set's are {generation['class_counts']!s:.200}"
        findings.append(finding("shape_mismatch", f"its totals are {shapes}"))
    if result.get("score_micro", score) != score:
        detail = f"score_micro is stated as {result['score_micro']}, and is {score}"
        findings.append(finding("score_mismatch", detail))
    return {"score_micro": score, "findings": findings}


def _seal_findings(result: Document, generation: Document, sealed: Instant) -> Iterator[Finding]:
    if require_instant(result["timestamp"], "timestamp") < sealed - _CLOCK_LAG:
        detail = f"it was run before its generation was sealed, at {format_instant(sealed)}"
        yield finding("run_before_sealing", detail)
    if result.get("generation_sha256", generation["sha256"]) != generation["sha256"]:
        yield finding(
            "sealed_set_mismatch", "it was run on another set than the one that is sealed"
        )


def _half_up(numerator: int, denominator: int) -> int:
    return (2 * numerator + denominator) // (2 * denominator)
