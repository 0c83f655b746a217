"""The Evidence Passport. Version 0.2 adds three optional members to 0.1, and changes no other."""

from medledger.schemas.canonical import Document
from medledger.schemas.evaluation import EVALUATION_ITEM
from medledger.schemas.shapes import (
    ANYTHING,
    DATE_TIME,
    FILLED,
    FLAG,
    FRACTION,
    INTEGER,
    NULL,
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
from medledger.schemas.validation import Schema

_SOME_TEXTS = list_of(TEXT, at_least=1)
_READING = or_null(NUMBER)
_INTERVAL = or_null(list_of(NUMBER, at_least=2) | {"maxItems": 2})
_PAIRING = one_of("PAIRED_PIXEL", "PAIRED_SUBJECT", "PAIRED_CLASS", "UNPAIRED_SITE")


def _texts(*names: str) -> dict[str, Document]:
    return dict.fromkeys(names, TEXT)


_CROSS_SITE = open_object(
    {
        "family": TEXT,
        "sites": list_of(TEXT),
        "mean_retention": _READING,
        "worst_retention": _READING,
    },
    {"site_labels": OBJECT, "matrix": OBJECT, "score": _READING, "note": TEXT},
)
_AUDIT = closed_object(
    {
        **dict.fromkeys(["bundles", "rederived", "ledger_entries"], INTEGER),
        **_texts("ledger_head", "audit_command"),
        "ledger_intact": FLAG,
    }
)
_COMPUTED = closed_object(
    {
        "evaluations": list_of(EVALUATION_ITEM, at_least=1),
        "cross_site": or_null(_CROSS_SITE),
        "heldout": or_null(open_object({"labelling": TEXT, "entries": list_of(ANYTHING)})),
        "audit": or_null(_AUDIT),
        "sources": list_of(closed_object({"path": TEXT, "sha256": SHA256}), at_least=1),
    }
)
_CLEARANCE = closed_object({**_texts("authority", "type", "id"), "url": or_null(TEXT)})
_DECLARED = closed_object(
    {
        "vendor": FILLED,
        "training_cutoff": FILLED,
        "approved_uses": _SOME_TEXTS,
        "not_approved_uses": _SOME_TEXTS,
        "regulatory": list_of(_CLEARANCE),
        "attestation": closed_object(_texts("signed_by", "role", "date")),
    }
)

_CORPUS = open_object(
    {"name": FILLED, "sha256": SHA256, "conditions": _SOME_TEXTS, "n": or_null(INTEGER)},
    {"pairing_grade": _PAIRING, **_texts("pairing_note", "manifest")},
)
_BAND = closed_object(
    {
        "name": FILLED,
        "stage": FILLED,
        "unit": TEXT,
        **dict.fromkeys(["point", "ci_low", "ci_high"], NUMBER),
    },
    {"floor": _READING, "note": TEXT},
)
_FIDELITY = open_object(
    {
        "pixel_auc": or_null(FRACTION),
        "pixel_auc_ci": _INTERVAL,
        "behaviour_rho": or_null(FRACTION | {"minimum": -1}),
        "behaviour_rho_ci": _INTERVAL,
        "residual": or_null(OBJECT),
    },
    _texts("note", "source"),
)
_OFF_GENERATOR = open_object(
    {
        "condition": FILLED,
        "axis": FILLED,
        "subject_disjoint": or_null(FLAG),
        "gain": _READING,
        "gap": _READING,
    },
    {"n": or_null(INTEGER), "note": TEXT},
)
_ACQUISITION_ENVELOPE = closed_object(
    {
        "envelope_id": hex_digits(12),
        **dict.fromkeys(["envelope_version", "generator", "generator_version"], FILLED),
        **dict.fromkeys(["reference_condition", "target_condition"], FILLED),
        "seed": or_null(INTEGER),
        "pairing_grade": _PAIRING,
        "calibration_corpus": _CORPUS,
        "parameters": list_of(_BAND, at_least=1),
        "fidelity": or_null(_FIDELITY),
        "off_generator": or_null(_OFF_GENERATOR),
    },
    {
        "edge_tolerance": FRACTION,
        "provenance": list_of(TEXT),
        "known_stale": map_of(TEXT),
        "caveats": list_of(TEXT),
    },
)
_GRADED_ARTEFACT = closed_object(
    {
        **dict.fromkeys(["model_id", "adapter_shape", "note"], FILLED),
        **dict.fromkeys(["arch", "weights_filename"], or_null(TEXT)),
        **dict.fromkeys(["weights_sha256", "predictions_sha256"], or_null(SHA256)),
        "code_fingerprint": hex_digits(12),
        "tasks": _SOME_TEXTS,
        "graded_utc": DATE_TIME,
    }
)


def _passport(subject_extras: Members, extras: Members) -> Document:
    subject = {
        **_texts("model_id", "model_name", "family", "params"),
        "code_fingerprint": or_null(TEXT),
        "code_fingerprints": _SOME_TEXTS,
    }
    issuer = {**_texts("name", "key_id", "public_key_b64"), "algo": one_of("Ed25519")}
    return closed_object(
        {
            "passport_version": one_of("0.1"),  # in both: 0.2 names a schema, not a document
            **_texts("spec_version", "expiry_basis", "signature"),
            "issued_utc": DATE_TIME,
            "expiry_utc": DATE_TIME,
            "canonicalisation": closed_object(_texts("form", "float_rounding", "signed_over")),
            "subject": closed_object(subject, subject_extras),
            "computed": _COMPUTED,
            "declared": or_null(_DECLARED),
            "observed": NULL,
            "issuer": closed_object(issuer),
        },
        {
            "spec_versions": list_of(TEXT),
            "declared_note": or_null(TEXT),
            "observed_note": TEXT,
            **extras,
        },
    )


DECLARATION = Schema("A vendor's declaration", _DECLARED)
PASSPORT_V1 = Schema("Evidence Passport v0.1", _passport({}, {}))
PASSPORT = Schema(
    "Evidence Passport v0.2",
    _passport(
        {"behaviour_version": or_null(TEXT)},
        {"envelope": or_null(_ACQUISITION_ENVELOPE), "graded_artefact": or_null(_GRADED_ARTEFACT)},
    ),
)
