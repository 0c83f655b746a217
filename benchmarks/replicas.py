"""`make bench-replicas`: what the runbook sizes by. Everything shares this machine's cores."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.load import drive
from benchmarks.run import posts, ship, size_of, timed
from benchmarks.soak import resident_mb
from medledger.ledger.clock import Clock
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster
from tests.support.server import Server

_STORED = "SELECT pg_database_size(current_database()), pg_current_wal_lsn() - '0/0'"


def serve(ledger: Ledger, count: int, token: str, seconds: float, primary: Cluster) -> None:
    pool = workload.submissions(30_000)
    runs = [list(map(next, [workload.runs(10 * count + n)] * 22)) for n in range(6)]
    with ExitStack() as stack, ThreadPoolExecutor() as threads:
        folders = [ledger.copy_folder(f"{count}-{number}") for number in range(count)]
        ports = [(server := stack.enter_context(Server(folder))).port for folder in folders]

        def singles(port: int, clients: int) -> tuple[float, float, float]:
            return drive(port, posts("/v1/decisions", token, pool, 1), clients, seconds)

        alone = [singles(ports[0], 1) for _ in range(2)][-1]
        loads = list(threads.map(singles, ports, [63 // count] * count))
        (before,), size = primary.execute(_STORED), size_of(server)
        shipped = ship(ports, [token], runs)
        (after,), grown = primary.execute(_STORED), size_of(server) - size
        memory = resident_mb(server.process.pid)
    stored, logged = ((new - old) / grown for old, new in zip(before, after, strict=True))
    print(
        f"| {count} | {alone[1]:.1f} | {sum(load[0] for load in loads):,.0f} |"
        f" {max(load[2] for load in loads):.0f} | {shipped:,.0f} | {memory:.0f} |"
        f" {stored:.0f}; {logged:.0f} |"
    )


def upkeep(ledger: Ledger, token: str, primary: Cluster) -> None:
    data, top, size = ledger.folder.path, ledger.folder.path.parent, ledger.size
    print(f"\n| On {size:,} entries | A second |\n|---|--:|")
    for name, arguments in {
        "`backup`, from PostgreSQL": ["backup", top / "saved", "--data", data],
        "`restore`, into SQLite": ["restore", top / "saved", "--data", top / "again"],
        "`restore`, into PostgreSQL": [
            *("restore", top / "saved", "--data", top / "other"),
            *("--database", primary.new_database()),
        ],
    }.items():
        print(f"| {name} | {size / timed(*arguments):,.0f} |")
    with ledger.service.database.write() as connection:
        connection.exec_driver_sql("UPDATE decisions SET ts = 1 WHERE mod(seq, 50000) = 0")
    with Server(data) as server, ThreadPoolExecutor() as threads:
        pool, waits = workload.submissions(1000), []
        rebuilding = threads.submit(timed, "rebuild", "--data", data)
        while not rebuilding.done():
            waits.append(
                drive(server.port, posts("/v1/decisions", token, pool, 1), 1, 0.001).p99_ms
            )
            time.sleep(0.02)
    print(f"| `rebuild`, serving | {size / rebuilding.result():,.0f} |")
    print(f"\nThe longest of {len(waits)} appends during the rebuild took {max(waits):.0f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=5, help="for each figure")
    seconds = parser.parse_args().seconds
    with Cluster() as primary, Cluster(standby_of=primary), TemporaryDirectory() as folder:
        primary.set("synchronous_standby_names", "*")
        with closing(
            Ledger.create(Path(folder, "data"), Clock(), database=primary.url())
        ) as ledger:
            workload.publish(ledger, token := ledger.token("host", workload.HOST))
            print(
                "| Replicas | One client, ms | 63 clients, a second | p99, ms | Runs, a second |"
                f" MB a process | Bytes a decision; of WAL |\n|---|{'--:|' * 6}"
            )
            for count in 1, 3:
                serve(ledger, count, token, seconds, primary)
            upkeep(ledger, token, primary)


if __name__ == "__main__":
    main()
