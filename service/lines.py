"""Turning a run's lines into events. A signed line is never refused: that would block its chain."""

import base64
from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import groupby
from typing import Any

from medledger.ledger.events import Drafts
from medledger.schemas.canonical import Document, canonical_each, canonical_json, parse_each
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.hosts import LINES
from medledger.schemas.limits import MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from medledger.schemas.refusals import RefusalError
from medledger.schemas.validation import UNKNOWN_FIELD
from medledger.service.review import Memory, Reviewed
from medledger.standards.findings import Finding, finding
from medledger.standards.hostlog import SignedRun
from medledger.standards.instants import parse_instant

_DECISION = LINES["decision"]
_LEDGERS_OWN = {"attachment", "findings", "replay", "shipped_as"}
_UNCHAINED = finding("line_unchained", "its position or prev_hash does not follow the line before")
_BAD_ENVELOPE = finding("invalid_envelope", "the envelope that came with it is not a valid one")


def events_of(run: SignedRun, previous: str, memory: Memory) -> list[Reviewed | Drafts]:
    """One event for each line, in order. `previous` is the hash that the first must name."""
    bodies = parse_each(run.lines, MAX_LINE_BYTES)
    links = [previous, *(value.hex() for value in run.hashes[:-1])]
    times = [
        parse_instant(body["decision"]["ts"]) if _DECISION.accepts(body) else None
        for body in bodies
    ]
    events: list[Reviewed | Drafts] = []
    for is_decision, group in groupby(range(len(bodies)), lambda at: times[at] is not None):
        members = list(group)
        if is_decision:
            part = slice(members[0], members[-1] + 1)
            events.append(_decisions(run, part, bodies[part], links[part], times[part], memory))
        else:
            events += [_other(run, at, bodies[at], links[at]) for at in members]
    return events


def entry_hash_of(payload: Document) -> str:
    """The hash of the line behind a payload."""
    if "entry_hash" in payload:
        return str(payload["entry_hash"])
    if "shipped_as" in payload:
        return sha256(payload["shipped_as"].encode()).hexdigest()
    body = payload.get("line") or {k: v for k, v in payload.items() if k not in _LEDGERS_OWN}
    return sha256(canonical_json(body)).hexdigest()


def _decisions(
    run: SignedRun,
    part: slice,
    bodies: list[Document],
    links: list[str],
    times: Sequence[Any],
    memory: Memory,
) -> Reviewed:
    lines, envelopes = run.lines[part], list(run.envelopes[part])
    extra: dict[int, list[Finding]] = {}
    # A line is not stored twice if its payload spells it out again, byte for byte.
    for at, (text, line) in enumerate(zip(canonical_each(bodies), lines, strict=True)):
        if text != line:
            bodies[at]["shipped_as"] = line.decode()
    parsed = parse_each(envelopes, MAX_DOCUMENT_BYTES)
    for at, (body, position) in enumerate(zip(bodies, run.positions[part], strict=True)):
        if body["prev_hash"] != links[at] or body["position"] != position:
            extra[at] = [_UNCHAINED]
        if INFERENCE_ENVELOPE.accepts(parsed[at]):
            body["attachment"] = sha256(envelopes[at]).hexdigest()
        elif envelopes[at]:
            envelopes[at], parsed[at] = b"", None
            extra.setdefault(at, []).append(_BAD_ENVELOPE)
    return Reviewed(memory, bodies, envelopes, parsed, times, extra)


def _other(run: SignedRun, at: int, body: Any, link: str) -> Drafts:
    line, position = run.lines[at], run.positions[at]
    if fault := _fault(body):
        detail = f"line {position} of chain {run.statement['chain']} is not a valid line: {fault}"
        garbled = {"position": position, "entry_hash": run.hashes[at].hex()}
        garbled["findings"] = [finding("invalid_line", detail)]
        kept = b'"%s"' % base64.b64encode(line)
        if len(kept) > MAX_DOCUMENT_BYTES:
            return Drafts("host.garbled", [garbled])
        return Drafts("host.garbled", [garbled | {"attachment": sha256(kept).hexdigest()}], [kept])
    findings = list(_reported(body))
    if (body["prev_hash"], body["position"]) != (link, position):
        findings.append(_UNCHAINED)
    spelling = {} if canonical_json(body) == line else {"shipped_as": line.decode()}
    return Drafts("host.reported", [{"line": body, "findings": findings, **spelling}])


def _fault(body: Any) -> str | None:
    """Names a field of the schema at most: anything else may be patient data."""
    event = body.get("event") if isinstance(body, dict) else None
    if not isinstance(event, str) or event not in LINES:
        return "it is too long, or is not a JSON object with a known event"
    try:
        LINES[event].check(body)
    except RefusalError as error:
        return (
            "it has an unknown member"
            if error.reason == UNKNOWN_FIELD
            else f"{error.field} is wrong"
        )
    return "decision.ts is wrong" if event == "decision" else None


def _reported(body: Document) -> Iterator[Finding]:
    if body["event"] == "gap":
        span = f"from {body['first_ts']} to {body['last_ts']}"
        yield finding(
            "decisions_unlogged", f"{body['count']} went unlogged {span}: {body['cause']}"
        )
    elif body["event"] == "invalid_envelope":
        yield finding(
            "invalid_envelope", f"the gate could not use {body['field'] or 'an envelope'}"
        )
