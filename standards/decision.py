"""What a runtime decision must agree with (Trust Runtime sections 2.3, 4 and 5)."""

from medledger.schemas.canonical import Document
from medledger.standards.findings import Finding, finding


def effective_action(action: str, mode: str) -> str:
    return action if mode == "enforce" else "log_only"


def decision_findings(decision: Document, envelope_sha256: str | None) -> list[Finding]:
    """`envelope_sha256` is the digest of the envelope that came with the decision, if one did."""
    findings = []
    due = effective_action(decision["action"], decision["mode"])
    if decision["effective_action"] != due:
        detail = f"under {decision['mode']} the effective action is {due}"
        findings.append(finding("effective_action_mismatch", detail))
    if envelope_sha256 and decision["envelope_hash"] != f"sha256:{envelope_sha256}":
        detail = "the envelope that came with the decision is not the one that it names"
        findings.append(finding("envelope_hash_mismatch", detail))
    return findings
