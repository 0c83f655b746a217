"""The short way in for small requests to record decisions, which ASGI would cost more than they do.

A client's requests have the same head but for their length and their key. Once one such head has
passed the HTTP parser and the door, and its request was recorded, it earns a pass. While it keeps
coming, its bodies go straight to the intake. They draw on the same share, and their token is
checked under the write lock as ever. All other bytes go to uvicorn's parser.
"""

import asyncio
import logging
import re
from time import monotonic
from typing import Any

import orjson
from uvicorn.protocols.http.httptools_impl import STATUS_LINE

from medledger.api.http import shares
from medledger.api.http.appends import DECISIONS, JSON
from medledger.api.http.connections import Impatient
from medledger.api.http.door import Door, Pass
from medledger.api.http.responses import as_problem, status_of
from medledger.schemas.canonical import Document
from medledger.schemas.limits import is_shallow
from medledger.schemas.refusals import RefusalError
from medledger.service.intake import Intake

_log = logging.getLogger(__name__)

_OPENING = f"POST {DECISIONS} HTTP/1.1\r\n".encode()
_LARGEST_HEAD = 4096
# The last two are what tracing adds, and nothing here reads them.
_cut = re.compile(
    rb"\r\n(?i:content-length: ([1-9][0-9]{0,3})|idempotency-key: ([!-~]+)"
    rb"|(?:traceparent|x-request-id): [!-~]+)(?![^\r])"
).split
# uvicorn sets a cycle's event when its connection is lost. Nothing waits for this one.
_UNHEARD = asyncio.Event()


class Lane(Impatient):
    _unfinished = b""  # a request with a pass, whose body is still to come
    _dated: tuple[Any, bytes] = None, b""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.door: Door = self.app_state["door"]
        self._intake: Intake = self.app_state["intake"]
        self._peer = self.client and self.client[0]

    def data_received(self, data: bytes) -> None:
        data, self._unfinished, last = self._unfinished + data, b"", self.cycle
        if not (self._is_between_requests() and (request := _taken_apart(data))):
            super().data_received(data)
            return
        head, key, body, is_whole = request
        held = self.door.passes.get(sender := (self._peer, head))
        self._unset_keepalive_if_required()
        if held and not is_whole:
            self._unfinished = data
        elif held and is_shallow(body) and held.share.slip_in(now := monotonic()):
            self.cycle = post = _Post(self, held, key, body, now)  # type: ignore[assignment]
            self._intake.submit(post)
        else:
            super().data_received(data)
            if self.cycle is not last and self._was_plain(key):
                self.scope["sender"] = sender  # type: ignore[typeddict-unknown-key]

    def shutdown(self) -> None:
        self._hand_over()
        super().shutdown()

    def reply(self, status: int, headers: bytes, body: bytes, keep_alive: bool) -> None:
        if self.transport.is_closing():
            return
        if (dated := self.server_state.default_headers) is not self._dated[0]:
            self._dated = dated, _spelled(dated)
        ending = b"\r\n" if keep_alive else b"connection: close\r\n\r\n"
        self.transport.write(b"".join((STATUS_LINE[status], self._dated[1], headers, ending, body)))
        if not keep_alive:
            self.transport.close()
        elif self.pipeline:  # otherwise it would only set a timer. `Impatient` ends idle ones
            self.on_response_complete()

    def _look(self) -> None:
        self._hand_over()
        super()._look()

    def _hand_over(self) -> None:
        """A request that has begun must not be taken for an idle connection."""
        if data := self._unfinished:
            self._unfinished = b""
            super().data_received(data)

    def _was_plain(self, key: str) -> bool:
        """Whether the parser found the same key, and nothing that asks for more than an answer."""
        keys = [value for name, value in self.headers if name == b"idempotency-key"]
        return keys == [key.encode()] and self.cycle.keep_alive and not self.expect_100_continue

    def _is_between_requests(self) -> bool:
        """Whether the parser has seen whole requests only, and their answers have all left."""
        if (last := self.cycle) is None:
            return self.scope is None
        is_done = last.response_complete and not (last.more_body or self.flow.write_paused)
        return is_done and last.scope is self.scope


class _Post:
    """To uvicorn, it stands in for a cycle of request and response."""

    __slots__ = (
        *("_lane", "_pass", "_started", "body", "caller", "disconnected", "keep_alive", "key"),
        *("response_complete", "scope"),
    )
    more_body = response_started = False
    message_event = _UNHEARD

    def __init__(self, lane: Lane, held: Pass, key: str, body: bytes, now: float) -> None:
        self._lane, self._pass, self._started, self.key, self.body = lane, held, now, key, body
        self.caller = held.caller
        self.scope, self.keep_alive, self.response_complete = lane.scope, now < lane.deadline, False

    def answer(self, outcome: Document | Exception) -> None:
        lane, held, self.response_complete = self._lane, self._pass, True
        del self._lane, self.body  # the connection keeps its last cycle
        if isinstance(outcome, Exception):
            lane.door.passes.pop(held.sender, None)
            if not isinstance(outcome, RefusalError):
                _log.error("Exception in a request", exc_info=outcome)
            problem = as_problem(outcome)
            status, body = problem.status_code, bytes(problem.body)
            headers = _spelled(problem.raw_headers)
        else:
            status, body = status_of(outcome), orjson.dumps(outcome)
            headers = _JSON % len(body)
        lane.reply(status, headers, body, self.keep_alive)
        held.share.slip_out()
        lane.door.note("POST", DECISIONS, held.client, status, monotonic() - self._started, body)


def _taken_apart(data: bytes) -> tuple[tuple[bytes, ...], str, bytes, bool] | None:
    """What is constant in its head, its key, its body, and whether that is whole."""
    if not data.startswith(_OPENING) or (end := data.find(b"\r\n\r\n", 0, _LARGEST_HEAD)) < 0:
        return None
    parts, body = _cut(data[:end]), data[end + 4 :]
    try:
        (length,), (key,) = filter(None, parts[1::3]), filter(None, parts[2::3])
    except ValueError:
        return None
    if not len(body) <= (size := int(length)) <= shares.DECISION:
        return None
    return tuple(parts[::3]), key.decode(), body, len(body) == size


def _spelled(headers: list[tuple[bytes, bytes]]) -> bytes:
    return b"".join([b"%s: %s\r\n" % header for header in headers])


_JSON = _spelled([JSON, (b"content-length", b"%d")])
