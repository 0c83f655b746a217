"""Named columns from a CSV file, as a spreadsheet saves it, or from an NPZ file."""

import csv
import io
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np
import orjson
from numpy.dtypes import StringDType

from medledger.harness.metrics import Array
from medledger.schemas.refusals import InvalidError, MalformedError, TooLargeError

MAX_BYTES = 16 * 1024**3

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_BLOCK = 500
# A CSV column is one string, with this between its cells: a string for each would take gigabytes.
_BETWEEN = "\0"


@dataclass(frozen=True)
class Table:
    """`rows` numbers them as a spreadsheet would. An NPZ file has none, and counts from 0."""

    name: str
    sha256: str
    columns: Mapping[str, Array | str]
    rows: Array | None = None
    separator: str = ""

    def refuse(self, reason: str, at: int | np.integer | None = None) -> NoReturn:
        if at is None:
            raise InvalidError(reason, field=self.name)
        place = f"index {at}" if self.rows is None else f"row {self.rows[at]}"
        raise InvalidError(reason, field=f"{self.name}, {place}")

    def first_of(self, *names: str) -> str | None:
        return next((name for name in names if name in self.columns), None)

    def texts(self, name: str, count: int | None = None) -> list[str]:
        cells = self.columns[name]
        if isinstance(cells, str):
            return list(map(str.strip, cells.split(_BETWEEN)))
        if cells.shape[1:] not in ((), (1,)) or count not in (None, len(cells)):
            self.refuse(f"{name} has the shape {cells.shape}, and needs one value for each case")
        return list(cells.ravel().astype(StringDType()).tolist())

    def numbers(self, name: str, *, below_a_thousand: bool = False) -> Array:
        """An empty cell is NaN. `1,234` is read only where its comma must be a decimal one."""
        cells = self.columns[name]
        if not isinstance(cells, str):
            if cells.dtype.kind not in "biuf":
                self.refuse(f"{name} holds {cells.dtype}, and needs numbers")
            return cells.astype(float)
        if below_a_thousand or self.separator == ";":
            cells = cells.replace(",", ".")
        # Three times as quick as `float`. Without these marks, JSON can hold nothing but numbers.
        if cells.strip() and not any(mark in cells for mark in ',"[{ul'):
            with suppress(orjson.JSONDecodeError):
                return np.array(orjson.loads(f"[{cells.replace(_BETWEEN, ',')}]"), float)
        texts = [text.strip() or "nan" for text in cells.split(_BETWEEN)]
        try:
            return np.array(texts, float)
        except ValueError:
            at = next(at for at, text in enumerate(texts) if not _is_number(text))
            self.refuse(f"{name} is {self.texts(name)[at]!r:.60}, which is not a plain number", at)


def column_key(heading: str) -> str:
    return re.sub(r"[\s_-]+", "_", heading.strip().casefold())


def read_table(path: Path, *headings: str, digest: str | None = None) -> Table:
    """The header is the first row with one of `headings`. `digest` is checked before all else."""
    if path.stat().st_size > MAX_BYTES:
        raise TooLargeError("is over 16 GiB", field=str(path))
    data = path.read_bytes()
    found = sha256(data).hexdigest()
    if digest not in (None, found):
        reason = f"has the digest {found}, and the set that was sealed has {digest}"
        raise InvalidError(reason, field=str(path))
    try:
        if path.suffix.lower() == ".npz":
            return Table(str(path), found, _arrays(data))
        return Table(str(path), found, *_cells(data, headings))
    except UnicodeDecodeError:
        raise MalformedError("is not UTF-8: save it as CSV UTF-8", field=str(path)) from None
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise MalformedError(str(error), field=str(path)) from None


def _arrays(data: bytes) -> dict[str, Array]:
    if sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_BYTES:
        raise ValueError("holds over 16 GiB")
    with np.load(io.BytesIO(data), allow_pickle=False) as archive:
        return {column_key(name): np.atleast_1d(archive[name]) for name in archive}


def _cells(data: bytes, headings: tuple[str, ...]) -> tuple[dict[str, str], Array, str]:
    def records(separator: str) -> Iterator[list[str]]:
        text = io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig", newline="")
        return csv.reader(text, delimiter=separator, skipinitialspace=True)

    skipped, separator, names = _header(records, headings)
    if _BETWEEN.encode() in data:
        raise ValueError("holds a NUL byte, so it is not text: save it as CSV UTF-8")
    for name in (name for name, count in Counter(names).items() if name and count > 1):
        raise ValueError(f"has two columns named {name}")
    body, width = islice(records(separator), skipped, None), len(names)
    blocks: list[list[str]] = []
    filled: list[bool] = []
    while block := list(islice(body, _BLOCK)):
        for at in (at for at, row in enumerate(block) if len(row) != width):
            if "".join(block[at][width:]).strip():
                raise ValueError(
                    f"row {skipped + len(filled) + at + 1} has more cells than the header"
                )
            block[at] = (block[at] + [""] * width)[:width]
        filled += map(any, block)
        if rows := list(filter(any, block)):
            blocks.append(list(map(_BETWEEN.join, zip(*rows, strict=True))))
    if not blocks:
        raise ValueError("has no rows below its header")
    pieces = zip(names, zip(*blocks, strict=True), strict=True)
    columns = {name: _BETWEEN.join(column) for name, column in pieces if name}
    return columns, np.flatnonzero(filled) + skipped + 1, separator


def _header(
    records: Callable[[str], Iterator[list[str]]], headings: tuple[str, ...]
) -> tuple[int, str, list[str]]:
    candidates = []
    for separator in _SEPARATORS:
        with suppress(csv.Error):  # under the wrong separator, a wide row is one overlong cell
            for number, row in enumerate(islice(records(separator), _HEADER_WITHIN), 1):
                if len(names := list(map(column_key, row))) > 1 and {*names} & {*headings}:
                    candidates.append((number, separator, names))
                    break
    if not candidates:
        raise ValueError(f"has no header row with the column {headings[0]}, and one more at least")
    return min(candidates)


def _is_number(text: str) -> bool:
    try:
        float(text)
    except ValueError:
        return False
    return True
