"""One HTTP exchange with an authority, a witness or a webhook, bounded in time and in size."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

from medledger.anchors.token import MAX_REPLY_BYTES


class ExchangeError(Exception):
    """The other side gave no usable reply."""


class Reply(NamedTuple):
    status: int
    media_type: str
    body: bytes


def exchange(
    url: str,
    deadline_seconds: float,
    request: bytes | None,
    media_type: str,
    more_headers: Mapping[str, str] | None = None,
) -> Reply:
    """The deadline covers the whole exchange, so a reply that drips in cannot outlast it."""
    headers = {"Content-Type": media_type, "Accept-Encoding": "identity", **(more_headers or {})}
    try:
        return asyncio.run(asyncio.wait_for(_exchange(url, request, headers), deadline_seconds))
    except TimeoutError:
        raise ExchangeError(f"it gave no reply within {deadline_seconds:g} seconds") from None


async def _exchange(url: str, request: bytes | None, headers: Mapping[str, str]) -> Reply:
    import httpx  # slow to import, and the built-in authority does without

    body = b""
    try:
        async with (
            httpx.AsyncClient(timeout=None, follow_redirects=False) as client,
            client.stream(
                "POST" if request else "GET", url, content=request, headers=headers
            ) as got,
        ):
            async for piece in got.aiter_raw():
                body += piece
                if len(body) > MAX_REPLY_BYTES:
                    raise ExchangeError(f"its reply is over {MAX_REPLY_BYTES:,} bytes")
    except httpx.HTTPError as error:
        raise ExchangeError(f"it could not be reached: {error or type(error).__name__}") from None
    return Reply(got.status_code, got.headers.get("content-type", "").partition(";")[0], body)
