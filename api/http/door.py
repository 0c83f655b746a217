"""What every request to a server passes first: the limits, the metrics and the log."""

import asyncio
import logging
from collections.abc import Hashable
from contextlib import suppress
from itertools import chain
from time import monotonic
from typing import NamedTuple

import orjson
from starlette.requests import cookie_parser
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from medledger.api.console.signin import COOKIE
from medledger.api.http import shares
from medledger.api.http.appends import DECISIONS, RUNS
from medledger.api.http.metrics import Instruments
from medledger.api.http.responses import as_problem
from medledger.api.http.shares import Share
from medledger.schemas.addresses import is_loopback
from medledger.schemas.limits import MAX_HEAD_BYTES
from medledger.schemas.refusals import ForbiddenError, HeadTooLargeError, RefusalError
from medledger.service.callers import Caller
from medledger.service.settings import Settings

_log = logging.getLogger(__name__)

_PROBES = ("/livez", "/readyz")
_APPENDS = (DECISIONS, RUNS)
_SWEEP_SECONDS = 10
_MOST_PASSES = 4096
HEAD_TOO_LARGE = f"an address and its headers may hold {MAX_HEAD_BYTES:,} bytes at most"


class Pass(NamedTuple):
    """What a sender's last request was found to be, for the lane."""

    sender: Hashable
    caller: Caller
    share: Share
    client: str | None


class Door:
    def __init__(self, app: ASGIApp, settings: Settings, instruments: Instruments) -> None:
        self._app, self._settings, self._instruments = app, settings, instruments
        self._shares: dict[bytes | str, Share] = {}
        self.passes: dict[Hashable, Pass] = {}
        self._swept = monotonic()
        self._logged: dict[tuple[int, str], float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await self._app(scope, receive, send)
            return
        started, passage = monotonic(), _Passage(scope, receive, send)
        client = (scope["client"] or [None])[0]
        try:
            try:
                passage.enter(share := self._admit(scope, started))
            except RefusalError as refusal:
                await as_problem(refusal)(scope, receive, passage.send)
                return
            if scope["method"] != "POST":
                await passage.take_turn()
            await self._app(scope, passage.receive, passage.send)
            if "sender" in scope and passage.status < 300:
                self._grant(Pass(scope["sender"], scope["caller"], share, client))
        finally:
            passage.leave()
            # The route's pattern, since a path or a query can hold anything.
            path, seconds = scope["path"], monotonic() - started
            route = path if path in _APPENDS else getattr(scope.get("route"), "path", "")
            self.note(scope["method"], route, client, passage.status, seconds, passage.last_sent)

    def note(
        self, method: str, route: str, client: str | None, status: int, seconds: float, body: bytes
    ) -> None:
        """Count an answer, and log it if it is of interest."""
        is_append = status < 300 and method == "POST" and route in _APPENDS
        self._instruments.count(status, route if is_append else None, seconds)
        logs_all = self._settings.server.log_requests
        if logs_all or (status >= 400 and monotonic() - self._logged.get((status, route), -1) >= 1):
            self._logged[status, route] = monotonic()
            about = {"method": method, "route": route, "status": status}
            about |= {"ms": round(seconds * 1000, 1), "client": client}
            if status >= 500:  # only these details are sure to quote nothing that was sent
                with suppress(ValueError, KeyError, TypeError):
                    about["cause"] = orjson.loads(body)["detail"]
            _log.log(logging.WARNING if status >= 500 else logging.INFO, "request", extra=about)

    def _grant(self, granted: Pass) -> None:
        if len(self.passes) >= _MOST_PASSES:
            self.passes.clear()
        self.passes[granted.sender] = granted

    def _admit(self, scope: Scope, now: float) -> Share:
        headers = dict(scope["headers"])
        size = sum(map(len, chain.from_iterable(scope["headers"]))) + len(scope["query_string"])
        if size + len(scope["path"]) > MAX_HEAD_BYTES:
            raise HeadTooLargeError(HEAD_TOO_LARGE)
        client = (scope["client"] or [""])[0]
        secret = b"".join(headers.get(b"authorization", b"").split()[1:]) or _session(headers)
        # A POST without either is the sign-in form, which holds a token.
        if (
            scope["scheme"] == "http"
            and client != "127.0.0.1"
            and (secret or scope["method"] == "POST")
        ):
            self._require_private(client)
        if now - self._swept > _SWEEP_SECONDS:
            busy = self._shares.items()
            self._shares = {key: one for key, one in busy if one.open or one.is_recent(now)}
            self.passes = {k: one for k, one in self.passes.items() if one.share.is_recent(now)}
            self._swept = now
        if (share := self._shares.get(secret or client)) is None:
            share = self._shares[secret or client] = Share(self._settings.server.rate_limit, now)
        share.admit(now)
        return share

    def _require_private(self, client: str) -> None:
        if not (self._settings.allow_plain_http or is_loopback(client)):
            raise ForbiddenError(
                "beyond this machine a token needs HTTPS. If one was sent, have it replaced"
            )


class _Passage:
    """One request. It takes its turn only when its body is whole, so a slow sender holds none."""

    __slots__ = (
        *("_held", "_receive", "_scope", "_send", "_share", "_turn", "_weight"),
        *("last_sent", "status"),
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._share: Share | None = None
        self._turn: asyncio.Future[None] | None = None
        self._held = self._weight = self.status = 0
        self.last_sent = b""

    def enter(self, share: Share) -> None:
        self._share = share
        share.open += 1

    async def take_turn(self) -> None:
        if self._share and not (self._weight or self.status):
            is_light = self._scope["path"] == DECISIONS and self._held
            least = shares.DECISION if is_light else shares.ORDINARY
            self._weight = min(max(self._held, least), shares.LARGEST)
            if turn := self._share.take(self._weight):
                self._turn = turn
                await turn

    async def receive(self) -> Message:
        message = await self._receive()
        if self._share and message["type"] == "http.request":
            self._share.hold(size := len(message.get("body", b"")))
            self._held += size
            if not message.get("more_body"):
                await self.take_turn()
        return message

    async def send(self, message: Message) -> None:
        if not self.status:  # a stream holds no turn, since it may never end
            self.status = message["status"]
            self._end_turn()
        self.last_sent = message.get("body", b"")
        await self._send(message)

    def leave(self) -> None:
        self.status = self.status or 500
        if self._share:
            self._end_turn()
            self._share.open -= 1
            self._share.held -= self._held

    def _end_turn(self) -> None:
        if self._share and self._weight:
            self._share.give_back(self._weight, self._turn)
            self._weight = 0


def _session(headers: dict[bytes, bytes]) -> bytes:
    return cookie_parser(headers.get(b"cookie", b"").decode("latin-1")).get(COOKIE, "").encode()
