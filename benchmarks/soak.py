"""`make soak`: a server under mixed load for 20 minutes. It exits 1 if its memory grows."""

import argparse
import itertools
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import orjson

from benchmarks import workload
from medledger.ledger.clock import Clock
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster
from tests.support.server import Server

# The first quarter is left out, while caches fill.
_GROWTH_ALLOWED = 1.05
_READS = ("/", "/metrics", "/healthz", "/checkpoint", "/v1/decisions?order=newest", "/v1/passports")


def resident_mb(pid: int) -> float:
    return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid)])) / 1024


def clients(server: Server, host: str, admin: str) -> list[tuple[Callable[[], int], float]]:
    """Each with its pause. Keys, decisions and strangers' tokens never repeat."""
    rng, keys, runs = Random(1), itertools.count(), workload.runs(1)
    own, reader = server.client(host), server.client(admin)

    def single(envelopes: Iterator[dict]) -> Callable[[], int]:
        def post() -> int:
            envelope = next(envelopes)
            body = orjson.dumps(workload.MODEL.decided(envelope) | {"envelope": envelope})
            headers = {"Idempotency-Key": str(next(keys))}
            return own.post("/v1/decisions", content=body, headers=headers).status_code

        return post

    def stranger() -> int:
        headers = {"Authorization": f"Bearer {next(keys)}", "Connection": "close"}
        return own.get("/v1/decisions", headers=headers).status_code

    return [
        *[(single(workload.MODEL.envelopes(100 + number)), 0.02) for number in range(4)],
        (lambda: own.post("/v1/hosts/runs", content=next(runs)).status_code, 0.5),
        (lambda: reader.get(rng.choice(_READS)).status_code, 0.2),
        (lambda: reader.get(f"/v1/entries/{rng.randrange(5)}").status_code, 0.1),
        (lambda: own.post("/v1/policies", content=b"[" + bytes(2**20)).status_code, 1),
        (stranger, 0.1),
    ]


def soak(server: Server, ledger: Ledger, minutes: float) -> bool:
    workload.publish(ledger, host := ledger.token("host", workload.HOST))
    stop, answers, samples = threading.Event(), Counter[int](), []

    def repeat(ask: Callable[[], int], pause: float) -> None:
        while not stop.wait(pause):
            answers.update([ask()])

    each = clients(server, host, ledger.token("admin"))
    with ThreadPoolExecutor(len(each)) as pool:
        running = [pool.submit(repeat, *one) for one in each]
        for _ in range(120):
            time.sleep(minutes / 2)
            samples.append(resident_mb(server.process.pid))
        stop.set()
    for one in running:
        one.result()
    quarters = [median(samples[at : at + 30]) for at in range(0, 120, 30)]
    print(f"{ledger.size:,} entries; answers by status: {dict(sorted(answers.items()))}")
    print(f"Resident MB in each quarter: {', '.join(f'{one:.0f}' for one in quarters)}")
    return quarters[-1] <= _GROWTH_ALLOWED * quarters[1] and max(answers) < 500


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--sqlite", action="store_true")
    options = parser.parse_args()
    with ExitStack() as stack:
        plan = {} if options.sqlite else {"database": stack.enter_context(Cluster()).url()}
        data = Path(stack.enter_context(TemporaryDirectory()), "data")
        ledger = stack.enter_context(closing(Ledger.create(data, Clock(), **plan)))
        is_flat = soak(stack.enter_context(Server(data)), ledger, options.minutes)
    sys.exit(0 if is_flat else "Memory grew, or a request failed.")


if __name__ == "__main__":
    main()
