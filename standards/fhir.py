"""A recorded decision as a FHIR R4 AuditEvent. It names its envelope by hash, and no patient."""

from medledger.schemas.canonical import Document
from medledger.schemas.text import printable
from medledger.standards.instants import format_instant, parse_instant

_APPLICATION_ACTIVITY = {
    "system": "http://dicom.nema.org/resources/ontology/DCM",
    "code": "110100",
    "display": "Application Activity",
}
_DETAILS = "effective_action", "mode", "rule_id", "policy_version"


def audit_event(recorded: Document, origin: str, simulated: bool) -> Document:
    """`recorded` is an item of the list of decisions. `outcome` is 4 where it has a finding."""
    said, named = recorded["decision"], recorded["replay"] | recorded
    details = [(name, said[name]) for name in _DETAILS]
    details += [("replay", recorded["replay"]["outcome"])]
    details += [("unresolved", path) for path in said.get("unresolved", ())]
    details += [("finding", found["code"]) for found in recorded["findings"]]
    details += [("erased", "true")] * ("erased" in recorded)
    entities = [
        _entity("decision", "entry", f"{origin}/{recorded['seq']}", None),
        _entity("passport", "sha256", named.get("passport_sha256"), said["passport_id"]),
        _entity("policy", "sha256", named.get("policy_sha256"), said["policy"]),
        _entity("envelope", "sha256", (said["envelope_hash"] or "").removeprefix("sha256:"), None),
    ]
    entities[0]["detail"] = [
        {"type": name, "valueString": text} for name, value in details if (text := _text(value))
    ]
    ts = format_instant(parse_instant(said["ts"]) or 0)
    test_data = {"system": "http://terminology.hl7.org/CodeSystem/v3-ActReason", "code": "HTEST"}
    return _filled(
        resourceType="AuditEvent",
        id=f"entry-{recorded['seq']}",
        meta={"security": [test_data]} if simulated else None,
        type=_APPLICATION_ACTIVITY,
        subtype=[{"system": "urn:medledger:action", "code": said["action"]}],
        action="E",
        period={"start": ts, "end": ts},
        recorded=recorded["recorded_utc"],
        outcome="4" if recorded["findings"] else "0",
        outcomeDesc=_text(said.get("because")),
        agent=[{"who": {"display": _text(recorded["host"]) or "a host"}, "requestor": True}],
        source={"observer": {"display": origin}},
        entity=[entity for entity in entities if "what" in entity],
    )


def _entity(kind: str, system: str, value: str | None, name: str | None) -> Document:
    identifier = value and {"system": f"urn:medledger:{system}", "value": value}
    what = _filled(identifier=identifier, display=_text(name))
    return _filled(what=what, type={"system": "urn:medledger:entity", "code": kind})


def _filled(**members: object) -> Document:
    """FHIR allows no empty string, object or null."""
    return {name: value for name, value in members.items() if value}


def _text(value: str | None) -> str:
    return printable(value or "").strip()
