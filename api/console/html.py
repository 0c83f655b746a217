"""A sheet as HTML. Everything is escaped, and the content security policy runs no inline code."""

from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib.resources import files
from itertools import chain
from typing import Any
from weakref import proxy

from fastapi import Request, Response
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader, StrictUndefined

from medledger.api.console import cells, signin
from medledger.api.console.blocks import Block, Notice, Sheet
from medledger.api.console.catalogue import MENU, PAGES
from medledger.api.console.visit import CURSOR, ROOT, Visit
from medledger.api.http.responses import as_stream
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusalError

_LATER = "<!-- later -->"


def render(request: Request, visit: Visit, sheet: Sheet, posted: Document, status: int) -> Response:
    """`posted` holds the fields of a form that was refused, so that nothing typed is lost."""
    menu = {
        heading: links
        for heading, pages in MENU.items()
        if (links := {n: path for n, path in pages.items() if PAGES[path].is_open_to(visit.caller)})
    }
    # A template's macros form cycles, which would keep all that the page read until a collection.
    values = {"visit": proxy(visit), "sheet": proxy(sheet), "posted": posted, "menu": menu}
    values |= {"ledger": visit.view.store.payload(0), "as_of": visit.view.answer()["as_of"]}
    values |= {"form_key": signin.form_key(request), "has_session": signin.session_of(request)}
    text = _environment().get_template("page.html").render(values)
    if (first := next(sheet.later, None)) is None:
        return HTMLResponse(text, status)
    head, _, tail = text.partition(_LATER)
    pieces = chain([head], _later(chain([first], sheet.later), values | {"visit": visit}), [tail])
    return as_stream(map(str.encode, pieces), "text/html", at_once=1)


def bare(template: str, status: int, **values: Any) -> Response:
    """A page that needs no ledger, and may have no visitor."""
    return HTMLResponse(_environment().get_template(template).render(values), status)


def _later(blocks: Iterator[Block], values: Document) -> Iterator[str]:
    draw = _environment().get_template("later.html").render
    try:
        yield from (draw(values, block=block) for block in blocks)
    except RefusalError as refusal:  # its status has left already
        yield draw(values, block=Notice(f"It could not be finished: {refusal}", "bad"))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {"plain": cells.plain, "cell": cells.cell, "time": cells.time_in_words}
    assets = sorted(files(__package__).joinpath("static").iterdir(), key=str)
    version = sha256(b"".join(asset.read_bytes() for asset in assets)).hexdigest()[:12]
    environment.globals |= {"ROOT": ROOT, "CURSOR": CURSOR, "assets": version}
    return environment
