"""Checking a decision log's hash chain, whoever wrote it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from medledger.runtime.chain import chain_folders, segments
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.hostlog import NO_HASH, follow_chain


def chains_in(path: Path) -> list[list[Path]]:
    """The files of each chain in a log folder, in a chain's folder, or in one file."""
    if not path.is_dir():
        return [[path]]
    found = [files for folder in [path, *chain_folders(path)] if (files := segments(folder))]
    if not found:
        raise InvalidError("holds no decision log", field=str(path))
    return found


def read_chain(files: list[Path]) -> Iterator[Document]:
    """The bodies of a chain's lines. Raises InvalidError, naming the line, where it breaks."""
    # A later file of a gate's log follows on from lines that may have been shipped and discarded.
    is_later = re.fullmatch("[0-9]{12}", files[0].stem) and int(files[0].stem)
    start = int(files[0].stem) if is_later else None
    for body in follow_chain(_lines(files), None if is_later else NO_HASH):
        if start is not None and body.get("position") != start:
            raise InvalidError(f"it does not begin with line {start}", field=str(files[0]))
        start = None
        yield body


def _lines(files: list[Path]) -> Iterator[tuple[str, Any]]:
    for path in files:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip(b"\xef\xbb\xbf \t\r\n"):
                    place = f"{path}, line {number}"
                    try:
                        yield place, parse_json(line.strip())
                    except RefusalError as error:
                        torn = "" if line.endswith(b"\n") else "the last line is torn: "
                        raise InvalidError(f"{torn}{error}", field=place) from None
