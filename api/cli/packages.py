"""Finding jobs, bundles and plain documents among the folders and archives that users name."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

from medledger.schemas import archives
from medledger.schemas.foreign import read
from medledger.schemas.refusals import MalformedError, RefusalError
from medledger.standards.surgeval.jobs import is_hashed
from medledger.standards.tool_files import document_type, folder_type

DOCUMENT_SUFFIXES = (".json", ".jsonl", ".ndjson")
_ARCHIVE_SUFFIXES = (".zip", ".tar.gz", ".tgz")


@dataclass
class Finds:
    """`packages` are what SurgEval and Etalon wrote as folders, and TOML files."""

    scratch: Path
    documents: dict[Path, Path] = field(default_factory=dict)
    packages: dict[Path, Path] = field(default_factory=dict)
    refused: list[tuple[str, RefusalError]] = field(default_factory=list)
    _unpacked: dict[Path, str] = field(default_factory=dict)

    def search(self, paths: Sequence[Path]) -> None:
        for path in paths:
            before, is_known = self._count(), path.resolve() in self.documents | self.packages
            self._visit(path, is_named=True)
            if not is_known and self._count() == before:
                reason = f"it holds no job, bundle or {', '.join(DOCUMENT_SUFFIXES)} file"
                self.refused.append((self.name(path), MalformedError(reason)))

    def name(self, path: Path) -> str:
        """As the user knows it, even if it came out of an archive."""
        for folder in (folder for folder in self._unpacked if path.is_relative_to(folder)):
            return f"{self._unpacked[folder]}/{path.relative_to(folder)}".removesuffix("/.")
        return os.fsencode(path).decode(errors="replace")

    def _count(self) -> int:
        return len(self.documents) + len(self.packages) + len(self.refused)

    def _visit(self, path: Path, *, is_named: bool = False) -> None:
        name = path.name.lower()
        try:
            if path.is_dir():
                self._visit_folder(path)
            elif name.endswith(_ARCHIVE_SUFFIXES) or (is_named and _is_archive(path)):
                self._unpack(path)
            elif name.endswith(".toml"):
                if is_named or _is_of_a_tool(path):
                    self.packages[path.resolve()] = path
            elif is_named or (name.endswith(DOCUMENT_SUFFIXES) and path.is_file()):
                self.documents[path.resolve()] = path
        except OSError as error:
            self.refused.append((self.name(path), MalformedError(error.strerror or str(error))))
        except RefusalError as refusal:
            self.refused.append((self.name(path), refusal))

    def _visit_folder(self, folder: Path) -> None:
        children = sorted(folder.iterdir())
        if folder_type([child.name for child in children]):
            self.packages[folder.resolve()] = folder
            return
        for child in children:
            # Etalon leaves its working folder behind.
            is_hidden = child.name.startswith(".") or child.name.endswith(".inprogress")
            if not is_hidden and not (child.is_symlink() and child.is_dir()):
                self._visit(child)

    def _unpack(self, path: Path) -> None:
        if path.is_relative_to(self.scratch):
            raise MalformedError("an archive inside an archive is not opened")
        with path.open("rb") as file:
            files = archives.unpack(file.read(archives.MAX_ARCHIVE_BYTES + 1))
        self._unpacked[folder := self.scratch / str(len(self._unpacked))] = self.name(path)
        folder.mkdir()
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        self._visit_folder(folder)


def packed(path: Path) -> bytes:
    """A folder or a file as the zip that the server takes."""
    members = _members(path, "") if path.is_dir() else [(path.name, path.open("rb"))]
    return archives.pack(archives.gather(members))


def _members(folder: Path, prefix: str) -> Iterator[tuple[str, IO[bytes] | None]]:
    """A link is refused, since it could send any file of this machine to the ledger."""
    for child in (child for child in sorted(folder.iterdir()) if is_hashed(child.name)):
        if child.is_dir() and not child.is_symlink():
            yield from _members(child, f"{prefix}{child.name}/")
        else:
            is_plain = child.is_file() and not child.is_symlink()
            yield prefix + child.name, child.open("rb") if is_plain else None


def _is_archive(path: Path) -> bool:
    """A pipe is left unread, since it can be read only once."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return archives.is_archive(file.read(2))


def _is_of_a_tool(path: Path) -> bool:
    try:
        return bool(document_type(read(archives.gather([(path.name, path.open("rb"))]), path.name)))
    except RefusalError:
        return False
