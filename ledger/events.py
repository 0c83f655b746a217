"""Events before they have positions, and after. They travel in runs, which share their overhead."""

from binascii import hexlify
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from medledger.ledger.chunks import Packed
from medledger.ledger.proofs.entry import payload_lines
from medledger.ledger.proofs.tree import digests
from medledger.schemas.canonical import Document, canonical_each
from medledger.schemas.limits import MAX_DOCUMENT_BYTES
from medledger.schemas.refusals import TooLargeError
from medledger.standards.instants import Instant
from medledger.standards.moulds import Castings

# Fewer events compress better together with the others of their commit.
_PACKED_ALONE = 128


class Drafts:
    """Events of one type, salted and hashed already: that need not be done under the write lock."""

    __slots__ = ("envelopes", "hashes", "lines", "packed", "payloads", "type")

    def __init__(
        self, event_type: str, payloads: Sequence[Document], envelopes: Sequence[bytes] = ()
    ) -> None:
        self.type = event_type
        self.payloads = payloads
        self.envelopes = envelopes or [b""] * len(payloads)
        self.lines = payload_lines(
            payloads.texts if isinstance(payloads, Castings) else canonical_each(payloads)
        )
        if max(map(len, [*self.lines, *envelopes])) > MAX_DOCUMENT_BYTES:
            limit = f"{MAX_DOCUMENT_BYTES:,} bytes"
            raise TooLargeError(f"a record or envelope may hold {limit} at most")
        self.hashes = list(map(hexlify, digests(self.lines)))
        is_many = len(payloads) >= _PACKED_ALONE
        self.packed = Packed.of(self.lines, self.envelopes) if is_many else None


class Event(NamedTuple):
    seq: int
    type: str
    actor: str
    recorded: Instant
    payload: Document


@dataclass(slots=True)
class Run:
    """Consecutive events that differ only in their payloads."""

    first: int
    type: str
    actor: str
    recorded: Instant
    payloads: Sequence[Document]

    @property
    def positions(self) -> range:
        return range(self.first, self.first + len(self.payloads))

    def __iter__(self) -> Iterator[Event]:
        for seq, payload in enumerate(self.payloads, self.first):
            yield Event(seq, self.type, self.actor, self.recorded, payload)
