import os
import subprocess
import sys

import pytest

from medledger.ledger.cores import on_every_core
from medledger.schemas.refusals import RefusedError

pytestmark = pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="one core needs no workers")

SLEEPER = """
import os, time
from medledger.ledger.cores import on_every_core
def job(_):
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(60)
list(on_every_core(job, range(2)))
"""


def test_outcomes_come_in_the_order_of_their_tasks():
    assert list(on_every_core(abs, range(-200, 0))) == list(range(200, 0, -1))


def test_a_workers_refusal_reaches_its_parent_whole():
    def refuse(_):
        raise RefusedError({"status": 401, "detail": "the token is revoked"})

    with pytest.raises(RefusedError, match="the token is revoked") as raised:
        list(on_every_core(refuse, range(2)))
    assert raised.value.problem()["status"] == 401


def test_a_killed_worker_is_reported():
    with pytest.raises(ChildProcessError, match="killed"):
        list(on_every_core(os._exit, range(2)))


def test_workers_end_when_their_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", SLEEPER], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline().strip().isdigit()
        parent.kill()
        assert len(parent.communicate(timeout=20)[0].split()) <= 1  # the pipe ends when they do
