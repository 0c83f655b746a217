"""A conformance report's tier, from its own evidence."""

from collections.abc import Iterator

from medledger.schemas.canonical import Document
from medledger.schemas.foreign import jcs_digest
from medledger.schemas.refusals import InvalidError
from medledger.schemas.surgeval import CONFORMANCE, CONFORMANCE_CHECKS
from medledger.standards.findings import finding


def read_conformance(report: Document) -> Document:
    CONFORMANCE.check(report)
    checks = {check["id"]: check for check in report["checks"]}
    if len(checks) < len(report["checks"]) or not checks.keys() >= set(CONFORMANCE_CHECKS):
        raise InvalidError(
            f"must hold each of {', '.join(CONFORMANCE_CHECKS)} once", field="checks"
        )
    held = {name: _holds(check) for name, check in checks.items()}
    short = [f"{name} failed" for name, holds in held.items() if not holds]
    short += _shortfalls(report, checks["execution-determinism"].get("determinism") or {})
    tier = int(not short)
    detail = f"the tier is stated as 1, and is 0: {'; '.join(short)}"
    return {
        "sha256": jcs_digest(report),
        **{name: report[name] for name in ("task_id", "task_version", "task_digest")},
        "determinism_class": report["determinism_class"],
        "backend": report.get("backend", "unknown"),
        "checks": held,
        # The tool also asks its registry of adapters, so it may know of another shortfall.
        "tier": min(tier, report["tier"]),
        "stated_tier": report["tier"],
        "short_of_tier_1": short or ["the tool did not grant it"] * (not report["tier"]),
        "findings": [finding("tier_mismatch", detail)] if report["tier"] > tier else [],
    }


def _holds(check: Document) -> bool:
    """It says that it passed, and what it carries does not say otherwise."""
    is_licensed = (check.get("license") or {}).get("status", "allowed") == "allowed"
    is_assessed = all(gate["n_pass"] + gate["n_fail"] for gate in check.get("gate_states", ()))
    return bool(check["passed"] and is_licensed and is_assessed)


def _shortfalls(report: Document, measured: Document) -> Iterator[str]:
    stated = report["determinism_class"], report["tolerance"]
    is_stepped = report["interaction_mode"] == "closed-loop"
    pins = report.get("world_pin", ""), report.get("world_pin_observed", "")
    needs = {
        "its adapter is not pinned": report["adapter_pinned"]
        and report.get("adapter_identity") != "unattached",
        "it is metrics-only": not report.get("metrics_only"),
        f"its determinism is {stated[0]}": stated[0] in ("bitwise", "tolerance"),
        "its determinism is not the one that was measured": stated
        == (measured.get("measured"), measured.get("tolerance")),
        "stepped_world contradicts its interaction mode": report["stepped_world"] == is_stepped,
        "no real backend was observed": not is_stepped or report.get("backend") == "real",
        "its engine did not show the pinned revision": not is_stepped or pins[0] in ("", pins[1]),
    }
    return (shortfall for shortfall, is_met in needs.items() if not is_met)
