"""Reading a request's body under its limits."""

from starlette.types import Receive

from medledger.schemas.limits import MAX_BODY_BYTES, BodyGauge, check_size
from medledger.schemas.refusals import MalformedError


async def read_body(
    receive: Receive,
    declared_length: str | bytes | None,
    *,
    is_json: bool = True,
    limit: int = MAX_BODY_BYTES,
) -> bytes:
    check_size(int(declared_length or 0), limit)
    gauge, pieces, more = BodyGauge(), [], True
    while more:
        message = await receive()
        if message["type"] != "http.request":
            raise MalformedError("the body was cut off")
        pieces.append(message.get("body", b""))
        if is_json:
            gauge.feed(pieces[-1])
        else:
            gauge.weigh(pieces[-1], limit)
        more = message.get("more_body", False)
    return b"".join(pieces) or b"{}"
