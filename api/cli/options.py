"""Options that many commands share."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medledger.ledger.clock import Clock
from medledger.runtime.keys import key_text
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service.folder import DEFAULT_FOLDER
from medledger.standards.instants import format_instant, parse_instant, parse_span, require_instant

HERE = Path(DEFAULT_FOLDER)

Data = Annotated[
    Path, Option("--data", envvar="MEDLEDGER_DATA", metavar="DIR", help="A local ledger's folder.")
]
Url = Annotated[
    str | None, Option("--url", help="A remote ledger instead, with a token in MEDLEDGER_TOKEN.")
]
Owner = Annotated[
    str | None,
    Option(
        "--owner",
        envvar="MEDLEDGER_OWNER",
        metavar="URL",
        help="The same PostgreSQL database, as the role that owns it. It is not kept.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON document.")]
AsOf = Annotated[
    str | None,
    Option(
        "--as-of",
        metavar="WHEN",
        help="Just after a position, at a date's end, or at an ISO 8601 time. UTC by default.",
    ),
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
PassportName = Annotated[
    str, Argument(metavar="PASSPORT", help="Its id, or 8 digits or more of its SHA-256.")
]
Generation = Annotated[str, Argument(help="The sealed set's name.")]
OnlyModel = Annotated[str | None, Option(help="Only this model's.")]
Port = Annotated[int, Option(min=1, max=65535, help="The port to listen on.")]


def named_key_text(given: str) -> str:
    """The same, after an optional `NAME=`."""
    name, equals, key = given.rpartition("=")
    return name + equals + key_text(key)


def require_new(out: Path | None) -> None:
    if out and out.exists():
        raise ConflictError(f"{out} exists already: name a new file with --out")


def moment(text: str | None, option: str) -> str | None:
    return None if text is None else format_instant(require_instant(text, option))


def time_ahead(text: str, option: str) -> str:
    """A date, or a length of time from now. `12m` could be months, and a bare number a year."""
    with suppress(InvalidError):
        if text.lower().endswith(("d", "h", "s")):
            return format_instant(Clock().now() + parse_span(text))
    if (instant := None if text.isdigit() else parse_instant(text)) is None:
        reason = "must be a date, such as 2027-07-31, or days or hours, such as 365d or 12h"
        raise InvalidError(reason, field=option)
    return format_instant(instant)


def complete(digits: str, plural: str, known: Callable[[], Iterable[str]]) -> str:
    """A whole digest from its first digits."""
    if not re.fullmatch("[0-9a-f]{8,64}", digits := digits.lower()):
        raise InvalidError("must be 8 to 64 hex digits", field="SHA256")
    matches = [digits] if len(digits) == 64 else [one for one in known() if one.startswith(digits)]
    if len(matches) != 1:
        raise InvalidError(f"{len(matches)} {plural} begin with {digits}", field="SHA256")
    return matches[0]
