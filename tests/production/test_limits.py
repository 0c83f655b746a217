"""Input past each limit, slow clients and floods, against real servers."""

import io
import itertools
import json
import resource
import select
import socket
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from medledger.api.http import shares
from medledger.schemas.limits import MAX_BATCH, MAX_BODY_BYTES, MAX_HEAD_BYTES
from medledger.schemas.refusals import TooManyError
from tests.support.hosts import Host
from tests.support.ledgers import a_record, a_submission
from tests.support.load import append
from tests.support.needs import lacking
from tests.support.server import Server, wait_until

MIB = 2**20


def head(token, path="/v1/decisions", **fields):
    fields = {"Authorization": f"Bearer {token}", "Idempotency-Key": "k"} | fields
    lines = "".join(f"{name.replace('_', '-')}: {value}\r\n" for name, value in fields.items())
    return f"POST {path} HTTP/1.1\r\n{lines}\r\n".encode()


def connect(server):
    return socket.create_connection(("127.0.0.1", server.port), timeout=60)


def without_end(server, start, piece):
    """The status of a request that goes on until it is answered."""
    with connect(server) as connection:
        connection.sendall(start)
        with suppress(ConnectionError):
            while not select.select([connection], [], [], 0.002)[0]:
                connection.sendall(piece)
        return int(connection.recv(12).split()[1])


def cap(server, mebibytes, seconds):
    """From what it uses now. Past either, the kernel fails or kills it."""
    if not hasattr(resource, "prlimit"):
        lacking("Linux, to cap another process")
    pid = server.process.pid
    status = dict(line.split(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    used = sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))
    memory = int(status["VmData"].split()[0]) * 1024 + mebibytes * MIB
    resource.prlimit(pid, resource.RLIMIT_DATA, (memory, memory))
    resource.prlimit(pid, resource.RLIMIT_CPU, (used // 100 + seconds,) * 2)


def test_input_past_each_limit_is_refused_under_a_cap_on_memory_and_time(real):
    token, one = real.token("admin"), a_submission()
    host = Host(real)
    for _ in range(MAX_BATCH + 1):
        host.log({})
    chunked, chunk = {"Transfer_Encoding": "chunked"}, b"10000\r\n%s\r\n"
    with zipfile.ZipFile(bomb := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("result.json", bytes(300 * MIB))
    with zipfile.ZipFile(swarm := io.BytesIO(), "w") as archive:
        for number in range(200_000):
            archive.writestr(str(number), b"")
    with Server(real.folder.path) as server, server.client(token) as client:
        wait_until(lambda: real.events("anchor.recorded"))
        append(client, "warm", one | {"envelope": 1})
        size = real.size
        cap(server, mebibytes=250, seconds=20)

        def post(path, body):
            content = body if isinstance(body, bytes) else json.dumps(body)
            return client.post(path, content=content, headers={"Idempotency-Key": "k"}).status_code

        answers = {
            "a declared body": without_end(server, head(token, Content_Length=2**40), b" "),
            "a body": without_end(server, head(token, **chunked), chunk % (b" " * 65536)),
            "a run": without_end(
                server, head(token, "/v1/hosts/runs", **chunked), chunk % bytes(65536)
            ),
            "a file": without_end(
                server, head(token, "/v1/files", **chunked), chunk % bytes(65536)
            ),
            "a form": without_end(
                server, head("", "/console/sign-in", **chunked), chunk % bytes(65536)
            ),
            "a zip that swells": post("/v1/files", bomb.getvalue()),
            "a zip of countless files": post("/v1/files", swarm.getvalue()),
            "decisions": post("/v1/decisions", [{}] * (MAX_BATCH + 1)),
            "a record": post("/v1/evaluations", a_record() | {"training_recipe": {"x": "x" * MIB}}),
            "an envelope": post(
                "/v1/decisions", one | {"envelope": {"model_id": "m", "x": "x" * MIB}}
            ),
            "nesting": without_end(server, head(token, **chunked), chunk % (b"[" * 65536)),
            "records of an import": post("/v1/imports", [{"document": 0}] * (MAX_BATCH + 1)),
            "lines of a run": client.post(
                "/v1/hosts/runs", content=host.run().encode(), headers=host.http.headers
            ).status_code,
            "a name": post("/v1/tokens", {"name": "x" * 257, "role": "host"}),
            "a key": append(client, "x" * 257).status_code,
            "a page": client.get("/v1/entries?limit=1001").status_code,
            "headers": client.get("/checkpoint", headers={"X": "x" * MAX_HEAD_BYTES}).status_code,
            "endless headers": without_end(server, b"GET / HTTP/1.1\r\n", b"X: x\r\n" * 1000),
        }
        assert list(answers.values()) == [413] * 10 + [422] * 6 + [431] * 2, answers
        for _ in range(40):  # more than the cap in all, if what is refused stays in memory
            assert post("/v1/evaluations", b'["%s"' % (b"x" * (MAX_BODY_BYTES - 9))) == 400
        assert real.size == size
        assert append(client, "sound").status_code == 201


def test_slow_clients_starve_nobody_and_are_cut_off(real):
    token = real.token("host")
    starts = [
        b"",
        b"POST /v1/deci",
        head(token, Content_Length=MIB) + b"[",
        head("", Content_Length=9),
    ]
    with Server(real.folder.path) as server, ExitStack() as stack, server.client(token) as client:
        slow = [stack.enter_context(connect(server)) for _ in range(400)]
        for at, connection in enumerate(slow):
            connection.sendall(starts[at % len(starts)])
        assert append(client, "same token").status_code == 201
        assert client.get("/v1/decisions").status_code == 200
        assert not select.select(slow[::4], [], [], 0)[0]  # so they were still there

        def drip():
            for connection in list(slow):
                try:
                    if select.select([connection], [], [], 0)[0] and not connection.recv(4096):
                        raise ConnectionError
                    connection.sendall(b"x" if connection in dripping else b"")
                except ConnectionError:
                    slow.remove(connection)
            return not slow

        dripping = {*slow[1::4], *slow[2::4]}
        wait_until(drip)
        assert append(client, "afterwards").status_code == 201


def test_one_flooding_host_keeps_another_waiting_for_few_of_its_requests(real):
    flooder, other = real.token("host", "flooder"), real.token("host", "other")
    body, stop, floods = json.dumps([a_submission()] * 400), threading.Event(), 40

    def flood(number):
        with server.client(flooder) as client:
            for turn in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                headers = {"Idempotency-Key": f"{number} {turn}"}
                assert (
                    client.post("/v1/decisions", content=body, headers=headers).status_code == 201
                )

    with Server(real.folder.path) as server, ThreadPoolExecutor(floods) as pool:
        running, waited = pool.map(flood, range(floods)), []
        try:
            wait_until(lambda: real.size > 3 * 400)
            with server.client(other) as client:
                for key in "abc":
                    before = real.size
                    waited.append(
                        (append(client, key, [a_submission()] * 100).json()["seq"] - before) // 400
                    )
        finally:
            stop.set()
        list(running)
    assert max(waited) < floods / 2  # in one line with the flood, it would wait for all of them


def test_each_token_has_a_rate_limit_of_its_own(real):
    eager, other = real.token("host", "eager"), real.token("host", "other")
    with Server(real.folder.path, MEDLEDGER_SERVER__RATE_LIMIT="3") as server:
        client = server.client(eager)
        answers = [append(client, str(key)) for key in range(40)]
        refused = [answer for answer in answers if answer.status_code != 201]
        assert {(a.status_code, a.headers["Retry-After"]) for a in refused} == {(429, "1")}
        respelled = {"Authorization": f"bEARER   {eager}"}
        assert 429 in {client.get("/v1/whoami", headers=respelled).status_code for _ in range(3)}
        assert append(server.client(other), "key").status_code == 201
        assert len(real.events("decision.recorded")) == len(answers) - len(refused) + 1
        time.sleep(1)
        assert append(client, "later").status_code == 201


def test_a_token_can_hold_only_so_much_open():
    share = shares.Share(rate=10, now=0)
    share.hold(shares.MOST_HELD)
    with pytest.raises(TooManyError, match="MiB"):
        share.hold(1)
    share.open = shares.MOST_OPEN
    with pytest.raises(TooManyError, match="requests open"):
        share.admit(now=1)
