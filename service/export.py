"""Writing a bundle, one tile at a time, from a local ledger or a remote one."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from medledger.audit.integrity import anchor_files
from medledger.audit.trust import Progress
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import payload_of
from medledger.ledger.proofs.note import Checkpoint
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError

Files = Iterator[tuple[str, bytes]]


def check_target(out: Path) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ConflictError(f"{out} exists already, and an export never overwrites evidence")


def write_bundle(
    out: Path,
    checkpoint: str,
    read: Callable[[str], bytes],
    progress: Progress = lambda *_: None,
    *,
    attachments: bool = False,
    check: Callable[[], None] = lambda: None,
) -> None:
    """`check` may refuse the bundle once all of it has been read."""

    def files() -> Files:
        yield from _files(checkpoint, read, progress, attachments)
        check()

    write_files(out, files())


def write_files(out: Path, files: Files) -> None:
    """They appear whole or not at all. Only their owner can read them, as with the ledger."""
    check_target(out)
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        draft = Path(scratch, "bundle")
        (_write_zip if out.suffix.lower() == ".zip" else _write_folder)(draft, files)
        draft.rename(out)


def _files(
    checkpoint: str, read: Callable[[str], bytes], progress: Progress, attachments: bool
) -> Files:
    size = Checkpoint.unverified(checkpoint).size
    created: Document = {}
    folders = [tiles.ENTRIES, tiles.PAYLOADS, *[tiles.ENVELOPES] * attachments]
    yield "checkpoint", checkpoint.encode()
    for tile in tiles.tiles_in(tiles.hash_folder(0), size):
        paths = [tile._replace(folder=folder).path for folder in folders]
        contents = [read(path) for path in paths]
        yield from zip(paths, contents, strict=True)
        yield tile.path, read(tile.path)
        yield from _anchors(tile.positions, *contents[:2])
        with suppress(ProofError):  # a damaged entry 0 is exported for the verifier to name
            created = created if tile.number else payload_of(contents[1].partition(b"\n")[0])
        progress("Exporting entries", tile.positions.stop, size)
    for level in tiles.hash_levels(size)[1:]:
        for tile in tiles.tiles_in(tiles.hash_folder(level), size):
            yield tile.path, read(tile.path)
    if before := created.get("predecessor"):
        earlier = _files(
            before["surviving"], lambda path: read(tiles.PREDECESSOR + path), progress, attachments
        )
        yield from ((tiles.PREDECESSOR + path, data) for path, data in earlier)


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


def _write_folder(top: Path, files: Files) -> None:
    top.mkdir(mode=0o700)
    for path, data in files:
        (top / path).parent.mkdir(parents=True, exist_ok=True)
        (top / path).write_bytes(data)


def _write_zip(target: Path, files: Files) -> None:
    target.touch(mode=0o600)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for path, data in files:
            archive.writestr(path, data)
