"""Step 2, Time: each anchor, each entry's place between its anchors, and the promised delay.

An operator who holds the key can rewrite the log and have it stamped afresh, but cannot get old
timestamps. So a rewrite shows here, as entries that were anchored long after their own dates.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from hashlib import sha256
from itertools import accumulate, pairwise
from typing import NamedTuple

from medledger.anchors.token import (
    MAX_REPLY_BYTES,
    Stamp,
    TokenError,
    UntrustedTokenError,
    verify_reply,
)
from medledger.audit.integrity import Landmarks
from medledger.audit.reader import MAX_NOTE_BYTES, LogReader
from medledger.audit.report import Report
from medledger.audit.trust import Progress, Trust
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import Checkpoint
from medledger.standards.instants import DAY, SECOND, Instant, format_instant, format_span

LONGEST_DELAY = DAY


class Anchor(NamedTuple):
    seq: int
    size: int
    stamp: Stamp


class _Stretch(NamedTuple):
    """Entries that stand between the same anchors, and whose times only rise."""

    span: range
    not_before: Instant | None
    not_after: Instant | None


def check_time(
    log: LogReader, found: Landmarks, trust: Trust, report: Report, progress: Progress
) -> None:
    for seq, named in found.corrections.items():
        detail = f"dated by a wrong clock, which entry {seq} corrected"
        report.doubt(2, detail, named or range(seq, seq + 1), "clock")
    anchors = list(_trusted_anchors(log, found, trust, report, progress))
    _summarise(log, found, anchors, report)
    if not anchors:
        why = "leads to a root that you gave" if trust.roots else "is trusted: give --tsa-root"
        report.doubt(2, f"no anchor {why}, so nothing dates the entries")
        return
    promised = found.created["anchoring"]["max_delay_seconds"] * SECOND
    allowed = min(promised, LONGEST_DELAY) if trust.max_delay is None else trust.max_delay
    late: list[range] = []
    for stretch in _stretches(log, found, anchors):
        if not any(stretch.span.start in named for named in found.corrections.values()):
            _check_order(log, stretch, trust, report)
        if stretch.span.start not in found.anchors:
            _check_delay(log, stretch, allowed, trust.at, report, late)
    for span in _outages(late, found):
        report.doubt(
            2, f"late: first timestamped over {format_span(allowed)} after its date", span, "late"
        )


def _outages(late: list[range], found: Landmarks) -> list[range]:
    """Late ranges with only anchors between them are one outage, which is accepted as one."""
    merged: list[range] = []
    for span in late:
        if merged and all(seq in found.anchors for seq in range(merged[-1].stop, span.start)):
            span = range(merged.pop().start, span.stop)
        merged.append(span)
    return merged


def _trusted_anchors(
    log: LogReader, found: Landmarks, trust: Trust, report: Report, progress: Progress
) -> Iterator[Anchor]:
    for done, seq in enumerate(found.anchors if trust.roots else (), 1):
        progress("Checking anchors", done, len(found.anchors))
        note = log.bundle.read(f"anchors/{seq}.checkpoint", MAX_NOTE_BYTES)
        reply = log.bundle.read(f"anchors/{seq}.tsr", MAX_REPLY_BYTES)
        try:
            checkpoint = Checkpoint.unverified(note.decode())
            log.extends(checkpoint)
            stamp = verify_reply(reply, sha256(note).digest(), trust.roots)
        except UntrustedTokenError:
            continue
        except (ProofError, TokenError) as error:
            report.fail(2, f"the anchor is false: {error}", range(seq, seq + 1))
            continue
        stamp = stamp._replace(self_issued=stamp.self_issued or found.anchors[seq])
        # The built-in authority shares the ledger's clock, and is wrong whenever that is.
        if not (stamp.self_issued and any(seq in named for named in found.corrections.values())):
            yield Anchor(seq, checkpoint.size, stamp)


def _stretches(log: LogReader, found: Landmarks, anchors: list[Anchor]) -> Iterator[_Stretch]:
    """Authorities may answer out of order, so each bound is the tightest that any anchor gives."""
    seqs = [anchor.seq for anchor in anchors]
    latest = list(accumulate((anchor.stamp.time for anchor in anchors), max))
    by_size = sorted(anchors, key=lambda anchor: anchor.size)
    sizes = [anchor.size for anchor in by_size]
    earliest = list(accumulate((anchor.stamp.time for anchor in reversed(by_size)), min))[::-1]
    cuts = {0, log.head.size, *sizes, *found.anchors, *(seq + 1 for seq in found.anchors)}
    for seq, named in found.corrections.items():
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


def _summarise(log: LogReader, found: Landmarks, anchors: list[Anchor], report: Report) -> None:
    own = sum(anchor.stamp.self_issued for anchor in anchors)
    covered = max((anchor.size for anchor in anchors), default=0)
    tail = log.head.size - covered - sum(seq >= covered for seq in found.anchors)
    newest = max((anchor.stamp.time for anchor in anchors), default=None)
    report.facts["anchors"] = {
        "trusted": len(anchors),
        "self_issued": own,
        "ignored": len(found.anchors) - len(anchors),
        "roots": sorted({anchor.stamp.root for anchor in anchors}),
        "newest_utc": None if newest is None else format_instant(newest),
        "entries_not_yet_timestamped": tail,
    }
    parts = [f"{len(anchors):,} of {len(found.anchors):,} anchors count"]
    if newest is not None:
        parts.append(f"the newest is of {format_instant(newest)[:19]}Z")
    if own:
        parts.append(f"{own:,} self-issued, which prove nothing against the operator")
    if tail:
        parts.append(f"{tail:,} entries are signed, not yet timestamped")
    report.summaries[2] = "; ".join(parts)
