"""Three replicas and a Patroni pair, each a real process, under load."""

import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from random import Random

from medledger import runtime
from medledger.ledger.clock import Clock
from medledger.service.demo.samples import POLICY
from tests.support.ledgers import ISSUER, Ledger, a_passport
from tests.support.load import Hosts, assert_nothing_lost
from tests.support.patroni import Pair
from tests.support.postgres import as_role, make_roles
from tests.support.server import Server, wait_until


def decide_until(stop, ledger, server, token, passport):
    link = runtime.Ledger(server.url, key=ledger.folder.verifier_key, token=token)
    terms = {"ledger": link, "status_max_age": "1m", "issuer_keys": [ISSUER["public_key_b64"]]}
    folder = ledger.folder.path.with_name(f"host-{server.port}")
    gate, rng = (
        runtime.Gate(passport, POLICY, log_dir=folder, share_envelopes=True, **terms),
        Random(1),
    )
    told = []
    while not stop.wait(0.02):
        told.append(gate.decide({"model_id": "m", "confidence": rng.random()})["envelope_hash"])
    assert gate.close(timeout=90)
    return told


def test_killing_replicas_and_the_primary_loses_nothing_and_writes_resume_in_30_seconds(
    tmp_path, record_property
):
    rng, stop = Random(3), threading.Event()
    with ExitStack() as stack:
        pair = stack.enter_context(Pair())
        make_roles(pair.primary.url)
        url, owner = (as_role(role, *pair.ports) for role in ("medledger", "medledger_owner"))
        ledger = Ledger.create(tmp_path / "data", Clock(), database=url, owner=owner)
        stack.enter_context(closing(ledger))
        ledger.issue(passport := a_passport(issued=Clock().now()))
        token, gates_token = ledger.token("host"), ledger.token("host", "ward")
        servers = [
            stack.enter_context(Server(ledger.copy_folder(name), MEDLEDGER_STANDBY_DATABASE=url))
            for name in ("one", "two", "three")
        ]
        with (
            ThreadPoolExecutor() as pool,
            closing(Hosts(servers * 2, token, roaming=True)) as hosts,
        ):
            gate = pool.submit(decide_until, stop, ledger, servers[0], gates_token, passport)
            try:
                for server in rng.sample(servers, 3):
                    hosts.wait_for_more(rng.randrange(50, 150))
                    server.kill()
                    server.__enter__()
                hosts.wait_for_more(100)
                (old := pair.primary).kill()
                killed, answered = time.monotonic(), hosts.last_sent_and_answered
                wait_until(lambda: all(answered[server] > killed for server in servers))
                resumed = time.monotonic() - killed
                old.start()
                servers[1].kill()
                servers[1].__enter__()
                pair.await_standby()
                hosts.wait_for_more(100)
            finally:
                stop.set()
        assert pair.primary is not old
        ledger.restart()
        assert_nothing_lost(ledger, hosts)
        shipped = [e.payload for e in ledger.events("decision.recorded") if "position" in e.payload]
        assert Counter(one["decision"]["envelope_hash"] for one in shipped) == Counter(
            gate.result()
        )
        assert not ledger.events("host.forked")
        assert all(server.is_ready() for server in servers)
    record_property("seconds until every replica wrote again", round(resumed, 1))
    print(f"{len(hosts.receipts)} receipts, {len(shipped)} shipped; resumed after {resumed:.1f} s")
    assert resumed < 30
