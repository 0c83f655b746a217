"""Step 1, Integrity: every byte of the bundle against the signed checkpoint, in one pass."""

import base64
import re
from collections.abc import Sequence
from functools import partial
from hashlib import sha256

from medledger.anchors.token import MAX_REPLY_BYTES
from medledger.audit.logs import Log, Logs
from medledger.audit.report import Report, Verdict, only
from medledger.audit.scan import LANDMARKS, ROUTINE, Scanned, compare_attachments, scan
from medledger.audit.tree_check import TreeCheck
from medledger.audit.trust import Progress
from medledger.ledger.cores import in_lots, on_every_core
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, NO_PREVIOUS, Entry, parse_time, payload_of
from medledger.ledger.proofs.keyring import open_handover
from medledger.ledger.proofs.tiles import TILE_WIDTH, Tile
from medledger.ledger.proofs.tree import leaf_hash
from medledger.schemas.canonical import Document
from medledger.schemas.events import EVENTS, RULES_VERSION
from medledger.schemas.refusals import InvalidError
from medledger.standards.erasure import ERASABLE, spans_of, without

UNEXPLAINED = "erased with no event to say so"

_ANCHOR_FILE = re.compile(r"anchors/(0|[1-9][0-9]{0,18})\.(?:checkpoint|tsr)")
_TILES_PER_TASK = 32


def check_integrity(log: Log, report: Report, progress: Progress) -> None:
    reader, paths, size = log.reader, log.reader.bundle.paths, log.size
    # A false size would take for ever.
    if not size or (paths is not None and size > (len(paths) + 1000) * TILE_WIDTH):
        detail = f"it is for {size} entries, which the bundle does not hold"
        report.fail(1, detail, file="checkpoint")
        return
    numbers = range(reader.start // TILE_WIDTH, tiles.tile_count(size))
    folders = [tiles.ENTRIES, tiles.hash_folder(0), tiles.PAYLOADS]
    folders += [tiles.ENVELOPES] * reader.bundle.has_attachments
    for some in in_lots(numbers, 16) if paths is None else ():
        reader.bundle.prefetch([Tile.at(f, number, size).path for number in some for f in folders])
        progress("Fetching entries", some.stop * TILE_WIDTH, size)
    tasks = in_lots(numbers, _TILES_PER_TASK)
    tree, walk = TreeCheck(reader, report), _Walk(log, report)
    unseen = set(paths or ())
    for task, scans in zip(tasks, on_every_core(partial(scan, reader), tasks), strict=True):
        for number, scanned in zip(task, scans, strict=True):
            tile = Tile.at(tiles.ENTRIES, number, size)
            name = tile.name
            unseen -= {f"{folder}/{name}" for folder in folders}
            if scanned:
                tree.take_sound(scanned.leaves, scanned.root)
                walk.take_sound(tile, scanned)
            else:
                walk.take(tile, tree.take(tile))
        progress("Rehashing entries", tile.positions.stop, size)
    log.tree_holds = tree.finish()
    for path in (path for path in sorted(unseen) if _is_stray(path, log, walk.lost_any)):
        report.fail(1, "the log has no place for this file", file=path)


def check_erasures(logs: Logs, report: Report) -> None:
    """Once all logs are read, since a later one may erase in an earlier."""
    is_sound = report.verdict(1) is not Verdict.FAILED and all(o.is_readable for o in logs.each)
    spans = [
        range(log.zero + start, log.zero + stop)
        for log in logs.each
        for start, stop in log.found.erased_attachments
    ]
    for log in logs.each:
        own = [range(span.start - log.zero, span.stop - log.zero) for span in spans]
        with log.placing(report):
            for seq in (seq for seq in log.gone_payloads if log.zero + seq not in logs.stand_ins):
                path = log.reader.tile(tiles.PAYLOADS, seq).path
                report.fail(1, f"the payload was {UNEXPLAINED}", only(seq), path)
            for span in without(log.gone_attachments, own):
                path = log.reader.tile(tiles.ENVELOPES, span.start).path
                report.fail(1, f"the attachment was {UNEXPLAINED}", span, path)
            for target, seq in log.erasures.items() if is_sound else ():
                is_earlier = logs.positions.start <= log.zero + target < log.zero + seq
                if not is_earlier or logs.entry(log.zero + target).type not in ERASABLE:
                    report.fail(1, "its target is no earlier decision or evaluation", only(seq))


def anchor_files(seq: int, anchor: Document) -> dict[str, bytes]:
    """An anchor's stamped bytes and reply, as a bundle holds them for `openssl ts -verify`."""
    return {
        f"anchors/{seq}.checkpoint": anchor["checkpoint"].encode(),
        f"anchors/{seq}.tsr": base64.b64decode(anchor["reply_b64"], validate=True),
    }


def _is_stray(path: str, log: Log, lost_any: bool) -> bool:
    """An added anchor or tile would mislead whoever reads the bundle with other tools."""
    if path.startswith(tiles.PREDECESSOR):
        return "predecessor" not in log.found.created and not lost_any
    if not path.startswith(("tile/", "payloads/", "anchors/", "attachments/")):
        return False
    if match := _ANCHOR_FILE.fullmatch(path):
        return int(match[1]) not in log.found.anchors and not lost_any
    tile = Tile.parse(path)
    return tile is None or tile != Tile.at(tile.folder, tile.number, log.size)


class _Walk:
    """Follows the chain from tile to tile, and through a damaged tile from entry to entry."""

    def __init__(self, log: Log, report: Report) -> None:
        self._log, self._reader, self._found = log, log.reader, log.found
        self._report = report
        self._link: str | None = None if log.reader.start else NO_PREVIOUS.hex()
        self._next: int | None = log.reader.start
        self._time = ""
        self.lost_any = False

    def take_sound(self, tile: Tile, scanned: Scanned) -> None:
        self._follow(tile.positions.start, b"", scanned.first)
        self._link, self._next = leaf_hash(scanned.last).hex(), tile.positions.stop
        self._time = Entry.parse(scanned.last).recorded_utc if tile.width > 1 else self._time
        self._log.gone_payloads += scanned.gone_payloads
        self._log.gone_attachments += scanned.gone_attachments
        self._log.last_runs += [] if scanned.last_run is None else [scanned.last_run]
        for other in scanned.others:
            self._note(*other)

    def take(self, tile: Tile, run: Sequence[tuple[bytes, bytes | None]]) -> None:
        entries = {
            position: entry
            for position, (leaf, data) in enumerate(run, tile.positions.start)
            if (entry := self._follow(position, leaf, data))
        }
        lines = self._payload_lines(tile._replace(folder=tiles.PAYLOADS), entries)
        self.lost_any |= len(lines) < tile.width
        if self._reader.bundle.has_attachments:
            self._check_attachments(tile._replace(folder=tiles.ENVELOPES), lines)
        for position, line in lines.items():
            if line == ERASED:
                self._log.gone_payloads.append(position)
            if entries[position].type not in ROUTINE or position == 0:
                self._note(position, entries[position].type, line)

    def _follow(self, position: int, leaf: bytes, data: bytes | None) -> Entry | None:
        link, expected = self._link, self._next
        self._link = self._next = None
        if data is None:  # the tree check names it
            return None
        try:
            entry = Entry.parse(data)
            if entry.recorded_utc != self._time:
                self._check_time(entry)
        except ProofError as error:
            if re.search(rb'"v":([2-9]|[1-9][0-9]+)[,}]', data):
                self._log.is_readable = False
                self._report.doubt(1, "the format is newer than this verifier", only(position))
            else:
                self._report.fail(1, str(error), only(position))
            return None
        if expected is not None and entry.seq > expected:
            self._report.fail(1, "missing from the chain", range(expected, entry.seq))
        elif expected is not None and entry.seq < expected:
            self._report.fail(1, f"stands again at position {position}", only(entry.seq))
        elif link is not None and entry.prev_hash != link:
            span = range(max(entry.seq - 1, 0), entry.seq + 1)
            self._report.fail(1, "the later does not link to the earlier", span)
        self._link, self._next = leaf.hex(), entry.seq + 1
        return entry

    def _check_time(self, entry: Entry) -> None:
        parse_time(entry.recorded_utc)
        if entry.recorded_utc < self._time and entry.type != "clock.corrected":
            self._report.fail(1, "dated before the entry that it follows", only(entry.seq))
        self._time = entry.recorded_utc

    def _payload_lines(self, tile: Tile, entries: dict[int, Entry]) -> dict[int, bytes]:
        """The lines that match their entries, or that may have been erased, by position."""
        try:
            lines = self._reader.lines(tile)
        except ProofError as error:
            self._report.fail(1, str(error), tile.positions, tile.path)
            return {}
        # Matched by hash, so that one lost line does not condemn all that follow it.
        held, sound = {sha256(line).hexdigest(): line for line in lines}, {}
        for position, entry in entries.items():
            is_gone = lines[position - tile.positions.start :][:1] == [ERASED]
            if entry.payload_hash in held or (is_gone and entry.type in ERASABLE):
                sound[position] = held.get(entry.payload_hash, ERASED)
            else:
                detail = (
                    f"erased, which no {entry.type} may be" if is_gone else "changed or removed"
                )
                self._report.fail(1, f"the payload was {detail}", only(position), tile.path)
        if len(sound) == tile.width and list(sound.values()) != lines:
            wrong = [at for at, line in zip(sound, lines, strict=False) if sound[at] != line]
            span = range(wrong[0], wrong[-1] + 1) if wrong else tile.positions[-1:]
            self._report.fail(1, "payload lines were added or reordered", span, tile.path)
        return sound

    def _check_attachments(self, tile: Tile, payloads: dict[int, bytes]) -> None:
        try:
            if len(lines := self._reader.lines(tile)) != tile.width:
                raise ProofError(f"it holds {len(lines)} lines, not {tile.width}")
        except ProofError as error:
            self._report.fail(1, str(error), tile.positions, tile.path)
            return
        beside = [lines[position % TILE_WIDTH] for position in payloads]
        changed, gone = compare_attachments(list(payloads), list(payloads.values()), beside)
        self._log.gone_attachments += gone
        for position in changed:
            self._report.fail(1, "the envelope was changed", only(position), tile.path)

    def _note(self, position: int, kind: str, line: bytes) -> None:
        if position < self._found.size:
            return
        if (position == 0) != (kind == "ledger.created"):
            self._report.fail(1, "ledger.created must be entry 0, and only that", only(position))
        elif kind not in EVENTS:
            self._log.is_understood = False
            self._report.doubt(1, f"{kind} is newer than this verifier", only(position))
        else:
            self._log.rare += [] if kind == "anchor.recorded" else [position]
            try:
                if kind in LANDMARKS:
                    self._read_landmark(position, kind, payload_of(line))
            except (ProofError, InvalidError, ValueError) as error:
                self.lost_any = True
                self._report.fail(1, f"the payload does not fit {kind}: {error}", only(position))

    def _read_landmark(self, position: int, kind: str, payload: Document) -> None:
        found = self._found
        if isinstance(rules := payload.get("rules_version"), int) and rules > RULES_VERSION:
            self._log.is_understood = False
            self._report.doubt(1, f"rules version {rules} is newer than this verifier", range(1))
        EVENTS[kind].check(payload)
        if kind == "anchor.recorded":
            self._check_anchor_files(position, payload)
        elif kind == "clock.corrected":
            stop = min(int(payload["last_seq"]) + 1, position)
            found.corrections[position] = int(payload["first_seq"]), stop
        elif kind == "key.rotated":
            self._check_rotation(position, payload["handover"])
        elif kind == "payload.erased":
            found.stand_ins[int(payload["target"])] = payload["kept"]
            self._log.erasures[int(payload["target"])] = position
        elif kind == "attachment.erased":
            found.erased_attachments += [(span.start, span.stop) for span in spans_of(payload)]
        else:
            found.created = payload

    def _check_rotation(self, position: int, note: str) -> None:
        handover = open_handover(note)
        place = position, self._reader.entry(position).prev_hash
        if handover.is_recovery or (handover.position, handover.digest) != place:
            raise ProofError("the handover is for another place in a log")
        self._found.rotations.append(note)

    def _check_anchor_files(self, position: int, anchor: Document) -> None:
        self._found.anchors[position] = anchor["self_issued"]
        files, bundle = anchor_files(position, anchor), self._reader.bundle
        for path, due in files.items() if bundle.paths is not None else ():
            try:
                if bundle.read(path, MAX_REPLY_BYTES) != due:
                    raise ProofError("the file differs from what the log holds")
            except ProofError as error:
                self._report.fail(1, str(error), only(position), path)
