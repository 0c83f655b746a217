"""Verifying a bundle's hashes and signature, and reading its qualification."""

import base64
import json
from collections.abc import Iterator
from hashlib import sha256

from medledger.schemas import etalon
from medledger.schemas.archives import Files, is_litter
from medledger.schemas.canonical import Document
from medledger.schemas.foreign import read
from medledger.schemas.refusals import InvalidError
from medledger.standards.etalon import triggers
from medledger.standards.etalon.decision import Run, decide
from medledger.standards.etalon.differences import differences
from medledger.standards.findings import Finding, finding
from medledger.standards.passport import is_signed_by

HASHES, SIGNATURE = "hashes.json", "signature.json"
NOT_A_FINDING = "This is qualification evidence. It is not a finding that any regulation is met."


def read_bundle(files: Files) -> Document:
    """Its key is only the one that it carries. Whose that is, the ledger's register says."""
    public_key = _signer(files)
    _check_hashes(files)
    run = Run.of(files)
    decided = decide(run)
    configuration = read(files, "fingerprint.json", etalon.FINGERPRINT)
    fingerprint = triggers.capture(configuration)
    # Of what they say, so that to save a file again makes no new run.
    content = json.dumps([configuration, run.results], sort_keys=True).encode()
    declared = read(files, "triggers.json", etalon.TRIGGERS)["declared"]
    severities = {name: level for level in etalon.SEVERITIES for name in declared.get(level, ())}
    return {
        "sha256": sha256(files[HASHES]).hexdigest(),
        "run_sha256": sha256(content).hexdigest(),
        "public_key": public_key,
        **{name: run.manifest[name] for name in ("run_id", "pack", "runner", "completed_at")},
        **decided,
        "stated_status": run.decision["status"],
        "triggers": severities,
        "fingerprint": fingerprint,
        "findings": [*differences(run, decided), *_trigger_findings(severities, fingerprint)],
    }


def _signer(files: Files) -> str | None:
    if SIGNATURE not in files:
        return None
    signed, text = read(files, SIGNATURE, etalon.SIGNATURE), files.get(HASHES, b"")
    if signed["payload_sha256"] != f"sha256:{sha256(text).hexdigest()}":
        raise InvalidError(
            f"was changed after it was signed{_hint(text, signed['payload_sha256'])}", field=HASHES
        )
    signature = base64.b64encode(bytes.fromhex(signed["signature"])).decode()
    if not is_signed_by(text, signature, bytes.fromhex(signed["public_key"])):
        raise InvalidError(
            f"does not verify over {HASHES}: one of them was changed", field=SIGNATURE
        )
    return str(signed["public_key"])


def _check_hashes(files: Files) -> None:
    """By the fixed list, or a file could be hidden by dropping it from the hashes."""
    hashes: dict[str, str] = read(files, HASHES, etalon.HASHES)["files"]
    for name in sorted(hashes.keys() ^ set(etalon.HASHED)):
        raise InvalidError(
            f"must list exactly a bundle's files, and differs on {name:.200}", field=HASHES
        )
    for name in sorted(files.keys() - {*hashes, HASHES, SIGNATURE}):
        if "/" not in name and not is_litter(name):
            raise InvalidError("is not one of a bundle's files", field=name)
    for name in sorted(hashes.keys() - files.keys()):
        raise InvalidError("is missing", field=name)
    changed = [n for n in hashes if hashes[n] != f"sha256:{sha256(files[n]).hexdigest()}"]
    if changed:
        hint = _hint(files[changed[0]], hashes[changed[0]])
        raise InvalidError(
            f"was changed: {HASHES} has another digest{hint}", field=", ".join(changed)
        )


def _hint(data: bytes, digest: str) -> str:
    restored = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
    is_resaved = digest == f"sha256:{sha256(restored).hexdigest()}"
    return ". It was saved again, with CRLF or a byte-order mark" * is_resaved


def _trigger_findings(severities: Document, fingerprint: Document) -> Iterator[Finding]:
    if not severities:
        yield finding("fingerprint_ambiguous", "it declares no trigger, so nothing could end it")
    if ambiguous := triggers.check(severities, fingerprint, {})["ambiguous"]:
        detail = f"its fingerprint is missing or contradicts itself for {', '.join(ambiguous)}"
        yield finding("fingerprint_ambiguous", detail)
