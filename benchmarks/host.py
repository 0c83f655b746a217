"""What a host pays: to import the library, to evaluate, and to decide with a durable write."""

import subprocess
import sys
import time
from contextlib import closing
from itertools import islice
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.workload import HOST, PASSPORT, POLICY, envelopes
from medledger import runtime
from medledger.ledger.clock import Clock
from tests.support.ledgers import ISSUER, Ledger
from tests.support.server import Server

_IMPORT = (
    "import time; t = time.perf_counter(); import medledger.runtime; print(time.perf_counter() - t)"
)


def import_ms() -> float:
    runs = [subprocess.check_output([sys.executable, "-c", _IMPORT]) for _ in range(9)]
    return 1000 * median(map(float, runs))


def evaluations_per_second() -> float:
    """Nine in ten of these pass every rule, so that all ten are tried."""
    batch, rates = list(islice(envelopes(7), 20_000)), []
    for _ in range(9):
        start = time.perf_counter()
        for envelope in batch:
            runtime.evaluate(PASSPORT, envelope, POLICY, now=envelope["ts"], signature_valid=True)
        rates.append(len(batch) / (time.perf_counter() - start))
    return median(rates)


def decide_ms(folder: Path) -> list[float]:
    """At about 200 decisions a second, while the gate ships to a real server on the same disk."""
    with closing(Ledger.create(folder / "data", Clock())) as ledger:
        ledger.issue(PASSPORT)
        token, key = ledger.token("host", HOST), ledger.folder.verifier_key
    with Server(folder / "data") as server:
        terms = {"ledger": runtime.Ledger(server.url, key=key, token=token), "status_max_age": "1h"}
        terms |= {"issuer_keys": [ISSUER["public_key_b64"]], "share_envelopes": True}
        with runtime.Gate(PASSPORT, POLICY, log_dir=folder / "log", **terms) as gate:
            gate.refresh()
            taken = []
            for envelope in islice(envelopes(8), 4000):
                start = time.perf_counter()
                gate.decide(envelope)
                taken.append(1000 * (time.perf_counter() - start))
                time.sleep(0.004)
    return taken


def main() -> None:
    with TemporaryDirectory() as folder:
        taken = decide_ms(Path(folder))
    print("| On a host | |\n|---|--:|")
    print(f"| `import medledger.runtime`, ms | {import_ms():.0f} |")
    print(f"| `evaluate()` a second, ten rules | {evaluations_per_second():,.0f} |")
    print(f"| `decide()` with its durable write, p50, ms | {median(taken):.2f} |")
    print(f"| The same, p99, ms | {quantiles(taken, n=100)[98]:.2f} |")


if __name__ == "__main__":
    main()
