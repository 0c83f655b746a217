"""Steps 4 and 5 over every entry: its actor's role, its payload's form, and each replay.

The projections hold the whole log by now, so any stretch can be swept apart from the others.
"""

import base64
from binascii import hexlify
from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from hashlib import sha256
from itertools import groupby
from typing import NamedTuple

from medledger.audit.grounds import Grounds
from medledger.audit.history import MISFITS, UNPROJECTED, first_difference
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, only
from medledger.audit.rows import Rows, line_hash
from medledger.audit.runs import Joint, Runs
from medledger.audit.scan import ROUTINE
from medledger.audit.trust import Trust
from medledger.ledger.proofs.entry import ERASED, attachment_in, parse_time
from medledger.ledger.proofs.tiles import TILE_WIDTH
from medledger.ledger.proofs.tree import digests
from medledger.schemas.canonical import Document, parse_each
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.limits import MAX_BATCH, MAX_LINE_BYTES
from medledger.standards.decision import CLOCK_LEAD, NEEDING_ENVELOPE
from medledger.standards.findings import Finding, compare_findings
from medledger.standards.instants import parse_instant
from medledger.standards.line_findings import BAD_ENVELOPE, UNCHAINED, fault_in, reported_in

_STRETCH = 64 * TILE_WIDTH
_DECISION = b"decision.recorded"
# A mould takes as long to make as a few lines take to read.
_WORTH_CASTING = 16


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
    def __init__(self, grounds: Grounds, logs: Logs, log: Log, trust: Trust) -> None:
        self._grounds, self._logs, self._log = grounds, logs, log
        self._report, self._tally, self._findings = Report(), Counter[str](), Counter[str]()
        self._runs = Runs(grounds.roster, trust, self._tally, self._report)
        # Of the last entry that was read.
        self._whose: tuple[bytes, ...] = ()
        self._kind, self._actor, self._recorded = "", "", 0
        self._objection: str | None = None

    def over(self, span: range) -> Swept:
        for rows in Rows.within(self._log.reader, span):
            read = start = 0
            for (whose, is_routine), group in groupby(
                zip(rows.whose, map(bool, rows.hosted), strict=True)
            ):
                part = slice(start, start := start + len(list(group)))
                if is_routine and whose[0] == _DECISION and start - part.start >= _WORTH_CASTING:
                    self._read(rows[read : part.start])
                    self._cast(rows[part])
                    read = start
            self._read(rows[read:])
        self._runs.close()
        runs = self._runs
        return Swept(self._report, self._tally, self._findings, runs.joints, runs.heads_met)

    def _cast(self, rows: Rows) -> None:
        """Decisions of one commit. Where moulds give the very bytes on the log, those are sound."""
        self._read(rows[:1], learns=True)
        actor, rows = self._actor, rows[1:]
        positions, previous = self._runs.expected(actor)
        if self._objection or len(positions) < len(rows.lines):
            self._read(rows)
            return
        hashes, positions = digests(rows.hosted), positions[: len(rows.lines)]
        links = [previous, *hashes[:-1]]
        attached = [attachment_in(line) or b"" for line in rows.lines]
        envelopes = [e if e and INFERENCE_ENVELOPE.accepts(e) else None for e in rows.envelopes()]
        each = positions, rows.hosted, list(map(hexlify, links)), attached, envelopes
        for part, cast in self._grounds.known_at(rows.positions[0]).moulds.cast(*each):
            left, previous = self._runs.expected(actor)
            if (
                cast
                and cast.texts == tuple(rows.texts[part])
                and max(cast.times) - self._recorded <= CLOCK_LEAD
                and (left.start, previous) == (positions[part.start], links[part.start])
            ):
                self._runs.take_chained(hashes[part])
                named = len(cast) - attached[part].count(b"")
                unseen = 0 if self._grounds.has_envelopes else named
                self._report.lacking += Counter({"envelopes left out": unseen})
                self._tally["decisions_reviewed"] += len(cast) - unseen
            else:
                self._read(rows[part], learns=True)

    def _read(self, rows: Rows, *, learns: bool = False) -> None:
        """Entry by entry. If it `learns`, the sound decisions leave moulds."""
        payloads = rows.payloads(self._logs.stand_ins, self._log.zero)
        hashes, sound = map(line_hash, payloads, rows.hosted), []
        each = rows.positions, rows.whose, payloads, hashes, rows.attachments, rows.envelopes()
        for seq, whose, payload, digest, attachment, envelope in zip(*each, strict=True):
            # Only a rare event can change who holds a role.
            if whose != self._whose or whose[0] != _DECISION:
                self._whose, (self._kind, self._actor, utc) = whose, map(bytes.decode, whose)
                self._recorded = parse_time(utc)
                self._objection = self._grounds.roster.objection_to(
                    self._actor, self._kind, seq, self._recorded
                )
            kind, actor = self._kind, self._actor
            if self._objection:
                self._report.fail(4, self._objection, only(seq))
            if payload is None:
                self._report.fail(5, f"the payload is not a canonical {kind}", only(seq))
            elif kind == "decision.recorded":
                if self._decision(seq, actor, payload, digest, attachment, envelope) and learns:
                    sound.append(payload)
            elif kind in ROUTINE or kind in UNPROJECTED:
                self._of_host(seq, kind, actor, payload, digest, attachment)
            else:
                self._runs.close()
                self._report.lacking["erased payloads"] += "erased" in payload
        if sound:
            reviewers = [self._grounds.reviewer_of(rows.positions[0], one) for one in sound]
            self._grounds.known_at(rows.positions[0]).moulds.learn(reviewers, sound)

    def _decision(
        self,
        seq: int,
        actor: str,
        payload: Document,
        digest: bytes,
        attachment: bytes,
        envelope: Document | None,
    ) -> bool:
        """Whether it is a signed line that passed, and lacked nothing that its like may have."""
        said, extra = payload["findings"], []
        if said:
            self._findings.update(found["code"] for found in said)
        if is_signed := "position" in payload and "prev_hash" in payload:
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
            return False
        if objection := self._review(seq, payload, extra, attachment, envelope):
            self._report.fail(5, objection, only(seq))
        return is_signed and not objection and attachment != ERASED

    def _review(
        self,
        seq: int,
        payload: Document,
        extra: list[Finding],
        attachment: bytes,
        envelope: Document | None,
    ) -> str | None:
        said, replay = payload["findings"], payload["replay"]
        if (ts := parse_instant(payload["decision"]["ts"])) is None:
            return "the decision has no valid time"
        is_lacking = "attachment" in payload and attachment in (b"", ERASED)
        if "attachment" in payload and not is_lacking and not INFERENCE_ENVELOPE.accepts(envelope):
            return "its attachment is not an envelope"
        try:
            reviewer = self._grounds.reviewer_of(seq, payload)
            reviewer.review(payload, envelope, ts, self._recorded)
        except MISFITS:
            return "it rests on a policy or a passport that is not valid"
        due, due_replay = payload["findings"] + extra, payload["replay"]
        payload["findings"], payload["replay"] = said, replay
        if is_lacking:
            self._report.lacking["erased envelopes" if attachment else "envelopes left out"] += 1
            return _compare_without_envelope(due, said, replay)
        self._tally["decisions_reviewed"] += 1
        if due == said and due_replay == replay:
            return None
        differing = first_difference(replay | {"why": ""}, due_replay | {"why": ""}, "replay")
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
