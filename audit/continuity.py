"""Step 3, Continuity. An authority will stamp both sides of a fork; memory and witnesses do not."""

from collections.abc import Sequence

from medledger.audit.custody import highest_given_up
from medledger.audit.held import Held
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, only
from medledger.audit.timing import allowed_delay
from medledger.audit.trust import Trust
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.cosignature import cosigned_at
from medledger.ledger.proofs.entry import ERASED, payload_of
from medledger.ledger.proofs.keyring import Keyring
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import Receipt, check_receipt
from medledger.standards.erasure import is_kept_of
from medledger.standards.instants import format_span


def check_continuity(logs: Logs, held: Sequence[Held], trust: Trust, report: Report) -> None:
    for one in held:
        try:
            earlier = open_held(one, trust)
        except ProofError as error:
            report.doubt(3, f"your earlier checkpoint cannot be used: {error}", file=one.name)
            continue
        try:
            log = _compare(logs, earlier) if earlier else None
        except ProofError as error:
            report.fail(3, f"the log contradicts your earlier checkpoint: {error}", file=one.name)
            report.facts["fork"] = {"yours": one.checkpoint, "shown": logs.newest.note}
            continue
        if log and one.receipt:
            _check_erasure(logs, log, one.receipt, trust, report)
    if held:
        report.summarise(3, f"compared with {len(held):,} of your checkpoints and receipts")


def open_held(held: Held, trust: Trust) -> Checkpoint | None:
    assert trust.key is not None
    if held.receipt:
        return check_receipt(held.receipt, trust.key)[1]
    return Keyring(trust.key, held.rotations).open(held.checkpoint) if held.checkpoint else None


def check_witnesses(logs: Logs, notes: Sequence[str], trust: Trust, report: Report) -> None:
    """Each of `notes` is a checkpoint with whatever cosignatures it has."""
    log = logs.newest
    seen: dict[bytes, int] = {}
    for note in notes:
        for key in trust.witnesses:
            try:
                is_cosigned = cosigned_at(note, key) is not None
                if is_cosigned and _compare(logs, signed := Checkpoint.unverified(note)) is log:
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


def _compare(logs: Logs, earlier: Checkpoint) -> Log | None:
    """The log that holds it; None if a recovery has owned up to losing it."""
    origins = [log.reader.head.origin for log in logs.each]
    at = origins.index(earlier.origin) if earlier.origin in origins else len(origins) - 1
    try:
        logs.each[at].reader.extends(earlier)
    except ProofError:
        if at + 1 < len(origins) and earlier.size <= highest_given_up(logs.each[at + 1]):
            return None
        raise
    return logs.each[at]


def _check_erasure(logs: Logs, log: Log, receipt: Receipt, trust: Trust, report: Report) -> None:
    """Only someone who kept the payload can tell whether its erasure kept the truth of it."""
    assert trust.key is not None
    seq, line = (
        log.zero + check_receipt(receipt, trust.key)[0].seq,
        receipt["payload_line"].encode(),
    )
    kept = logs.stand_ins.get(seq)
    if kept and line != ERASED and not is_kept_of(kept, payload_of(line)):
        report.fail(3, "its erasure misstates what your receipt holds", only(seq))
