"""Three routes that skip FastAPI, whose routing and dependencies would cost more than they do."""

import asyncio
import re
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

from fastapi import FastAPI, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from medledger.api.http.appends import DECISIONS, RUNS, Appender
from medledger.api.http.requests import bearer_of
from medledger.api.http.responses import as_json
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusalError
from medledger.service import reading
from medledger.service.callers import holder_in, token_sha256
from medledger.standards.roles import Permission

_ENTRY = re.compile("/v1/entries/([0-9]{1,18})")
_ENTRY_ROUTE = SimpleNamespace(path="/v1/entries/{seq}")


def with_shortcuts(app: FastAPI) -> ASGIApp:
    appender, is_local = Appender(app.state.service), app.state.service.database.is_sqlite

    async def dispatch(scope: Scope, receive: Receive, send: Send) -> None:
        scope["app"], method, path = app, scope.get("method"), scope.get("path", "")
        handler: ASGIApp = app
        if method == "POST" and path in (DECISIONS, RUNS):
            handler = appender
        elif method == "GET" and not scope["query_string"] and (asked := _ENTRY.fullmatch(path)):
            with suppress(RefusalError):  # the route itself says why
                read = partial(_entry, Request(scope), int(asked[1]))
                # SQLite's readers wait for nothing, and to wake a thread would double their time.
                handler = as_json(read() if is_local else await asyncio.to_thread(read))
                scope["route"] = _ENTRY_ROUTE
        await handler(scope, receive, send)

    return dispatch


def _entry(request: Request, seq: int) -> Document:
    service, digest = request.app.state.service, token_sha256(bearer_of(request))
    with service.read() as store:  # one snapshot for both
        caller = holder_in(store.connection, digest, service.clock.now())
        caller.require(Permission.READ_PASSPORTS)
        return reading.entry_in(View(store, store.size, 0), caller, seq)
