"""Writing a bundle, one tile at a time, from a local ledger or a remote one."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeAlias
from zipfile import ZIP_DEFLATED, ZipFile

from medledger.audit.integrity import anchor_files
from medledger.audit.trust import Progress
from medledger.ledger.cores import WORTH_WORKERS, in_lots, on_every_core
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import payload_of
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tiles import Tile
from medledger.schemas.refusals import ConflictError

Files: TypeAlias = Iterator[tuple[str, bytes]]
# Opens a reader of a ledger's files. For a long log it is pickled, and called in other processes.
Source: TypeAlias = Callable[[], AbstractContextManager[Callable[[str], bytes]]]
_Draft: TypeAlias = Path | ZipFile

_TILES_PER_TASK = 128


def check_target(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ConflictError(f"{out} exists already, and an export never overwrites evidence")


def write_bundle(
    out: Path,
    checkpoint: str,
    source: Source,
    progress: Progress = lambda *_: None,
    *,
    attachments: bool = False,
    check: Callable[[], None] = lambda: None,
) -> None:
    """`check` may refuse the bundle once all of it has been read."""
    folders = [
        tiles.ENTRIES,
        tiles.PAYLOADS,
        tiles.hash_folder(0),
        *[tiles.ENVELOPES] * attachments,
    ]
    with _drafting(out) as draft:
        prefix, note = "", checkpoint
        while note:
            note = _Export(source, prefix, note, folders).write(draft, progress)
            prefix += tiles.PREDECESSOR
        check()


def write_files(out: Path, files: Files) -> None:
    with _drafting(out) as draft:
        _put(draft, files)


@dataclass(frozen=True)
class _Export:
    """Of one log. Each worker opens the source for itself."""

    source: Source
    prefix: str
    checkpoint: str
    folders: list[str]

    @property
    def size(self) -> int:
        return Checkpoint.unverified(self.checkpoint).size

    def write(self, draft: _Draft, progress: Progress) -> str:
        """Returns the checkpoint of the log that this one was recovered from, if any."""
        lots = in_lots(range(tiles.tile_count(self.size)), _TILES_PER_TASK)
        job = partial(self._write_tiles, draft)
        is_shared = self.size >= WORTH_WORKERS and isinstance(draft, Path)  # a zip has one writer
        jobs = on_every_core(job, lots, "spawn") if is_shared else (job(lot) for lot in lots)
        with closing(jobs) as done:  # the workers stop before the draft is removed
            for lot, _ in zip(lots, done, strict=True):
                progress(
                    "Exporting entries", min(lot.stop * tiles.TILE_WIDTH, self.size), self.size
                )
        with self.source() as read:
            _put(draft, self._upper_files(read), self.prefix)
            lines = read(self.prefix + Tile.at(tiles.PAYLOADS, 0, self.size).path)
        with suppress(ProofError, KeyError):  # a damaged entry 0 is for the verifier to name
            return str(payload_of(lines.partition(b"\n")[0])["predecessor"]["surviving"])
        return ""

    def _write_tiles(self, draft: _Draft, numbers: range) -> None:
        with self.source() as read:
            for number in numbers:
                each = [Tile.at(folder, number, self.size) for folder in self.folders]
                files = {tile.path: read(self.prefix + tile.path) for tile in each}
                entries, payloads, *_ = files.values()
                anchors = _anchors(each[0].positions, entries, payloads)
                _put(draft, chain(files.items(), anchors), self.prefix)

    def _upper_files(self, read: Callable[[str], bytes]) -> Files:
        yield "checkpoint", self.checkpoint.encode()
        for level in tiles.hash_levels(self.size)[1:]:
            for tile in tiles.tiles_in(tiles.hash_folder(level), self.size):
                yield tile.path, read(self.prefix + tile.path)


def _anchors(positions: range, entries: bytes, payloads: bytes) -> Files:
    marker = b'"type":"anchor.recorded"'
    if marker not in entries:
        return
    rows = zip(positions, tiles.unpack_entries(entries), payloads.split(b"\n"), strict=False)
    for seq, line in ((seq, line) for seq, entry, line in rows if marker in entry):
        try:
            yield from anchor_files(seq, payload_of(line)).items()
        except (ProofError, KeyError, ValueError):
            continue  # the damaged payload is exported as it is, for the verifier to name


@contextmanager
def _drafting(out: Path) -> Iterator[_Draft]:
    """It appears whole or not at all. Only its owner can read it, as with the ledger."""
    check_target(out)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        draft = Path(scratch, "bundle")
        if out.suffix.lower() == ".zip":
            draft.touch(mode=0o600)
            with ZipFile(draft, "w", ZIP_DEFLATED, compresslevel=1) as archive:
                yield archive
        else:
            draft.mkdir(mode=0o700)
            yield draft
        draft.rename(out)


def _put(draft: _Draft, files: Files, prefix: str = "") -> None:
    for path, data in files:
        if isinstance(draft, ZipFile):
            draft.writestr(prefix + path, data)
        else:
            if not (file := draft / (prefix + path)).parent.is_dir():
                # Never the draft itself: a late worker would make it anew, for anyone to read.
                for folder in Path(prefix + path).parents[-2::-1]:
                    (draft / folder).mkdir(exist_ok=True)
            file.write_bytes(data)
