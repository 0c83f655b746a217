"""`medledger verify`: the numbered steps, over a bundle or a single receipt."""

import zipfile
from pathlib import Path

from medledger.audit.bundle import Bundle, UnreadableError, open_bundle
from medledger.audit.integrity import check_integrity
from medledger.audit.reader import MAX_NOTE_BYTES, LogReader
from medledger.audit.report import Report, Verdict
from medledger.audit.timing import check_time
from medledger.audit.trust import Progress, Trust
from medledger.ledger.proofs import ProofError, encode_b64
from medledger.ledger.proofs.entry import FORMAT_VERSION, Entry, payload_of
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import check_receipt
from medledger.schemas.canonical import Document, canonical_json, parse_json
from medledger.schemas.events import RECEIPT, RULES_VERSION
from medledger.schemas.limits import MAX_BODY_BYTES
from medledger.schemas.refusals import RefusalError

_NO_KEY = "no key is trusted, so anyone could have made this: give --key"


def verify(source: Path, trust: Trust, progress: Progress = lambda *_: None) -> Report:
    report = Report(trust.accepted)
    try:
        if source.is_file() and source.suffix.lower() != ".zip" and not zipfile.is_zipfile(source):
            _verify_receipt(source, trust, report)
        else:
            with open_bundle(source) as bundle:
                _verify_bundle(bundle, trust, report, progress)
    except UnreadableError as error:
        report.doubt(1, str(error))
    if trust.complete and report.lacked_input:
        report.doubt(1, f"{report.lacked_input:,} envelopes were left out of the bundle")
    return report


def _verify_bundle(bundle: Bundle, trust: Trust, report: Report, progress: Progress) -> None:
    head = _open_head(bundle, trust, report)
    if head is None:
        return
    report.facts |= {"origin": head.origin, "size": head.size, "root": encode_b64(head.root)}
    log = LogReader(bundle, head)
    found = check_integrity(log, report, progress)
    if found.created:
        _check_creation(found.created, head, trust, report)
    if found.tree_holds:
        _check_continuity(log, trust, report)
    if report.verdict(1) is not Verdict.FAILED and found.is_readable:
        report.summaries[1] = f"{head.size:,} entries: payloads, chain, tree and tiles all rehashed"
        check_time(log, found, trust, report, progress)


def _open_head(bundle: Bundle, trust: Trust, report: Report) -> Checkpoint | None:
    """A checkpoint with a bad signature is still returned, so that other damage can be named."""
    if not any(path == "checkpoint" or path.startswith("tile/") for path in bundle.paths()):
        raise UnreadableError("this is not a bundle: it has no checkpoint and no tiles")
    head = None
    try:
        note = bundle.read("checkpoint", MAX_NOTE_BYTES).decode(errors="replace")
        head = Checkpoint.unverified(note)
        if trust.key:
            Checkpoint.open(note, trust.key)
        else:
            report.doubt(1, _NO_KEY)
    except ProofError as error:
        report.fail(1, str(error), file="checkpoint")
    return head


def _check_creation(created: Document, head: Checkpoint, trust: Trust, report: Report) -> None:
    report.facts["simulated"] = created.get("simulated", False)
    if report.verdict() is Verdict.FAILED:
        return
    other_key = trust.key is not None and created["verifier_key"] != str(trust.key)
    if created["origin"] != head.origin or other_key:
        report.fail(1, "it names another origin or key than the checkpoint", range(1))
    if created["rules_version"] > RULES_VERSION:
        report.doubt(1, f"rules version {created['rules_version']} is newer than this verifier")


def _check_continuity(log: LogReader, trust: Trust, report: Report) -> None:
    """Step 3. An authority will stamp both sides of a fork; an auditor's memory will not."""
    if trust.key is None or not trust.since:
        return
    for note in trust.since:
        try:
            earlier = Checkpoint.open(note, trust.key)
        except ProofError as error:
            report.doubt(3, f"your earlier checkpoint cannot be used: {error}")
            continue
        try:
            log.extends(earlier)
        except ProofError as error:
            report.fail(3, f"the log contradicts your earlier checkpoint: {error}")
    report.summaries[3] = f"compared with {len(trust.since)} earlier checkpoints"


def _verify_receipt(source: Path, trust: Trust, report: Report) -> None:
    receipt, answer = _read_receipt(source)
    if isinstance(receipt["v"], int) and receipt["v"] > FORMAT_VERSION:
        raise UnreadableError("the receipt's format is newer than this verifier")
    if trust.key is None:
        raise UnreadableError(_NO_KEY)
    try:
        RECEIPT.check(receipt)
        entry, head = check_receipt(receipt, trust.key)  # type: ignore[arg-type]
        _check_answer(answer, receipt, entry)
    except (ProofError, RefusalError) as error:
        report.fail(1, str(error), file=source.name)
        return
    report.facts |= {"origin": head.origin, "size": head.size, "root": encode_b64(head.root)}
    report.summaries[1] = (
        f"entry {entry.seq} ({entry.type}) is in the signed log. A receipt proves inclusion only:"
        " not its time, and not what came after it"
    )
    if trust.since:
        report.doubt(3, "a receipt cannot be compared with an earlier checkpoint; a bundle can")


def _check_answer(answer: Document, receipt: Document, entry: Entry) -> None:
    """People read what stands around a saved answer's receipt, so that must be true too."""
    payload = payload_of(receipt["payload_line"].encode()) if answer else {}
    due = payload | {
        "seq": entry.seq,
        "entry": entry._asdict() | {"v": receipt["v"]},
        "payload": payload,
        "proof": receipt["proof"],
    }
    # A batch's answer lists the findings of all its entries, and the receipt holds only the first.
    for name in answer.keys() & due.keys() - ({"findings"} if "decision" in payload else set()):
        if canonical_json(answer[name]) != canonical_json(due[name]):
            raise ProofError(f"its `{name}` is not what its receipt proves")


def _read_receipt(source: Path) -> tuple[Document, Document]:
    """A receipt, and the answer of the API that holds it, if that was saved whole."""
    try:
        with source.open("rb") as file:
            found = parse_json(file.read(MAX_BODY_BYTES))
    except (OSError, RefusalError) as error:
        raise UnreadableError(f"{source} is neither a bundle nor a receipt: {error}") from None
    receipt = found.get("receipt", found) if isinstance(found, dict) else None
    if not isinstance(receipt, dict) or "v" not in receipt:
        raise UnreadableError(f"{source} is neither a bundle nor a receipt")
    return receipt, {} if receipt is found else found
