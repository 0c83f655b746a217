"""`medledger verify`: the numbered steps, over a bundle, receipts or a live ledger."""

import zipfile
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from medledger.audit import receipts
from medledger.audit.bundle import DEFAULT_FILE_CAP, Bundle, UnreadableError, open_bundle
from medledger.audit.continuity import check_continuity, check_witnesses
from medledger.audit.custody import check_custody
from medledger.audit.integrity import UNEXPLAINED, check_erasures, check_integrity
from medledger.audit.limits import state_limits
from medledger.audit.live import Live, Mirror
from medledger.audit.logs import Landmarks, Log, Logs
from medledger.audit.reader import MAX_NOTE_BYTES, LogReader
from medledger.audit.report import Report, Verdict
from medledger.audit.state import Audited, Seen, State, terms_of
from medledger.audit.timing import check_time
from medledger.audit.trust import Progress, Trust
from medledger.ledger.proofs import ProofError, encode_b64, tiles
from medledger.ledger.proofs.keyring import Keyring
from medledger.ledger.proofs.note import Checkpoint
from medledger.standards.instants import format_instant

_LIVE_TRIES = 3


@dataclass(frozen=True)
class _Job:
    trust: Trust
    progress: Progress
    state: Path | None
    folder: Path


def verify(
    source: Path | Live,
    trust: Trust,
    progress: Progress = lambda *_: None,
    *,
    state: Path | None = None,
    file_cap: int = DEFAULT_FILE_CAP,
) -> Report:
    report = Report(trust.accepted, trust.last_step)
    try:
        with TemporaryDirectory() as folder:
            job = _Job(trust, progress, state, Path(folder))
            if isinstance(source, Live):
                report = _verify_live(source, job, file_cap)
            elif (
                source.is_file()
                and source.suffix.lower() != ".zip"
                and not zipfile.is_zipfile(source)
            ):
                receipts.verify_receipt(source, trust, report)
            else:
                with open_bundle(source, file_cap) as bundle:
                    report = _verify_files(bundle, job, report)
    except (UnreadableError, OSError) as error:
        report.doubt(1, str(error))
    if state and "receipts" in report.facts:
        report.doubt(3, "receipts cannot be compared with a state file; a bundle can")
    if trust.complete and report.lacking.total():
        report.doubt(1, f"checks that lacked their input: {report.lacking.total():,}")
    report.facts["judged_at_utc"] = format_instant(trust.at)
    return report


def _verify_files(bundle: Bundle, job: _Job, report: Report) -> Report:
    paths = bundle.paths or ()
    if any(path == "checkpoint" or path.startswith("tile/") for path in paths):
        return _verify_ledger(bundle, None, job)
    if not any(path.startswith(receipts.FOLDER) for path in paths):
        raise UnreadableError("this is not a bundle: it has no checkpoint, tiles or receipts")
    receipts.verify_disclosure(bundle, job.trust, report, job.progress)
    return report


def _verify_live(live: Live, job: _Job, file_cap: int) -> Report:
    """An erasure that comes while the log is read leaves a gap that the head does not explain."""
    for _ in range(_LIVE_TRIES):
        with TemporaryDirectory(dir=job.folder) as files:
            mirror = Mirror(live, Path(files), file_cap)
            if job.trust.witnesses:
                mirror.ask_for_cosignatures()
            if job.trust.last_step >= 5:
                mirror.ask_what_it_shows()
            report = _verify_ledger(mirror.bundle, mirror, job)
        has_gap = any(problem.detail.endswith(UNEXPLAINED) for problem in report.problems)
        if not has_gap or mirror.head_now().size == report.facts["size"]:
            break
    return report


def _verify_ledger(bundle: Bundle, mirror: Mirror | None, job: _Job) -> Report:
    """A failure is always named by a whole audit."""
    state = State(job.state, job.folder / "audit.db")
    terms = terms_of(job.trust, bundle.has_attachments)
    if state.audited.terms == terms:
        audit = _Audit(bundle, mirror, job, state, state.audited)
        if audit.run() and audit.report.verdict() is not Verdict.FAILED:
            return audit.report
    audit = _Audit(bundle, mirror, job, state, Audited(terms))
    audit.run()
    return audit.report


class _Audit:
    def __init__(
        self, bundle: Bundle, mirror: Mirror | None, job: _Job, state: State, before: Audited
    ) -> None:
        self._bundle, self._mirror, self._state, self._before = bundle, mirror, state, before
        self._trust, self._progress = job.trust, job.progress
        self.report = report = Report(job.trust.accepted, job.trust.last_step)
        report.lacking = Counter(before.lacking)
        for step, detail, start, stop, excuse in before.excused:
            report.doubt(step, detail, range(start, stop), excuse)

    def run(self) -> bool:
        """False if what was audited before cannot be built on."""
        try:
            if (logs := self._read_logs()) is None:
                return not self._before.logs
            self._run_steps(logs)
        except (UnreadableError, ChildProcessError) as error:
            self.report.doubt(1, str(error))
        except ProofError as error:  # in the checkpoint, or in a tile that was read to go back
            self.report.fail(
                1, str(error), file=None if "size" in self.report.facts else "checkpoint"
            )
        return True

    def _read_logs(self) -> Logs | None:
        """A checkpoint with a bad signature is still followed, so that other damage is named."""
        note = self._bundle.read("checkpoint", MAX_NOTE_BYTES).decode(errors="replace")
        head, report = Checkpoint.unverified(note), self.report
        report.facts |= {"origin": head.origin, "size": head.size, "root": encode_b64(head.root)}
        each: list[Log] = []
        while True:
            found = self._before.logs.get(head.origin, Landmarks())
            if self._before.logs and not 0 < found.size <= head.size:
                return None
            prefix, zero = tiles.PREDECESSOR * len(each), each[0].zero - head.size if each else 0
            start = max(found.size - 1, 0) // tiles.TILE_WIDTH * tiles.TILE_WIDTH
            bundle = self._bundle.under(prefix) if prefix else self._bundle
            each.insert(0, log := Log(LogReader(bundle, head, start), note, zero, prefix, found))
            with log.placing(report):
                check_integrity(log, report, self._progress)
            # What an erasure keeps is held to the entries around its target, and they to it.
            if found.size and any(target < found.size for target in log.erasures):
                return None
            if "predecessor" not in found.created:
                return Logs(each)
            head = Checkpoint.unverified(note := found.created["predecessor"]["surviving"])

    def _run_steps(self, logs: Logs) -> None:
        trust, report, newest = self._trust, self.report, logs.newest
        check_erasures(logs, report)
        keyring = check_custody(logs, trust.key, report)
        report.facts |= {"simulated": newest.found.created.get("simulated", False)}
        report.facts |= {"checkpoint": newest.note, "audited_before": newest.found.size}
        # Only claimed so far, and so perhaps more than `len` can count.
        report.facts["entries"] = sum(log.size for log in logs.each)
        if trust.key and all(log.tree_holds for log in logs.each):
            keys = keyring or Keyring(trust.key)
            check_continuity(logs, [*trust.since, *self._state.held()], keys, report)
            if trust.witnesses:
                notes = [newest.note, *(self._mirror.witnessed if self._mirror else ())]
                check_witnesses(logs, notes, keys, trust, report)
        if report.verdict(1) is Verdict.FAILED or not all(log.is_readable for log in logs.each):
            return
        self._summarise_integrity(logs)
        if trust.last_step >= 2:
            check_time(logs, trust, report, self._progress)
        is_forked = report.verdict(3) is Verdict.FAILED and bool(self._before.logs)
        if trust.last_step >= 4 and all(log.is_understood for log in logs.each) and not is_forked:
            self._check_meaning(logs)
        state_limits(report, trust, is_live=self._mirror is not None)
        if keyring and report.verdict() is not Verdict.FAILED and not _is_unrelated(report):
            self._save(logs, Seen(newest.note, keyring.notes))

    def _summarise_integrity(self, logs: Logs) -> None:
        fresh = sum(log.size - log.found.size for log in logs.each)
        self.report.summarise(1, f"{fresh:,} entries: payloads, chain, tree and tiles all rehashed")
        if fresh < len(logs.positions):
            earlier = len(logs.positions) - fresh
            self.report.summarise(1, f"the {earlier:,} before them rest on your state file")
        if rotations := sum(len(log.found.rotations) for log in logs.each):
            self.report.summarise(1, f"rotations of the key followed: {rotations:,}")

    def _check_meaning(self, logs: Logs) -> None:
        from medledger.audit.meaning import check_meaning, opened  # slow to import
        from medledger.audit.shown import check_shown

        scratch, trust = self._state.scratch, self._trust
        check_meaning(logs, scratch, self._before.totals, trust, self.report, self._progress)
        if self._mirror and self.report.verdict(5) is not Verdict.FAILED:
            with opened(scratch) as connection:
                check_shown(connection, self._mirror, logs.newest, trust, self.report)

    def _save(self, logs: Logs, head: Seen) -> None:
        report, audited = self.report, None
        if report.verdict() is Verdict.VERIFIED:
            audited = replace(
                self._before,
                head=head,
                logs={o.reader.head.origin: replace(o.found, size=o.size) for o in logs.each},
                lacking=report.lacking,
                excused=[
                    (one.step, one.detail, one.entries.start, one.entries.stop, one.excuse)
                    for one in report.problems
                    if one.entries
                ],
            )
        self._state.save(head, audited)


def _is_unrelated(report: Report) -> bool:
    """A state file of another ledger must not be overwritten."""
    return any(problem.step == 3 and problem.file for problem in report.problems)
