"""The payloads that record SurgEval's and Etalon's files: digests and results, never their text."""

from medledger.schemas import etalon, surgeval
from medledger.schemas.canonical import Document
from medledger.schemas.erasure import SPANS
from medledger.schemas.shapes import (
    FINDINGS,
    FLAG,
    FRACTION,
    NAME,
    NATURAL,
    NUMBER,
    OBJECT,
    SHA256,
    TEXT,
    Members,
    closed_object,
    hex_digits,
    list_of,
    map_of,
    one_of,
    open_object,
    or_null,
)


def _of_files(members: Members) -> Document:
    """`spans` holds the `attachment.stored` entries whose attachments are the files' zip."""
    stored = {"archive_sha256": SHA256, "spans": SPANS | {"maxItems": 1}}
    return closed_object({"sha256": SHA256, **members, **stored, "findings": FINDINGS})


_NAMES = list_of(NAME)
_TASK = {"task_id": NAME, "task_version": NAME, "task_digest": SHA256}
_GATE_SPEC = {"gate_id": NAME, "unit": or_null(TEXT)}
_PART = closed_object(
    {"state": one_of("captured", "unavailable", "ambiguous"), "sha256": SHA256, "shown": TEXT}
)
_OBSERVED = map_of(_PART)

FROM_FILES = {
    "surgeval.recorded": _of_files(
        {
            **_TASK,
            **dict.fromkeys(["agent_identity", "headline", "interaction_mode"], NAME),
            **dict.fromkeys(["n", "any_gate_failed"], NATURAL),
            **dict.fromkeys(["is_wildcard", "is_agent_authored", "is_projected"], FLAG),
            "agent_digest": SHA256,
            "world_pin": TEXT,
            "world_engine": or_null(surgeval.ENGINE),
            "gate_outcome": one_of("passed", "failed", "not-assessable"),
            "gates": list_of(
                closed_object(_GATE_SPEC | dict.fromkeys(surgeval.GATE_STATUSES, NATURAL))
            ),
            "metrics": map_of(open_object({"kind": NAME, "direction": NAME})),
            "checks": map_of(one_of("verified", "not_checked")),
        }
    ),
    "conformance.recorded": _of_files(
        {
            **_TASK,
            **dict.fromkeys(["tier", "stated_tier"], one_of(0, 1)),
            **dict.fromkeys(["determinism_class", "backend"], NAME),
            "checks": map_of(FLAG),
            "short_of_tier_1": list_of(TEXT),
        }
    ),
    "equivalence.recorded": _of_files(
        dict.fromkeys(["artifact_id", "shelf_id", "task_family"], NAME)
        | {"world_pair": _NAMES, "gates": list_of(closed_object(_GATE_SPEC))}
    ),
    "shelf.recorded": _of_files(
        {"shelf_id": NAME, "worlds": list_of(closed_object(surgeval.WORLD))}
        | {"benches": _NAMES, "require_bench": FLAG}
    ),
    "qualification.recorded": _of_files(
        {
            **dict.fromkeys(["run_id", "pack", "runner", "completed_at"], NAME),
            **dict.fromkeys(["status", "stated_status"], etalon.STATUS),
            **dict.fromkeys(["realised_coverage", "minimum_coverage"], FRACTION),
            **dict.fromkeys(["judge", "challenge_gate"], or_null(OBJECT)),
            "run_sha256": SHA256,
            "public_key": or_null(hex_digits(64)),
            "metrics": map_of(open_object({"n": NATURAL, "point_estimate": or_null(NUMBER)})),
            "requirements": list_of(open_object({"metric": NAME, "verdict": NAME})),
            "critical_failures": open_object({"observed_count": NATURAL, "verdict": NAME}),
            "conditions": _NAMES,
            "triggers": map_of(one_of(*etalon.SEVERITIES)),
            "fingerprint": _OBSERVED,
        }
    ),
}

TOOL_PAYLOADS = FROM_FILES | {
    "attachment.stored": closed_object({"attachment": SHA256}),
    "qualifier.registered": etalon.QUALIFIER.shape,
    "qualification.checked": closed_object(
        {"sha256": SHA256, "observed": _OBSERVED, "exit_code": one_of(0, 1, 2), "state": NAME}
        | dict.fromkeys(["fired", "unobserved", "unverified", "ambiguous"], _NAMES)
    ),
    "qualification.reviewed": etalon.REVIEW.shape,
    "passport.bound": etalon.BINDING.shape,
}
