"""One chain of a host's decision log: a folder that one process at a time writes.

<chain>/<first position>.jsonl       the lines, as Trust Runtime section 6 has them
<chain>/<first position>.envelopes   `<position> <envelope>` for each one that is shared
<chain>/policy.json                  what its decisions were made by
"""

import errno
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple, Self

from medledger.ledger import disk
from medledger.schemas.canonical import Document
from medledger.standards.hostlog import NO_HASH, body_of, seal_line
from medledger.standards.instants import DAY, Instant

SEGMENT_BYTES = 16 * 1024 * 1024

_sync = getattr(os, "fdatasync", os.fsync)


class Line(NamedTuple):
    body: bytes
    envelope: bytes


def chain_folders(log_dir: Path) -> list[Path]:
    """The oldest first: an id begins with the second in which its chain was opened."""
    return sorted(
        p for p in log_dir.iterdir() if re.fullmatch("[0-9a-f]{16}", p.name) and p.is_dir()
    )


def new_chain_id(now: Instant) -> str:
    return f"{now // 1_000_000 & 0xFFFFFFFF:08x}{secrets.token_hex(4)}"


def segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 12 + ".jsonl"))


def envelopes_beside(segment: Path) -> dict[bytes, bytes]:
    """Those that a gate kept for a file of its log, by position in decimal."""
    path = segment.with_suffix(".envelopes")
    rows = path.read_bytes().split(b"\n")[:-1] if path.is_file() else []
    return dict(row.partition(b" ")[::2] for row in rows)


class _Appender:
    """A file whose failed append is cut off again, so that no half line stays inside it."""

    def __init__(self, path: Path) -> None:
        self._file = open(path, "ab", buffering=0, opener=disk.private)  # noqa: SIM115
        self.size = self._file.tell()

    def write(self, data: bytes) -> None:
        """It counts only once the caller has added it to `size`."""
        held = os.fstat(self._file.fileno())
        if not held.st_nlink:
            raise FileNotFoundError(errno.ENOENT, "the log was deleted while it was being written")
        if held.st_size != self.size:
            self.undo()
        while data:
            data = data[self._file.write(data) :]

    def sync(self) -> None:
        _sync(self._file.fileno())

    def undo(self) -> None:
        self._file.truncate(self.size)

    def close(self) -> None:
        self._file.close()


class Chain:
    """Holds its folder's lock. Not safe across threads by itself."""

    _lines: _Appender
    _envelopes: _Appender

    def __init__(self, folder: Path, held: IO[bytes], now: Instant) -> None:
        self.folder, self._held = folder, held
        last = segments(folder)[-1]
        self.position, self.head, self.is_closed = _recover(last)
        self._open_segment(int(last.stem), now)
        self.durable = 0
        self.sync()

    @classmethod
    def create(
        cls, folder: Path, policy: bytes, first: list[tuple[Document, bytes]], now: Instant
    ) -> Self:
        """It appears whole, and locked, or not at all. `first` holds bodies and their envelopes."""
        draft = folder.with_name(f".{folder.name}.{secrets.token_hex(4)}")
        draft.mkdir(mode=0o700)
        try:
            held = disk.lock(draft / "lock")
            assert held is not None
            disk.save(draft / "policy.json", policy)
            disk.save(draft / f"{0:012}.jsonl", b"")
            chain = cls(draft, held, now)
            for body, envelope in first:
                chain.append(body, envelope, now, sync=False)
            chain.sync()
            chain.folder = draft.rename(folder)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
        disk.sync_folder(folder.parent)
        return chain

    @classmethod
    def adopt(cls, folder: Path, now: Instant) -> Self | None:
        """Take over a chain whose process has gone. None if it has not."""
        held = disk.lock(folder / "lock")
        return cls(folder, held, now) if held else None

    def append(self, body: Document, envelope: bytes, now: Instant, *, sync: bool = True) -> None:
        """If this raises, the line is not in the chain."""
        if self._lines.size > SEGMENT_BYTES or (self._lines.size and now - self._begun > DAY):
            self.sync()
            self._open_segment(self.position, now)
        line, entry_hash = seal_line({**body, "position": self.position, "prev_hash": self.head})
        row = b"%d %s\n" % (self.position, envelope) if envelope else b""
        try:
            self._envelopes.write(row)
            self._lines.write(line)
            if sync:  # not the envelope: a second sync would double the wait
                self._lines.sync()
        except OSError:
            self._lines.undo()
            self._envelopes.undo()
            raise
        sizes = self._lines.size + len(line), self._envelopes.size + len(row), self.position + 1
        # One statement without a call, so that no signal handler can raise in the middle of it.
        (self._lines.size, self._envelopes.size, self.position), self.head = sizes, entry_hash
        self.is_closed = body["event"] == "closed"
        if sync:
            self.durable = self.position

    def sync(self) -> int:
        """Returns how many lines are on disk."""
        self._envelopes.sync()
        self._lines.sync()
        self.durable = self.position
        return self.durable

    def sync_envelopes(self) -> None:
        """Needs no lock: it opens the file afresh."""
        for segment in segments(self.folder)[-1:]:
            with segment.with_suffix(".envelopes").open("rb") as file:
                _sync(file.fileno())

    def release(self) -> None:
        for file in self._lines, self._envelopes, self._held:
            file.close()

    def _open_segment(self, first: int, now: Instant) -> None:
        path = self.folder / f"{first:012}.jsonl"
        envelopes, lines = _Appender(path.with_suffix(".envelopes")), _Appender(path)
        disk.sync_folder(self.folder)
        if hasattr(self, "_lines"):
            self._lines.close()
            self._envelopes.close()
        self._envelopes, self._lines, self._begun = envelopes, lines, now


class ChainReader:
    """Reads lines below a position that is known to be durable, and remembers where it stopped."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._marks: dict[int, tuple[Path, int, int]] = {}

    def read(self, span: range, most_bytes: int = 2**62) -> list[Line]:
        """It may return fewer lines than asked for, but one at least."""
        path = max((p for p in segments(self._folder) if int(p.stem) <= span.start), default=None)
        if path is None:
            raise FileNotFoundError(f"line {span.start} of {self._folder} is no longer kept")
        marked, line_at, envelope_at = self._marks.get(span.start, (None, 0, 0))
        skip = 0 if marked == path else span.start - int(path.stem)
        with path.open("rb") as lines, path.with_suffix(".envelopes").open("rb") as envelopes:
            if marked == path:
                lines.seek(line_at)
                envelopes.seek(envelope_at)
            found = list(
                _paired(islice(lines, skip, skip + len(span)), envelopes, span, most_bytes)
            )
            kept = {span.start: self._marks[span.start]} if span.start in self._marks else {}
            self._marks = kept | {span.start + len(found): (path, lines.tell(), envelopes.tell())}
        if not found:
            raise FileNotFoundError(f"line {span.start} is missing from {path}")
        return found

    def hash_at(self, position: int) -> str:
        reader = ChainReader(self._folder)
        return sha256(reader.read(range(position, position + 1))[0].body).hexdigest()


def _paired(
    lines: Iterator[bytes], envelopes: IO[bytes], span: range, budget: int
) -> Iterator[Line]:
    for position, line in zip(span, lines, strict=False):
        # A line that was changed on disk is shipped as it is, for the ledger to find.
        found = Line(body_of(line) or line.rstrip(b"\n"), _envelope_at(envelopes, position))
        yield found
        if (budget := budget - len(found.body) - len(found.envelope)) <= 0:
            return


def _envelope_at(envelopes: IO[bytes], position: int) -> bytes:
    """Rows rise by position, and not every line has one."""
    while row := envelopes.readline():
        label, _, envelope = row.partition(b" ")
        if not row.endswith(b"\n") or (label.isdigit() and int(label) > position):
            envelopes.seek(-len(row), os.SEEK_CUR)
            break
        if label == b"%d" % position:
            return envelope[:-1]
    return b""


def _recover(segment: Path) -> tuple[int, str, bool]:
    """Cut off a torn last line. Returns the next position, the head, and whether it is closed."""
    *lines, torn = segment.read_bytes().split(b"\n")
    if torn:
        os.truncate(segment, segment.stat().st_size - len(torn))
    earlier = segments(segment.parent)[-2:-1]
    last = lines[-1:] or [
        line for path in earlier for line in path.read_bytes().split(b"\n")[-2:-1]
    ]
    body = (body_of(last[0] + b"\n") or last[0]) if last else b""
    head = sha256(body).hexdigest() if last else NO_HASH
    return int(segment.stem) + len(lines), head, body.startswith(b'{"clean":')
