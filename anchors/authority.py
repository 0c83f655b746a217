"""A timestamp authority, and how it is asked."""

import asyncio
import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from typing import NamedTuple

from medledger.anchors.token import MAX_REPLY_BYTES, Certificate, Stamp, TokenError, verify_reply


class AuthorityError(Exception):
    """The authority gave no usable reply."""


@dataclass(frozen=True)
class Question:
    """A request to stamp a checkpoint."""

    checkpoint: str
    nonce: int

    @classmethod
    def about(cls, checkpoint: str) -> "Question":
        return cls(checkpoint, secrets.randbits(63))

    @property
    def digest(self) -> bytes:
        return sha256(self.checkpoint.encode()).digest()

    def encode(self) -> bytes:
        import rfc3161ng  # slow to import

        request = rfc3161ng.make_timestamp_request(
            digest=self.digest, hashname="sha256", include_tsa_certificate=True, nonce=self.nonce
        )
        return bytes(rfc3161ng.encode_timestamp_request(request))


@dataclass(frozen=True)
class Authority:
    """One without `send` is out of reach, and is asked through files."""

    name: str
    roots: Sequence[Certificate]
    send: Callable[[bytes], bytes] | None
    spacing: int = 0
    self_issued: bool = False

    def check(self, question: Question, reply: bytes) -> Stamp:
        try:
            return verify_reply(reply, question.digest, self.roots, nonce=question.nonce)
        except TokenError as error:
            raise AuthorityError(f"its reply was refused: {error}") from None


class Reply(NamedTuple):
    status: int
    media_type: str
    body: bytes


def post(url: str, deadline_seconds: float, request: bytes) -> bytes:
    reply = exchange(url, deadline_seconds, request, "application/timestamp-query")
    if reply.status != 200:
        raise AuthorityError(f"it answered HTTP {reply.status}")
    return reply.body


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
        raise AuthorityError(f"it gave no reply within {deadline_seconds:g} seconds") from None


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
                    raise AuthorityError(f"its reply is over {MAX_REPLY_BYTES:,} bytes")
    except httpx.HTTPError as error:
        raise AuthorityError(f"it could not be reached: {error or type(error).__name__}") from None
    return Reply(got.status_code, got.headers.get("content-type", "").partition(";")[0], body)
