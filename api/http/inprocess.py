"""The server's own app as an HTTP transport, with no socket."""

import asyncio

import httpx

from medledger.api.http.app import create_app
from medledger.service.callers import Caller
from medledger.service.core import Service


class InProcess(httpx.BaseTransport):
    def __init__(self, service: Service, operator: Caller | None = None) -> None:
        self._app = httpx.ASGITransport(create_app(service, operator))

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return asyncio.run(self._handle(request))

    async def _handle(self, request: httpx.Request) -> httpx.Response:
        response = await self._app.handle_async_request(request)
        return httpx.Response(
            response.status_code, headers=response.headers, content=await response.aread()
        )
