"""An exported bundle, as a folder or a zip: files by path, and nothing else assumed.

Its sender may be hostile, so nothing is extracted, no link is followed, and every read is capped.
"""

import io
import os
import stat
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from posixpath import normpath
from typing import Self

from medledger.ledger.proofs import ProofError
from medledger.schemas.archives import is_litter

MEBIBYTE = 1 << 20
DEFAULT_FILE_CAP = 32 * MEBIBYTE

_FIRST_NAMES = "checkpoint", "tile", "receipts"
# About 200,000 files, which take ten times as much memory as their index.
_LARGEST_INDEX = 16 * MEBIBYTE
# A log is full of hashes, which do not compress.
_LARGEST_RATIO = 100


class UnreadableError(Exception):
    """Nothing could be checked, which is not the same as something being wrong."""


@dataclass(frozen=True)
class Bundle:
    """`load` reads so many bytes of a file at most. A live ledger has no list of `paths`."""

    load: Callable[[str, int], bytes]
    paths: Collection[str] | None
    has_attachments: bool
    file_cap: int = DEFAULT_FILE_CAP
    prefetch: Callable[[list[str]], None] = lambda _: None

    def under(self, prefix: str) -> Self:
        inside = self.paths and [p.removeprefix(prefix) for p in self.paths if p.startswith(prefix)]
        return replace(
            self,
            load=lambda path, most: self.load(prefix + path, most),
            paths=inside,
            prefetch=lambda paths: self.prefetch([prefix + path for path in paths]),
        )

    def read(self, path: str, limit: int) -> bytes:
        """A file over the format's `limit` is wrong. One over the cap is only too large to hold."""
        try:
            data = self.load(path, min(limit, self.file_cap) + 1)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError, KeyError):
            raise ProofError("the file is missing") from None
        except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError) as error:
            raise ProofError(f"the file is damaged inside the zip: {error}") from None
        except (OSError, RuntimeError, OverflowError) as error:
            raise UnreadableError(f"{path} cannot be read: {error}") from None
        if len(data) > limit:
            raise ProofError(f"the file is over {limit:,} bytes")
        if len(data) > self.file_cap:
            cap = f"{self.file_cap // MEBIBYTE} MiB"
            raise UnreadableError(f"{path} is over {cap}: --max-file-mib raises that cap")
        return data


@contextmanager
def open_bundle(source: Path, file_cap: int = DEFAULT_FILE_CAP) -> Iterator[Bundle]:
    if source.is_dir():
        top = f"{source}/"
        yield _listed(
            lambda path, most: load_file(top + path, most), _less_litter(_walk(top, "")), file_cap
        )
        return
    try:
        file = _SharedFile(source)
    except OSError as error:
        raise UnreadableError(f"{source} is not a bundle: {error}") from None
    with file, _open_zip(file, source) as archive:
        names = {normpath(name): name for name in archive.namelist() if not name.endswith("/")}
        paths = _less_litter(names)
        # Zipping the exported folder by hand puts its name in front of every path.
        tops = {path.partition("/")[0] for path in paths}
        prefix = f"{tops.pop()}/" if len(tops) == 1 and tops.isdisjoint(_FIRST_NAMES) else ""
        inside = [path.removeprefix(prefix) for path in paths]

        def load(path: str, most: int) -> bytes:
            with archive.open(names[prefix + path]) as member:
                return member.read(most)

        yield _listed(load, inside, file_cap)


def load_file(path: str | Path, most: int) -> bytes:
    with io.FileIO(path) as file:  # to ask for more than it holds would map that much each time
        return file.read(min(os.fstat(file.fileno()).st_size, most))


def _listed(load: Callable[[str, int], bytes], paths: list[str], file_cap: int) -> Bundle:
    return Bundle(load, paths, any(path.startswith("attachments/") for path in paths), file_cap)


def _less_litter(paths: Iterable[str]) -> list[str]:
    return [path for path in paths if not is_litter(path)]


def _walk(top: str, prefix: str) -> Iterator[str]:
    try:
        found = list(os.scandir(top + prefix))
    except OSError as error:
        raise UnreadableError(f"{top}{prefix} cannot be read: {error}") from None
    for one in found:
        if one.is_dir(follow_symlinks=False) and prefix.count("/") < 100:
            yield from _walk(top, f"{prefix}{one.name}/")
        elif one.is_file(follow_symlinks=False):
            yield prefix + one.name
        else:  # a link could show the audit any file, and a pipe would hang it
            raise UnreadableError(f"{prefix}{one.name} is a link, or not a plain file")


def _open_zip(file: "_SharedFile", source: Path) -> zipfile.ZipFile:
    try:
        file.largest_read = _LARGEST_INDEX
        archive = zipfile.ZipFile(file)
        file.largest_read = None
    except (OSError, ValueError, zipfile.BadZipFile, NotImplementedError) as error:
        raise UnreadableError(f"{source} is not a bundle: {error}") from None
    members = archive.infolist()
    if len({normpath(member.filename).casefold() for member in members}) != len(members):
        raise UnreadableError(f"{source} holds two files under one name")  # readers would differ
    if sum(member.file_size for member in members) > _LARGEST_RATIO * file.size + 8 * MEBIBYTE:
        raise UnreadableError(f"{source} unpacks to over {_LARGEST_RATIO} times its size")
    for member in members:
        name = member.orig_filename
        if name.startswith("/") or ".." in name.split("/") or {"\\", ":", "\0"} & set(name):
            raise UnreadableError(f"{source} holds a path that climbs out of it: {name!r:.200}")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise UnreadableError(f"{source} holds a link: {name!r:.200}")
        # zipfile unpacks the other methods with no bound on memory.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableError(f"{source} is compressed with another method than deflate")
    return archive


class _SharedFile(io.FileIO):
    """Keeps its own position, since forked workers would move one another's."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.size, self._position = os.fstat(self.fileno()).st_size, 0
        self.largest_read: int | None = None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        position = (0, self._position, self.size)[whence] + offset
        if position < 0:
            raise OSError("it is cut short")
        self._position = position
        return position

    def read(self, count: int | None = -1, /) -> bytes:
        left = max(self.size - self._position, 0)
        count = left if count is None or count < 0 else min(count, left)
        if count > (self.largest_read or count):
            raise UnreadableError("the zip lists too many files: export to a folder instead")
        data = os.pread(self.fileno(), count, self._position)
        self._position += len(data)
        return data
