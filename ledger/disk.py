"""Small files and locks that several processes share, and that must outlast a crash."""

import fcntl
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
from weakref import WeakSet

import orjson

from medledger.schemas.canonical import Document, canonical_json, parse_json
from medledger.schemas.refusals import InvalidError, RefusalError

_held: WeakSet[IO[bytes]] = WeakSet()


def lock(path: Path, *, wait: bool = False) -> IO[bytes] | None:
    """Held until the file is closed, or its process ends. None if another holds it."""
    file = path.open("ab", buffering=0)
    _held.add(file)
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        file.close()
        return None
    return file


@contextmanager
def locked(path: Path) -> Iterator[None]:
    file = lock(path, wait=True)
    assert file is not None
    with file:
        yield


def write_new(path: Path, data: bytes, *, secret: bool = False) -> None:
    """Create a file, durably and never over another. A secret is private from its first byte."""
    with open(path, "xb", opener=private if secret else None) as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def save(path: Path, data: bytes, *, may_lag: bool = False) -> None:
    """After a crash: the new content, or if it `may_lag`, perhaps the old. Never a mix."""
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        write_new(draft, data, secret=True)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if not may_lag:
        sync_folder(path.parent)


def save_state(path: Path, state: Document, *, may_lag: bool = False) -> None:
    save(path, orjson.dumps(state), may_lag=may_lag)


def load_state(path: Path) -> Document:
    try:
        return dict(orjson.loads(path.read_bytes()))
    except FileNotFoundError:
        return {}


def read_document(source: Document | str | os.PathLike[str]) -> Any:
    """A JSON file; or a copy of a document, so that its owner cannot change it afterwards."""
    if isinstance(source, dict):
        return parse_json(canonical_json(source))
    try:
        return parse_json(Path(source).read_bytes())
    except RefusalError as error:
        raise InvalidError(str(error), field=str(source)) from None


def private(name: str, flags: int) -> int:
    return os.open(name, flags, 0o600)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _let_go() -> None:
    """A forked child shares its parent's locks, and would keep them after the parent died."""
    for file in list(_held):
        file.close()


os.register_at_fork(after_in_child=_let_go)
