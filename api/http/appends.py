"""`POST /v1/decisions` as bare ASGI: the one route that runs thousands of times a second."""

import time

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from medledger.api.http.bodies import read_body
from medledger.api.http.requests import caller_of
from medledger.api.http.responses import as_problem, status_of
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.refusals import RefusalError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.decisions import DecisionBatch
from medledger.standards.roles import Permission

_PARSED_INLINE = 64 * 1024
_SECONDS_REMEMBERED = 1.0
_JSON = b"content-type", b"application/json"


class Appender:
    def __init__(self, service: Service) -> None:
        self._service = service
        # This saves a read for each append, and is safe: a token is checked again under the lock.
        self._recent: dict[bytes | None, tuple[Caller, float]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            answer = await self.record(scope, receive)
        except Exception as error:
            await as_problem(error)(scope, receive, send)
            if isinstance(error, RefusalError):
                return
            raise  # for the server's log
        body = orjson.dumps(answer)
        headers = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status_of(answer), "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def record(self, scope: Scope, receive: Receive) -> Document:
        headers = dict(scope["headers"])
        caller, until = self._recent.get(headers.get(b"authorization"), (None, 0.0))
        if caller is None or time.monotonic() > until:
            caller = await self._authenticate(scope, headers.get(b"authorization"), caller)
        body = await read_body(receive, headers.get(b"content-length"))
        key = headers.get(b"idempotency-key", b"").decode("latin-1")
        memory = self._service.memory
        if len(body) <= _PARSED_INLINE:
            batch = DecisionBatch(memory, parse_json(body), key)
        else:
            batch = await self._service.prepare(
                lambda: DecisionBatch(memory, parse_json(body), key)
            )
        return await self._service.record_async(
            caller, batch, batch.count, batch.retry_keys(caller)
        )

    async def _authenticate(self, scope: Scope, header: bytes | None, was: Caller | None) -> Caller:
        until = time.monotonic() + _SECONDS_REMEMBERED
        if was:  # this request looks again, and those beside it need not
            self._recent[header] = was, until
        try:
            caller = await run_in_threadpool(caller_of, Request(scope))
        finally:
            self._recent.pop(header, None)
        caller.require(Permission.RECORD_DECISIONS)
        if len(self._recent) > 10_000:
            self._recent.clear()
        self._recent[header] = caller, until
        return caller
