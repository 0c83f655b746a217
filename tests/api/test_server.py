"""Real server processes, on the real clock."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import Random

import httpx
import pytest

from medledger.audit.held import Held
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import rebuild
from medledger.service.authorities import choose
from tests.support.ledgers import Ledger, a_submission
from tests.support.postgres import Cluster
from tests.support.server import Server, wait_until


@pytest.fixture
def live(tmp_path, database):
    with closing(Ledger.create(tmp_path / "data", Clock(), database=database)) as ledger:
        yield ledger


class Hosts:
    """Clients that append without pause, and retry whatever was not acknowledged."""

    def __init__(self, servers, token):
        self.receipts, self._numbers, self._stop = {}, itertools.count(), threading.Event()
        self._pool = ThreadPoolExecutor(len(servers))
        self._running = [self._pool.submit(self._append, server, token) for server in servers]

    def _append(self, server, token):
        with server.client(token) as client:
            while not self._stop.is_set():
                key = str(next(self._numbers))
                body, deadline = [a_submission()] * (1 + int(key) % 3), time.monotonic() + 90
                while key not in self.receipts and time.monotonic() < deadline:
                    try:
                        answer = client.post(
                            "/v1/decisions", json=body, headers={"Idempotency-Key": key}
                        )
                    except httpx.TransportError:
                        answer = None
                    if answer is None or answer.status_code == 503:
                        time.sleep(0.05)
                    else:
                        self.receipts[key] = answer.raise_for_status().json()["receipt"]

    def wait_for_more(self, count):
        goal = len(self.receipts) + count
        wait_until(lambda: len(self.receipts) >= goal or any(f.done() for f in self._running))

    def close(self):
        self._stop.set()
        for running in self._running:
            running.result()


def assert_nothing_lost(ledger, hosts):
    firsts = [e for e in ledger.events("decision.recorded") if "retry" in e.payload]
    assert sorted(e.payload["retry"]["key"] for e in firsts) == sorted(hosts.receipts)
    assert len(ledger.events("decision.recorded")) == sum(1 + int(k) % 3 for k in hosts.receipts)
    signed = set()
    with ledger.service.read() as store:
        for receipt in hosts.receipts.values():
            entry, _ = check_receipt(receipt, ledger.service.key)
            assert store.entry(entry.seq) == entry
            signed.add(receipt["proof"].split("\n\n", 1)[1])
    ledger.anchor()
    assert ledger.audit(since=[Held("kept", note) for note in signed])["verdict"] == "verified"
    assert rebuild.check(ledger.service.database)["equal"]


def test_kill_9_during_concurrent_appends_loses_nothing_acknowledged(live):
    token, rng = live.token("host"), Random(9)
    with Server(live.folder.path) as server, closing(Hosts([server] * 8, token)) as hosts:
        for _ in range(6):
            hosts.wait_for_more(rng.randrange(20, 200))
            server.kill()
            server.__enter__()
        hosts.wait_for_more(20)
    assert_nothing_lost(live, hosts)


def test_four_processes_appending_at_once_make_one_chain(live):
    token = live.token("host")
    with ExitStack() as stack:
        servers = [stack.enter_context(Server(live.folder.path)) for _ in range(4)]
        with closing(Hosts(servers * 2, token)) as hosts, servers[0].client(token) as reader:
            hosts.wait_for_more(50)
            while len(hosts.receipts) < 800:  # proofs read meanwhile must hold too
                seq = check_receipt([*hosts.receipts.values()][-1], live.service.key)[0].seq
                check_receipt(reader.get(f"/v1/entries/{seq}").json()["receipt"], live.service.key)
    assert_nothing_lost(live, hosts)


def test_appends_resume_after_postgresql_crashes(tmp_path):
    with Cluster() as cluster:
        with closing(Ledger.create(tmp_path / "data", Clock(), database=cluster.url())) as ledger:
            token = ledger.token("host")
        with Server(ledger.folder.path) as server, closing(Hosts([server] * 4, token)) as hosts:
            hosts.wait_for_more(100)
            cluster.control("restart")
            hosts.wait_for_more(100)
        with closing(ledger.another_process()) as ledger:
            assert_nothing_lost(ledger, hosts)


def test_the_scheduler_of_two_workers_expires_once_and_anchors_at_openssl(tmp_path, database, tsa):
    plan = {"database": database, "authorities": choose([tsa.url], [tsa.root])}
    settings = {"MEDLEDGER_EXPIRY__INTERVAL": "0.2s", "MEDLEDGER_ANCHORING__URGENT": "1s"}
    with closing(Ledger.create(tmp_path / "data", Clock(), **plan)) as ledger:
        with Server(ledger.folder.path, "--workers", "2", **settings) as server:
            ledger.issue(days=1 / 86_400)
            (expired,) = wait_until(lambda: ledger.events("passport.expired"))
            wait_until(lambda: ledger.events("anchor.recorded")[-1:] > [expired])
            ledger.decide()
        assert ledger.events("passport.expired") == [expired]
        report = ledger.audit()
    assert (report["verdict"], report["anchors"]["self_issued"]) == ("verified", 0)
    assert report["anchors"]["entries_not_yet_timestamped"] == 0  # it anchored as it stopped
    assert "self-issued" not in server.log.read_text()


def test_serve_makes_a_ledger_in_an_empty_folder_and_says_how_to_add_an_authority(tmp_path):
    with Server(tmp_path / "new") as server, server.client() as client:
        health = client.get("/healthz").json()
    assert (health["status"], health["authorities"][0]["self_issued"]) == ("ok", True)
    assert "medledger authority add digicert" in server.log.read_text()
