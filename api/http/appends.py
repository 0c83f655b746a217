"""What hosts post, as bare ASGI: the two routes that run thousands of times a second."""

import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar

import orjson
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from medledger.api.http.bodies import read_body
from medledger.api.http.requests import caller_of
from medledger.api.http.responses import as_problem, status_of
from medledger.schemas.canonical import Document, parse_json
from medledger.schemas.refusals import ConflictError, RefusalError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.decisions import DecisionBatch
from medledger.service.review import Pause, no_pause
from medledger.service.runs import Shipment
from medledger.standards.roles import Permission

T = TypeVar("T")

DECISIONS, RUNS = "/v1/decisions", "/v1/hosts/runs"
JSON = b"content-type", b"application/json"

_PARSED_INLINE = 64 * 1024
_SECONDS_REMEMBERED = 1.0
_LONG_RUN = 250  # lines that take far longer than a new connection
_CONFLICTS = {
    "resume": "the run does not continue the chain: ship again from `position`",
    "forked": "the ledger holds another history of this chain, and has recorded the fork",
}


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
        headers = [JSON, (b"content-length", b"%d" % len(body))]
        if answer["count"] > _LONG_RUN and scope["path"] == RUNS:
            # Hosts that connect at once all reach one worker. The next run goes to an idle one.
            headers.append((b"connection", b"close"))
        await send({"type": "http.response.start", "status": status_of(answer), "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def record(self, scope: Scope, receive: Receive) -> Document:
        headers = dict(scope["headers"])
        caller, until = self._recent.get(headers.get(b"authorization"), (None, 0.0))
        if caller is None or time.monotonic() > until:
            caller = await self._authenticate(scope, headers.get(b"authorization"), caller)
        scope["caller"] = caller
        service, is_run = self._service, scope["path"] == RUNS
        body = await read_body(receive, headers.get(b"content-length"), is_json=not is_run)
        if is_run:
            run = await self._prepared(body, partial(Shipment, service.memory, body))
            answer = await service.record_async(caller, run, run.count, ())
            if reason := _CONFLICTS.get(answer["outcome"]):
                raise ConflictError(reason, **answer)
            return answer
        key = headers.get(b"idempotency-key", b"").decode("latin-1")
        batch = await self._prepared(
            body, lambda pause: DecisionBatch(service.memory, parse_json(body), key, pause)
        )
        return await service.record_async(caller, batch, batch.count, batch.retry_keys(caller))

    async def _prepared(self, body: bytes, make: Callable[[Pause], T]) -> T:
        return make(no_pause) if len(body) <= _PARSED_INLINE else await self._service.prepare(make)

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
