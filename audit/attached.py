"""Step 5 for SurgEval's and Etalon's evidence: its payload, read again from its files."""

from hashlib import sha256

from medledger.audit.logs import Log
from medledger.audit.report import Report
from medledger.ledger.events import Event
from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.entry import ERASED
from medledger.schemas import archives
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards import stored_files
from medledger.standards.erasure import spans_of
from medledger.standards.tool_files import read_files

# An operator's enrolment may stand between the parts and their event.
_GAP = 1


def stated_by_files(log: Log, event: Event, report: Report) -> Document:
    """Without the files, the payload itself, of which only what rests on the log is checked."""
    reader, (span,) = log.reader, spans_of(event.payload)
    is_placed = log.found.size <= span.start < span.stop and 0 <= event.seq - span.stop <= _GAP
    if not is_placed or any(reader.entry(seq).type != "attachment.stored" for seq in span):
        raise InvalidError("are not the entries that store its files", field="spans")
    if not reader.bundle.has_attachments:
        report.lacking["evidence files left out"] += 1
        return event.payload
    if len(span) > stored_files.MOST_PARTS:
        raise InvalidError("hold more than an archive may", field="spans")
    parts = [
        reader.lines(reader.tile(tiles.ENVELOPES, seq))[seq % tiles.TILE_WIDTH] for seq in span
    ]
    if ERASED in parts:
        report.lacking["erased evidence files"] += 1
        return event.payload
    event_type, derived = read_files(archives.unpack(packed := stored_files.join(parts)))
    if event_type != event.type:
        raise InvalidError(f"its files are of a {event_type}")
    report.rederived_files += 1
    return derived | {"archive_sha256": sha256(packed).hexdigest(), "spans": event.payload["spans"]}
