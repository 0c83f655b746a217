"""What every request to a server passes first: the limits, the metrics and the log."""

import asyncio
import logging
from contextlib import suppress
from itertools import chain
from time import monotonic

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
from medledger.service.settings import Settings

_log = logging.getLogger(__name__)

_PROBES = ("/livez", "/readyz")
_APPENDS = (DECISIONS, RUNS)
_SWEEP_SECONDS = 10
HEAD_TOO_LARGE = f"an address and its headers may hold {MAX_HEAD_BYTES:,} bytes at most"


class Door:
    def __init__(self, app: ASGIApp, settings: Settings, instruments: Instruments) -> None:
        self._app, self._settings, self._instruments = app, settings, instruments
        self._shares: dict[bytes | str, Share] = {}
        self._swept = monotonic()
        self._logged: dict[tuple[int, str], float] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PROBES:
            await self._app(scope, receive, send)
            return
        started, passage = monotonic(), _Passage(scope, receive, send)
        try:
            try:
                passage.enter(self._admit(scope, started))
            except RefusalError as refusal:
                await as_problem(refusal)(scope, receive, passage.send)
                return
            if scope["method"] != "POST":
                await passage.take_turn()
            await self._app(scope, passage.receive, passage.send)
        finally:
            passage.leave()
            self._note(scope, passage, monotonic() - started)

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
            self._shares = {key: one for key, one in busy if one.open or now - one.last_seen < 1}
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

    def _note(self, scope: Scope, passage: "_Passage", seconds: float) -> None:
        status, path = passage.status, scope["path"]
        self._instruments.count(status)
        if status < 300 and path in _APPENDS and scope["method"] == "POST":
            self._instruments.time_append(path, seconds)
        logs_all = self._settings.server.log_requests
        if status < 400 and not logs_all:
            return
        # The route's pattern, since a path or a query can hold anything.
        route = path if path in _APPENDS else getattr(scope.get("route"), "path", "")
        if logs_all or monotonic() - self._logged.get((status, route), -1) >= 1:
            self._logged[status, route] = monotonic()
            about = {"method": scope["method"], "route": route, "status": status}
            about |= {"ms": round(seconds * 1000, 1), "client": (scope["client"] or [None])[0]}
            level = logging.WARNING if status >= 500 else logging.INFO
            _log.log(level, "request", extra=about | {"cause": passage.cause})


class _Passage:
    """One request. It takes its turn only when its body is whole, so a slow sender holds none."""

    __slots__ = (
        *("_held", "_receive", "_scope", "_send", "_share", "_turn", "_weight"),
        *("cause", "status"),
    )

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope, self._receive, self._send = scope, receive, send
        self._share: Share | None = None
        self._turn: asyncio.Future[None] | None = None
        self._held = self._weight = self.status = 0
        self.cause: str | None = None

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
        elif self.status >= 500:  # only these details are sure to quote nothing that was sent
            with suppress(ValueError, KeyError, TypeError):
                self.cause = orjson.loads(message["body"])["detail"]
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
