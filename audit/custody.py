"""Step 1, the keys: from the auditor's own, through each rotation and recovery, to the head."""

from itertools import pairwise

from medledger.audit.logs import Log, Logs
from medledger.audit.reader import MAX_NOTE_BYTES
from medledger.audit.report import Report, Verdict
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.keyring import Keyring, open_handover, recovery_digest
from medledger.ledger.proofs.note import Checkpoint, VerifierKey

NO_KEY = "no key is trusted, so anyone could have made this: give --key"


def check_custody(logs: Logs, key: VerifierKey | None, report: Report) -> Keyring | None:
    """The keyring, if its key signed the head."""
    if key is None:
        report.doubt(1, NO_KEY)
        return None
    try:
        keyring = Keyring(key, _handovers(logs.newest))
        keyring.open(logs.newest.note)
    except ProofError as error:
        report.fail(1, str(error), file="checkpoint")
        return None
    report.facts["verifier_key"] = str(keyring.keys[-1])
    for log in logs.each if report.verdict(1) is not Verdict.FAILED else ():
        created, inherited = log.found.created, len(_inherited(log))
        first = [str(key) for key in keyring.keys[inherited : inherited + 1]]
        if created and (created["origin"], [created["verifier_key"]]) != (
            log.reader.head.origin,
            first,
        ):
            detail = "it names another origin or key than the checkpoint"
            report.fail(1, detail, range(log.zero, log.zero + 1))
    for before, log in pairwise(logs.each):
        with log.placing(report):
            _check_recovery(before, log, keyring, report)
    return keyring


def _check_recovery(before: Log, log: Log, keyring: Keyring, report: Report) -> None:
    said, own = log.found.created["predecessor"], _handovers(before)
    try:
        recovery, highest = open_handover(said["rotations"][-1]), keyring.open(said["highest"])
        named = before.size, recovery_digest(said["surviving"], said["highest"])
        if not recovery.is_recovery or (recovery.position, recovery.digest) != named:
            raise ProofError("its handover is for another recovery")
        origins = keyring.open(said["surviving"]).origin, highest.origin, recovery.new.name
        if not keyring.age(origins[0]) >= keyring.age(origins[1]) > keyring.age(origins[2]):
            raise ProofError("its checkpoints are not of the log that it continues")
        if said["rotations"][:-1][: len(own)] != own:
            raise ProofError("its handovers leave out those of the log that it continues")
        bundle = before.reader.bundle
        if (
            bundle.paths is not None
            and bundle.read("checkpoint", MAX_NOTE_BYTES) != before.note.encode()
        ):
            raise ProofError("predecessor/checkpoint is not the surviving one")
    except ProofError as error:
        report.fail(1, f"the recovery is false: {error}", range(1))
        return
    detail = f"recovered with {before.size:,} entries of {before.reader.head.origin}"
    detail += f", though {highest.size:,} of {highest.origin} were signed: {said['reason']}"
    report.doubt(1, detail, range(1), f"recovery:{log.reader.head.origin}")


def was_given_up(checkpoint: Checkpoint, logs: Logs, keyring: Keyring) -> bool:
    """Whether the first recovery since its origin owns up to losing as much."""
    age = keyring.age(checkpoint.origin)
    for log in (log for log in logs.each[1:] if keyring.age(log.reader.head.origin) < age):
        highest = Checkpoint.unverified(log.found.created["predecessor"]["highest"])
        return (-age, checkpoint.size) <= (-keyring.age(highest.origin), highest.size)
    return False


def _handovers(log: Log) -> list[str]:
    return _inherited(log) + log.found.rotations


def _inherited(log: Log) -> list[str]:
    return list(log.found.created.get("predecessor", {}).get("rotations", ()))
