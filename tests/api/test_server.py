"""Real server processes, on the real clock."""

import tempfile
from contextlib import ExitStack, closing
from random import Random

from medledger.api.http.counters import counters_folder
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.receipt import check_receipt
from medledger.service.authorities import choose
from tests.support.ledgers import Ledger
from tests.support.load import Hosts, assert_nothing_lost
from tests.support.postgres import Cluster
from tests.support.server import Server, wait_until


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


def test_a_server_removes_the_metrics_of_a_killed_one_and_spares_those_in_use(
    tmp_path, monkeypatch
):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    with Server(tmp_path / "data", TMPDIR=str(temporary)) as server:
        (its_own,) = temporary.iterdir()
        with counters_folder():
            assert its_own.exists()
        server.kill()
    assert list(temporary.iterdir()) == [its_own]
    with counters_folder() as new:
        assert list(map(str, temporary.iterdir())) == [new]
