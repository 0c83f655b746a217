"""Building a passport from results. Every number is copied from one, and none is typed."""

import base64
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from nacl.signing import SigningKey

from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.evaluation import EVALUATION_ITEM
from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import Instant, format_instant, require_instant
from medledger.standards.medeval.rounding import agree, all_settled
from medledger.standards.medeval.tasks import worst_contamination
from medledger.standards.passport import sign

_CANONICALISATION = {
    "form": "JSON with sorted keys, no spaces, ASCII escapes, and integral floats as integers",
    "float_rounding": "6 decimal places, ties to even, before signing",
    "signed_over": "every member but signature",
}
_EXPIRY_BASIS = (
    "the date that its issuer set; or sooner, when a held-out generation that it rests on retires"
    " or its spec version is superseded"
)
_AUDIT_COMMAND = "medledger verify BUNDLE --tsa-root PEM --key "
_GRADED_NOTE = "It names what was scored. It does not show who made that, or what a host runs"
_HELDOUT_LABELLING = "the latest attempt at a sealed set, in millionths of a point"


@dataclass(frozen=True)
class Evidence:
    """`heldout` holds the payloads of `heldout.scored`, each with the model's `attempts` so far.

    `rows` holds, by task, the `contamination_status` and the `index` that the board shows.
    """

    records: Sequence[Document]
    heldout: Sequence[Document] = ()
    audit: Document | None = None
    rows: Mapping[str, Document] = field(default_factory=dict)


@dataclass(frozen=True)
class Terms:
    issuer: str
    issued: Instant
    expiry: Instant
    declared: Document | None = None


def issue(evidence: Evidence, terms: Terms, key: SigningKey) -> Document:
    scored = [record for record in evidence.records if not record.get("error")]
    if not scored:
        raise InvalidError("a passport needs one result that did not fail, at least")
    if terms.expiry <= terms.issued:
        raise InvalidError("must be in the future", field="expiry")
    versions = sorted({record["spec_version"] for record in scored})
    public_key = bytes(key.verify_key)
    unsigned = {
        "passport_version": "0.1",
        "spec_version": versions[-1],
        **({"spec_versions": versions} if len(versions) > 1 else {}),
        "issued_utc": format_instant(terms.issued),
        "expiry_utc": format_instant(terms.expiry),
        "expiry_basis": _EXPIRY_BASIS,
        "canonicalisation": _CANONICALISATION,
        "subject": _subject(scored),
        "computed": all_settled(_computed(evidence, scored)),
        **_graded_artefact(evidence.records),
        "declared": terms.declared,
        "declared_note": None if terms.declared else "no vendor has declared anything",
        "observed": None,
        "issuer": {
            "name": terms.issuer,
            "key_id": sha256(public_key).hexdigest()[:16],
            "algo": "Ed25519",
            "public_key_b64": base64.b64encode(public_key).decode(),
        },
    }
    PASSPORT.check(signed := sign(unsigned, key))
    return signed


def audit_block(
    verifier_key: str, size: int, head: bytes, results: int, rederived: int
) -> Document:
    """For an issuer who has checked that the signed log of `size` entries holds each result."""
    return {
        "bundles": results,
        "rederived": rederived,
        "ledger_entries": size,
        "ledger_head": head.hex(),
        "ledger_intact": True,
        "audit_command": f"{_AUDIT_COMMAND}{shlex.quote(verifier_key)}",
    }


def audited_by(audit: Document) -> str | None:
    """The origin of the ledger that a passport's audit block speaks of, if it names one."""
    _, found, key = audit["audit_command"].partition(_AUDIT_COMMAND)
    try:
        return str(shlex.split(key)[0].partition("+")[0]) if found else None
    except (ValueError, IndexError):
        return None


def _subject(records: Sequence[Document]) -> Document:
    behaviours = {record.get("behaviour_version") for record in records}
    if len(behaviours) > 1:
        found = ", ".join(sorted(version or "none" for version in behaviours))
        raise InvalidError(f"its results are of different behaviour versions: {found}")
    fingerprints = sorted({record["code_fingerprint"] for record in records})
    said = {name: value for record in records for name, value in record.items() if value}
    return {
        "model_id": said["model_id"],
        "model_name": said.get("model_name", said["model_id"]),
        **{name: said.get(name, "not stated") for name in ("family", "params")},
        "code_fingerprint": fingerprints[0] if len(fingerprints) == 1 else None,
        "code_fingerprints": fingerprints,
        **{name: said[name] for name in said.keys() & {"behaviour_version"}},
    }


def _graded_artefact(records: Sequence[Document]) -> Document:
    """The schema has room for one table's digest, so the note lists them where there are more."""
    graded = [record for record in records if "artefact" in record]
    if not graded:
        return {}

    def stated(name: str) -> list[str]:
        return sorted({record["artefact"][name] for record in graded} - {None})

    digests = stated("predictions_sha256")
    tables = [
        f"Predictions on {record['task']}: {digest}"
        for record in graded
        if len(digests) > 1 and (digest := record["artefact"]["predictions_sha256"])
    ]
    last = max(graded, key=lambda record: require_instant(record["timestamp"], "timestamp"))
    return {
        "graded_artefact": {
            "model_id": last["model_id"],
            "adapter_shape": ", ".join(stated("adapter_shape")),
            "arch": ", ".join(stated("arch")) or None,
            "weights_sha256": None,
            "weights_filename": None,
            "predictions_sha256": digests[0] if len(digests) == 1 else None,
            "code_fingerprint": last["code_fingerprint"],
            "tasks": [record["task"] for record in graded],
            "graded_utc": format_instant(require_instant(last["timestamp"], "timestamp"))[:19]
            + "Z",
            "note": ". ".join([_GRADED_NOTE, *tables]),
        }
    }


def _computed(evidence: Evidence, scored: Sequence[Document]) -> Document:
    """An evaluation item cannot say that a run failed, so `sources` does: it is never left out."""
    sources = [
        {
            "path": f"results/{r['task']}" + " (failed)" * bool(r.get("error")),
            "sha256": digest_of(r),
        }
        for r in evidence.records
    ]
    entries = [
        {"generation": one["result"]["generation"]}
        | {name: one[name] for name in ("score_micro", "attempt", "attempts", "sha256")}
        for one in evidence.heldout
    ]
    sources += [{"path": f"heldout/{e['generation']}", "sha256": e["sha256"]} for e in entries]
    return {
        "evaluations": [_item(one, evidence.rows.get(one["task"], {})) for one in scored],
        "cross_site": None,
        "heldout": {"labelling": _HELDOUT_LABELLING, "entries": entries} if entries else None,
        "audit": evidence.audit,
        "sources": sources,
    }


def _item(record: Document, row: Document) -> Document:
    """The schema has no member for the labels that must go with a result (MedEval-1 6.3)."""
    status = worst_contamination(record["contamination_status"], row.get("contamination_status"))
    stated = record["composite"]["index"]
    labels = [
        "simulated" if record.get("simulated") else None,
        record.get("protocol") and f"cross-site protocol {record['protocol']}",
        f"contamination status {status}",
        # Coarse measurements can allow a stated index that is far from the one that they give.
        None
        if agree(stated, row.get("index", stated), 0.1)
        else f"re-derived index {row['index']}",
        record.get("attestation") and "restricted-use data, scored and attested by its holder",
        record["limitations"].get("notes"),
    ]
    item = {name: value for name, value in record.items() if name in EVALUATION_ITEM["properties"]}
    return item | {
        "limitations": record["limitations"] | {"notes": "; ".join(filter(None, labels))}
    }
