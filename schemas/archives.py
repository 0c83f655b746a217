"""Zips and tar.gz files as files in memory, under limits. Nothing is written to disk."""

import gzip
import io
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from posixpath import normpath
from typing import IO, TypeAlias

from medledger.schemas.refusals import InvalidError, MalformedError, TooLargeError

Files: TypeAlias = Mapping[str, bytes]

MAX_ARCHIVE_BYTES = 64 << 20
MAX_UNPACKED_BYTES = 256 << 20
MAX_FILES = 50_000

_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}
_LONGEST_PATH = 1000
_ZIP, _GZIP = b"PK", b"\x1f\x8b"
_ZIP_MEMBER = b"PK\x01\x02"


def is_archive(data: bytes) -> bool:
    return data.startswith((_ZIP, _GZIP))


def is_litter(path: str) -> bool:
    """What file managers leave behind."""
    name = path.rpartition("/")[2]
    return name in _LITTER or name.startswith("._")


def unpack(data: bytes) -> dict[str, bytes]:
    if len(data) > MAX_ARCHIVE_BYTES:
        raise TooLargeError(f"an archive may hold {MAX_ARCHIVE_BYTES >> 20} MiB at most")
    try:
        return gather((_zipped if data.startswith(_ZIP) else _tarred)(data))
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, OSError, EOFError) as error:
        raise MalformedError(f"not a whole zip or tar.gz: {error}") from None
    except (RuntimeError, ValueError) as error:  # it is encrypted, or its names are not text
        raise MalformedError(f"the archive cannot be read: {error}") from None


def gather(members: Iterable[tuple[str, IO[bytes] | None]]) -> dict[str, bytes]:
    """Each is a path with its open file, or with None if it is a link or the like."""
    files: dict[str, bytes] = {}
    left = MAX_UNPACKED_BYTES
    for name, file in members:
        path = normpath(name.replace("\\", "/"))
        if path.startswith(("/", "../")) or path in (".", "..") or not _is_plain(path):
            raise InvalidError(
                "the path climbs out of its folder, or is not plain text", field=ascii(name)[:200]
            )
        if file is None or path in files:
            raise InvalidError(
                "is a link, or no plain file" if file is None else "is there twice", field=path
            )
        with file:
            files[path] = b"".join(_pieces(file, left))
        left -= len(files[path])
        if len(files) > MAX_FILES:
            raise TooLargeError(f"there may be {MAX_FILES:,} files at most")
    return {path: data for path, data in files.items() if not path.startswith("__MACOSX/")}


def pack(files: Files) -> bytes:
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path in sorted(files):
            archive.writestr(zipfile.ZipInfo(path), files[path], zipfile.ZIP_DEFLATED)
    if packed.tell() > MAX_ARCHIVE_BYTES:
        raise TooLargeError(f"the files may take {MAX_ARCHIVE_BYTES >> 20} MiB at most, zipped")
    return packed.getvalue()


def _is_plain(path: str) -> bool:
    return path.isprintable() and len(path) <= _LONGEST_PATH


def _too_much() -> TooLargeError:
    return TooLargeError(f"the files may hold {MAX_UNPACKED_BYTES >> 20} MiB at most")


def _pieces(file: IO[bytes] | gzip.GzipFile, most: int) -> Iterator[bytes]:
    while piece := file.read(1 << 20):
        if (most := most - len(piece)) < 0:
            raise _too_much()
        yield piece


def _zipped(data: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    if data.count(_ZIP_MEMBER) > 2 * MAX_FILES:  # before their list takes up memory; folders too
        raise TooLargeError(f"there may be {MAX_FILES:,} files at most")
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise _too_much()
        for member in archive.infolist():
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise MalformedError("the zip is compressed with another method than deflate")
            if not member.filename.endswith(("/", "\\")):
                is_link = stat.S_ISLNK(member.external_attr >> 16)
                # Most programs write UTF-8 names without saying so.
                is_marked = member.flag_bits & 0x800
                name = member.filename if is_marked else member.filename.encode("cp437").decode()
                yield name, None if is_link else archive.open(member)


def _tarred(data: bytes) -> Iterator[tuple[str, IO[bytes] | None]]:
    """Unzipped first, under the limit, since a header can claim any size."""
    whole = io.BytesIO()
    whole.writelines(_pieces(gzip.GzipFile(fileobj=io.BytesIO(data)), MAX_UNPACKED_BYTES))
    whole.seek(0)
    with tarfile.open(fileobj=whole, mode="r:") as archive:
        for count, member in enumerate(archive):
            if count > 2 * MAX_FILES:
                raise TooLargeError(f"there may be {MAX_FILES:,} files at most")
            if not member.isdir():
                yield member.name, archive.extractfile(member) if member.isreg() else None
