"""`make bench-inputs`: each way in, on inputs of other shapes than the main workload's."""

import argparse
import time
from collections.abc import Callable
from contextlib import closing
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import workload
from benchmarks.cases import CASES, Case
from benchmarks.load import drive
from benchmarks.run import posts, ship, size_of, timed
from benchmarks.scale import Figures, bytes_in, read_ms, show
from benchmarks.workload import Model
from medledger import runtime
from medledger.ledger.clock import Clock
from medledger.schemas.canonical import Document
from medledger.standards.passport import passport_sha256
from tests.support.ledgers import ISSUER, Ledger
from tests.support.postgres import Cluster
from tests.support.server import Server


def microseconds(call: Callable[[Document], object], model: Model) -> float:
    taken = []
    for envelope in islice(model.envelopes(9), 1000):
        start = time.perf_counter()
        call(envelope)
        taken.append(time.perf_counter() - start)
    return 1e6 * median(taken)


def on_a_host(model: Model, folder: Path) -> Figures:
    passport, policy = model.passport, model.policy
    terms = {"share_envelopes": True, "issuer_keys": [ISSUER["public_key_b64"]], "durable": False}

    def evaluate(envelope: Document) -> None:
        runtime.evaluate(passport, envelope, policy, now=envelope["ts"], signature_valid=True)

    with runtime.Gate(passport, policy, log_dir=folder / "log", **terms) as gate:
        return {
            "`evaluate()`, µs": microseconds(evaluate, model),
            "`decide()` less its sync, µs": microseconds(gate.decide, model),
        }


def shipments(ledger: Ledger, case: Case, decisions: int) -> dict[str, list[bytes]]:
    """Each host's runs, by its token."""
    chains = {}
    for seed, model in zip(range(case.hosts), cycle(case.models)):
        token = ledger.token("host", name := f"host-{seed}")
        workload.enrol(ledger, ledger.service.authenticate(token))
        runs = workload.runs(seed, name, case.run_lines, model, share=case.share)
        chains[token] = list(islice(runs, decisions // case.hosts // case.run_lines))
    return chains


def served(ledger: Ledger, case: Case, decisions: int) -> Figures:
    model, chains = case.models[0], shipments(ledger, case, decisions)
    pool, hosts = workload.submissions(30_000, model), len(chains)
    singles = [posts("/v1/decisions", one, pool[at::hosts], 1) for at, one in enumerate(chains)]
    with Server(ledger.folder.path) as server, server.client(ledger.token("admin")) as client:
        before = bytes_in(ledger.service.database)
        shipped = ship([server.port], list(chains), list(chains.values()), case.run_lines)
        figures = {"Shipped a second": shipped}
        figures["Bytes a decision"] = (bytes_in(ledger.service.database) - before) / decisions
        start = time.perf_counter()
        asked = client.post("/v1/backtests", json={"policy": model.policy}).raise_for_status()
        client.get(f"/v1/backtests/{asked.json()['seq']}", timeout=600).raise_for_status()
        figures["Backtested a second"] = decisions / (time.perf_counter() - start)
        load = drive(server.port, map(next, cycle(singles)), 64, 3)
        figures["Single appends a second, 64 at once"] = load.per_second
        digest, last = passport_sha256(model.passport), size_of(server) - 1
        for name, path in {
            "A passport's status": f"/v1/passports/{digest}",
            "A passport's page": f"/console/passports/{digest}",
            "A decision's page": f"/console/decisions/{last}",
            "The hosts' page": "/console/hosts",
            "The overview": "/",
        }.items():
            figures[f"{name}, ms"] = read_ms(client, path)
    return figures


def measure(case: Case, folder: Path, database: str, decisions: int) -> Figures:
    here, bundle = ("--data", folder / "data"), folder / "bundle"
    with closing(Ledger.create(folder / "data", Clock(), database=database)) as ledger:
        for model in case.models:
            model.publish(ledger)
        figures = on_a_host(case.models[0], folder) | served(ledger, case, decisions)
        trust = "--key", ledger.folder.verifier_key, "--tsa-root", ledger.folder.builtin_root
        return figures | {
            "Exported a second": ledger.size / timed("export", bundle, "--attachments", *here),
            "Audited a second": ledger.size / timed("verify", bundle, *trust),
            "Rebuilt a second": ledger.size / timed("rebuild", *here),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--decisions", type=int, default=200_000)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--postgres", action="store_true", help="in place of SQLite")
    options, columns = parser.parse_args(), {}
    for name in options.cases:
        with TemporaryDirectory() as folder, Cluster() as cluster:
            database = cluster.new_database() if options.postgres else "sqlite:///ledger.db"
            columns[name] = measure(CASES[name](), Path(folder), database, options.decisions)
    show(columns, "")


if __name__ == "__main__":
    main()
