"""A backup of a live ledger, and its restore. Either database goes to and comes from one form.

backup.json   the checkpoint, where it was taken, and each file's SHA-256
ledger.db     the whole ledger, as SQLite
files/        the settings, the keys, the certificate and the authorities' roots
"""

import hashlib
import shutil
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from sqlalchemy import URL

from medledger.ledger import disk
from medledger.ledger.clock import Clock
from medledger.ledger.database import Database
from medledger.ledger.keys import KeyFile
from medledger.ledger.restore_guard import RestoreGuard
from medledger.ledger.store import Store
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import (
    ConflictError,
    DamagedError,
    HaltedError,
    InvalidError,
    UnavailableError,
)
from medledger.schemas.shapes import INTEGER, SHA256, TEXT, map_of, open_object
from medledger.schemas.validation import Schema
from medledger.service.copying import copy_rows, prove_copy
from medledger.service.core import Service
from medledger.service.folder import Folder
from medledger.service.health import halt
from medledger.service.migrating import prepare_empty
from medledger.service.settings import (
    DEFAULT_DATABASE,
    load_settings,
    parse_settings,
    with_database,
)
from medledger.service.witnessing import heed
from medledger.standards.instants import format_instant

_FORMAT = 1
_MANIFEST, _DATABASE, _FILES = "backup.json", "ledger.db", "files"
_SHAPE = Schema(
    "Backup",
    open_object({"v": INTEGER, "checkpoint": TEXT, "source": TEXT, "sha256": map_of(SHA256)}),
)


def back_up(service: Service, out: Path) -> Document:
    """It appears only once it has been read back and verified. The ledger is only read."""
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise ConflictError(f"{out} exists already: name a new folder")
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name}.", dir=out.parent) as scratch:
        (draft := Path(scratch, "backup")).mkdir(mode=0o700)
        with closing(_sqlite(draft / _DATABASE)) as target:
            prepare_empty(target, None)
            with service.read() as store:
                checkpoint = store.checkpoint
                _copy_files(service, Folder(draft / _FILES))
                KeyFile(Folder(draft / _FILES).key).signer_of(checkpoint)
                copy_rows(store, target)
            copied = prove_copy(target, checkpoint)
        (draft / f"{_DATABASE}.lock").unlink()
        files = sorted(path for path in draft.rglob("*") if path.is_file())
        manifest = copied | {
            "v": _FORMAT,
            "taken_utc": format_instant(service.clock.now()),
            "source": str(service.folder.path.resolve()),
            "sha256": {path.relative_to(draft).as_posix(): _sha256(path) for path in files},
        }
        disk.save_state(draft / _MANIFEST, manifest)
        for folder in {path.parent for path in files}:
            disk.sync_folder(folder)
        draft.rename(out)
    disk.sync_folder(out.parent)
    return copied | {"path": str(out)}


def restore(
    backup: Path, folder: Folder, database: str | None, owner: str | None, later: Document | None
) -> Document:
    """Into a new folder, or into the ledger's own once its database is gone. Never over a ledger.

    `later` is a checkpoint that someone holds. `halted` says if the backup lacks one that is known.
    """
    manifest, files = _read_manifest(backup), Folder(backup / _FILES)
    is_new = folder.is_empty()
    if not is_new and not _same_ledger(folder, files):
        raise ConflictError(f"{folder.path} is neither empty nor this ledger's own folder")
    text = (files if is_new else folder).settings.read_bytes()
    if database or is_new:
        text = with_database(text, database or DEFAULT_DATABASE)
    settings = parse_settings(text, "settings")
    settings.require_database(database)
    url = settings.database_url(folder)
    if not is_new:
        _require_gone(load_settings(folder).database_url(folder), url)
    with ExitStack() as undo:
        folder.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        undo.callback(folder.remove_all_but, set(folder.path.iterdir()))
        copied = _load(backup / _DATABASE, manifest["checkpoint"], folder, url, owner)
        for name in manifest["sha256"] if is_new else ():
            if name.startswith(f"{_FILES}/") and backup / name != files.settings:
                _copy(backup / name, folder.path / name.removeprefix(f"{_FILES}/"))
        with closing(Service(folder, settings, Database(url), Clock())) as service:
            halted = _guard(service, manifest, later)
        disk.save(folder.settings, text)  # last, so that no copy opens before it is guarded
        undo.pop_all()
    return copied | {"data": str(folder.path), "halted": halted}


def _require_gone(own: URL, target: URL) -> None:
    """A drill that forgot `--data` must not point a live ledger's folder at its copy."""
    with closing(Database(own)) as database, suppress(UnavailableError, DamagedError):
        if own != target and database.revision():
            raise ConflictError(f"this folder's ledger is still in {database}: name a new --data")


def _load(saved: Path, checkpoint: str, folder: Folder, url: URL, owner: str | None) -> Document:
    """The backup itself is never opened: it may be read-only, and may need a migration."""
    with (
        closing(Database(url)) as target,
        TemporaryDirectory(prefix=".restoring.", dir=folder.path) as scratch,
    ):
        if prepare_empty(target, owner, checkpoint):
            copy = Path(shutil.copyfile(saved, Path(scratch, _DATABASE)))
            with closing(_sqlite(copy)) as source:
                source.migrate()
                with source.read() as connection:
                    copy_rows(Store(connection), target)
        return prove_copy(target, checkpoint)


def _guard(service: Service, manifest: Document, later: Document | None) -> str | None:
    """Show the restored ledger all that is known to have been signed, so that it cannot fork."""
    source, held = Folder(Path(manifest["source"])), [later] if later else []
    with suppress(OSError):
        if _same_ledger(source, service.folder):
            known = RestoreGuard(source.last_checkpoint, source.shown_checkpoint).known()
            held += [one._asdict() for one in known]
    for one in held:
        with suppress(HaltedError):
            heed(service, one)
    return halt(service)


def _read_manifest(backup: Path) -> Document:
    if not (backup / _MANIFEST).is_file():
        raise InvalidError(f"{backup} is no backup: it has no {_MANIFEST}")
    manifest = disk.read_document(backup / _MANIFEST)
    _SHAPE.check(manifest, _MANIFEST)
    if manifest["v"] != _FORMAT:
        raise ConflictError(f"the backup is of format {manifest['v']}: upgrade medledger")
    held = {path.relative_to(backup).as_posix() for path in backup.rglob("*") if path.is_file()}
    for name, digest in manifest["sha256"].items():
        if name not in held or _sha256(backup / name) != digest:
            raise DamagedError(f"{backup / name} is missing or has changed")
    return dict(manifest)


def _copy_files(service: Service, to: Folder) -> None:
    folder = service.folder
    named = [one.roots for one in service.settings.authorities]
    named += filter(None, [service.settings.server.tls_cert, service.settings.server.tls_key])
    own = {folder.settings, folder.key, folder.verifier_key, *folder.builtin_authority.glob("*")}
    for path in own | {folder.path / name for name in named}:
        if path.is_relative_to(folder.path) and ".." not in path.relative_to(folder.path).parts:
            _copy(path, to.path / path.relative_to(folder.path))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    disk.save(target, source.read_bytes())


def _same_ledger(one: Folder, other: Folder) -> bool:
    keys = [f.verifier_key.read_bytes().strip() for f in (one, other) if f.verifier_key.is_file()]
    return len(keys) == 2 and keys[0] == keys[1]


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sqlite(path: Path) -> Database:
    return Database(URL.create("sqlite", database=str(path)))
