"""Clients under load, and the proof that they lost nothing."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx

from medledger.audit.held import Held
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import rebuild
from tests.support.ledgers import a_submission
from tests.support.server import wait_until


def append(client, key, body=None, **changes):
    headers = {"Idempotency-Key": str(key)}
    return client.post("/v1/decisions", json=body or a_submission(**changes), headers=headers)


class Hosts:
    """Clients that append without pause. Each retries at the next server, if it is `roaming`.

    Any answer but a receipt, a 503 or a broken connection fails the test.
    """

    def __init__(self, servers, token, *, roaming=False):
        self.receipts, self._numbers, self._stop = {}, itertools.count(), threading.Event()
        self.last_sent_and_answered = {}
        self._pool = ThreadPoolExecutor(len(servers))
        rounds = [servers[at:] + servers[:at] for at in range(len(servers))]
        self._running = [
            self._pool.submit(self._append, each if roaming else each[:1], token) for each in rounds
        ]

    def _append(self, servers, token):
        turns = itertools.cycle(servers)
        with servers[0].client(token) as client:
            while not self._stop.is_set():
                key = str(next(self._numbers))
                body, deadline = [a_submission()] * (1 + int(key) % 3), time.monotonic() + 90
                while key not in self.receipts and time.monotonic() < deadline:
                    self._try(client, next(turns), key, body)

    def _try(self, client, server, key, body):
        sent, headers = time.monotonic(), {"Idempotency-Key": key}
        try:
            answer = client.post(f"{server.url}/v1/decisions", json=body, headers=headers)
        except httpx.TransportError:
            answer = None
        if answer is None or answer.status_code == 503:
            time.sleep(0.05)
        else:
            assert answer.is_success, answer.text
            self.receipts[key] = answer.json()["receipt"]
            self.last_sent_and_answered[server] = sent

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
    unsigned = [e for e in ledger.events("decision.recorded") if "position" not in e.payload]
    assert len(unsigned) == sum(1 + int(k) % 3 for k in hosts.receipts)
    signed = set()
    with ledger.service.read() as store:
        for receipt in hosts.receipts.values():
            entry, _ = check_receipt(receipt, ledger.service.key)
            assert store.entry(entry.seq) == entry
            signed.add(receipt["proof"].split("\n\n", 1)[1])
    ledger.anchor()
    assert ledger.audit(since=[Held("kept", note) for note in signed])["verdict"] == "verified"
    assert rebuild.check(ledger.service.database)["equal"]
