"""An exported bundle, as a folder or a zip: files by path, and nothing else assumed."""

import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from medledger.ledger.proofs import ProofError

# What file managers leave behind.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}


class UnreadableError(Exception):
    """Nothing could be checked, which is not the same as something being wrong."""


@dataclass(frozen=True)
class Bundle:
    _open: Callable[[str], IO[bytes]]
    _paths: Callable[[], Iterator[str]]

    def paths(self) -> Iterator[str]:
        for path in self._paths():
            name = path.rpartition("/")[2]
            if name and name not in _LITTER and not name.startswith("._"):
                yield path

    def read(self, path: str, limit: int) -> bytes:
        try:
            with self._open(path) as file:
                data = bytearray()
                while len(data) <= limit and (piece := file.read(1 << 18)):
                    data += piece
        except (FileNotFoundError, KeyError):
            raise ProofError("the file is missing") from None
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ProofError(f"the file is damaged inside the zip: {error}") from None
        except (OSError, RuntimeError) as error:
            raise UnreadableError(f"{path} cannot be read: {error}") from None
        if len(data) > limit:
            raise ProofError(f"the file is over {limit:,} bytes")
        return bytes(data)


@contextmanager
def open_bundle(source: Path) -> Iterator[Bundle]:
    if source.is_dir():
        yield Bundle(lambda path: _open_plain(source / path), lambda: _walk(source))
        return
    try:
        archive = zipfile.ZipFile(source)
    except (OSError, zipfile.BadZipFile, NotImplementedError, UnicodeDecodeError) as error:
        raise UnreadableError(f"{source} is not a bundle: {error}") from None
    with archive:
        names = archive.namelist()
        if len(set(names)) != len(names):  # two readers could each see another file
            raise UnreadableError(f"{source} holds two files under one name")
        # Zipping the exported folder by hand puts its name in front of every path.
        top = min((n for n in names if f"/{n}".endswith("/checkpoint")), key=len, default="")
        prefix = top.removesuffix("checkpoint")
        inside = [name.removeprefix(prefix) for name in names if name.startswith(prefix)]
        yield Bundle(lambda path: archive.open(prefix + path), lambda: iter(inside))


def _open_plain(path: Path) -> IO[bytes]:
    if not path.is_file():  # a pipe would hang the audit
        raise FileNotFoundError(path)
    return path.open("rb")


def _walk(top: Path) -> Iterator[str]:
    for folder, _, names in os.walk(top):
        prefix = Path(folder).relative_to(top).as_posix()
        yield from (name if prefix == "." else f"{prefix}/{name}" for name in names)
