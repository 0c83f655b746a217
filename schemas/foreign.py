"""Reading other tools' JSON and TOML files. A refusal names the file."""

import json
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from hashlib import sha256
from typing import Any, NoReturn

import orjson
import rfc8785

from medledger.schemas.archives import Files
from medledger.schemas.canonical import without_duplicates
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.schemas.validation import Schema


def read(files: Files, path: str, schema: Schema | None = None) -> Any:
    """Unlike the ledger's own JSON, it may hold a float of any size."""
    with _naming(files, path):
        text = files[path].decode("utf-8-sig")
        if path.lower().endswith(".toml"):
            value = tomllib.loads(text)
            value = json.loads(json.dumps(value, default=str, allow_nan=False))  # dates as text
        else:
            value = json.loads(text, object_pairs_hook=without_duplicates, parse_constant=_refuse)
        if schema:
            schema.check(value)
        return value


def read_lines(files: Files, path: str, schema: Schema) -> list[Any]:
    with _naming(files, path):
        rows = [orjson.loads(line) for line in files[path].split(b"\n") if line.strip()]
        for number, row in enumerate(rows, 1):
            schema.check(row, f"row {number}")
        return rows


def jcs_digest(value: Any) -> str:
    """The SHA-256 of the RFC 8785 form, in hex."""
    try:
        return sha256(rfc8785.dumps(value)).hexdigest()
    except (rfc8785.CanonicalizationError, UnicodeError, RecursionError) as error:
        raise InvalidError(f"it has no RFC 8785 form: {error!s:.200}") from None


@contextmanager
def _naming(files: Files, path: str) -> Iterator[None]:
    if path not in files:
        raise InvalidError("is missing", field=path)
    try:
        yield
    except (RefusalError, ValueError, RecursionError) as error:
        raise InvalidError(f"{error!s:.400}", field=path) from None


def _refuse(constant: str) -> NoReturn:
    raise InvalidError(f"{constant} is not JSON")
