"""Consecutive entries of a log that passed step 1, with their payloads and attachments."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import Any, Self

from medledger.audit.reader import LogReader
from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.entry import ERASED, Columns, payloads_of, texts_of
from medledger.ledger.proofs.tiles import TILE_WIDTH
from medledger.schemas.canonical import Document, canonical_each, parse_each
from medledger.schemas.events import EVENTS
from medledger.schemas.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from medledger.standards.hostlog import entry_hash_of, line_in, routine_line, shipped_line


@dataclass(slots=True)
class Rows:
    """`whose` holds a type, an actor and a time. `hosted` holds what `routine_line` gives."""

    positions: range
    whose: Sequence[tuple[bytes, bytes, bytes]]
    lines: Sequence[bytes]
    texts: Sequence[bytes]
    hosted: Sequence[bytes]
    attachments: Sequence[bytes]

    @classmethod
    def within(cls, reader: LogReader, span: range) -> Iterator[Self]:
        """A tile at a time."""
        for start in range(span.start // TILE_WIDTH * TILE_WIDTH, span.stop, TILE_WIDTH):
            tile = reader.tile(tiles.ENTRIES, start)
            columns = Columns.parse(reader.packed_entries(tile))
            whose = list(zip(columns.types, columns.actors, columns.times, strict=True))
            texts = texts_of(lines := reader.lines(tile._replace(folder=tiles.PAYLOADS)))
            attachments = [b""] * len(lines)
            if reader.bundle.has_attachments:
                attachments = reader.lines(tile._replace(folder=tiles.ENVELOPES))
            hosted = list(map(routine_line, texts))
            whole = cls(tile.positions, whose, lines, texts, hosted, attachments)
            yield whole[max(span.start - start, 0) : span.stop - start]

    def __getitem__(self, part: slice) -> Self:
        columns: Any = self.whose, self.lines, self.texts, self.hosted, self.attachments
        return type(self)(self.positions[part], *(column[part] for column in columns))

    def envelopes(self) -> list[Any]:
        """None for each that is not there, or is not JSON."""
        if not any(self.attachments):
            return [None] * len(self.attachments)
        return parse_each(list(map(tiles.envelope_of, self.attachments)), MAX_DOCUMENT_BYTES)

    def payloads(self, stand_ins: Mapping[int, Document], zero: int) -> list[Document | None]:
        """None for each that is not sound. An erased one gives way to what was kept of it."""
        payloads = payloads_of(self.texts)
        for at, ((kind, _, _), payload) in enumerate(zip(self.whose, payloads, strict=True)):
            if not EVENTS[kind.decode()].accepts(payload):
                is_erased = self.lines[at] == ERASED
                payloads[at] = stand_ins[zero + self.positions[at]] if is_erased else None
        return payloads


def line_hash(payload: Document | None, hosted: bytes) -> bytes:
    """Of the bytes that a host signed. Empty where a payload's own spelling says another thing."""
    if not payload or not ("position" in payload or "line" in payload):
        return b""
    if "decision" in payload and hosted:
        return sha256(hosted).digest()
    if "shipped_as" in payload:
        spelled = parse_each([shipped_line(payload)], MAX_LINE_BYTES)
        if canonical_each(spelled) != canonical_each([line_in(payload)]):
            return b""
    return bytes.fromhex(entry_hash_of(payload))
