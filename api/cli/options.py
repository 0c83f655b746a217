"""Options that many commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from medledger.service.folder import DEFAULT_FOLDER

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
