"""Asking a ledger over HTTP, for a gate and the command line alike. Any failure is a refusal."""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import orjson

from medledger.schemas.addresses import is_loopback
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusedError, UnavailableError

if TYPE_CHECKING:
    import httpx

_LONGEST_PROBLEM = 1 << 20


def way_for_token(url: str, field: str, *, has_token: bool = True) -> dict[str, Any]:
    """Options for httpx, under which a token never crosses a network in the clear."""
    import httpx

    try:
        parsed = httpx.URL(url)
        if not 0 < (parsed.port or 80) < 65_536:
            raise httpx.InvalidURL("the port is out of range")
    except httpx.InvalidURL as error:
        raise InvalidError(str(error), field=field) from None
    is_allowed = os.environ.get("MEDLEDGER_ALLOW_PLAIN_HTTP", "").lower() in ("1", "true", "yes")
    if parsed.scheme != "http" or is_allowed or not has_token:
        return {}
    if not is_loopback(parsed.host):
        advice = "Use https://, or on a network that you trust set MEDLEDGER_ALLOW_PLAIN_HTTP=true"
        raise InvalidError(f"would send the token in the clear. {advice}", field=field)
    return {"trust_env": False}  # or HTTP_PROXY would carry it off this machine


def ask(client: "httpx.Client", method: str, path: str, **request: Any) -> Document:
    return _parse(client, send(client, method, path, **request))


def send(client: "httpx.Client", method: str, path: str, **request: Any) -> bytes:
    return b"".join(stream(client, method, path, **request))


def stream(client: "httpx.Client", method: str, path: str, **request: Any) -> Iterator[bytes]:
    """The body of a successful answer. Anything else is raised as a refusal."""
    import httpx

    try:
        with client.stream(method, path, **request) as response:
            if response.is_success:
                yield from response.iter_bytes()
                return
            problem = next(response.iter_bytes(_LONGEST_PROBLEM), b"")
    except httpx.HTTPError as error:
        cause = str(error) or type(error).__name__
        raise UnavailableError(f"{client.base_url} cannot be reached: {cause}") from None
    if response.headers.get("content-type") == "application/problem+json":
        raise RefusedError(_parse(client, problem))
    raise UnavailableError(f"{response.url} answered HTTP {response.status_code}")


def _parse(client: "httpx.Client", content: bytes) -> Document:
    try:
        return dict(orjson.loads(content))
    except (ValueError, TypeError):
        raise UnavailableError(f"{client.base_url} does not answer as a ledger") from None
