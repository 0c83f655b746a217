"""Step 2, Time: each anchor, each entry's place between its anchors, and the promised delay.

An operator who holds the key can rewrite the log and have it stamped afresh, but cannot get old
timestamps. So a rewrite shows here, as entries that were anchored long after their own dates.
"""

import base64
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import accumulate, chain, pairwise
from typing import NamedTuple

from medledger.anchors.token import Stamp, TokenError, UntrustedTokenError, verify_reply
from medledger.audit.logs import Anchor, Landmarks, Log, Logs
from medledger.audit.reader import LogReader
from medledger.audit.report import Report, only
from medledger.audit.trust import Progress, Trust
from medledger.ledger.cores import on_every_core
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.entry import payload_of
from medledger.ledger.proofs.note import Checkpoint
from medledger.schemas.canonical import Document
from medledger.standards.instants import DAY, SECOND, Instant, format_instant, format_span

LONGEST_DELAY = DAY

_TOKENS_PER_TASK = 50


class _Stretch(NamedTuple):
    """Entries that stand between the same anchors, and whose times only rise."""

    span: range
    not_before: Instant | None
    not_after: Instant | None


def check_time(logs: Logs, trust: Trust, report: Report, progress: Progress) -> None:
    counted: list[list[Anchor]] = []
    for log in reversed(logs.each):
        with log.placing(report):
            before = list(log.found.trusted)
            log.found.trusted += _trusted_anchors(log, trust, report, progress)
            later = [anchor.stamp for anchors in counted for anchor in anchors]
            counted.append(_counted(log.found))
            # A successor's entry 0 holds this log's head, so its anchors cover all of this.
            covering = [Anchor(log.size, log.size, min(later))] if later else []
            _check_log(log, counted[-1] + covering, _settled(log, before), trust, report)
    for _, log in pairwise(logs.each):
        if logs.entry(log.zero).recorded < logs.entry(log.zero - 1).recorded:
            report.fail(2, "backdated: dated before the log that it continues", only(log.zero))
    _summarise(logs, counted, trust, report)


def allowed_delay(created: Document, trust: Trust) -> int:
    promised = int(created["anchoring"]["max_delay_seconds"]) * SECOND if created else LONGEST_DELAY
    return min(promised, LONGEST_DELAY) if trust.max_delay is None else trust.max_delay


def open_stamp(reply_b64: str, note: str, trust: Trust) -> Stamp | None:
    """None if it leads to none of the auditor's roots. Raises if it is false."""
    try:
        reply = base64.b64decode(reply_b64, validate=True)
        with suppress(UntrustedTokenError):
            return verify_reply(reply, sha256(note.encode()).digest(), trust.roots)
    except (TokenError, ValueError) as error:
        raise ProofError(str(error)) from None
    return None


def _check_log(log: Log, anchors: list[Anchor], settled: int, trust: Trust, report: Report) -> None:
    reader, found = log.reader, log.found
    for seq, named in _corrections(found).items():
        if seq >= found.size:
            detail = f"dated by a wrong clock, which entry {log.zero + seq} corrected"
            report.doubt(2, detail, named or only(seq), "clock")
    if not anchors:
        why = "leads to a root that you gave" if trust.roots else "is trusted: give --tsa-root"
        report.doubt(2, f"no anchor {why}, so nothing dates the entries")
        return
    allowed, corrected = allowed_delay(found.created, trust), _corrections(found).values()
    late: list[range] = []
    for stretch in _stretches(reader, found, anchors):
        if stretch.span.stop <= settled:
            continue
        if not any(stretch.span.start in named for named in corrected):
            _check_order(reader, stretch, trust, report)
        if stretch.span.start not in found.anchors:
            _check_delay(reader, stretch, allowed, trust.at, report, late)
    for span in _outages(late, log, trust):
        detail = f"late: first timestamped over {format_span(allowed)} after its date"
        report.doubt(2, detail, span, "late")


def _settled(log: Log, before: list[Anchor]) -> int:
    """How many entries an earlier run has dated more tightly than any new anchor can."""
    fresh = [anchor.stamp.time for anchor in log.found.trusted[len(before) :]]
    earliest = min(fresh, default=None)
    sizes = [one.size for one in before if earliest is None or one.stamp.time <= earliest]
    return log.found.size if log.zero else max(sizes, default=0)


def _corrections(found: Landmarks) -> dict[int, range]:
    return {seq: range(*named) for seq, named in found.corrections.items()}


def _counted(found: Landmarks) -> list[Anchor]:
    """The built-in authority shares the ledger's clock, and is wrong whenever that is."""
    corrected = _corrections(found).values()
    return [
        anchor
        for anchor in found.trusted
        if not (anchor.stamp.self_issued and any(anchor.seq in named for named in corrected))
    ]


def _outages(late: list[range], log: Log, trust: Trust) -> list[range]:
    """Late ranges with only anchors between them are one outage, unless the first was accepted."""
    merged: list[range] = []
    for span in late:
        if merged and all(seq in log.found.anchors for seq in range(merged[-1].stop, span.start)):
            name = f"late:{log.zero + merged[-1][0]}-{log.zero + merged[-1][-1]}"
            span = span if name in trust.accepted else range(merged.pop().start, span.stop)
        merged.append(span)
    return merged


def _trusted_anchors(log: Log, trust: Trust, report: Report, progress: Progress) -> list[Anchor]:
    fresh = [seq for seq in log.found.anchors if seq >= log.found.size and trust.roots]
    # The first is checked here, so that the workers are forked with the libraries loaded.
    tasks = [fresh[at : at + _TOKENS_PER_TASK] for at in range(1, len(fresh), _TOKENS_PER_TASK)]
    check, anchors = partial(_stamps, log.reader, trust), []
    outcomes = chain(check(fresh[:1]), chain.from_iterable(on_every_core(check, tasks)))
    for done, (seq, (note, stamp)) in enumerate(zip(fresh, outcomes, strict=True), 1):
        progress("Checking anchors", done, len(fresh))
        try:
            log.reader.extends(checkpoint := Checkpoint.unverified(note))
            if isinstance(stamp, ProofError):
                raise stamp
        except ProofError as error:
            report.fail(2, f"the anchor is false: {error}", only(seq))
            continue
        if stamp:
            stamp = stamp._replace(self_issued=stamp.self_issued or log.found.anchors[seq])
            anchors.append(Anchor(seq, checkpoint.size, stamp))
    return anchors


def _stamps(
    log: LogReader, trust: Trust, positions: list[int]
) -> list[tuple[str, Stamp | ProofError | None]]:
    found: list[tuple[str, Stamp | ProofError | None]] = []
    for anchor in (payload_of(log.line(seq)) for seq in positions):
        note = anchor["checkpoint"]
        try:
            found.append((note, open_stamp(anchor["reply_b64"], note, trust)))
        except ProofError as error:
            found.append((note, error))
    return found


def _stretches(log: LogReader, found: Landmarks, anchors: list[Anchor]) -> Iterator[_Stretch]:
    """Authorities may answer out of order, so each bound is the tightest that any anchor gives."""
    seqs = [anchor.seq for anchor in anchors]
    latest = list(accumulate((anchor.stamp.time for anchor in anchors), max))
    by_size = sorted(anchors, key=lambda anchor: anchor.size)
    sizes = [anchor.size for anchor in by_size]
    earliest = list(accumulate((anchor.stamp.time for anchor in reversed(by_size)), min))[::-1]
    cuts = {0, log.head.size, *sizes, *found.anchors, *(seq + 1 for seq in found.anchors)}
    for seq, named in _corrections(found).items():
        cuts |= {seq, *((named.start, named.stop) if named else ())}
    for start, stop in pairwise(sorted(cuts)):
        before, after = bisect_right(seqs, start), bisect_right(sizes, start)
        yield _Stretch(
            range(start, stop),
            latest[before - 1] if before else None,
            earliest[after] if after < len(sizes) else None,
        )


def _check_order(log: LogReader, stretch: _Stretch, trust: Trust, report: Report) -> None:
    span, not_before, not_after = stretch
    if not_before is not None and (early := _dated_before(log, span, not_before - trust.tolerance)):
        stamped = format_instant(not_before)
        report.fail(2, f"backdated: dated before an anchor of {stamped} that came first", early)
    # Only the auditor's own clock bounds the tail, and that may be the one that is wrong.
    latest = max(trust.at, not_before or 0) if not_after is None else not_after
    ahead = span[len(_dated_before(log, span, latest + trust.tolerance + 1)) :]
    if ahead and not_after is None:
        report.doubt(2, "dated in the future, and not timestamped", ahead)
    elif ahead:
        stamped = format_instant(latest)
        report.fail(2, f"dated after the anchor of {stamped} that already covers it", ahead)


def _check_delay(
    log: LogReader, stretch: _Stretch, allowed: int, now: Instant, report: Report, late: list[range]
) -> None:
    if stretch.not_after is None:
        if overdue := _dated_before(log, stretch.span, now - allowed):
            detail = f"overdue: over {format_span(allowed)} old and still not timestamped"
            report.doubt(2, detail, overdue)
    elif span := _dated_before(log, stretch.span, stretch.not_after - allowed):
        late.append(span)


def _dated_before(log: LogReader, span: range, moment: Instant) -> range:
    if log.entry(span[0]).recorded >= moment:
        return span[:0]
    if log.entry(span[-1]).recorded < moment:
        return span
    return span[: bisect_left(span, moment, key=lambda seq: log.entry(seq).recorded)]


def _summarise(logs: Logs, counted: list[list[Anchor]], trust: Trust, report: Report) -> None:
    """`counted` holds each log's anchors, the newest log's first."""
    stamps = [anchor.stamp for anchors in counted for anchor in anchors]
    own, held = sum(one.self_issued for one in stamps), sum(len(o.found.anchors) for o in logs.each)
    covered = max((anchor.size for anchor in counted[0]), default=0)
    tail = logs.newest.size - covered - sum(seq >= covered for seq in logs.newest.found.anchors)
    newest = max((stamp.time for stamp in stamps), default=None)
    report.facts["anchors"] = {
        "trusted": len(stamps),
        "self_issued": own,
        "ignored": held - len(stamps),
        "roots": sorted({stamp.root for stamp in stamps}),
        "newest_utc": None if newest is None else format_instant(newest),
        "entries_not_yet_timestamped": tail,
    }
    report.summarise(2, f"{len(stamps):,} of {held:,} anchors count")
    if newest is not None:
        age = max(trust.at - newest, 0)
        report.summarise(
            2, f"the newest is of {format_instant(newest)[:19]}Z, {format_span(age)} old"
        )
        if trust.max_age is not None and age > trust.max_age:
            detail = f"stale: the newest anchor is over {format_span(trust.max_age)} old"
            report.doubt(2, f"{detail}, so the log may have been cut short")
    if own:
        report.summarise(2, f"{own:,} self-issued, which prove nothing against the operator")
    if tail:
        report.summarise(2, f"{tail:,} entries are signed, not yet timestamped")
