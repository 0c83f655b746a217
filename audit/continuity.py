"""Step 3, Continuity. An authority will stamp both sides of a fork; memory and witnesses do not."""

from collections.abc import Sequence

from medledger.audit.custody import was_given_up
from medledger.audit.held import Held
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, only
from medledger.audit.timing import allowed_delay
from medledger.audit.trust import Trust
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.cosignature import cosigned_at
from medledger.ledger.proofs.entry import ERASED, Entry, payload_of
from medledger.ledger.proofs.keyring import Keyring
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import Receipt, check_receipt
from medledger.standards.erasure import is_kept_of
from medledger.standards.instants import format_span


def check_continuity(logs: Logs, held: Sequence[Held], keyring: Keyring, report: Report) -> None:
    for one in held:
        try:
            earlier = open_held(one, keyring)
        except ProofError as error:
            report.doubt(3, f"your earlier checkpoint cannot be used: {error}", file=one.name)
            continue
        try:
            log = _compare(logs, earlier, keyring) if earlier else None
        except ProofError as error:
            report.fail(3, f"the log contradicts your earlier checkpoint: {error}", file=one.name)
            report.facts["fork"] = {"yours": one.checkpoint, "shown": logs.newest.note}
            continue
        if log and one.receipt:
            _check_erasure(logs, log, one.receipt, report)
    if held:
        report.summarise(3, f"compared with {len(held):,} of your checkpoints and receipts")


def open_held(held: Held, keyring: Keyring) -> Checkpoint | None:
    """Under any key that the ledger has had, or that its own handovers lead to."""
    if held.checkpoint is None:
        return None
    causes = []
    for key in keyring.keys:
        try:
            if held.receipt:
                return check_receipt(held.receipt, key)[1]
            return Keyring(key, held.rotations).open(held.checkpoint)
        except ProofError as error:
            causes.append(error)
    raise causes[-1]


def check_witnesses(
    logs: Logs, notes: Sequence[str], keyring: Keyring, trust: Trust, report: Report
) -> None:
    """Each of `notes` is a checkpoint with whatever cosignatures it has."""
    log = logs.newest
    seen: dict[bytes, int] = {}
    for note in notes:
        for key in trust.witnesses:
            try:
                is_cosigned = cosigned_at(note, key) is not None
                if (
                    is_cosigned
                    and _compare(logs, signed := Checkpoint.unverified(note), keyring) is log
                ):
                    seen[key.public_key] = max(signed.size, seen.get(key.public_key, 0))
            except ProofError as error:
                report.fail(3, f"the cosignature of {key.name} is not for this log: {error}")
    quorum = trust.witnesses_needed
    size = min(sorted(seen.values(), reverse=True)[:quorum]) if len(seen) >= quorum else 0
    report.facts["witnesses"] = {"cosigned": len(seen), "quorum": quorum, "entries": size}
    if not size:
        report.doubt(3, f"{len(seen)} of your witnesses cosigned it, and your quorum is {quorum}")
        return
    report.summarise(3, f"{len(seen)} of your witnesses cosigned it; a quorum saw {size:,} entries")
    allowed = allowed_delay(log.found.created, trust)
    if size < log.size and log.reader.entry(size).recorded < trust.at - allowed:
        detail = f"over {format_span(allowed)} old, and not cosigned by a quorum"
        report.doubt(3, detail, range(size, log.size))


def _compare(logs: Logs, earlier: Checkpoint, keyring: Keyring) -> Log | None:
    """The log that holds it; None if a recovery has owned up to losing it."""
    log = next((one for one in logs.each if one.reader.head.origin == earlier.origin), logs.newest)
    try:
        log.reader.extends(earlier)
    except ProofError:
        if was_given_up(earlier, logs, keyring):
            return None
        raise
    return log


def _check_erasure(logs: Logs, log: Log, receipt: Receipt, report: Report) -> None:
    """Only someone who kept the payload can tell whether its erasure kept the truth of it."""
    seq = log.zero + Entry.parse(receipt["entry"].encode()).seq
    line = receipt["payload_line"].encode()
    kept = logs.stand_ins.get(seq)
    if kept and line != ERASED and not is_kept_of(kept, payload_of(line)):
        report.fail(3, "its erasure misstates what your receipt holds", only(seq))
