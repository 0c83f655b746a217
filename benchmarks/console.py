"""How long each page of the console takes on a large ledger, and how fast a backtest runs."""

import argparse
import time
from contextlib import closing
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import httpx

from benchmarks import history
from medledger.api.console.catalogue import MENU
from medledger.service.core import Service
from medledger.service.folder import Folder
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster
from tests.support.server import Server

_REPEATS = 5


def pages(client: httpx.Client, middle: int) -> dict[str, str]:
    """What they name is of the ledger's first half, so that it is there at both moments."""
    found = client.get(
        "/v1/decisions", params={"cursor": middle // 2, "finding": "any", "limit": 1}
    )
    (decision,) = found.json()["decisions"]
    host = decision["host"]
    seq, said, passport = decision["seq"], decision["decision"], decision["passport_sha256"]
    return {name: path for group in MENU.values() for name, path in group.items()} | {
        "A passport": f"/passports/{passport}",
        "Revoking it": f"/passports/{passport}/revoke",
        "A report card": f"/model?id={said['passport_id'].partition('@')[0]}",
        "A class's board": "/leaderboards?board=class:imaging",
        "A what-if": "/leaderboards?weight.accuracy=2&weight.subgroup=1",
        "A class's what-if": "/leaderboards?board=class:imaging&weight.accuracy=2",
        "Two dates": "/leaderboards/compare",
        "Two dates of a class": "/leaderboards/compare?board=class:imaging",
        "Decisions of a host, by rule": f"/decisions?host={host}&series=rule_id",
        "Decisions, by host": "/decisions?series=host",
        "Decisions, listed": "/decisions/list",
        "Rare decisions, listed": f"/decisions/list?host={host}&unresolved=inference.ood_score",
        "One decision": f"/decisions/{seq}",
        "A policy": f"/policies/{decision['policy_sha256']}",
        "An entry": f"/entries/{seq}",
        "Search for an envelope": f"/search?q={said['envelope_hash']}",
        "Search for a name": "/search?q=sim-model-1",
        "Report of all time": "/report?start=2000-01-01",
    }


def page_ms(client: httpx.Client, path: str, as_of: str | None) -> float:
    url, taken = httpx.URL(f"/console{path}").copy_merge_params({"as_of": as_of or ""}), []
    for _ in range(_REPEATS):
        start = time.perf_counter()
        client.get(url).raise_for_status()
        taken.append(1000 * (time.perf_counter() - start))
    return median(taken)


def backtest_rate(client: httpx.Client) -> float:
    draft = history.POLICY | {"rules": history.POLICY["rules"][:-2]}
    seq = client.post("/v1/backtests", json={"policy": draft}).raise_for_status().json()["seq"]
    start = time.perf_counter()
    result = client.get(f"/v1/backtests/{seq}", timeout=3600).raise_for_status().json()
    assert result["changed"]
    return result["replayed"] / (time.perf_counter() - start)


def measure(folder: Path, *, with_backtest: bool = True) -> dict[str, str]:
    with closing(Ledger(Service.open(Folder(folder)))) as ledger:
        token, middle = ledger.token("board"), ledger.size // 2
    # The simulated hosts have stopped, and the scheduler would spend the run on saying so.
    with Server(folder, MEDLEDGER_EXPIRY__INTERVAL="1h") as server, server.client(token) as client:
        time.sleep(5)
        earlier = client.get(f"/v1/entries/{middle * 19 // 10}").json()["entry"]["recorded_utc"]
        figures = {
            name: "; ".join(f"{page_ms(client, path, at):.0f}" for at in (None, earlier))
            for name, path in pages(client, middle).items()
        }
        rate = (
            {"Backtest, decisions a second": f"{backtest_rate(client):,.0f}"}
            if with_backtest
            else {}
        )
    return figures | rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=5_000_000)
    parser.add_argument("--passports", type=int, default=5000)
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    options = parser.parse_args()
    with TemporaryDirectory() as folder, Cluster() as cluster:
        database = cluster.new_database() if options.postgres else "sqlite:///ledger.db"
        history.build(Path(folder, "data"), database, options.decisions, options.passports)
        figures = measure(Path(folder, "data"))
    print("| Page | Now; as of an earlier time, ms |\n|---|--:|")
    print("\n".join(f"| {name} | {figure} |" for name, figure in figures.items()))


if __name__ == "__main__":
    main()
