"""A timestamp authority, and how it is asked."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256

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


def post(url: str, deadline_seconds: float, request: bytes) -> bytes:
    """The deadline covers the whole exchange, so a reply that drips in cannot outlast it."""
    try:
        return asyncio.run(asyncio.wait_for(_post(url, request), deadline_seconds))
    except TimeoutError:
        raise AuthorityError(f"it gave no reply within {deadline_seconds:g} seconds") from None


async def _post(url: str, request: bytes) -> bytes:
    import httpx  # slow to import, and the built-in authority does without

    headers = {"Content-Type": "application/timestamp-query", "Accept-Encoding": "identity"}
    reply = b""
    try:
        async with (
            httpx.AsyncClient(timeout=None, follow_redirects=False) as client,
            client.stream("POST", url, content=request, headers=headers) as response,
        ):
            if response.status_code != 200:
                raise AuthorityError(f"it answered HTTP {response.status_code}")
            async for piece in response.aiter_raw():
                reply += piece
                if len(reply) > MAX_REPLY_BYTES:
                    raise AuthorityError(f"its reply is over {MAX_REPLY_BYTES:,} bytes")
    except httpx.HTTPError as error:
        raise AuthorityError(f"it could not be reached: {error or type(error).__name__}") from None
    return reply
