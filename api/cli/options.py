"""Options that many commands share."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medledger.ledger.clock import Clock
from medledger.schemas.refusals import InvalidError
from medledger.service.folder import DEFAULT_FOLDER
from medledger.standards.instants import format_instant, parse_span, require_instant

HERE = Path(DEFAULT_FOLDER)

Data = Annotated[
    Path, Option("--data", envvar="MEDLEDGER_DATA", metavar="DIR", help="A local ledger's folder.")
]
Url = Annotated[
    str | None, Option("--url", help="A remote ledger instead, with a token in MEDLEDGER_TOKEN.")
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
AsOf = Annotated[
    str | None, Option("--as-of", metavar="WHEN", help="A position, a date or an ISO 8601 time.")
]
Reason = Annotated[str, Option("--reason", help="Why. It is recorded on the log.")]
Roots = Annotated[
    list[Path] | None,
    Option("--tsa-root", metavar="PEM", help="A timestamp authority's root. May be repeated."),
]
DryRun = Annotated[
    bool, Option("--dry-run", help="Only list the passports and hosts that it affects.")
]
Simulated = Annotated[bool, Option("--simulated", help="Label it as made up.")]
Digest = Annotated[str, Argument(metavar="SHA256", help="Or its first 8 digits or more.")]


def moment(text: str | None, option: str) -> str | None:
    return None if text is None else format_instant(require_instant(text, option))


def time_ahead(text: str, option: str) -> str:
    """A length of time from now, or a date. A bare number could be a year, so it is neither."""
    with suppress(InvalidError):
        if not text.isdigit():
            return format_instant(Clock().now() + parse_span(text))
    return format_instant(require_instant(text, option))


def complete(digits: str, plural: str, known: Callable[[], Iterable[str]]) -> str:
    """A whole digest from its first digits."""
    if not re.fullmatch("[0-9a-f]{8,64}", digits := digits.lower()):
        raise InvalidError("must be 8 to 64 hex digits", field="SHA256")
    matches = [digits] if len(digits) == 64 else [one for one in known() if one.startswith(digits)]
    if len(matches) != 1:
        raise InvalidError(f"{len(matches)} {plural} begin with {digits}", field="SHA256")
    return matches[0]
