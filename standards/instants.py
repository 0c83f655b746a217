"""Instants, held as whole microseconds since 1970 UTC, which every database compares alike."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import repeat
from operator import floordiv, sub
from typing import TypeAlias

from medledger.schemas.refusals import InvalidError

Instant: TypeAlias = int

SECOND = 1_000_000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
NEVER: Instant = 2**62

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAIVE_EPOCH = _EPOCH.replace(tzinfo=None)
_TICK = timedelta(microseconds=1)
_FIRST = (datetime.min.replace(tzinfo=UTC) - _EPOCH) // _TICK
_LAST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _TICK


def from_datetime(moment: datetime) -> Instant:
    return (moment - _EPOCH) // _TICK


def to_datetime(instant: Instant) -> datetime:
    # An offset can carry the years 1 and 9999 out of the range that datetime holds.
    return _EPOCH + max(_FIRST, min(instant, _LAST)) * _TICK


def parse_instant(text: object) -> Instant | None:
    """Read ISO 8601, in UTC if it has no offset. None if it is anything else."""
    if not isinstance(text, str):
        return None
    try:
        moment = datetime.fromisoformat(text.upper())  # RFC 3339 allows `t` and `z`
    except ValueError:
        return None
    return (moment - (_EPOCH if moment.tzinfo else _NAIVE_EPOCH)) // _TICK


def parse_instants(texts: Sequence[str]) -> list[Instant | None]:
    """The same for many, which is quicker if all have an offset."""
    with suppress(ValueError, TypeError):
        spans = map(sub, map(datetime.fromisoformat, texts), repeat(_EPOCH))
        return list(map(floordiv, spans, repeat(_TICK)))
    return list(map(parse_instant, texts))


def require_instant(text: object, field: str) -> Instant:
    instant = parse_instant(text)
    if instant is None:
        raise InvalidError("must be an ISO 8601 time, such as 2026-07-31T09:00:00Z", field=field)
    return instant


def format_instant(instant: Instant) -> str:
    second, rest = divmod(max(_FIRST, min(round(instant), _LAST)), SECOND)
    return f"{_format_second(second)}.{rest:06}Z"


@lru_cache(2)  # a busy ledger or gate asks for the same one a thousand times
def _format_second(second: int) -> str:
    return (_NAIVE_EPOCH + timedelta(seconds=second)).isoformat()


def parse_span(text: object) -> int:
    """Read a length of time as people write one: `90` (seconds), `15m`, `24h`, `30d` or `PT15M`."""
    match = re.fullmatch(r"(?:pt|p(?=\d+d))?(\d{1,9}(?:\.\d+)?) ?([smhd]?)", str(text).lower())
    if not match:
        raise InvalidError(f"{text!r} is not a length of time, such as 90s, 15m, 24h or 30d")
    return round(float(match[1]) * {"m": MINUTE, "h": HOUR, "d": DAY}.get(match[2], SECOND))


def format_span(span: int) -> str:
    """A length of time for people to read, in its largest unit."""
    for unit, name in (DAY, "days"), (HOUR, "hours"), (MINUTE, "minutes"):
        if abs(span) >= 2 * unit:
            return f"{round(abs(span) / unit, 1):g} {name}"
    return f"{round(abs(span) / SECOND, 1):g} seconds"
