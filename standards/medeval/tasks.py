"""Tasks (section 4): what may be registered, what may change, and restricted-use data."""

import re
from collections.abc import Iterator
from typing import Any

from nacl.signing import SigningKey

from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.evaluation import AGGREGATES_ONLY
from medledger.schemas.governance import CONTAMINATIONS
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.standards.findings import Finding, finding
from medledger.standards.passport import is_signed_by, parse_public_key, signature_of

FIXED = ("n_classes", "modality_class", "split_origin", "test_set_sha256")


def check_task(task: Document) -> None:
    if task["access"] == "public" and task["contamination_status"] == "clean":
        reason = "a public task is never clean (MedEval-1 4.3): it is at-risk at best"
        raise InvalidError(reason, field="contamination_status")
    for name in ("holder", "holder_key_b64") if task["access"] == "restricted" else ():
        if name not in task:
            raise InvalidError("is required for restricted-use data", field=name)
    if "holder_key_b64" in task:
        parse_public_key(task["holder_key_b64"], "holder_key_b64")


def registration(task: Document) -> Document:
    """What the ledger holds of a task file."""
    return {name: value for name, value in task.items() if name != "data"}


def check_amendment(task: Document, before: Document) -> None:
    """Nothing that a score depends on can change, and no test set gets less contaminated."""
    for name in FIXED:
        if name in before and task.get(name) != before[name]:
            advice = "state it again, or register a new task instead"
            raise ConflictError(f"is {before[name]} for good: {advice}", field=name)
    if task["access"] not in (before["access"], "public"):
        raise ConflictError(f"is {before['access']}, and can only become public", field="access")
    status = task["contamination_status"]
    if worst_contamination(status, before["contamination_status"]) != status:
        reason = f"is {before['contamination_status']}, and can only get worse"
        raise ConflictError(reason, field="contamination_status")
    if "reason" not in task:
        raise ConflictError("is needed to amend a task that is registered", field="reason")


def worst_contamination(*statuses: str | None) -> str | None:
    return max((one for one in statuses if one), key=CONTAMINATIONS.index, default=None)


def task_findings(record: Document, task: Document) -> Iterator[Finding]:
    """Where a result contradicts its task."""
    if record.get("n_classes", task["n_classes"]) != task["n_classes"]:
        detail = f"it has {record['n_classes']} classes, and its task declares {task['n_classes']}"
        yield finding("class_count_mismatch", detail)
    split = record.get("split_origin") or task["split_origin"]
    if not re.search(rf"(?<!not )(?<!non-)\b{task['split_origin']}\b", split.lower()):
        detail = f"its split is {split!r:.80}, and its task's is {task['split_origin']}"
        yield finding("split_mismatch", detail)
    if len({record.get("test_set_sha256"), task.get("test_set_sha256")} - {None}) > 1:
        yield finding("test_set_mismatch", "it was scored on other test cases than its task's")
    if record.get("contamination_status") == "clean" != task["contamination_status"]:
        detail = f"it calls its task clean, which is {task['contamination_status']}"
        yield finding("contamination_understated", detail)
    try:
        check_attestation(record, task)
    except InvalidError as error:  # it came before its task did, or it would have been refused
        yield finding("attestation_invalid", str(error))


def attest(record: Document, attestation: Document, key: SigningKey) -> Document:
    signature = signature_of(_attested_bytes(record, attestation), key)
    return record | {"attestation": attestation | {"signature": signature}}


def check_attestation(record: Document, task: Document | None) -> None:
    """A result on restricted-use data is a score with its holder's word, never records (4.4)."""
    attestation: Any = record.get("attestation")
    is_restricted = task is not None and task["access"] == "restricted"
    if is_restricted and attestation is None:
        reason = "is required, since the task's data is restricted: see `medledger task attest`"
        raise InvalidError(reason, field="attestation")
    if attestation is not None:
        check_aggregates_only(record)
    if attestation is not None and task is not None:
        if "holder_key_b64" not in task:
            raise InvalidError(
                "cannot be checked: its task has no holder's key", field="attestation"
            )
        key = parse_public_key(task["holder_key_b64"], "holder_key_b64")
        if not is_signed_by(_attested_bytes(record, attestation), attestation["signature"], key):
            reason = "is not the task's holder's signature over this record"
            raise InvalidError(reason, field="attestation.signature")


def check_aggregates_only(record: Document) -> None:
    try:
        AGGREGATES_ONLY.check(record)
    except InvalidError as error:
        reason = "a result on restricted-use data may hold scores and known aggregates only"
        raise InvalidError(reason, field=error.field) from None


def _attested_bytes(record: Document, attestation: Document) -> bytes:
    unsigned = {name: value for name, value in attestation.items() if name != "signature"}
    return b"medledger/attestation/v1\n" + canonical_json(record | {"attestation": unsigned})
