"""Canonical JSON (docs/format.md), and the strict parser that feeds it.

orjson does the work, and the few things that it spells otherwise are mended in its text. The
standard library takes what orjson cannot write, and explains every refusal.
"""

import codecs
import hashlib
import json
import math
import numbers
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias

import orjson

from medledger.schemas.refusals import InvalidError, MalformedError, RefusalError

Document: TypeAlias = dict[str, Any]

_WHOLE_NUMBERS = range(-(2**63), 2**64)
_STRICT = orjson.OPT_SORT_KEYS | orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_dump = partial(orjson.dumps, option=_STRICT)
_DELETE, _PLUS, _BACKSLASH = b"\x7f+\\"
# Floats that orjson spells otherwise than the canonical form: 3.0 and 0.00001; 1e-7; 1e+16. Each
# pattern begins with a rare byte, which makes it quick to rule out.
_odd_fraction = re.compile(rb"\.0(?:[,\]}\n]|000|$)").search
_tiny = re.compile(rb"-(?<=e-)[0-9]+(?:[,\]}\n]|$)").search
_huge = re.compile(rb"\+(?<=e\+)[0-9]+(?:[,\]}\n]|$)").search
_ODD_FLOAT = re.compile(rb"(?<![0-9.])-?(?:0\.0000[0-9]+|[0-9.]++(?:(?<=\.0)|e[-+]?[0-9]+))")
_AS_JSON = "medledger.json"


def canonical_json(value: Any) -> bytes:
    """The one spelling of `value`. Raises InvalidError if JSON cannot hold it exactly."""
    try:
        text = _dump(value)
    except orjson.JSONEncodeError:
        return _spell_out(value)
    # orjson writes NaN as null, which only reading it back shows.
    is_whole = text.find(b"null") < 0 or orjson.loads(text) == value
    return (is_whole and _mended(text)) or _spell_out(value)


def canonical_each(parsed: Sequence[Any]) -> list[bytes]:
    """The same, faster, for values that hold only what `parse_json` can give."""
    texts = list(map(_dump, parsed))
    if (mended := _mended(whole := b"\n".join(texts))) is whole:
        return texts
    return mended.split(b"\n") if mended else list(map(_spell_out, parsed))


def digest_of(value: Any) -> str:
    """The SHA-256 of the canonical form, in hex: a document's identity."""
    return hashlib.sha256(canonical_json(value)).hexdigest()


def parse_json(data: bytes) -> Any:
    """Parse UTF-8 JSON, refusing whatever has no canonical form."""
    try:
        value = orjson.loads(data)
        echo = orjson.dumps(value)
    except (orjson.JSONDecodeError, orjson.JSONEncodeError):
        return _parse_carefully(data)
    # orjson keeps the last of two equal keys, and the lost member takes its colon with it, unless
    # an escaped colon makes up the count. A huge integer comes back as a float.
    lost_a_key = echo != data and (
        echo.count(b":") != data.count(b":") or (_BACKSLASH in data and b"\\u003" in data)
    )
    return _parse_carefully(data) if lost_a_key or (_PLUS in echo and _huge(echo)) else value


def parse_each(texts: Sequence[bytes], limit: int) -> list[Any]:
    """Parse many short texts, with None for each that is too long or that `parse_json` refuses."""
    with suppress(orjson.JSONDecodeError, orjson.JSONEncodeError):
        values = [orjson.loads(text) if 0 < len(text) <= limit else None for text in texts]
        # Whatever is written back just as it came has lost no key.
        echo = orjson.dumps(values)
        if echo[1:-1] == b",".join(texts) and not (_PLUS in echo and _huge(echo)):
            return values
    return [_parse_or_none(text) if 0 < len(text) <= limit else None for text in texts]


def _parse_or_none(text: bytes) -> Any:
    try:
        return parse_json(text)
    except RefusalError:
        return None


def join_field(parent: str, step: str | int) -> str:
    """Extend a field's name, as in `computed.evaluations[0].task`."""
    if isinstance(step, int):
        return f"{parent}[{step}]"
    step = step.encode(errors="backslashreplace").decode()[:80]
    return f"{parent}.{step}" if parent else step


def _mended(text: bytes) -> bytes | None:
    """orjson's text in canonical form. None if a number has none."""
    if _odd_fraction(text) or _tiny(text) or (_PLUS in text and _huge(text)):
        # JSON holds no bare control byte, so two can stand in for the escapes that hide quotes.
        pieces = text.replace(b"\\\\", b"\0").replace(b'\\"', b"\1").split(b'"')
        try:
            pieces[::2] = _ODD_FLOAT.sub(_spell_float, b'"'.join(pieces[::2])).split(b'"')
        except InvalidError:
            return None
        text = b'"'.join(pieces).replace(b"\1", b'\\"').replace(b"\0", b"\\\\")
    if text.isascii() and _DELETE not in text:
        return text
    return text.decode().encode("ascii", _AS_JSON).replace(b"\x7f", b"\\u007f")


def _spell_float(found: re.Match[bytes]) -> bytes:
    return repr(_exact_number(float(found[0]), "")).encode()


def _escape(error: Any) -> tuple[str, int]:
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error(_AS_JSON, _escape)


def _spell_out(value: Any) -> bytes:
    return json.dumps(_narrow(value, ""), sort_keys=True, separators=(",", ":")).encode()


def _narrow(value: Any, field: str) -> Any:
    """Copy `value` with its integral floats as integers."""
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        return _whole_text(value, field)
    if isinstance(value, numbers.Real):  # NumPy's scalars too
        return _exact_number(
            int(value) if isinstance(value, numbers.Integral) else float(value), field
        )
    if isinstance(value, list | tuple):
        return [_narrow(item, join_field(field, at)) for at, item in enumerate(value)]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {_whole_text(k, field): _narrow(v, join_field(field, k)) for k, v in value.items()}
    raise InvalidError(f"JSON cannot hold this {type(value).__name__}", field=field)


def _whole_text(text: str, field: str) -> str:
    try:
        text.encode()
    except UnicodeEncodeError:
        raise InvalidError("the text holds a lone surrogate", field=field) from None
    return text


def _exact_number(number: float, field: str) -> float:
    if isinstance(number, float) and not math.isfinite(number):
        raise InvalidError("NaN and infinities are not JSON; write null", field=field)
    if number != int(number):
        return number
    if int(number) not in _WHOLE_NUMBERS:
        raise InvalidError("a whole number must fit in 64 bits", field=field)
    return int(number)


def _parse_carefully(data: bytes) -> Any:
    try:
        value = json.loads(data.decode("utf-8-sig"), object_pairs_hook=without_duplicates)
        _narrow(value, "")
    except UnicodeDecodeError as error:
        raise MalformedError(f"not UTF-8 at byte {error.start}; save it as UTF-8") from None
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise MalformedError(f"not JSON at {place}: {error.msg}") from None
    except ValueError:
        raise InvalidError("a whole number must fit in 64 bits") from None
    except RecursionError:
        raise InvalidError("the JSON is nested too deeply") from None
    return value


def without_duplicates(pairs: list[tuple[str, Any]]) -> Document:
    members: Document = {}
    for key, value in pairs:
        if key in members:
            raise InvalidError("the key appears twice in one object", field=join_field("", key))
        members[key] = value
    return members
