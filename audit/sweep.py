"""Steps 4 and 5 over every entry: its actor's role, its payload's form, and each replay.

The projections hold the whole log by now, so any stretch can be swept apart from the others.
"""

import base64
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Connection

from medledger.audit.history import MISFITS, UNPROJECTED, first_difference
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, only
from medledger.audit.roster import Roster
from medledger.audit.runs import Joint, Runs
from medledger.audit.scan import ROUTINE
from medledger.audit.trust import Trust
from medledger.ledger.proofs import tiles
from medledger.ledger.proofs.entry import ERASED, Columns, parse_time, payloads_of
from medledger.ledger.proofs.tiles import TILE_WIDTH
from medledger.ledger.store import FAR
from medledger.projections import reviewers
from medledger.projections.reviewers import Known
from medledger.schemas.canonical import Document, canonical_each, parse_each
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.events import EVENTS
from medledger.schemas.limits import MAX_BATCH, MAX_DOCUMENT_BYTES, MAX_LINE_BYTES
from medledger.standards.decision import NEEDING_ENVELOPE, names_in
from medledger.standards.findings import Finding, compare_findings
from medledger.standards.hostlog import entry_hash_of, line_in, routine_line, shipped_line
from medledger.standards.instants import Instant, parse_instant
from medledger.standards.line_findings import BAD_ENVELOPE, UNCHAINED, fault_in, reported_in

_STRETCH = 64 * TILE_WIDTH
_DECISION = EVENTS["decision.recorded"]


class Swept(NamedTuple):
    report: Report
    tally: Counter[str]
    findings: Counter[str]
    joints: list[Joint]
    heads_met: list[Document]


def stretches(log: Log) -> list[range]:
    """Of the entries that are new to this audit. No cut falls inside a run."""
    cuts = {log.found.size, log.size}
    for cut in range(log.reader.start + _STRETCH, log.size, _STRETCH):
        run = log.last_runs[: bisect_left(log.last_runs, cut)][-1:]
        cuts.add(max(log.found.size, *(run if run and cut - run[0] <= MAX_BATCH else [cut])))
    return list(map(range, sorted(cuts), sorted(cuts)[1:]))


class Sweep:
    def __init__(self, connection: Connection, logs: Logs, log: Log, trust: Trust) -> None:
        self._connection, self._logs, self._log = connection, logs, log
        self._report, self._tally, self._findings = Report(), Counter[str](), Counter[str]()
        self._roster = Roster(connection, trust.host_keys)
        self._runs = Runs(self._roster, trust, self._tally, self._report)
        self._changes = [-FAR, *reviewers.changes(connection), FAR]
        self._known, self._known_until = Known(-FAR), -FAR

    def over(self, span: range) -> Swept:
        alike, objection, recorded = None, None, 0
        for seq, whose, payload, digest, attachment, envelope in self._rows(span):
            # Only a rare event can change who holds a role.
            if alike != (alike := whose) or whose[0] != b"decision.recorded":
                kind, actor, recorded = (
                    whose[0].decode(),
                    whose[1].decode(),
                    parse_time(whose[2].decode()),
                )
                objection = self._roster.objection_to(actor, kind, seq, recorded)
            if objection:
                self._report.fail(4, objection, only(seq))
            if payload is None:
                self._report.fail(5, f"the payload is not a canonical {kind}", only(seq))
            elif kind == "decision.recorded":
                self._decision(seq, actor, recorded, payload, digest, attachment, envelope)
            elif kind in ROUTINE or kind in UNPROJECTED:
                self._of_host(seq, kind, actor, payload, digest, attachment)
            else:
                self._runs.close()
                self._report.lacking["erased payloads"] += "erased" in payload
        self._runs.close()
        runs = self._runs
        return Swept(self._report, self._tally, self._findings, runs.joints, runs.heads_met)

    def _rows(self, span: range) -> Iterator[tuple[Any, ...]]:
        """For each entry: its position; its type, actor and time; its payload, or None if that is
        not sound; the hash of the host's line in it; and its attachment, as stored and parsed."""
        reader = self._log.reader
        for start in range(span.start // TILE_WIDTH * TILE_WIDTH, span.stop, TILE_WIDTH):
            part = slice(max(span.start - start, 0), span.stop - start)
            tile = reader.tile(tiles.ENTRIES, start)
            columns, positions = Columns.parse(reader.packed_entries(tile)), tile.positions[part]
            whose = list(zip(columns.types, columns.actors, columns.times, strict=True))[part]
            lines = reader.lines(tile._replace(folder=tiles.PAYLOADS))[part]
            payloads = self._payloads(positions, columns.types[part], lines)
            stored = [b""] * len(lines)
            if reader.bundle.has_attachments:
                stored = reader.lines(tile._replace(folder=tiles.ENVELOPES))[part]
            parsed = parse_each(list(map(tiles.envelope_of, stored)), MAX_DOCUMENT_BYTES)
            digests = map(_line_hash, payloads, lines)
            yield from zip(positions, whose, payloads, digests, stored, parsed, strict=True)

    def _payloads(
        self, positions: range, types: Sequence[bytes], lines: list[bytes]
    ) -> list[Document | None]:
        payloads = payloads_of(lines)
        for at, (kind, payload) in enumerate(zip(types, payloads, strict=True)):
            schema = _DECISION if kind == b"decision.recorded" else EVENTS[kind.decode()]
            if not schema.accepts(payload):
                is_erased = lines[at] == ERASED
                kept = self._logs.stand_ins[self._log.zero + positions[at]] if is_erased else None
                payloads[at] = kept
        return payloads

    def _decision(
        self,
        seq: int,
        actor: str,
        recorded: Instant,
        payload: Document,
        digest: bytes,
        attachment: bytes,
        envelope: Document | None,
    ) -> None:
        said, extra = payload["findings"], []
        if said:
            self._findings.update(found["code"] for found in said)
        if "position" in payload and "prev_hash" in payload:
            if self._runs.take(seq, actor, payload, digest, bool(said) and _has(said, UNCHAINED)):
                extra.append(UNCHAINED)
            # An envelope that was not valid is not kept, so only the ledger has seen it.
            if said and "attachment" not in payload and _has(said, BAD_ENVELOPE):
                extra.append(BAD_ENVELOPE)
        else:
            self._runs.close()
            self._tally["unsigned_decisions"] += 1
        if "erased" in payload:
            self._report.lacking["erased payloads"] += 1
        elif objection := self._review(seq, recorded, payload, extra, attachment, envelope):
            self._report.fail(5, objection, only(seq))

    def _review(
        self,
        seq: int,
        recorded: Instant,
        payload: Document,
        extra: list[Finding],
        attachment: bytes,
        envelope: Document | None,
    ) -> str | None:
        if seq > self._known_until:
            at = bisect_left(self._changes, seq)
            self._known, self._known_until = Known(self._changes[at - 1]), self._changes[at]
        said, replay = payload["findings"], payload["replay"]
        if (ts := parse_instant(payload["decision"]["ts"])) is None:
            return "the decision has no valid time"
        is_lacking = "attachment" in payload and attachment in (b"", ERASED)
        if "attachment" in payload and not is_lacking and not INFERENCE_ENVELOPE.accepts(envelope):
            return "its attachment is not an envelope"
        try:
            reviewer = self._known.load(self._connection, names_in(payload))
            reviewer.review(payload, envelope, ts, recorded)
        except MISFITS:
            return "it rests on a policy or a passport that is not valid"
        due = payload["findings"] + extra
        if is_lacking:
            self._report.lacking["erased envelopes" if attachment else "envelopes left out"] += 1
            return _compare_without_envelope(due, said, replay)
        self._tally["decisions_reviewed"] += 1
        if due == said and payload["replay"] == replay:
            return None
        differing = first_difference(
            replay | {"why": ""}, payload["replay"] | {"why": ""}, "replay"
        )
        return compare_findings(due, said) or (differing and f"{differing} by the rules")

    def _of_host(
        self, seq: int, kind: str, actor: str, payload: Document, digest: bytes, attachment: bytes
    ) -> None:
        said, objection = payload.get("findings", []), None
        self._findings.update(found["code"] for found in said)
        if kind == "host.shipped":
            self._runs.open(seq, actor, payload)
        elif kind == "host.reported":
            line = payload["line"]
            is_unchained = self._runs.take(seq, actor, line, digest, _has(said, UNCHAINED))
            objection = compare_findings([*reported_in(line), *[UNCHAINED] * is_unchained], said)
            objection = "it hides a decision" if line["event"] == "decision" else objection
        elif kind == "host.garbled":
            self._runs.take(seq, actor, None, digest, False)
            objection = self._garbled(payload, attachment)
        else:
            self._runs.close()
            if kind == "host.forked":
                self._runs.check_fork(seq, actor, payload)
            if "findings" in payload and not said:
                objection = "it should have a finding"
        if objection:
            self._report.fail(5, objection, only(seq))

    def _garbled(self, payload: Document, attachment: bytes) -> str | None:
        if attachment in (b"", ERASED):
            self._report.lacking["garbled lines"] += 1
        else:
            line = _unquoted(attachment)
            if sha256(line).hexdigest() != payload["entry_hash"]:
                return "its attachment is not the line that the host signed"
            if not fault_in(*parse_each([line], MAX_LINE_BYTES)):
                return "it hides a valid line"
        return None if payload["findings"] else "it should have a finding"


def _unquoted(attachment: bytes) -> bytes:
    with suppress(ValueError):
        return base64.b64decode(attachment[1:-1], validate=True)
    return b""


def _has(findings: list[Finding], one: Finding) -> bool:
    return any(found["code"] == one["code"] for found in findings)


def _compare_without_envelope(
    due: list[Finding], said: list[Finding], replay: Document
) -> str | None:
    if not due and not said:
        return "it diverged, and has no finding" if replay["outcome"] == "diverged" else None
    codes = {found["code"] for found in said}
    # With its envelope, a decision that no rule gives is found to diverge instead.
    is_impossible = any(found["code"] == "contradicts_policy" for found in due)
    if is_impossible and codes.isdisjoint(["contradicts_policy", "replay_diverged"]):
        return "it should have been found: no rule of its policy gives this decision"
    return compare_findings(
        *([f for f in o if f["code"] not in NEEDING_ENVELOPE] for o in (due, said))
    )


def _line_hash(payload: Document | None, stored: bytes) -> bytes:
    """Of the bytes that a host signed. Empty where a payload's own spelling says another thing."""
    if not payload or not ("position" in payload or "line" in payload):
        return b""
    if "decision" in payload and (line := routine_line(stored)):
        return sha256(line).digest()
    if "shipped_as" in payload:
        spelled = parse_each([shipped_line(payload)], MAX_LINE_BYTES)
        if canonical_each(spelled) != canonical_each([line_in(payload)]):
            return b""
    return bytes.fromhex(entry_hash_of(payload))
