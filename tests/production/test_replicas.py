"""Replicas that share nothing but their database."""

import shutil
import signal
import threading
from contextlib import ExitStack, closing

import pytest

from medledger.ledger.clock import Clock
from medledger.ledger.keys import KeyFile
from medledger.schemas.refusals import ConflictError
from medledger.service import handover, jobs, replicas
from medledger.service.authorities import choose
from medledger.service.doctor import require_fit
from medledger.service.folder import Folder
from medledger.service.health import health
from medledger.service.scrub import scrub
from medledger.standards.instants import MINUTE
from tests.support.ledgers import ADMIN, Ledger
from tests.support.load import Hosts, append, assert_nothing_lost
from tests.support.patroni import pgbouncer
from tests.support.postgres import as_role
from tests.support.server import Server, wait_until


def test_jobs_act_once_and_outlive_the_replica_that_was_running_them(tmp_path, cluster, tsa):
    plan = {"database": cluster.new_database(), "authorities": choose([tsa.url], [tsa.root])}
    quick = {"MEDLEDGER_EXPIRY__INTERVAL": "0.2s", "MEDLEDGER_ANCHORING__URGENT": "1s"}
    answer, release = tsa.behave, threading.Event()
    tsa.behave = lambda *_: release.wait(60)
    with closing(Ledger.create(tmp_path / "data", Clock(), **plan)) as ledger, ExitStack() as stack:
        first = stack.enter_context(Server(ledger.copy_folder("first"), **quick))
        wait_until(lambda: tsa.requests)
        first.kill()  # with its claim on the authority, and its request open
        release.set()
        tsa.behave = answer
        for name in "second", "third":
            stack.enter_context(Server(ledger.copy_folder(name), **quick))
        ledger.issue(days=1 / 86_400)
        (expired,) = wait_until(lambda: ledger.events("passport.expired"))
        wait_until(lambda: ledger.events("anchor.recorded")[-1:] > [expired])
        stack.close()
        assert ledger.events("passport.expired") == [expired]
        stamped = [event.payload["checkpoint"] for event in ledger.events("anchor.recorded")]
        assert len(set(stamped)) == len(stamped) == len(tsa.requests) - 1
        assert ledger.audit()["verdict"] == "verified"


def test_one_replica_scrubs_in_each_interval_and_any_goes_on_from_there(tmp_path, cluster):
    with (
        closing(Ledger.create(tmp_path / "data", database=cluster.new_database())) as one,
        closing(one.another_machine("other")) as other,
    ):
        one.decide(600)
        for first, second in (one, other), (other, one):
            claims = [jobs.claim(each.service, "scrub", MINUTE) for each in (first, second, first)]
            assert claims == [True, False, False]
            assert health(second.service)["last_scrub_utc"] is None
            scrub(first.service, 2)
            one.clock.sleep(MINUTE)
        assert health(one.service)["last_scrub_utc"] is not None


def test_a_revoked_token_and_its_session_end_on_every_replica_at_once(shared):
    host, board, admin = (shared.token(role) for role in ("host", "board", "admin"))
    with Server(shared.copy_folder("one")) as one, Server(shared.copy_folder("two")) as two:
        browser = one.client()
        browser.post("/console/sign-in", data={"token": board}, headers={"Origin": one.url})
        assert browser.get(f"{two.url}/").status_code == 200
        assert append(two.client(host), "before").status_code == 201
        for name in "host", "board":
            one.client(admin).post(
                "/v1/tokens/revoke", json={"name_or_id": name}
            ).raise_for_status()
        assert append(two.client(host), "after").status_code == 401
        assert two.client(host).get("/v1/decisions").status_code == 401
        assert browser.get(f"{two.url}/").status_code == 303


def test_a_key_is_rotated_only_once_every_replica_holds_it(shared):
    token, folder, old = shared.token("host"), Folder(shared.copy_folder("far")), shared.service.key
    with Server(folder.path) as far:
        for _ in range(2):
            with pytest.raises(ConflictError, match=f"Copy that file to .*{folder.path}"):
                handover.rotate(shared.service, ADMIN)
        assert len(KeyFile(shared.folder.key).signers) == 2
        assert append(far.client(token), "before").status_code == 201
        shutil.copy(shared.folder.key, folder.key)
        new = handover.rotate(shared.service, ADMIN)["verifier_key"]
        assert append(far.client(token), "after").status_code == 201
        wait_until(lambda: [str(one.verifier) for one in KeyFile(folder.key).signers] == [new])
        with pytest.raises(
            ConflictError, match=f"stop `medledger serve` first, at .*{folder.path}"
        ):
            replicas.require_stopped(shared.service)
    replicas.require_stopped(shared.service)
    assert shared.audit(key=old)["verdict"] == "verified"


def test_a_replica_that_freezes_with_the_write_lock_holds_up_no_other(shared, cluster):
    holder = "SELECT 1 FROM pg_locks JOIN pg_stat_activity USING (pid)"
    holder += " WHERE locktype = 'advisory' AND granted AND state = 'idle in transaction'"
    token = shared.token("host")
    with (
        Server(shared.copy_folder("frozen")) as frozen,
        closing(Hosts([frozen] * 4, token)) as hosts,
    ):

        def freeze_in_a_turn():
            frozen.process.send_signal(signal.SIGCONT)
            hosts.wait_for_more(3)
            frozen.process.send_signal(signal.SIGSTOP)
            return cluster.execute("SELECT pg_sleep(0.1)") and cluster.execute(holder)

        try:
            wait_until(freeze_in_a_turn)
            assert shared.token("board")
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        hosts.wait_for_more(20)
    assert_nothing_lost(shared, hosts)


def test_replicas_make_one_chain_through_pgbouncer_in_transaction_mode(tmp_path, with_roles):
    owner = as_role("medledger_owner", with_roles.port)
    with pgbouncer(with_roles.port) as port, ExitStack() as stack:
        ledger = Ledger.create(
            tmp_path / "data", Clock(), database=as_role("medledger", port), owner=owner
        )
        stack.enter_context(closing(ledger))
        servers = [stack.enter_context(Server(ledger.copy_folder(name))) for name in "ab"]
        with closing(Hosts(servers * 3, ledger.token("host"))) as hosts:
            hosts.wait_for_more(300)
        assert_nothing_lost(ledger, hosts)
        assert not any('"status":5' in server.log.read_text() for server in servers)


def test_a_running_program_stops_at_a_database_that_a_newer_one_has_migrated(live):
    with Server(live.folder.path) as server, server.client(live.token("host")) as client:
        with live.service.database.write() as connection:
            connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
        for answer in append(client, "key"), client.get("/v1/decisions"):
            assert (answer.status_code, "upgrade medledger" in answer.text) == (503, True)
        wait_until(lambda: not server.is_ready())
        assert client.get("/livez").is_success
    with pytest.raises(AssertionError, match="upgrade medledger"), Server(live.folder.path):
        pass


def test_a_replica_whose_clock_is_far_from_the_databases_does_not_start(shared):
    require_fit(shared.service)
    shared.service.clock.now = lambda: Clock().now() + 60 * MINUTE
    with pytest.raises(ConflictError, match="clock and the database's are"):
        require_fit(shared.service)
