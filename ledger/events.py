"""An event before it has a position, and after."""

from hashlib import sha256
from typing import NamedTuple, Self

from medledger.ledger.proofs.entry import payload_line
from medledger.schemas.canonical import Document
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.refusals import TooLargeError
from medledger.standards.instants import Instant


class Draft(NamedTuple):
    """Salted and hashed already, so that this work need not be done under the write lock."""

    type: str
    payload: Document
    line: bytes
    payload_hash: str
    envelope: bytes

    @classmethod
    def of(cls, event_type: str, payload: Document, envelope: bytes = b"") -> Self:
        line = payload_line(payload)
        if len(line) > MAX_DOCUMENT_BYTES or len(envelope) > MAX_DOCUMENT_BYTES:
            raise TooLargeError(
                f"a record or envelope may hold {MAX_DOCUMENT_BYTES:,} bytes at most"
            )
        return cls(event_type, payload, line, sha256(line).hexdigest(), envelope)


class Event(NamedTuple):
    seq: int
    type: str
    actor: str
    recorded: Instant
    payload: Document
