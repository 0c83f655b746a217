"""`make bench`: medledger beside its peers, in one run. Only ratios within a run mean anything."""

import argparse
import itertools
import subprocess
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import audit, host, peers, scoring, workload
from benchmarks.load import Load, drive, request
from medledger.ledger.clock import Clock
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster
from tests.support.server import MEDLEDGER, Server

# Clients, and decisions in each request.
SHAPES = [(1, 1), (64, 1), (512, 1), (2, 1000)]

# Enough that two workers each get some.
HOSTS = 8
# Runs of each chain that are not timed: a new worker reads its first ones the long way.
_WARMING = 2

_keys = itertools.count()


def posts(path: str, token: str, pool: list[bytes], batch: int) -> Iterator[bytes]:
    headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "%d"}
    head = request("POST", path, headers).replace(b"Length: 0", b"Length: %d")
    for start in range(0, len(pool), batch):
        body = pool[start] if batch == 1 else b"[%s]" % b",".join(pool[start : start + batch])
        yield head % (next(_keys), len(body)) + body


def appends(port: int, path: str, token: str, pool: list[bytes], seconds: float) -> list[Load]:
    drive(port, posts(path, token, pool, 1), 8, 1)  # warms it up
    loads = [drive(port, posts(path, token, pool, n), clients, seconds) for clients, n in SHAPES]
    return [
        load._replace(per_second=load.per_second * batch)
        for load, (_, batch) in zip(loads, SHAPES, strict=True)
    ]


def ship(
    ports: list[int], tokens: list[str], chains: list[list[bytes]], lines: int = workload.RUN_LINES
) -> float:
    """Decisions a second until the last chain is whole. They take ports and tokens in turn."""

    def one(runs: list[bytes], port: int, token: str) -> None:
        with closing(HTTPConnection("127.0.0.1", port)) as connection:  # which connects again
            for run in runs:
                connection.request(
                    "POST", "/v1/hosts/runs", run, {"Authorization": f"Bearer {token}"}
                )
                answer = connection.getresponse()
                said = answer.read()
                assert answer.status == 201, said

    with ThreadPoolExecutor(HOSTS) as pool:
        for part in slice(_WARMING), slice(_WARMING, None):
            start, some = time.perf_counter(), [runs[part] for runs in chains]
            list(pool.map(one, some, itertools.cycle(ports), itertools.cycle(tokens)))
    return sum(map(len, some)) * lines / (time.perf_counter() - start)


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([MEDLEDGER, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def size_of(server: Server) -> int:
    return int(server.client().get("/checkpoint").text.split("\n")[1])


def ours(
    folder: Path, database: str, pool: list[bytes], runs: list[list[bytes]], seconds: float
) -> dict[str, float]:
    with closing(Ledger.create(folder / "data", Clock(), database=database)) as ledger:
        token, data = ledger.token("host", workload.HOST), ledger.folder
        auditor = ledger.token("auditor")
        workload.publish(ledger, token)
    with Server(data.path) as server:
        loads = appends(server.port, "/v1/decisions", token, pool, seconds)
        shipped = ship([server.port], [token], runs[:HOSTS])
        size = size_of(server)
        rng, bearer = Random(2), {"Authorization": f"Bearer {auditor}"}
        paths = (f"/v1/entries/{rng.randrange(size)}" for _ in range(2000))
        proofs = drive(server.port, (request("GET", path, bearer) for path in paths), 1, seconds)
    with Server(data.path, "--workers", "2") as server:
        time.sleep(3)  # for the second worker to start
        shipped_by_two = ship([server.port], [token], runs[HOSTS:])
        by_two = [
            drive(server.port, posts("/v1/decisions", token, pool, 1), clients, span).per_second
            for clients, span in [(8, 1), (64, seconds), (512, seconds)]  # the first warms them up
        ]
    return {
        **_by_shape([load.per_second for load in loads]),
        "Signed runs of 1,000": shipped,
        "2 workers: one a request, 64 at once": by_two[1],
        "2 workers: one a request, 512 at once": by_two[2],
        "2 workers: signed runs of 1,000": shipped_by_two,
        "p99 at 64 clients, ms": loads[1].p99_ms,
        "Entry with its proof, p50, ms": proofs.p50_ms,
    }


def one_pass(
    cluster: Cluster, pool: list[bytes], runs: list[list[bytes]], seconds: float
) -> dict[str, dict[str, float]]:
    results = {}
    for name, url in ("SQLite", "sqlite:///ledger.db"), ("PostgreSQL", cluster.new_database()):
        with TemporaryDirectory() as folder:
            results[f"medledger, {name}"] = ours(Path(folder), url, pool, runs, seconds)
    for style in "threaded", "inline":
        with TemporaryDirectory() as folder, peers.eventsourcing(Path(folder)) as port:
            loads = appends(port, f"/{style}", "unread", pool, seconds)
        figures = _by_shape([load.per_second for load in loads])
        results[f"eventsourcing, {style}"] = figures | {"p99 at 64 clients, ms": loads[1].p99_ms}
    trigger = peers.Trigger(cluster, pool[0])
    figures = _by_shape([trigger.appends(clients, batch, seconds) for clients, batch in SHAPES])
    results["The trigger"] = figures
    with peers.under_uvicorn("benchmarks.bare_app:app") as port:
        loads = [drive(port, posts("/", "", pool, 1), n, seconds) for n, _ in SHAPES[:-1]]
    results["uvicorn, idle"] = _by_shape([load.per_second for load in loads])
    return results


def _by_shape(rates: list[float]) -> dict[str, float]:
    names = [f"Batches of {n:,}" if n > 1 else f"One a request, {c} at once" for c, n in SHAPES]
    return dict(zip(names, rates, strict=False))


def show(passes: list[dict[str, dict[str, float]]]) -> None:
    """A Markdown table of medians."""
    systems = list(passes[0])
    print(f"| | {' | '.join(systems)} |\n|---|{'--:|' * len(systems)}")
    for row in passes[0][systems[0]]:
        cells = [[one[name][row] for one in passes if row in one[name]] for name in systems]
        places = 1 if row.endswith("ms") else 0
        print(f"| {row} | {' | '.join(f'{median(c):,.{places}f}' if c else '' for c in cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each figure")
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()
    pool, runs = workload.submissions(80_000), workload.signed_runs(chains=2 * HOSTS, each=32)
    with Cluster() as cluster:
        show([one_pass(cluster, pool, runs, options.seconds) for _ in range(options.passes)])
    print()
    host.main()
    print()
    audit.main(1_000_000, options.passes)
    print()
    scoring.main()


if __name__ == "__main__":
    main()
