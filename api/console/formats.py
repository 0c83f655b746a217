"""A page as JSON, and one of its tables as a file."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import orjson
from fastapi import Response

from medledger.api.console.blocks import Code, Notice, Sheet, Table
from medledger.api.console.cells import Cell, cell
from medledger.api.console.visit import Visit
from medledger.api.http.responses import as_lines, as_stream
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError

# Where a spreadsheet would see a formula begin, whichever separator its locale splits on.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[\s\"\0]*[-=+@\uff0d\uff1d\uff0b\uff20])")


def twin(visit: Visit, sheet: Sheet, *, as_shown: bool) -> Document:
    """`as_shown`, its cells are the page's words, for a terminal."""
    parts, read = list(sheet.parts()), _texts if as_shown else _values
    return visit.view.answer(
        title=sheet.title,
        simulated=visit.view.store.payload(0).get("simulated", False),
        notices=[part.text for part in parts if isinstance(part, Notice)],
        tables={part.name: _page(visit, part, read) for part in parts if isinstance(part, Table)},
        texts={part.title: part.text for part in parts if isinstance(part, Code)},
    )


def as_file(visit: Visit, sheet: Sheet, name: str | None, suffix: str) -> Response:
    """The whole table, whatever part of it the page shows."""
    tables = {part.name: part for part in sheet.parts() if isinstance(part, Table)}
    if (table := tables.get(name or (next(iter(tables)) if len(tables) == 1 else ""))) is None:
        raise InvalidError(f"must be one of {', '.join(tables)}", field="table")
    rows = (_values(table, item) for item in table.source.every(visit.service, visit.view))
    if suffix == "csv":
        response = as_stream(_csv(list(table.columns), rows), "text/csv")
    else:
        keys = _keys(table)
        response = as_lines(dict(zip(keys, row, strict=True)) for row in rows)
    return attached(response, f"{table.name}-as-of-{visit.view.size - 1}.{suffix}")


def attached(response: Response, name: str) -> Response:
    response.headers["Content-Disposition"] = f'attachment; filename="{name}"'
    return response


def _page(visit: Visit, table: Table, read: Callable[[Table, Any], list[Any]]) -> Document:
    (items, following), keys = visit.rows_of(table), _keys(table)
    return {
        "title": table.title,
        "note": table.note,
        "columns": dict(zip(keys, table.columns, strict=True)),
        "rows": [dict(zip(keys, read(table, item), strict=True)) for item in items],
        "next": following,
    }


def _keys(table: Table) -> list[str]:
    return [re.sub(r"\W+", "_", heading.lower()).strip("_") for heading in table.columns]


def _values(table: Table, item: Any) -> list[Any]:
    made = [make(item) for make in table.columns.values()]
    return [one.value if isinstance(one, Cell) else one for one in made]


def _texts(table: Table, item: Any) -> list[Any]:
    """A digest stays whole, so that it can be given to the next command."""
    made = [cell(make(item)) for make in table.columns.values()]
    return [
        "; ".join(map(str, one.value))
        if one.style == "list"
        else one.value
        if "mono" in one.style
        else one.text
        for one in made
    ]


def _csv(headings: list[str], rows: Iterator[list[Any]]) -> Iterator[bytes]:
    yield "\ufeff".encode()  # or Excel takes it for the local code page
    line = io.StringIO()
    writer = csv.writer(line)
    for row in chain([headings], rows):
        writer.writerow(map(_as_text, row))
        yield line.getvalue().encode()
        line.seek(0)
        line.truncate()


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        value = "; ".join(map(str, value))
    elif isinstance(value, dict):
        value = orjson.dumps(value).decode()
    return _FORMULA.sub("'", value) if isinstance(value, str) else value
