"""The ceiling that uvicorn sets: an app that reads a request, and sends a receipt's bulk."""

from starlette.types import Receive, Scope, Send

_BODY = bytes(2200)
_HEADERS = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(_BODY))]


async def app(scope: Scope, receive: Receive, send: Send) -> None:
    if scope["type"] == "http":
        await receive()
        await send({"type": "http.response.start", "status": 201, "headers": _HEADERS})
        await send({"type": "http.response.body", "body": _BODY})
