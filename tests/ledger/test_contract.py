"""What the log promises, on every database alike."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from random import Random

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import exc, text

from medledger.anchors.attempts import ATTEMPTS
from medledger.ledger import tables
from medledger.ledger.events import Drafts
from medledger.ledger.proofs.receipt import check_receipt
from medledger.ledger.store import Store
from medledger.projections import rebuild, totals
from medledger.projections.tables import PROJECTIONS
from medledger.schemas.canonical import canonical_json
from medledger.schemas.refusals import (
    ConflictError,
    DamagedError,
    HaltedError,
    InvalidError,
    UnavailableError,
)
from medledger.service.core import Service
from medledger.service.tables import CONTACTS
from medledger.service.writer import Recorded
from tests.support.ledgers import ADMIN, a_record, a_submission
from tests.support.server import wait_until


@contextmanager
def queued_together(ledger, jobs):
    """Holds the sequencer until every job waits, so that they share one turn."""
    inside, release = threading.Event(), threading.Event()
    with ThreadPoolExecutor(len(jobs) + 1) as pool:
        pool.submit(ledger.service.run, ADMIN, lambda _: inside.set() or release.wait())
        inside.wait()
        futures = []
        try:
            for job in jobs:
                futures.append(pool.submit(job))
                wait_until(lambda: ledger.service._sequencer._waiting.qsize() == len(futures))
            yield futures
        finally:
            release.set()


@contextmanager
def unguarded(ledger):
    """As a superuser, without the triggers that only PostgreSQL has."""
    with ledger.service.database.write() as connection:
        if connection.dialect.name == "postgresql":
            connection.execute(text("SET LOCAL session_replication_role = replica"))
        yield connection


def test_the_migrations_make_the_tables_that_the_code_uses(ledger):
    with ledger.service.database.read() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, [tables.LOG, PROJECTIONS, ATTEMPTS, CONTACTS]) == []


def test_a_newer_database_is_refused(ledger):
    with ledger.service.database.write() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ConflictError, match="upgrade medledger"):
        Service.open(ledger.folder)


def test_commits_are_durable_even_if_the_server_says_otherwise(ledger):
    with ledger.service.database.write() as connection:
        if connection.dialect.name == "sqlite":
            assert connection.scalar(text("PRAGMA synchronous")) == 2
            assert connection.scalar(text("PRAGMA journal_mode")) == "wal"
            return
        name = ledger.service.database.url.database
        connection.execute(text(f"ALTER DATABASE {name} SET synchronous_commit = off"))
    ledger.restart()
    with ledger.service.database.write() as connection:
        assert connection.scalar(text("SHOW synchronous_commit")) == "on"


def test_every_entry_proves_across_tiles_and_restarts(ledger):
    early = [ledger.decide(count)["receipt"] for count in (1, 3, 250, 1, 300)]
    ledger.restart()
    ledger.decide(17)
    with ledger.service.read() as store:
        later = [store.receipt(seq) for seq in range(0, store.size, 7)]
    for receipt in early + later:
        check_receipt(receipt, ledger.service.key)
    assert [event.seq for event in ledger.events()] == list(range(ledger.size))


def test_bytes_come_back_exactly(ledger):
    odd = {"text": "nul\0 é 😀 \u2028 %s ?", "numbers": [2**64 - 1, -(2**63), 1e-7, 0.1, 3.0]}
    record = a_record(model="nul\0😀'; --") | {"training_recipe": odd}
    recorded = ledger.evaluate(record)
    envelope = '{ "model_id": "é",\r\n "x": 0.00001 }'
    seq = ledger.decide(a_submission(policy="p\0%") | {"envelope": envelope})["seq"]
    with ledger.service.read() as store:
        assert store.receipt(recorded["seq"])["payload_line"] == recorded["receipt"]["payload_line"]
        assert canonical_json(store.payload(recorded["seq"])["record"]) == canonical_json(record)
        assert store.envelope(seq) == envelope.encode()
    assert rebuild.check(ledger.service.database)["equal"]


@pytest.mark.parametrize("table", ["entries", "payloads", "envelopes", "tree_nodes"])
def test_history_cannot_be_updated_deleted_or_replaced(ledger, table):
    ledger.decide(40)
    column = "hash" if table == "tree_nodes" else "lines"
    is_sqlite = ledger.service.database.url.get_backend_name() == "sqlite"
    replace = f"INSERT OR REPLACE INTO {table} SELECT * FROM {table}"
    for statement in (
        f"UPDATE {table} SET {column} = {column}",
        f"DELETE FROM {table}",
        replace if is_sqlite else f"TRUNCATE {table}",
    ):
        with (
            pytest.raises(exc.IntegrityError, match="append-only"),
            ledger.service.database.write() as connection,
        ):
            connection.execute(text(statement))


def test_one_payload_can_be_erased_and_every_proof_still_holds(ledger):
    seq = ledger.decide(5)["seq"] + 2
    with unguarded(ledger) as connection:
        store = Store(connection)
        before = store.lines(tables.payloads, range(store.size))
        store.erase(tables.payloads, range(seq, seq + 1))
        store.erase(tables.envelopes, range(seq, seq + 1))
    with ledger.service.read() as store:
        assert store.lines(tables.payloads, range(store.size)) == [
            *before[:seq],
            b"-",
            *before[seq + 1 :],
        ]
        assert store.envelope(seq) == b"-" != store.envelope(seq + 1)
        assert check_receipt(store.receipt(seq), ledger.service.key)[0].seq == seq
    (problem,) = ledger.audit()["problems"]
    assert (problem["first_seq"], problem["detail"]) == (
        seq,
        "the payload was erased with no event to say so",
    )


def test_a_retry_returns_the_original_entry_after_growth_and_a_restart(ledger):
    body = [a_submission(), a_submission()]
    first = ledger.decide(body, "key")
    ledger.decide(30)
    ledger.restart()
    size, again = ledger.size, ledger.decide(body, "key")
    assert (again["seq"], again["count"], again["new"]) == (first["seq"], 2, False)
    for member in "entry", "payload_line":
        assert again["receipt"][member] == first["receipt"][member]
    check_receipt(again["receipt"], ledger.service.key)
    for other in body[:1], body[::-1], [body[0], body[1] | {"signature_valid": False}]:
        with pytest.raises(ConflictError, match="Idempotency-Key"):
            ledger.decide(other, "key")
    assert ledger.size == size


def test_retry_keys_belong_to_an_actor_and_outlive_its_token(ledger):
    body, north = a_submission(), ledger.caller("host", "north")
    first = ledger.decide(body, "key", north)
    assert ledger.decide(body, "key", ledger.caller("host", "south"))["new"]
    assert ledger.decide(body, "key", ledger.caller("host", "north"))["seq"] == first["seq"]


def test_retries_at_once_from_two_processes_make_one_entry(ledger):
    body, host = a_submission(), ledger.caller("host")
    with closing(ledger.another_process()) as other, ThreadPoolExecutor(16) as pool:
        answers = list(pool.map(lambda one: one.decide(body, "key", host), [ledger, other] * 16))
    assert sum(answer["new"] for answer in answers) == 1
    assert len({answer["seq"] for answer in answers}) == 1


def test_retry_keys_are_found_in_every_process_as_they_move_into_the_index(ledger, monkeypatch):
    monkeypatch.setattr(totals, "BLOCK_SIZE", 16)
    rng, host, firsts = Random(4), ledger.caller("host"), {}
    body = a_submission()
    with closing(ledger.another_process()) as other:
        for _ in range(250):
            key, one = rng.randrange(90), rng.choice([ledger, ledger, other])
            if rng.random() < 0.1:
                one.token("board")
            answer = one.decide([body] * (1 + key % 3), str(key), host)
            assert answer["new"] == (key not in firsts)
            assert answer["seq"] == firsts.setdefault(key, answer["seq"])
    assert rebuild.check(ledger.service.database)["equal"]


def test_waiting_requests_share_one_commit_and_a_refused_one_fails_alone(ledger):
    ledger.decide(key="taken")
    jobs = [ledger.decide, lambda: ledger.decide(key="taken"), ledger.decide, ledger.decide]
    with queued_together(ledger, jobs) as futures:
        pass
    assert isinstance(futures.pop(1).exception(), ConflictError)
    heads = {check_receipt(f.result()["receipt"], ledger.service.key)[1] for f in futures}
    assert [head.size for head in heads] == [ledger.size]


@pytest.mark.parametrize("error", [RuntimeError("a bug"), InvalidError("too late")])
def test_a_request_that_breaks_half_way_leaves_nothing_and_spoils_no_other(ledger, error):
    def breaks(writer):
        writer.append(Drafts("issuer.registered", [{"name": "half", "public_key_b64": "k"}]))
        raise error

    ledger.decide()
    size = ledger.size
    with queued_together(
        ledger, [ledger.decide, lambda: ledger.do(breaks), ledger.decide]
    ) as futures:
        pass
    assert futures[1].exception() is error
    assert [futures[0].result()["seq"], futures[2].result()["seq"]] == [size, size + 1]
    assert ledger.size == size + 2
    assert rebuild.check(ledger.service.database)["equal"]


@pytest.mark.parametrize("stored", [True, False], ids=["stored but reported lost", "lost"])
def test_a_commit_that_fails_gives_no_receipt_and_its_retry_is_exact(ledger, monkeypatch, stored):
    ledger.decide()
    body, size, write = (
        a_submission(policy="never seen"),
        ledger.size,
        ledger.service.database.write,
    )

    @contextmanager
    def cut_off(**how):
        with write(**how) as connection:
            yield connection
            if not stored:
                raise UnavailableError("cut off")
        raise UnavailableError("cut off")

    with monkeypatch.context() as patch:
        patch.setattr(ledger.service.database, "write", cut_off)
        with pytest.raises(UnavailableError):
            ledger.decide(body, "key")
    again = ledger.decide(body, "key")
    assert (again["seq"], again["new"], ledger.size) == (size, not stored, size + 1)
    assert rebuild.check(ledger.service.database)["equal"]


def test_a_full_queue_answers_503_with_retry_after(lite):
    http = lite.http(lite.token("host"))
    lite.service._sequencer._queue_limit = 5

    def post():
        return http.post("/v1/decisions", json=a_submission(), headers={"Idempotency-Key": "k"})

    with queued_together(lite, [lambda: lite.decide(1)] * 5):
        full = post()
    assert (full.status_code, full.headers["Retry-After"]) == (503, "1")
    assert post().status_code == 201


def test_nothing_is_signed_on_top_of_a_head_that_the_key_did_not_sign(ledger):
    ledger.decide(3)
    forged = ledger.checkpoint.replace(f"\n{ledger.size}\n", f"\n{ledger.size - 1}\n")
    with unguarded(ledger) as connection:
        connection.execute(tables.head.update().values(checkpoint=forged))
    with pytest.raises(HaltedError):
        ledger.do(lambda _: Recorded(0))
    ledger.folder.last_checkpoint.unlink()
    ledger.restart()
    with pytest.raises(DamagedError, match="did not sign it"):
        ledger.do(lambda _: Recorded(0))
