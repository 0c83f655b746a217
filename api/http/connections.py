"""uvicorn's connections, less those that stall. Left alone, it would keep them for ever."""

import asyncio
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from medledger.api.http.door import HEAD_TOO_LARGE
from medledger.api.http.responses import PROBLEM, as_problem
from medledger.schemas.limits import MAX_HEAD_BYTES
from medledger.schemas.refusals import HeadTooLargeError

_LOOK_SECONDS = 5
_LEAST_BYTES = 1024 * _LOOK_SECONDS
_LOOKS_AT_A_DEAF_READER = 12


class Impatient(HttpToolsProtocol):
    _received = _of_head = _unsent = _deaf_looks = 0
    _awaited: Any = False

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._awaited = None
        self._timer = self.loop.call_later(2 * _LOOK_SECONDS, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        begun = self.scope
        super().data_received(data)
        self._received += len(data)
        if self.scope is not begun:
            self._of_head = 0
        elif self.cycle is None or self.cycle.scope is not begun:  # headers, and still no end
            self._of_head += len(data)
            if self._of_head > MAX_HEAD_BYTES and not self.transport.is_closing():
                body = bytes(as_problem(HeadTooLargeError(HEAD_TOO_LARGE)).body)
                head = f"HTTP/1.1 431 \r\ncontent-type: {PROBLEM}\r\nconnection: close\r\n\r\n"
                self.transport.write(head.encode() + body)
                self.transport.close()

    def _look(self) -> None:
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        is_sending = cycle is not None and cycle.more_body and not self.flow.read_paused
        is_awaited = not unsent and (cycle is None or cycle.response_complete or is_sending)
        is_stalled = is_awaited and self._awaited is cycle and self._received < _LEAST_BYTES
        self._deaf_looks = self._deaf_looks + 1 if 0 < self._unsent == unsent else 0
        if is_stalled or self._deaf_looks >= _LOOKS_AT_A_DEAF_READER:
            self.transport.abort()
            return
        self._awaited, self._received, self._unsent = is_awaited and cycle, 0, unsent
        self._timer = self.loop.call_later(_LOOK_SECONDS, self._look)
