"""Serving the console's pages: as HTML, as JSON, or one table as a file."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Literal
from urllib.parse import parse_qsl

from fastapi import Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, ValidationError
from starlette.concurrency import run_in_threadpool
from starlette.convertors import Convertor, register_url_convertor
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from medledger.api.console import formats, html, signin
from medledger.api.console.blocks import Custom, Notice, Sheet
from medledger.api.console.catalogue import MENU, PAGES, Listed
from medledger.api.console.cells import Link
from medledger.api.console.pages import (  # noqa: F401 - each lists its pages as it is imported
    actions,
    anchors,
    backtests,
    boards,
    decision,
    decisions,
    entry,
    erasures,
    findings,
    hosts,
    log,
    overview,
    panel,
    passport,
    passports,
    policies,
    registers,
    report,
    results,
    tools,
)
from medledger.api.console.visit import CURSOR, ROOT, Position, Visit, address
from medledger.api.http.bodies import read_body
from medledger.api.http.responses import as_json, as_problem
from medledger.schemas.refusals import (
    InvalidError,
    MalformedError,
    NotFoundError,
    RefusalError,
    UnauthenticatedError,
)
from medledger.service.callers import Caller

_Fields = dict[str, str]

_SIGN_IN = f"{ROOT}/sign-in"
_LARGEST_FORM, _LARGEST_SIGN_IN = 4 * 1024 * 1024, 64 * 1024
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class _Shared(BaseModel):
    """The parameters that every page takes."""

    as_of: str | None = None
    format: Literal["html", "json", "shown", "csv", "jsonl"] = "html"
    table: str | None = None
    limit: int | None = Field(None, ge=1, le=1000)
    page: dict[str, Position]


class _Position(Convertor[str]):
    """Negative in a log that the ledger was recovered from."""

    regex = "-?[0-9]{1,18}"

    def convert(self, value: str) -> str:
        return value

    to_string = convert


def routes() -> list[BaseRoute]:
    register_url_convertor("position", _Position())
    listed = [
        Route(at, _guarded(partial(_serve, one)), methods=["GET", "POST"] if one.submit else None)
        for path, one in PAGES.items()
        for at in ([ROOT + path] if path else ["/", ROOT])
    ]
    return [
        Mount(f"{ROOT}/static", StaticFiles(packages=[(__package__, "static")])),
        Route(_SIGN_IN, _guarded(_sign_in), methods=["GET", "POST"]),
        Route(f"{ROOT}/sign-out", _guarded(_sign_out), methods=["POST"]),
        *listed,
        Route(ROOT + "/{rest:path}", _guarded(_not_found)),
    ]


def _guarded(
    serve: Callable[[Request], Awaitable[Response]],
) -> Callable[[Request], Awaitable[Response]]:
    async def guarded(request: Request) -> Response:
        try:
            response = await serve(request)
        except RefusalError as refusal:
            response = _refuse(request, refusal)
        response.headers.update(_HEADERS)
        return response

    return guarded


def _refuse(request: Request, refusal: RefusalError) -> Response:
    if request.query_params.get("format", "html") != "html":
        return as_problem(refusal)
    if isinstance(refusal, UnauthenticatedError) and signin.is_browser(request):
        here = address(request.url.path, request.query_params)
        return RedirectResponse(address(_SIGN_IN, {"next": None if here == "/" else here}), 303)
    return html.bare("refusal.html", refusal.status, problem=refusal.problem())


async def _serve(listed: Listed, request: Request) -> Response:
    try:
        caller = await run_in_threadpool(signin.visitor, request)
    except UnauthenticatedError as refusal:
        if request.method != "POST" or not signin.is_browser(request):
            raise
        signin.require_own_site(request)
        typed = await _form(request, _LARGEST_FORM)
        here = address(request.url.path, request.query_params)
        texts = [typed[name] for name in ("reason", "text") if typed.get(name)]
        return html.bare("refusal.html", 401, problem=refusal.problem(), texts=texts, again=here)
    if listed.needs:
        caller.require(listed.needs)
    if "values" in request.query_params:  # to read an envelope is recorded under the reader's name
        signin.require_own_site(request)
    if request.method != "POST" or not listed.submit:
        return await run_in_threadpool(_show, listed, request, caller, {}, None)
    posted = await _form(request, _LARGEST_FORM)
    signin.require_own_form(request, posted.get("form_key", ""))
    given = {**request.query_params, **posted, **request.path_params}
    try:
        target = await run_in_threadpool(listed.submit, request.app.state.service, caller, given)
    except RefusalError as refusal:
        if request.query_params.get("format", "html") != "html":
            raise
        return await run_in_threadpool(_show, listed, request, caller, posted, refusal)
    return RedirectResponse(target, 303)


def _show(
    listed: Listed, request: Request, caller: Caller, posted: _Fields, refusal: RefusalError | None
) -> Response:
    query = {name: value for name, value in request.query_params.items() if value}
    cursors = {name.removeprefix(CURSOR): v for name, v in query.items() if name.startswith(CURSOR)}
    try:
        shared = _Shared.model_validate(query | {"page": cursors})
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidError(fault["msg"], field=".".join(map(str, fault["loc"]))) from None
    own = {k: v for k, v in query.items() if k.partition(".")[0] not in _Shared.model_fields}
    service = request.app.state.service
    with service.view(shared.as_of and shared.as_of.strip().lstrip("#")) as view:
        visit = Visit(service, caller, view, request.url.path, query, shared.page, shared.limit)
        try:
            sheet = listed.sheet(visit, own | request.path_params)
        except RefusalError as error:
            if shared.format != "html":
                raise
            return html.render(request, visit, _refused(visit, error), {}, error.status)
        if isinstance(sheet, Response):
            return sheet
        visit = replace(visit, view=sheet.view or view)
        if shared.format in ("json", "shown"):
            return as_json(formats.twin(visit, sheet, as_shown=shared.format == "shown"))
        if shared.format != "html":
            return formats.as_file(visit, sheet, shared.table, shared.format)
        if refusal:
            sheet.blocks = [Notice(f"This was refused: {refusal}", "bad"), *sheet.blocks]
        return html.render(request, visit, sheet, posted, refusal.status if refusal else 200)


def _refused(visit: Visit, error: RefusalError) -> Sheet:
    """Within the console's frame, so that the date and the menu are still at hand."""
    then = " at that date" * (visit.is_past and isinstance(error, NotFoundError))
    links = [Link("Start this page afresh", visit.path)] * (
        isinstance(error, InvalidError) and bool(visit.query)
    )
    return Sheet(
        error.title, [Notice(f"{error}{then}.", "bad"), Custom("back.html", {})], links=links
    )


async def _sign_in(request: Request) -> Response:
    target = signin.own_address(request.query_params.get("next"))
    if request.method != "POST":
        return html.bare("sign_in.html", 200, error=None)
    posted, response = await _form(request, _LARGEST_SIGN_IN), RedirectResponse(target, 303)
    try:
        await run_in_threadpool(signin.sign_in, request, posted.get("token", ""), response)
    except RefusalError as refusal:
        return html.bare("sign_in.html", refusal.status, error=str(refusal))
    return response


async def _sign_out(request: Request) -> Response:
    posted, response = await _form(request, _LARGEST_SIGN_IN), RedirectResponse(_SIGN_IN, 303)
    signin.require_own_form(request, posted.get("form_key", ""))
    await run_in_threadpool(signin.sign_out, request, response)
    return response


async def _not_found(_: Request) -> Response:
    pages = ", ".join(path[1:] for group in MENU.values() for path in group.values() if path)
    raise NotFoundError(f"the console has no such page. Its menu has {pages}")


async def _form(request: Request, limit: int) -> _Fields:
    length = request.headers.get("content-length")
    body = await read_body(request.receive, length, is_json=False, limit=limit)
    try:
        return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=100))
    except ValueError:
        raise MalformedError("this is not a form of the console") from None
