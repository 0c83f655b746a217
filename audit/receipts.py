"""A single receipt, or a disclosure: inclusion and a date, and nothing of the rest of the log."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

from medledger.anchors.token import Stamp
from medledger.audit.bundle import Bundle, UnreadableError
from medledger.audit.continuity import open_held
from medledger.audit.custody import NO_KEY
from medledger.audit.held import Held, held_in
from medledger.audit.report import Report, only
from medledger.audit.timing import allowed_delay, open_stamp
from medledger.audit.trust import Progress, Trust
from medledger.ledger.proofs import ProofError, encode_b64
from medledger.ledger.proofs.entry import ERASED, FORMAT_VERSION, Entry, payload_of
from medledger.ledger.proofs.keyring import Keyring
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import check_receipt
from medledger.schemas.canonical import canonical_json, parse_json
from medledger.schemas.limits import MAX_BODY_BYTES
from medledger.schemas.refusals import RefusalError
from medledger.standards.erasure import ERASABLE
from medledger.standards.instants import format_instant, format_span

FOLDER = "receipts/"
_INCLUSION_ONLY = "Receipts prove inclusion only, never completeness or current status"


def verify_receipt(source: Path, trust: Trust, report: Report) -> None:
    try:
        with source.open("rb") as file:
            found = parse_json(data := file.read(MAX_BODY_BYTES))
    except (OSError, RefusalError) as error:
        raise UnreadableError(f"{source} is neither a bundle nor a receipt: {error}") from None
    receipt = found.get("receipt", found) if isinstance(found, dict) else None
    if not isinstance(receipt, dict) or "v" not in receipt:
        raise UnreadableError(f"{source} is neither a bundle nor a receipt")
    _Receipts(trust, report).check([(source.name, data)])


def verify_disclosure(bundle: Bundle, trust: Trust, report: Report, progress: Progress) -> None:
    paths = [path for path in bundle.paths or () if path.startswith(FOLDER)]

    def files() -> Iterator[tuple[str, bytes]]:
        for done, path in enumerate(sorted(paths, key=lambda path: (len(path), path)), 1):
            progress("Checking receipts", done, len(paths))
            try:
                yield path, bundle.read(path, MAX_BODY_BYTES)
            except ProofError as error:
                report.fail(1, str(error), file=path)

    _Receipts(trust, report).check(files())


class _Receipts:
    def __init__(self, trust: Trust, report: Report) -> None:
        if trust.key is None:
            raise UnreadableError(NO_KEY)
        self._key, self._trust, self._report = trust.key, trust, report
        self._stamp = lru_cache(16)(partial(open_stamp, trust=trust))
        self._heads: dict[tuple[str, int], Checkpoint] = {}
        self._stamps: dict[Stamp, int] = {}

    def check(self, files: Iterable[tuple[str, bytes]]) -> None:
        report, count, last = self._report, 0, None
        for name, data in files:
            try:
                last, count = self._check_one(name, data), count + 1
            except (ProofError, RefusalError) as error:
                report.fail(1, str(error), file=name)
        report.not_established.append(f"{_INCLUSION_ONLY}.")
        if last is None:
            return
        head = max(self._heads.values(), key=lambda head: head.size)
        report.facts |= {"origin": head.origin, "size": head.size, "root": encode_b64(head.root)}
        report.facts["receipts"] = count
        what = f"entry {last.seq} ({last.type}) is" if count == 1 else f"{count:,} entries are"
        report.summarise(1, f"{what} in the signed log. {_INCLUSION_ONLY}")
        self._summarise_time(count)
        self._compare_held()

    def _check_one(self, name: str, data: bytes) -> Entry:
        found = parse_json(data)
        if not isinstance(found, dict) or "chains" in found:
            raise ProofError("it is not a receipt")
        stated = found.get("receipt", found)
        if (
            isinstance(stated, dict)
            and isinstance(v := stated.get("v"), int)
            and v > FORMAT_VERSION
        ):
            raise UnreadableError("the receipt's format is newer than this verifier")
        held = held_in(name, found)
        assert held.receipt is not None
        entry, head = check_receipt(held.receipt, self._key)
        if held.receipt["payload_line"] == ERASED.decode() and entry.type not in ERASABLE:
            raise ProofError(f"the payload was erased, which no {entry.type} may be")
        _check_answer(held, entry)
        if name.startswith(FOLDER):
            _check_name(name, entry, head.origin != Keyring(self._key, held.rotations).origin)
        if self._heads.setdefault((head.origin, head.size), head) != head:
            self._report.fail(
                3, f"the receipts sign two histories of {head.size} entries", file=name
            )
        self._report.lacking["erased payloads"] += held.receipt["payload_line"] == ERASED.decode()
        if "anchor" in held.receipt and held.checkpoint and self._trust.roots:
            self._check_time(name, entry, held.receipt["anchor"], held.checkpoint)
        elif self._trust.roots and name.startswith(FOLDER) and entry.type != "anchor.recorded":
            self._report.doubt(2, "no anchor dates it", only(entry.seq))
        return entry

    def _check_time(self, name: str, entry: Entry, reply_b64: str, note: str) -> None:
        report, span, allowed = self._report, only(entry.seq), allowed_delay({}, self._trust)
        try:
            stamp = self._stamp(reply_b64, note)
        except ProofError as error:
            report.fail(2, f"the anchor is false: {error}", span, name)
            return
        if stamp is None:
            report.doubt(2, "its anchor leads to no root that you gave", span)
            return
        self._stamps[stamp] = self._stamps.get(stamp, 0) + 1
        if entry.recorded > stamp.time + self._trust.tolerance:
            stamped = format_instant(stamp.time)
            report.fail(2, f"dated after the anchor of {stamped} that already covers it", span)
        elif entry.recorded < stamp.time - allowed and entry.type != "anchor.recorded":
            detail = f"late: first timestamped over {format_span(allowed)} after its date"
            report.doubt(2, detail, span, "late")

    def _summarise_time(self, count: int) -> None:
        report, dated = self._report, sum(self._stamps.values())
        if dated < count:
            report.not_established.append(f"The time of {count - dated:,} of these entries.")
        if dated:
            newest = format_instant(max(stamp.time for stamp in self._stamps))[:19]
            report.summarise(2, f"{dated:,} of {count:,} are dated, the last by {newest}Z")
        if own := sum(n for stamp, n in self._stamps.items() if stamp.self_issued):
            report.summarise(2, f"{own:,} self-issued, which prove nothing against the operator")
        if self._trust.max_age is not None:
            report.doubt(2, "receipts cannot show how fresh the log is; a bundle can")

    def _compare_held(self) -> None:
        for held in self._trust.since:
            try:
                earlier = open_held(held, Keyring(self._key))
            except ProofError as error:
                self._report.doubt(3, f"your earlier checkpoint cannot be used: {error}")
                continue
            if earlier and self._heads.get((earlier.origin, earlier.size), earlier) != earlier:
                self._report.fail(
                    3, "a receipt contradicts your earlier checkpoint", file=held.name
                )
        if self._trust.since or self._trust.witnesses:
            self._report.doubt(3, "receipts cannot show that a log has one history; a bundle can")
        if self._trust.issuer_keys or self._trust.host_keys:
            self._report.doubt(4, "receipts cannot show who held which key; a bundle can")


def _check_name(path: str, entry: Entry, is_of_predecessor: bool) -> None:
    stem = PurePosixPath(path).stem
    if not (stem.startswith("-") if is_of_predecessor else stem == str(entry.seq)):
        raise ProofError(f"it proves entry {entry.seq}, and not the one that it is named for")


def _check_answer(held: Held, entry: Entry) -> None:
    """People read what stands around a saved answer's receipt, so that must be true too."""
    answer, receipt = held.answer, held.receipt
    if not answer or receipt is None:
        return
    line = receipt["payload_line"].encode()
    payload = {} if line == ERASED else payload_of(line)
    due = payload | {"seq": entry.seq, "entry": entry._asdict() | {"v": receipt["v"]}}
    due |= {"payload": payload or None, "proof": receipt["proof"]}
    # An answer lists the findings of all its entries, and on those before, beside its own.
    for name in answer.keys() & due.keys() - {"findings"}:
        if canonical_json(answer[name]) != canonical_json(due[name]):
            raise ProofError(f"its `{name}` is not what its receipt proves")
    listed = answer.get("findings", payload.get("findings", []))
    if "decision" not in payload and any(
        not isinstance(listed, list) or found not in listed for found in payload.get("findings", ())
    ):
        raise ProofError("its `findings` is not what its receipt proves")
