"""`medledger runtime serve`: a gate for hosts in other languages, on loopback only."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from medledger.api.http.bodies import read_body
from medledger.api.http.responses import as_json, handle
from medledger.runtime import Gate, GateError
from medledger.schemas.refusals import ForbiddenError, InvalidError, RefusalError, UnavailableError


def gate_app(gate: Gate) -> Starlette:
    async def decide(request: Request) -> Response:
        if "origin" in request.headers:  # or any web page could post decisions to loopback
            raise ForbiddenError("the gate does not answer browsers")
        body = await read_body(
            request.receive, request.headers.get("content-length"), is_json=False
        )
        try:
            return as_json(await gate.decide_async(body))
        except GateError as error:
            kind = UnavailableError if isinstance(error.__cause__, OSError) else InvalidError
            raise kind(str(error)) from None

    async def health(_: Request) -> Response:
        problems = gate.problems
        status = "degraded" if problems else "ok"
        return as_json({"status": status, "problems": problems, "failures": gate.failures})

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        yield
        await run_in_threadpool(gate.close)

    return Starlette(
        routes=[Route("/decide", decide, methods=["POST"]), Route("/healthz", health)],
        exception_handlers=dict.fromkeys([RefusalError, HTTPException], handle),
        lifespan=lifespan,
    )
