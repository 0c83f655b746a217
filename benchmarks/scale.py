"""`make bench-scale`: the same calls on a small ledger and on a large one."""

import argparse
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from itertools import islice
from multiprocessing import get_context
from pathlib import Path
from random import Random
from statistics import median
from tempfile import TemporaryDirectory

import httpx

from benchmarks import workload
from benchmarks.load import drive, request
from benchmarks.run import posts, ship, size_of, timed
from medledger.ledger.clock import Clock
from medledger.ledger.database import Database
from medledger.projections.decision_queries import count_decisions
from medledger.projections.kinds import DecisionFilter
from medledger.service.runs import Shipment
from medledger.standards.passport import passport_sha256
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster
from tests.support.server import Server

HOSTS, RUN_LINES, RUNS_A_CHAIN = 40, 250, 100
_QUERIES = [
    "/v1/consistency?from=1000",
    "/v1/decisions?order=newest&host=hôpital-7",
    "/v1/decisions?finding=any",
    f"/v1/decisions?envelope_hash=sha256:{'0' * 63}1",
    "/v1/decisions/counts?by=host&by=rule_id",
    "/v1/entries?actor=hôpital-7&order=newest",
    "/v1/entries?since=2020-01-01&type=host.shipped",
    "/v1/receipts?host=hôpital-7",
    f"/v1/exposure?passport={passport_sha256(workload.PASSPORT)}",
    "/",
]
# Two that stream for as long as the log is, and two that need one argument of several.
_LEFT_OUT = "/v1/events", "/v1/decisions/fhir", "/v1/exposure", "/v1/receipts"
_COMMANDS = "status", "decisions", "log", "host list", "passport list", "anchor", "expire"

Figures = dict[str, float]


def _chain(seed: int, runs: int) -> list[bytes]:
    return list(islice(workload.runs(1000 + seed, f"hôpital-{seed % HOSTS}", RUN_LINES), runs))


def build(data: Path, database: str, entries: int) -> None:
    runs = min(RUNS_A_CHAIN, entries // RUN_LINES // HOSTS)
    chains = entries // RUN_LINES // runs
    with (
        closing(Ledger.create(data, Clock(), database=database)) as ledger,
        ProcessPoolExecutor(2, get_context("spawn")) as makers,
    ):
        workload.publish(ledger, ledger.token("host", workload.HOST))
        hosts = [ledger.caller("host", f"hôpital-{number}") for number in range(HOSTS)]
        for host in hosts:
            workload.enrol(ledger, host)
        for first in range(0, chains, HOSTS):  # so that only a round of chains waits in memory
            seeds = range(first, min(first + HOSTS, chains))
            for host, chain in zip(hosts, makers.map(_chain, seeds, [runs] * HOSTS), strict=False):
                for run in chain:
                    ledger.do(Shipment(ledger.service.memory, run), host)
            ledger.anchor()
            unreplayed = ledger.ask(count_decisions, DecisionFilter(replay="not_replayable"), [])
            assert not unreplayed["count"]


def bytes_in(database: Database) -> int:
    pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    query = pages if database.is_sqlite else "SELECT pg_database_size(current_database())"
    with database.read() as connection:
        return connection.exec_driver_sql(query).scalar_one()


def reads(client: httpx.Client) -> Figures:
    """Every route that needs no argument, and some questions that search."""
    plain = [
        path
        for path, verbs in client.get("/openapi.json").json()["paths"].items()
        if "get" in verbs and not any(p["required"] for p in verbs["get"].get("parameters", []))
    ]
    paths = [*(path for path in plain if path not in _LEFT_OUT), *_QUERIES]
    return {f"`GET {path:.60}`, ms": read_ms(client, path) for path in paths}


def read_ms(client: httpx.Client, path: str) -> float:
    taken = [client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(5)]
    return 1000 * median(taken)


def served(ledger: Ledger, admin: str, host: str) -> Figures:
    pool, runs = workload.submissions(30_000), workload.signed_runs(chains=4, each=22)
    start, database = time.perf_counter(), ledger.service.database
    with Server(ledger.folder.path) as server, server.client(admin) as client:
        figures = {"Until `serve` answers, ms": 1000 * (time.perf_counter() - start)}
        time.sleep(5)  # for the first round of its jobs
        figures |= reads(client)
        size, rng, bearer = size_of(server), Random(2), {"Authorization": f"Bearer {admin}"}
        proofs = [request("GET", f"/v1/entries/{rng.randrange(size)}", bearer) for _ in range(3000)]
        # The second time, the system has their pages. They are too many for any cache of ours.
        for when in "first", "again":
            load = drive(server.port, iter(proofs), 1, 60)
            figures[f"An entry with its proof, {when}, p50, ms"] = load.p50_ms
        for clients in 1, 64:
            before, size = bytes_in(database), size_of(server)
            load = drive(server.port, posts("/v1/decisions", host, pool, 1), clients, 5)
            each = (bytes_in(database) - before) / (size_of(server) - size)
            figures[f"Single appends a second, {clients} at once"] = load.per_second
            figures[f"Bytes a single decision, {clients} at once"] = each
        return figures | {"Decisions a second in runs": ship([server.port], [host], runs)}


def measure(data: Path) -> Figures:
    here, bundle = ("--data", data), data.with_name("bundle")
    with closing(Ledger.open(data)) as ledger:
        size, folder = ledger.size, ledger.folder
        figures = {"Bytes a decision, in runs of 250": bytes_in(ledger.service.database) / size}
        for command in _COMMANDS:
            taken = median(timed(*command.split(), *here) for _ in range(3))
            figures[f"`medledger {command}`, ms"] = 1000 * taken
        figures["Exported a second"] = size / timed("export", bundle, *here)
        trust = "--key", folder.verifier_key, "--tsa-root", folder.builtin_root
        figures["Audited a second"] = size / timed("verify", bundle, *trust)
        shutil.rmtree(bundle)
        figures["Rebuilt a second"] = size / timed("rebuild", *here)
        return figures | served(ledger, ledger.token("admin"), ledger.token("host", workload.HOST))


def show(columns: dict[str, Figures], corner: str) -> None:
    print(f"| {corner} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for row in next(iter(columns.values())):
        cells = (
            f"{one[row]:,.{2 if one[row] < 2 else 1 if one[row] < 10 else 0}f}"
            for one in columns.values()
        )
        print(f"| {row} | {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[10_000, 10_000_000])
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    options, columns = parser.parse_args(), {}
    for entries in options.entries:
        with TemporaryDirectory() as folder, Cluster() as cluster:
            database = cluster.new_database() if options.postgres else "sqlite:///ledger.db"
            build(Path(folder, "data"), database, entries)
            columns[f"{entries:,}"] = measure(Path(folder, "data"))
    show(columns, "Entries")
    print(f"\n`medledger --help` takes {1000 * median(timed('--help') for _ in range(9)):.0f} ms.")


if __name__ == "__main__":
    main()
