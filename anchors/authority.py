"""A timestamp authority, and how it is asked."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from hashlib import sha256

from medledger.anchors.exchange import ExchangeError, exchange
from medledger.anchors.token import Certificate, Stamp, TokenError, verify_reply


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
            raise ExchangeError(f"its reply was refused: {error}") from None


def post(url: str, deadline_seconds: float, request: bytes) -> bytes:
    reply = exchange(url, deadline_seconds, request, "application/timestamp-query")
    if reply.status != 200:
        raise ExchangeError(f"it answered HTTP {reply.status}")
    return reply.body
