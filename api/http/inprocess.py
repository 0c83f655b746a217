"""The server's own app as an HTTP transport, with no socket. Its answers can stream."""

import asyncio
from collections.abc import Iterator
from contextlib import ExitStack

import httpx
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medledger.api.http.app import create_app
from medledger.service.callers import Caller
from medledger.service.core import Service


class InProcess(httpx.BaseTransport):
    def __init__(self, service: Service, operator: Caller | None = None) -> None:
        self._app = create_app(service, operator)

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        answer = _Answer(self._app, request)
        with ExitStack() as cleanup:
            cleanup.callback(answer.close)
            start = answer.next_message()
            response = httpx.Response(start["status"], headers=start["headers"], stream=answer)
            if "content-length" in response.headers:  # whole, and so done even if nobody reads it
                return httpx.Response(
                    start["status"], headers=start["headers"], content=b"".join(answer)
                )
            cleanup.pop_all()
        return response


class _Answer(httpx.SyncByteStream):
    """The app runs only while its next message is being waited for."""

    def __init__(self, app: ASGIApp, request: httpx.Request) -> None:
        self._runner = asyncio.Runner()
        self._messages: asyncio.Queue[Message | None] = asyncio.Queue(1)
        self._task = self._runner.get_loop().create_task(self._serve(app, request))

    def next_message(self) -> Message:
        if (message := self._runner.run(self._messages.get())) is None:
            self._task.result()
        return message or {}

    def __iter__(self) -> Iterator[bytes]:
        while message := self.next_message():
            yield message.get("body", b"")

    def close(self) -> None:
        self._runner.close()

    async def _serve(self, app: ASGIApp, request: httpx.Request) -> None:
        async def diverted(scope: Scope, receive: Receive, send: Send) -> None:
            async def both(message: Message) -> None:
                await self._messages.put(message)
                if not message.get("more_body"):  # so that httpx sees it end, and keeps nothing
                    await send(message)

            await app(scope, receive, both)

        try:
            await httpx.ASGITransport(diverted).handle_async_request(request)
        except Exception:
            await self._messages.put(None)
            raise
        await self._messages.put(None)
