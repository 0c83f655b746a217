"""What a passport's schema cannot express: its members against each other, and against results."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from medledger.schemas.canonical import Document, digest_of, join_field
from medledger.standards.findings import Finding, finding
from medledger.standards.instants import Instant
from medledger.standards.medeval.weights import version_of
from medledger.standards.passport import is_postdated, validity
from medledger.standards.policy.bands import EDGE_TOLERANCE, is_number

# A passport's floats are rounded to 6 places.
_ROUNDING = 5.01e-7
_NOT_HASHED = ("envelope_id", "seed", "off_generator")
_PROTOCOL = re.compile(r"\bcross-site protocol ([ABC])\b")
_PROSE = ("task_name", "notes", "timestamp", "runtime_s")


def passport_findings(passport: Document, now: Instant) -> list[Finding]:
    """All that can be found in the passport alone."""
    envelope, graded = passport.get("envelope"), passport.get("graded_artefact")
    return [
        *_date_findings(passport, now),
        *_subject_findings(passport),
        *(_artefact_findings(graded, passport) if graded else ()),
        *(_envelope_findings(envelope) if envelope else ()),
    ]


def envelope_id(envelope: Document) -> str:
    hashed = {name: value for name, value in envelope.items() if name not in _NOT_HASHED}
    return digest_of({"edge_tolerance": EDGE_TOLERANCE} | hashed)[:12]


def differences(passport: Document, item: Document, record: Document) -> list[str]:
    """Where one of a passport's evaluations is not what its result record says."""
    if record.get("error"):
        return ["the run failed"]
    subject = passport["subject"]
    claimed = {
        name: subject[name] for name in ("model_id", "behaviour_version") if subject.get(name)
    }
    left_out = dict.fromkeys(record["dimensions"])  # to drop a bad score is a difference too
    if said := _PROTOCOL.search(item["limitations"].get("notes") or ""):
        claimed["protocol"] = said[1]
    stated = item | claimed | {"dimensions": left_out | item["dimensions"]}
    return list(differences_in(_comparable(stated), _comparable(record), ""))


def _comparable(result: Document) -> Document:
    scored = {"dimensions_scored": sorted(result["composite"]["dimensions_scored"])}
    version = version_of(result["spec_version"])
    return result | {"spec_version": version, "composite": result["composite"] | scored}


def differences_in(stated: Any, held: Any, field: str) -> Iterator[str]:
    """A passport may leave measurements out, and add words. It may not add or change a number."""
    if isinstance(stated, dict) and isinstance(held, dict | None):
        for name, value in stated.items():
            if name not in _PROSE and (name in (held or ()) or not isinstance(value, str)):
                yield from differences_in(value, (held or {}).get(name), join_field(field, name))
    elif stated is None and isinstance(held, dict):
        yield from differences_in(None, held.get("score"), join_field(field, "score"))
    elif isinstance(stated, list) and isinstance(held, list) and len(stated) == len(held):
        for at, pair in enumerate(zip(stated, held, strict=True)):
            yield from differences_in(pair[0], pair[1], join_field(field, at))
    elif (
        abs(stated - held) > _ROUNDING if is_number(stated) and is_number(held) else stated != held
    ):
        yield f"{field} is {_shown(stated)} in the passport, and {_shown(held)} on the ledger"


def _shown(value: Any) -> str:
    return "null" if value is None else f"{value!r:.80}"


def _date_findings(passport: Document, now: Instant) -> Iterator[Finding]:
    issued, expiry = validity(passport)
    if is_postdated(issued, now):
        yield finding("issued_in_the_future", "issued_utc is over a day ahead")
    if expiry <= issued:
        yield finding("expiry_not_after_issue", "expiry_utc is not later than issued_utc")


def _subject_findings(passport: Document) -> Iterator[Finding]:
    subject, items = passport["subject"], passport["computed"]["evaluations"]
    tasks = Counter(item["task"] for item in items)
    if repeated := sorted(task for task, count in tasks.items() if count > 1):
        yield finding("duplicate_task", f"listed more than once: {', '.join(repeated)}")
    used, listed = {item["code_fingerprint"] for item in items}, set(subject["code_fingerprints"])
    if used != listed:
        detail = (
            f"code_fingerprints and the evaluations disagree on {', '.join(sorted(used ^ listed))}"
        )
        yield finding("code_fingerprint_mismatch", detail)
    elif subject["code_fingerprint"] != (due := min(used) if len(used) == 1 else None):
        detail = f"code_fingerprint must be {_shown(due)}, for {len(used)} in the evaluations"
        yield finding("code_fingerprint_mismatch", detail)
    if subject.get("behaviour_version", "") is None:
        detail = "behaviour_version is null, which says that its records disagree on it"
        yield finding("behaviour_version_split", detail)
    versions = {version_of(item["spec_version"]) for item in items}
    named = set(map(version_of, [passport["spec_version"], *passport.get("spec_versions", [])]))
    if unnamed := sorted(versions - named):
        detail = f"it has evaluations under {', '.join(unnamed)}, which it does not name"
        yield finding("spec_version_mismatch", detail)


def _artefact_findings(graded: Document, passport: Document) -> Iterator[Finding]:
    if graded["model_id"] != passport["subject"]["model_id"]:
        detail = f"graded_artefact names {graded['model_id']}, which is not the subject"
        yield finding("graded_artefact_mismatch", detail)
    if (graded["weights_filename"] is None) != (graded["weights_sha256"] is None):
        detail = "graded_artefact has one of weights_filename and weights_sha256 without the other"
        yield finding("graded_artefact_mismatch", detail)


def _envelope_findings(envelope: Document) -> Iterator[Finding]:
    corpus, bands = envelope["calibration_corpus"], envelope["parameters"]
    for name in "reference_condition", "target_condition":
        if envelope[name] not in corpus["conditions"]:
            yield finding("envelope_condition_unknown", f"{name} is not a condition of its corpus")
    if corpus.get("pairing_grade", envelope["pairing_grade"]) != envelope["pairing_grade"]:
        detail = (
            f"it claims {envelope['pairing_grade']}, and its corpus is {corpus['pairing_grade']}"
        )
        yield finding("envelope_pairing_mismatch", detail)
    if (names := [band["name"] for band in bands]) != sorted(set(names)):
        yield finding("envelope_bands_unsorted", "its bands are not sorted by name, once each")
    for band in bands:
        if band["ci_low"] > band["ci_high"]:
            yield finding("envelope_band_inverted", f"{band['name']} has ci_low above ci_high")
        if band.get("floor") is not None and band["floor"] > band["ci_low"]:
            yield finding("envelope_floor_inside_band", f"{band['name']} has a floor above ci_low")
    if (envelope["off_generator"] or {}).get("condition") == envelope["target_condition"]:
        detail = "off_generator tests the very condition that the envelope was fitted on"
        yield finding("envelope_off_generator_fitted", detail)
    if envelope["envelope_id"] != (due := envelope_id(envelope)):
        detail = f"envelope_id is stated as {envelope['envelope_id']}, and is {due}"
        yield finding("envelope_id_mismatch", detail)
