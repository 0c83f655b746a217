"""A request that skips the HTTP parser must get no answer that it would not have got from it."""

import asyncio
import itertools
import socket
import threading
import time
from contextlib import closing, contextmanager
from http.client import HTTPResponse

import orjson
import pytest
import uvicorn

from medledger.api.http.app import create_app
from medledger.api.http.door import Door
from medledger.api.http.lane import Lane
from medledger.api.http.metrics import Instruments
from medledger.api.http.shortcuts import with_shortcuts
from medledger.ledger.proofs.receipt import check_receipt
from medledger.service import access
from medledger.service.intake import Intake
from tests.support.ledgers import a_submission
from tests.support.server import wait_until

BODY = orjson.dumps(a_submission())
_keys = itertools.count()


class Served(Intake):
    """uvicorn in a thread, so that a test can count what took the lane."""

    def __init__(self, ledger):
        super().__init__(ledger.service)
        self.ledger, self.taken = ledger, 0
        self.grant = ledger.do(access.grant_token({"name": "ward", "role": "host"}))
        app = create_app(ledger.service)
        self.door = Door(with_shortcuts(app), ledger.service.settings, Instruments())
        options = {"port": 0, "http": Lane, "ws": "none", "log_config": None}
        self.server = uvicorn.Server(uvicorn.Config(self._app, interface="asgi3", **options))
        self.thread = threading.Thread(target=self.server.run)

    async def _app(self, scope, receive, send):
        if scope["type"] == "lifespan":
            scope["state"].update(door=self.door, intake=self)
        await self.door(scope, receive, send)

    def submit(self, post):
        self.taken += 1
        super().submit(post)

    def request(self, body=BODY, *more, key=None):
        lines = ["POST /v1/decisions HTTP/1.1", "Host: ledger", *more]
        lines += [f"Authorization: Bearer {self.grant['token']}", f"Content-Length: {len(body)}"]
        lines += [f"Idempotency-Key: {next(_keys) if key is None else key}", "", ""]
        return "\r\n".join(lines).encode() + body

    @contextmanager
    def connect(self):
        with socket.create_connection(self.server.servers[0].sockets[0].getsockname(), 30) as one:
            one.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            yield Client(one)

    def ask(self, data):
        """Its status, headers and body, and whether it took the lane."""
        before = self.taken
        with self.connect() as client:
            return *client.ask(data), self.taken > before

    def earn(self, *more):
        assert self.ask(self.request(BODY, *more))[0] == 201
        self.settle()

    def settle(self):
        """A pass is granted just after its answer has left."""
        loop = self.server.servers[0].get_loop()
        asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop).result()


class Client:
    def __init__(self, connection):
        self.send = connection.sendall
        self.makefile = lambda _: connection.makefile("rb", buffering=0)  # reads no further

    def ask(self, data):
        self.send(data)
        return self.read()

    def read(self):
        with closing(HTTPResponse(self)) as answer:
            answer.begin()
            headers = {name: value for name, value in answer.getheaders() if name != "date"}
            return answer.status, headers, b"".join(iter(lambda: answer.read(65536), b""))


@pytest.fixture
def served(lite, monkeypatch):
    monkeypatch.setattr("medledger.api.http.shares._RECENT_SECONDS", 3600)
    made = Served(lite)
    made.thread.start()
    try:
        wait_until(lambda: made.server.started)
        made.earn()
        yield made
    finally:
        made.server.should_exit = True
        made.thread.join()


def test_a_head_that_was_recorded_once_takes_the_lane_and_gets_the_same_answer(served):
    long_way = served.ask(served.request(BODY, "traceparent: 00-1", "Accept: */*"))
    served.settle()
    status, headers, body, took = served.ask(
        served.request(BODY, "traceparent: 00-2", "Accept: */*")
    )
    assert (status, list(headers), took, long_way[3]) == (201, list(long_way[1]), True, False)
    answer = orjson.loads(body)
    assert list(answer) == list(orjson.loads(long_way[2]))
    assert check_receipt(answer["receipt"], served.ledger.service.key)[0].seq == answer["seq"]


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"a":1,"a":2}', b"[" * 70 + b"]" * 70, b"\xff"])
def test_a_refusal_is_the_same_either_way(served, body):
    *refusal, took = served.ask(served.request(body))
    assert (*refusal, False) == served.ask(served.request(body, "Accept: */*"))
    assert (refusal[0] in (400, 422), took) == (True, body.count(b"[") < 70)


def test_a_request_may_be_cut_anywhere(served):
    size, end = served.ledger.size, served.request().index(b"\r\n\r\n")
    cuts = [*range(1, end, 17), *range(end - 2, end + 7), -200, -1]
    with served.connect() as client:
        for cut in cuts:
            client.send((data := served.request())[:cut])
            time.sleep(0.01)
            assert client.ask(data[cut:])[0] == 201
    assert (served.ledger.size, served.taken >= 5) == (size + len(cuts), True)


def test_a_body_that_is_slow_to_come_is_not_taken_for_idleness(served):
    data = served.request()
    with served.connect() as client:
        client.ask(served.request())
        client.send(data[:-9])
        (lane,) = wait_until(
            lambda: [o for o in served.server.server_state.connections.copy() if o._unfinished]
        )
        lane._awaited = lane.cycle  # it was idle when last looked at
        lane._received = 0
        lane.loop.call_soon_threadsafe(lane._look)
        served.settle()
        assert client.ask(data[-9:])[0] == 201


def test_answers_keep_the_order_of_pipelined_requests(served):
    with served.connect() as client:
        with served.ledger.service.database.write():  # so that the first is still under way
            client.send(served.request())
            wait_until(lambda: served.taken)
            client.send(served.request(b"{"))
            time.sleep(0.05)
            client.send(served.request() + b"GET /livez HTTP/1.1\r\n\r\n")
        assert [client.read()[0] for _ in range(4)] == [201, 400, 201, 200]
        assert (client.ask(served.request())[0], served.taken) == (201, 2)


def test_a_body_that_looks_like_a_request_is_only_a_body(served):
    inner, size = served.request(), served.ledger.size
    for path in b"/v1/decisions", b"/nowhere":  # the second is answered before its body comes
        with served.connect() as client:
            outer = served.request(inner, "Accept: */*").replace(b"/v1/decisions", path, 1)
            client.send(outer.removesuffix(inner))
            time.sleep(0.05)
            assert client.ask(inner)[0] in (400, 404)
            assert client.ask(b"GET /livez HTTP/1.1\r\n\r\n")[0] == 200
    assert (served.ledger.size, served.taken) == (size, 0)


@pytest.mark.parametrize(
    "change",
    [
        (b"Host: ledger", b"Host: ledger\r\nContent-Length: 5"),
        (b"Host: ledger", b"Host: ledger\r\nTransfer-Encoding: chunked"),
        (b"Content-Length: ", b"Content-Length: +"),
        (b"Idempotency-Key: ", b"Idempotency-Key: a\nContent-Length:"),
        (b"Idempotency-Key: ", b"Idempotency-Key: \0"),
        (b"Idempotency-Key: ", b"X-Request-Id: "),
        (b"Bearer ", b"Bearer x"),
    ],
)
def test_a_head_that_differs_in_anything_else_goes_to_the_parser(served, change):
    status, _, _, took = served.ask(served.request().replace(*change))
    assert (status in (400, 401, 422), took) == (True, False)


@pytest.mark.parametrize(
    "header", ["Connection: close", "Expect: 100-continue", "Idempotency-Key:2"]
)
def test_a_head_that_is_not_plain_earns_no_pass(served, header):
    served.earn(header)
    assert served.ask(served.request(BODY, header))[::3] == (201, False)


def test_a_pass_does_not_carry_a_token_in_the_clear_from_another_machine(served):
    forwarded = "X-Forwarded-For: 192.0.2.7"
    served.earn(forwarded, "X-Forwarded-Proto: https")
    for proto, due in ("https", (201, True)), ("http", (403, False)), ("http", (403, False)):
        assert (
            served.ask(served.request(BODY, forwarded, f"X-Forwarded-Proto: {proto}"))[::3] == due
        )


def test_a_pass_does_not_outlast_its_token(served):
    served.ledger.do(access.revoke_tokens({"name_or_id": "ward"}))
    size = served.ledger.size
    answers = [served.ask(served.request()) for _ in range(2)]
    assert [one[::3] for one in answers] == [(401, True), (401, False)]
    assert (answers[0][:3], served.ledger.size) == (answers[1][:3], size)


def test_the_lane_draws_on_the_tokens_rate_and_gives_back_what_it_held(served):
    (share,) = {one.share for one in served.door.passes.values()}
    with served.connect() as client:  # it leaves before its answer
        client.send(served.request())
    wait_until(lambda: served.taken and not share.open)
    share._rate = 1
    assert [served.ask(served.request())[::3] for _ in range(2)] == [(201, True), (429, False)]
    served.settle()
    assert (share.open, share._load) == (0, 0)


def test_a_server_that_stops_finishes_what_has_begun(served):
    data = served.request()
    with served.connect() as waiting, served.connect() as sending:
        with served.ledger.service.database.write():
            waiting.send(served.request())
            sending.send(data[:-9])
            wait_until(lambda: served.taken)
            served.server.should_exit = True
            wait_until(lambda: not served.server.servers[0].is_serving())
            time.sleep(0.05)
        for status, headers, _ in waiting.read(), sending.ask(data[-9:]):
            assert (status, headers["connection"]) == (201, "close")
