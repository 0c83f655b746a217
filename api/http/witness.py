"""`medledger witness`: the two routes of C2SP tlog-witness."""

import re

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from medledger.anchors.witness import Witness
from medledger.api.http.bodies import read_body
from medledger.api.http.responses import handle
from medledger.schemas.refusals import RefusalError


def witness_app(witness: Witness) -> Starlette:
    async def add_checkpoint(request: Request) -> Response:
        body = await read_body(
            request.receive, request.headers.get("content-length"), is_json=False
        )
        status, text, media_type = await run_in_threadpool(witness.add_checkpoint, body)
        # As a header, since Starlette would add a charset to the protocol's own type.
        return Response(text, status, {"Content-Type": media_type})

    def latest(request: Request) -> Response:
        hashed = request.path_params["origin"]
        note = witness.latest(hashed) if re.fullmatch("[0-9a-f]{64}", hashed) else None
        return Response(note, 200 if note else 404, {"Cache-Control": "no-cache"}, "text/plain")

    routes = [
        Route("/add-checkpoint", add_checkpoint, methods=["POST"]),
        Route("/{origin}/checkpoint", latest),
    ]
    return Starlette(routes=routes, exception_handlers={RefusalError: handle})
