"""Recording SurgEval's and Etalon's files, reading them back, and checking a qualification."""

from hashlib import sha256
from typing import Any

import orjson

from medledger.ledger import tables
from medledger.ledger.events import Drafts
from medledger.ledger.proofs.entry import ERASED
from medledger.projections import qualifications
from medledger.projections.admission.table import ADMISSIONS
from medledger.projections.facts import facts
from medledger.schemas import archives
from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.refusals import GoneError, NotFoundError, TooLargeError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.exporting import note_read
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards import stored_files
from medledger.standards.erasure import spans_of
from medledger.standards.etalon import triggers
from medledger.standards.etalon.bundles import NOT_A_FINDING
from medledger.standards.roles import TO_APPEND
from medledger.standards.tool_files import KINDS, own_files, read_files


def record_files(body: bytes) -> Work:
    """`body` is an archive of one job or bundle, or a single JSON file."""
    files = own_files(archives.unpack(body)) if archives.is_archive(body) else {"file.json": body}
    event_type, derived = read_files(files)
    packed = archives.pack(files)
    parts = stored_files.split(packed)
    drafts = Drafts(
        "attachment.stored", [{"attachment": sha256(p).hexdigest()} for p in parts], parts
    )
    # Refused here, since nothing may be refused once the parts are appended.
    text = canonical_json(
        derived | {"archive_sha256": sha256(packed).hexdigest(), "spans": [[0, 0]]}
    )
    if len(text) > MAX_DOCUMENT_BYTES // 2:
        raise TooLargeError("it has too many gates, metrics or categories")
    ADMISSIONS[event_type].schema.check(stated := orjson.loads(text))

    def work(writer: Writer) -> Recorded:
        writer.caller.require(TO_APPEND[event_type])
        admitted = ADMISSIONS[event_type].admit(writer.present, stated)
        details = {"kind": KINDS[event_type], "sha256": stated["sha256"]}
        if isinstance(admitted, int):
            return Recorded(admitted, False, 1, details | {"findings": []})
        first = writer.append(drafts)
        seq = writer.record(event_type, admitted | {"spans": [[first, first + len(parts) - 1]]})
        return Recorded(seq, True, 1, details | {"findings": admitted["findings"]})

    return work


def read_back(service: Service, caller: Caller, digest: str) -> bytes:
    """The files as one zip. The read is an event."""
    with service.view() as view:
        found = facts(view.connection, view.size, *KINDS, about=digest)
        if not found:
            raise NotFoundError(f"the ledger holds no files of {digest}")
        (span,) = spans_of(found[-1].payload)
        parts = view.store.lines(tables.envelopes, span)
    if ERASED in parts:
        raise GoneError(f"the files of entry {found[-1].seq} have been erased")
    note_read(service, caller, span)
    return stored_files.join(parts)


def check_qualification(digest: str, live: Any) -> Work:
    stated: Document = {"sha256": digest, "observed": triggers.observe(live)}

    def work(writer: Writer) -> Recorded:
        held = qualifications.require(writer.connection, writer.turn.size, digest)
        rows = triggers.check(held["triggers"], held["fingerprint"], stated["observed"])["rows"]
        payload: Any = ADMISSIONS["qualification.checked"].admit(writer.present, stated)
        answer = payload | {"run_id": held["run_id"], "status": held["status"], "rows": rows}
        return Recorded(
            writer.record("qualification.checked", payload),
            details=answer | {"note": NOT_A_FINDING},
        )

    return work
