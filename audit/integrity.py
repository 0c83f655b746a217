"""Step 1, Integrity: every byte of the bundle against the signed checkpoint, in one pass."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256

from medledger.anchors.token import MAX_REPLY_BYTES
from medledger.audit.reader import LogReader
from medledger.audit.report import Report
from medledger.audit.tree_check import TreeCheck
from medledger.audit.trust import Progress
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, NO_PREVIOUS, Entry, payload_of
from medledger.ledger.proofs.tiles import Tile
from medledger.schemas.canonical import Document
from medledger.schemas.events import EVENTS
from medledger.schemas.refusals import InvalidError

# `attachment` sorts first among a decision's members.
_NAMES_ENVELOPE = re.compile(rb'.{33}\{"attachment":"([0-9a-f]{64})"')
_ANCHOR_FILE = re.compile(r"anchors/(0|[1-9][0-9]{0,18})\.(?:checkpoint|tsr)")
_READ_HERE = {"ledger.created", "anchor.recorded", "clock.corrected"}


@dataclass
class Landmarks:
    """What the later steps need of the pass."""

    created: Document = field(default_factory=dict)
    anchors: dict[int, bool] = field(default_factory=dict)  # whether each says it is self-issued
    corrections: dict[int, range] = field(default_factory=dict)
    tree_holds: bool = False
    is_readable: bool = True  # false if any entry is of a newer format


def check_integrity(log: LogReader, report: Report, progress: Progress) -> Landmarks:
    size = log.head.size
    files = has_envelopes = 0
    for path in log.bundle.paths():
        files += 1
        has_envelopes |= path.startswith(tiles.ENVELOPES)
    if not 0 < size <= (files + 1000) * tiles.TILE_WIDTH:  # or a false size would take for ever
        report.fail(
            1, f"it is for {size} entries, which the bundle does not hold", file="checkpoint"
        )
        return Landmarks()
    tree, walk = TreeCheck(log, report), _Walk(log, report, bool(has_envelopes))
    for tile in tiles.tiles_in(tiles.ENTRIES, size):
        walk.take(tile, tree.take(tile))
        progress("Rehashing entries", tile.positions.stop, size)
    walk.found.tree_holds = tree.finish()
    for path in log.bundle.paths():
        if _is_stray(path, size, walk):
            report.fail(1, "the log has no place for this file", file=path)
    return walk.found


def _is_stray(path: str, size: int, walk: "_Walk") -> bool:
    """An added anchor or tile would mislead whoever reads the bundle with other tools."""
    if not path.startswith(("tile/", "payloads/", "anchors/", "attachments/")):
        return False
    if match := _ANCHOR_FILE.fullmatch(path):
        return int(match[1]) not in walk.found.anchors and not walk.lost_any
    tile = Tile.parse(path)
    return tile is None or tile != Tile.at(tile.folder, tile.number, size)


class _Walk:
    """Follows the chain, and checks what each entry commits to."""

    def __init__(self, log: LogReader, report: Report, has_envelopes: bool) -> None:
        self._log = log
        self._report = report
        self._has_envelopes = has_envelopes
        self._link: str | None = NO_PREVIOUS.hex()
        self._next: int | None = 0
        self._time, self._instant = "", 0
        self.found = Landmarks()
        self.lost_any = False

    def take(self, tile: Tile, run: Sequence[tuple[bytes, bytes | None]]) -> None:
        entries = {
            position: entry
            for position, (leaf, data) in enumerate(run, tile.positions.start)
            if (entry := self._follow(position, leaf, data))
        }
        lines = self._payload_lines(tile._replace(folder=tiles.PAYLOADS), entries)
        self.lost_any |= len(lines) < tile.width
        self._check_envelopes(tile._replace(folder=tiles.ENVELOPES), lines)
        for position, line in lines.items():
            kind = entries[position].type
            if kind in _READ_HERE or position == 0:
                self._read_payload(position, kind, line)
            elif kind not in EVENTS:
                self._report.doubt(1, f"{kind} is newer than this verifier", _only(position))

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
                self.found.is_readable = False
                self._report.doubt(1, "the format is newer than this verifier", _only(position))
            else:
                self._report.fail(1, str(error), _only(position))
            return None
        if expected is not None and entry.seq > expected:
            self._report.fail(1, "missing from the chain", range(expected, entry.seq))
        elif expected is not None and entry.seq < expected:
            self._report.fail(1, f"stands again at position {position}", _only(entry.seq))
        elif link is not None and entry.prev_hash != link:
            span = range(max(entry.seq - 1, 0), entry.seq + 1)
            self._report.fail(1, "the later does not link to the earlier", span)
        self._link, self._next = leaf.hex(), entry.seq + 1
        return entry

    def _check_time(self, entry: Entry) -> None:
        if entry.recorded < self._instant and entry.type != "clock.corrected":
            self._report.fail(1, "dated before the entry that it follows", _only(entry.seq))
        self._time, self._instant = entry.recorded_utc, entry.recorded

    def _payload_lines(self, tile: Tile, entries: dict[int, Entry]) -> dict[int, bytes]:
        """The lines that match their entries, by position."""
        try:
            lines = self._log.lines(tile)
        except ProofError as error:
            self._report.fail(1, str(error), tile.positions, tile.path)
            return {}
        hashes = [sha256(line).hexdigest() for line in lines]
        if hashes == [entry.payload_hash for entry in entries.values()]:
            return dict(zip(entries, lines, strict=True))
        # Matched by hash, so that one lost line does not condemn all that follow it.
        held = dict(zip(hashes, lines, strict=True))
        sound = {at: held[e.payload_hash] for at, e in entries.items() if e.payload_hash in held}
        for position in sorted(entries.keys() - sound.keys()):
            erased = lines[position - tile.positions.start :][:1] == [ERASED]
            detail = "erased with no event to say so" if erased else "changed or removed"
            self._report.fail(1, f"the payload was {detail}", _only(position), tile.path)
        if len(sound) == tile.width:
            wrong = [at for at, line in zip(sound, lines, strict=False) if sound[at] != line]
            span = range(wrong[0], wrong[-1] + 1) if wrong else tile.positions[-1:]
            self._report.fail(1, "payload lines were added or reordered", span, tile.path)
        return sound

    def _check_envelopes(self, tile: Tile, payloads: dict[int, bytes]) -> None:
        named = {at: m[1] for at, line in payloads.items() if (m := _NAMES_ENVELOPE.match(line))}
        if not self._has_envelopes:
            self._report.lacked_input += len(named)
            return
        try:
            if len(lines := self._log.lines(tile)) != tile.width:
                raise ProofError(f"it holds {len(lines)} lines, not {tile.width}")
        except ProofError as error:
            self._report.fail(1, str(error), tile.positions, tile.path)
            return
        for position in payloads:
            line = lines[position - tile.positions.start]
            digest = sha256(tiles.envelope_of(line)).hexdigest().encode() if line else None
            if digest != named.get(position):
                self._report.fail(1, "the envelope was changed", _only(position), tile.path)

    def _read_payload(self, position: int, kind: str, line: bytes) -> None:
        if (position == 0) != (kind == "ledger.created"):
            self._report.fail(1, "ledger.created must be entry 0, and only that", _only(position))
            return
        try:
            payload = payload_of(line)
            EVENTS[kind].check(payload)
            if kind == "anchor.recorded":
                self._check_anchor_files(position, payload)
            elif kind == "clock.corrected":
                named = range(payload["first_seq"], min(payload["last_seq"] + 1, position))
                self.found.corrections[position] = named
            else:
                self.found.created = payload
        except (ProofError, InvalidError, ValueError) as error:
            self.lost_any = True
            self._report.fail(1, f"the payload does not fit {kind}: {error}", _only(position))

    def _check_anchor_files(self, position: int, anchor: Document) -> None:
        self.found.anchors[position] = anchor["self_issued"]
        for path, due in anchor_files(position, anchor).items():
            try:
                if self._log.bundle.read(path, MAX_REPLY_BYTES) != due:
                    raise ProofError("the file differs from what the log holds")
            except ProofError as error:
                self._report.fail(1, str(error), _only(position), path)


def anchor_files(seq: int, anchor: Document) -> dict[str, bytes]:
    """An anchor's stamped bytes and reply, as a bundle holds them for `openssl ts -verify`."""
    return {
        f"anchors/{seq}.checkpoint": anchor["checkpoint"].encode(),
        f"anchors/{seq}.tsr": base64.b64decode(anchor["reply_b64"], validate=True),
    }


def _only(position: int) -> range:
    return range(position, position + 1)
