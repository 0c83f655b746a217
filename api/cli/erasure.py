"""Erasure, retention and legal holds."""

import re
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, Json, Reason, Url
from medledger.api.cli.output import emit, say, table
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.erasure import parse_spans, request_in_words, spans_in_words

erase = Typer(
    help="Erasure. It takes two board members, each with their own MEDLEDGER_TOKEN, even locally.",
    no_args_is_help=True,
)
hold = Typer(help="Legal holds, which stop erasure.", no_args_is_help=True)

Hold = Annotated[str, Argument(help="The hold's, such as that of its case.")]

_ENTRIES = "Positions, such as 12,40-55."


@erase.command()
def request(
    entries: Annotated[str, Argument(help=_ENTRIES)],
    reason: Reason,
    payload: Annotated[
        bool, Option("--payload/--attachment", help="A payload goes with its attachment.")
    ],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask for an erasure. The reason stays on the log, so keep patient data out of it."""
    body = {
        "part": "payload" if payload else "attachment",
        "spans": parse_spans(entries),
        "reason": reason,
    }
    with connect(data, url, by_token=True) as client:
        emit(client.post("/v1/erasures", body), as_json, _show_asked)


@erase.command()
def retention(
    days: Annotated[str, Argument(help="How many days attachments are kept, or `forever`.")],
    reason: Reason,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Ask for a retention period. Once it is approved, older attachments are erased daily."""
    if not re.fullmatch("[0-9]{1,9}d?|forever", days):
        raise InvalidError("must be a number of days, or `forever`", field="DAYS")
    body = {
        "part": "retention",
        "days": None if days == "forever" else int(days.rstrip("d")),
        "reason": reason,
    }
    with connect(data, url, by_token=True) as client:
        emit(client.post("/v1/erasures", body), as_json, _show_asked)


@erase.command()
def approve(
    request: Annotated[int, Argument(help="The request's entry.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """As a second member, approve a request. It takes effect at once, and for good."""
    with connect(data, url, by_token=True) as client:
        answer = client.post("/v1/erasures/approve", {"request": request})
        views.emit_recorded(answer, as_json, f"Approved ({request_in_words(answer)})")
    if not answer["purged"]:
        say("It is erased, but the database's files may hold a copy. Run this again to purge them.")
        raise Exit(1)


@erase.command("list")
def list_erasures(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Each request, the holds in force, and the retention period."""
    with connect(data, url) as client:
        emit(client.get_all("/v1/erasures", "erasures", as_of=as_of), as_json, _show_erasures)


@hold.command()
def place(
    name: Hold,
    reason: Reason,
    entries: Annotated[
        str | None, Option(help=f"{_ENTRIES} By default, all that there are or will be.")
    ] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Stop erasure, by the board and by the retention period alike."""
    with connect(data, url) as client:
        answer = client.state(
            "/v1/holds",
            hold=name,
            reason=reason,
            spans=None if entries is None else parse_spans(entries),
        )
        views.emit_recorded(answer, as_json, f"Placed {name}")


@hold.command()
def release(
    name: Hold, reason: Reason, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Lift a hold."""
    with connect(data, url) as client:
        answer = client.state("/v1/holds/release", hold=name, reason=reason)
        views.emit_recorded(answer, as_json, f"Released {name}")


def _show_asked(answer: Document) -> None:
    views.recorded(answer, f"Asked to {request_in_words(answer)}")
    say(f"A second board member makes it so with `medledger erase approve {answer['seq']}`.")


def _show_erasures(answer: Document) -> None:
    rows = (
        [
            one["seq"],
            request_in_words(one),
            one["actor_name"],
            (one["approval"] or {}).get("actor_name"),
            one["reason"],
        ]
        for one in answer["erasures"]
    )
    notes = [
        f"Hold {one['hold']} on {spans_in_words(one)}: {one['reason']}" for one in answer["holds"]
    ]
    notes.append(
        f"In force: {request_in_words({'part': 'retention', 'days': answer['retention_days']})}"
    )
    table(
        f"Erasures {views.as_of(answer)}",
        ["Entry", "Request", "By", "Approved by", "Reason"],
        rows,
        notes,
    )
