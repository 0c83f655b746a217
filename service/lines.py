"""Turning a run's lines into events. A signed line is never refused: that would block its chain."""

import base64
from binascii import hexlify
from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from typing import Any, TypeAlias

from medledger.ledger.cores import in_lots
from medledger.ledger.events import Drafts
from medledger.ledger.proofs.tiles import TILE_WIDTH
from medledger.schemas.canonical import Document, canonical_each, canonical_json, parse_each
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.hosts import LINES
from medledger.schemas.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from medledger.service.review import Memory, Pause, Reviewed, no_pause
from medledger.standards.findings import finding
from medledger.standards.hostlog import SignedRun
from medledger.standards.instants import Instant, parse_instant
from medledger.standards.line_findings import (
    BAD_ENVELOPE,
    UNCHAINED,
    fault_in,
    follows,
    reported_in,
)
from medledger.standards.moulds import attachments_of

_DECISION = LINES["decision"]


Events: TypeAlias = Iterator[Reviewed | Drafts]


class Lines:
    """A run's lines. `previous` is the hash that the first must name."""

    def __init__(self, run: SignedRun, previous: str, memory: Memory) -> None:
        self._run, self._memory = run, memory
        self._links = [previous.encode(), *map(hexlify, run.hashes[:-1])]
        self._attachments: list[bytes] = []
        self._parsed: list[Document | None] = []

    def events(self, pause: Pause = no_pause) -> Events:
        """One event for each line, in order. They are made a stored chunk's worth at a time."""
        for lot in in_lots(range(len(self._links)), TILE_WIDTH):
            pause()
            yield from self._lot(slice(lot.start, lot.stop))

    def _lot(self, lot: slice) -> Events:
        run, known = self._run, self._memory.known
        envelopes = run.envelopes[lot]
        self._attachments[lot] = attachments_of(envelopes)
        parsed = parse_each(envelopes, MAX_DOCUMENT_BYTES)
        self._parsed[lot] = [one if INFERENCE_ENVELOPE.accepts(one) else None for one in parsed]
        each: Any = run.positions, run.lines, self._links, self._attachments, self._parsed
        for within, cast in known.moulds.cast(*(column[lot] for column in each)):
            part = slice(lot.start + within.start, lot.start + within.stop)
            if cast:
                given = run.envelopes[part], self._parsed[part]
                yield Reviewed(self._memory, cast, *given, cast.times, cast_by=known)
            else:
                yield from self._read(part)

    def _read(self, part: slice) -> Events:
        bodies = parse_each(self._run.lines[part], MAX_LINE_BYTES)
        times = [
            parse_instant(body["decision"]["ts"]) if _DECISION.accepts(body) else None
            for body in bodies
        ]
        rows = zip(range(part.start, part.stop), bodies, times, strict=True)
        for is_decision, group in groupby(rows, lambda row: row[2] is not None):
            if is_decision:
                yield self._decisions(*zip(*group, strict=True))
            else:
                yield from (_other(self._run, at, body, self._links[at]) for at, body, _ in group)

    def _decisions(
        self, indices: Sequence[int], bodies: Sequence[Document], times: Sequence[Instant]
    ) -> Reviewed:
        run, part = self._run, slice(indices[0], indices[-1] + 1)
        envelopes, extra = list(run.envelopes[part]), defaultdict(list)
        for at, body, text in zip(indices, bodies, canonical_each(bodies), strict=True):
            # A line is not stored twice if its payload spells it out again, byte for byte.
            if text != run.lines[at]:
                body["shipped_as"] = run.lines[at].decode()
            if not follows(body, run.positions[at], self._links[at].decode()):
                extra[at - part.start].append(UNCHAINED)
            if self._parsed[at]:
                body["attachment"] = self._attachments[at].decode()
            elif run.envelopes[at]:
                envelopes[at - part.start] = b""
                extra[at - part.start].append(BAD_ENVELOPE)
        return Reviewed(self._memory, bodies, envelopes, self._parsed[part], times, extra)


def _other(run: SignedRun, at: int, body: Any, link: bytes) -> Drafts:
    line, position = run.lines[at], run.positions[at]
    if fault := fault_in(body):
        detail = f"line {position} of chain {run.statement['chain']} is not a valid line: {fault}"
        garbled = {"position": position, "entry_hash": run.hashes[at].hex()}
        garbled["findings"] = [finding("invalid_line", detail)]
        kept = b'"%s"' % base64.b64encode(line)
        if len(kept) > MAX_DOCUMENT_BYTES:
            return Drafts("host.garbled", [garbled])
        return Drafts("host.garbled", [garbled | {"attachment": sha256(kept).hexdigest()}], [kept])
    findings = list(reported_in(body))
    if not follows(body, position, link.decode()):
        findings.append(UNCHAINED)
    spelling = {} if canonical_json(body) == line else {"shipped_as": line.decode()}
    return Drafts("host.reported", [{"line": body, "findings": findings, **spelling}])
