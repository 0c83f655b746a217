"""A primary and a standby that the tests stop, hold back and promote by hand."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

import pytest
from sqlalchemy import text

from medledger.ledger import postgres
from medledger.ledger.clock import Clock
from medledger.schemas.refusals import HaltedError, UnavailableError
from medledger.service import reading, recovery
from medledger.service.doctor import examine
from tests.support.ledgers import ADMIN, Ledger, a_submission
from tests.support.postgres import Cluster
from tests.support.server import MEDLEDGER, Server, wait_until

WAITING = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


@pytest.fixture
def pair():
    with Cluster() as primary, Cluster(standby_of=primary) as standby:
        primary.both = (
            f"postgresql://postgres@127.0.0.1:{standby.port},127.0.0.1:{primary.port}/postgres"
        )
        yield primary, standby


def catch_up(primary, standby):
    ((position,),) = primary.execute("SELECT pg_current_wal_lsn()")
    wait_until(lambda: standby.execute(f"SELECT pg_last_wal_replay_lsn() >= '{position}'")[0][0])


def eventually(act):
    """As a client would, which is told to try again."""
    outcome = []

    def attempt():
        try:
            outcome.append(act())
        except HaltedError:
            raise
        except UnavailableError:
            pass
        return outcome

    return wait_until(attempt)[0]


def is_on_standby(ledger):
    with ledger.service.view() as view:
        assert view.size == ledger.size
        return view.connection.scalar(text("SELECT pg_is_in_recovery()"))


@pytest.mark.parametrize("upset", ["timeout", "cancel", "terminate", "restart"])
def test_no_receipt_or_checkpoint_leaves_before_the_standby_has_its_commit(
    pair, tmp_path, monkeypatch, upset
):
    primary, standby = pair
    primary.set("synchronous_standby_names", "*")
    primary.set("synchronous_commit", "local")  # which the ledger must overrule
    primary.set("client_min_messages", "error")  # which would hide the warning
    with (
        closing(Ledger.create(tmp_path / "data", database=primary.both)) as ledger,
        closing(ledger.another_machine("other")) as other,
    ):
        body, seq, auditor = a_submission(), ledger.size + 1, ledger.token("auditor")
        standby.control("stop")
        monkeypatch.setattr(postgres, "_COMMIT_WAIT", 0.3 if upset == "timeout" else 60)
        with ThreadPoolExecutor() as pool:
            first = pool.submit(ledger.decide, body, "key")
            if upset != "timeout":
                wait_until(lambda: primary.execute(f"SELECT 1 {WAITING}"))
            if upset == "restart":
                primary.control("restart")
            elif upset != "timeout":
                primary.execute(f"SELECT pg_{upset}_backend(pid) {WAITING}")
        assert isinstance(first.exception(), UnavailableError)
        wait_until(lambda: primary.execute("SELECT count(*) FROM decisions") == [(1,)])

        monkeypatch.setattr(postgres, "_COMMIT_WAIT", 0.2)
        for replica in ledger, other:
            for _ in range(2):  # the first may only find its connection broken
                with pytest.raises(UnavailableError) as refusal:
                    replica.decide(body, "key")
            assert "synchronous standby" in str(refusal.value)
            paths = [
                "/checkpoint",
                f"/v1/entries/{seq}",
                "/v1/consistency?from=1",
                "/v1/receipts?since=2020-01-01",
            ]
            assert {replica.http(auditor).get(path).status_code for path in paths} == {503}
            for leak in (
                replica.anchor,
                partial(reading.bundle_file, replica.service, "tile/0/000.p/1"),
            ):
                with pytest.raises(UnavailableError):
                    leak()

        standby.control("start")
        again = eventually(lambda: other.decide(body, "key"))
        assert (again["seq"], again["new"]) == (seq, False)
        primary.control("stop")
        standby.execute("SELECT pg_promote()")
        assert eventually(lambda: ledger.decide(body, "key"))["receipt"] == again["receipt"]


def test_a_failover_that_loses_commits_halts_every_replica_until_a_recovery(pair, tmp_path):
    primary, standby = pair
    with closing(Ledger.create(tmp_path / "data", Clock(), database=primary.both)) as ledger:
        token = ledger.token("host")
        assert "no commit waits for a standby" in str(examine(ledger.service))
        with closing(ledger.another_machine("unaware")) as unaware:
            unaware.decide()
            with Server(ledger.copy_folder("signer")) as signer, signer.client(token) as client:
                catch_up(primary, standby)
                standby.control("stop")
                headers = {"Idempotency-Key": "lost"}
                assert client.post("/v1/decisions", json=a_submission(), headers=headers).is_success
                primary.control("stop")
                standby.control("start")
                standby.execute("SELECT pg_promote()")
                with pytest.raises(HaltedError, match="a failover lost commits"):
                    eventually(unaware.decide)
                assert not signer.is_ready()
                assert client.get("/healthz").json()["status"] == "halted"
        with closing(ledger.another_machine("late")) as late:
            with pytest.raises(HaltedError):
                late.decide()
            recovered = recovery.recover(late.service, ADMIN, None, "a failover", None)
            assert recovered["highest"] > recovered["surviving"]
            assert eventually(late.decide)["new"]


def test_a_process_that_starts_just_after_a_failover_lets_the_others_object_first(pair, tmp_path):
    primary, standby = pair
    with closing(Ledger.create(tmp_path / "data", database=primary.both)) as ledger:
        catch_up(primary, standby)
        primary.control("stop")
        standby.execute("SELECT pg_promote()")
        ledger.restart()
        with pytest.raises(UnavailableError, match="just failed over"):
            ledger.decide()
        assert eventually(ledger.decide)["new"]
        ledger.restart()
        assert ledger.decide()["new"]


def test_a_checkpoint_that_a_replica_only_served_is_remembered_too(pair, tmp_path):
    primary, standby = pair
    with (
        closing(Ledger.create(tmp_path / "data", database=primary.both)) as ledger,
        closing(ledger.another_machine("reader")) as reader,
    ):
        catch_up(primary, standby)
        standby.control("stop")
        ledger.decide()
        assert reader.http().get("/checkpoint").text == ledger.checkpoint
        primary.control("stop")
        standby.control("start")
        standby.execute("SELECT pg_promote()")
        reader.restart()
        with pytest.raises(HaltedError):
            reader.decide()


def test_reads_go_to_a_standby_only_while_it_has_all_that_the_primary_has(
    pair, tmp_path, monkeypatch
):
    primary, standby = pair
    monkeypatch.setenv("MEDLEDGER_STANDBY_DATABASE", primary.both)
    with closing(Ledger.create(tmp_path / "data", database=primary.both)) as ledger:
        board = ledger.http(ledger.token("board"))
        sha256 = ledger.issue()["sha256"]
        wait_until(lambda: is_on_standby(ledger))
        assert board.get(f"/v1/passports/{sha256}").json()["status"] == "active"

        standby.execute("SELECT pg_wal_replay_pause()")
        wait_until(
            lambda: standby.execute("SELECT pg_get_wal_replay_pause_state()") == [("paused",)]
        )
        ledger.govern("revoked", sha256)
        assert board.get(f"/v1/passports/{sha256}").json()["status"] == "revoked"
        assert not is_on_standby(ledger)
        assert board.get("/healthz").json()["status"] == "ok"
        assert ledger.decide()["new"]

        standby.execute("SELECT pg_wal_replay_resume()")
        wait_until(lambda: is_on_standby(ledger))
        assert ledger.audit()["steps"][0]["outcome"] == "verified"
        standby.control("stop")
        assert board.get(f"/v1/passports/{sha256}").json()["status"] == "revoked"
        assert "the primary takes all reads" in str(examine(ledger.service))
        standby.control("start")
        wait_until(lambda: is_on_standby(ledger))


def test_a_standby_that_is_passed_off_as_the_primary_halts_nothing(pair, tmp_path, monkeypatch):
    primary, standby = pair
    with closing(Ledger.create(tmp_path / "data", database=primary.url())) as ledger:
        catch_up(primary, standby)
        standby.execute("SELECT pg_wal_replay_pause()")
        ledger.decide()
        monkeypatch.setenv("MEDLEDGER_DATABASE", f"{standby.url()}?target_session_attrs=any")
        with pytest.raises(UnavailableError, match="only the primary will do"):
            ledger.another_process()
        assert ledger.decide()["new"]


@pytest.mark.parametrize("setting", ["fsync", "full_page_writes", "unlogged"])
def test_it_refuses_to_start_or_to_go_on_where_commits_would_not_be_durable(tmp_path, setting):
    with (
        Cluster() as cluster,
        closing(Ledger.create(tmp_path / "data", Clock(), database=cluster.url())) as ledger,
    ):
        if setting == "unlogged":
            cluster.execute("ALTER TABLE payloads SET UNLOGGED")
        else:
            cluster.set(setting, "off")
            with pytest.raises(UnavailableError, match=setting):
                ledger.decide()
        with pytest.raises(AssertionError, match=setting), Server(ledger.folder.path):
            pass
        looked = subprocess.run(
            [MEDLEDGER, "doctor", "--data", ledger.folder.path], capture_output=True
        )
        assert (looked.returncode, setting in looked.stdout.decode()) == (1, True)
        assert ledger.audit()["steps"][0]["outcome"] == "verified"
