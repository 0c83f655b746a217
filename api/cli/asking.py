"""`medledger ask`: any page of the console, as tables."""

import sys
from enum import StrEnum
from typing import Annotated
from urllib.parse import parse_qsl, urlsplit

from typer import Argument, Option

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, Json, Url
from medledger.api.cli.output import emit, show, table
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError

_PAGE = "Such as findings, decisions, report or passports/SHA256; or an address from the browser."


class Format(StrEnum):
    CSV = "csv"
    JSONL = "jsonl"


def ask(
    page: Annotated[str, Argument(help=_PAGE)] = "overview",
    parameters: Annotated[
        list[str] | None, Argument(metavar="[NAME=VALUE]…", help="As in its address.")
    ] = None,
    table_name: Annotated[
        str | None, Option("--table", metavar="NAME", help="Only this table of the page.")
    ] = None,
    file_format: Annotated[
        Format | None, Option("--format", help="Every row of one table, as a file.")
    ] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Answer what a page of the console answers, as tables."""
    address = urlsplit(page)
    name = address.path.strip("/").removeprefix("console").strip("/")
    path = "/" if name in ("", "overview") else f"/console/{name}"
    query = dict(parse_qsl(address.query)) | dict(map(_pair, parameters or ()))
    query |= {"as_of": as_of} if as_of else {}
    with connect(data, url) as client:
        if file_format or name.endswith(("/fhir", "/receipt")):
            wanted = query | {"format": (file_format or Format.JSONL).value, "table": table_name}
            sys.stdout.buffer.writelines(client.stream(path, wanted))
            return
        answer = client.get(path, **query | {"format": "json" if as_json else "shown"})
    if table_name:
        if table_name not in answer["tables"]:
            raise InvalidError(f"must be one of {', '.join(answer['tables'])}", field="--table")
        answer["tables"] = {table_name: answer["tables"][table_name]}
    emit(answer, as_json, show_page)


def show_page(answer: Document) -> None:
    show(f"{answer['title']}{' (simulated)' * answer['simulated']}, {views.as_of(answer)}")
    for notice in answer["notices"]:
        show(f"  {notice}")
    for name, one in answer["tables"].items():
        more = f"There are more: add --table {name} --format csv" if one["next"] else ""
        rows = (list(row.values()) for row in one["rows"])
        show()
        title = f"{one['title']} [{name}]".lstrip()
        table(title, list(one["columns"].values()), rows, filter(None, [one["note"], more]))


def _pair(text: str) -> tuple[str, str]:
    name, is_pair, value = text.partition("=")
    if not is_pair:
        raise InvalidError("must be NAME=VALUE", field=text)
    return name, value
