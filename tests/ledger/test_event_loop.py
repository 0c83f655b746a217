"""An event loop commits by itself only when it need not wait."""

import asyncio
import sqlite3
import threading
from contextlib import closing, contextmanager

import pytest

from medledger.ledger import sequencer
from medledger.ledger.proofs.receipt import check_receipt
from medledger.service.decisions import DecisionBatch
from tests.support.ledgers import ADMIN, a_submission


@pytest.fixture(autouse=True)
def _any_disk_is_brisk(monkeypatch):
    monkeypatch.setattr(sequencer, "_BRISK_SECONDS", 3600)


async def decide(ledger, key, count=1):
    """The answer, and the thread that committed it."""
    batch = DecisionBatch(ledger.service.memory, [a_submission()] * count, key)
    threads = []

    def work(writer):
        threads.append(threading.current_thread())
        return batch(writer)

    answer = await ledger.service.record_async(ADMIN, work, count, ())
    return answer, threads[0]


def test_the_small_requests_of_one_round_share_a_commit(ledger):
    async def five():
        return await asyncio.gather(*(decide(ledger, str(key)) for key in range(5)))

    ledger.decide()
    answers, threads = zip(*asyncio.run(five()), strict=True)
    sizes = {check_receipt(one["receipt"], ledger.service.key)[1].size for one in answers}
    if ledger.service.database.is_sqlite:
        assert (sizes, set(threads)) == ({ledger.size}, {threading.current_thread()})
    else:
        assert max(sizes) == ledger.size
        assert threading.current_thread() not in threads


def test_a_large_request_keeps_off_the_loop(lite):
    lite.decide()
    assert asyncio.run(decide(lite, "large", 1100))[1] is not threading.current_thread()


@contextmanager
def another_ledger_process(ledger):
    with closing(ledger.another_process()) as other, other.service.database.write():
        yield


@contextmanager
def another_program(ledger):
    with closing(sqlite3.connect(ledger.service.database.url.database)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        yield


@pytest.mark.parametrize("holder", [another_ledger_process, another_program])
def test_the_loop_runs_on_while_someone_else_has_the_lock(lite, holder):
    async def meanwhile():
        with holder(lite):
            waiting = asyncio.create_task(decide(lite, "late"))
            await asyncio.sleep(0.1)
            assert not waiting.done()
        return await waiting

    lite.decide()
    size = lite.size
    answer, thread = asyncio.run(meanwhile())
    assert (answer["seq"], lite.size) == (size, size + 1)
    assert thread is not threading.current_thread()


def test_a_long_check_goes_on_while_a_commit_waits_for_the_lock_and_pauses_while_it_works(ledger):
    is_working, may_end = threading.Event(), threading.Event()

    def work(_):
        is_working.set()
        may_end.wait(60)

    def check():
        return asyncio.create_task(ledger.service.prepare(lambda pause: pause()))

    async def meanwhile():
        with other.service.database.write():
            committed = asyncio.create_task(asyncio.to_thread(ledger.service.run, ADMIN, work))
            await asyncio.sleep(0.1)
            await asyncio.wait_for(check(), 10)
            assert not is_working.is_set()
        await asyncio.to_thread(is_working.wait, 60)
        _, paused = await asyncio.wait([check()], timeout=0.1)
        may_end.set()
        await asyncio.gather(committed, *paused)
        return len(paused)

    with closing(ledger.another_process()) as other:
        assert asyncio.run(meanwhile()) == 1
