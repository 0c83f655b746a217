"""What a host pays: to import the library, to evaluate, and to decide with a durable write."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import closing
from itertools import islice, product
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from benchmarks.workload import HOST, MODEL, PASSPORT, POLICY
from medledger import runtime
from medledger.ledger.clock import Clock
from medledger.schemas.canonical import Document
from tests.support.ledgers import ISSUER, Ledger
from tests.support.server import Server

# One busy second on the machine is a whole pass's slowest hundredth.
_PASSES = 5
_IMPORT = (
    "import time; t = time.perf_counter(); import medledger.runtime; print(time.perf_counter() - t)"
)


def import_ms() -> float:
    runs = [subprocess.check_output([sys.executable, "-c", _IMPORT]) for _ in range(9)]
    return 1000 * median(map(float, runs))


def evaluations_per_second() -> float:
    """Nine in ten of these pass every rule, so that all ten are tried."""
    batch, rates = list(islice(MODEL.envelopes(7), 20_000)), []
    for _ in range(9):
        start = time.perf_counter()
        for envelope in batch:
            runtime.evaluate(PASSPORT, envelope, POLICY, now=envelope["ts"], signature_valid=True)
        rates.append(len(batch) / (time.perf_counter() - start))
    return median(rates)


def paced_ms(call: Callable[[Document], object], pause: float) -> list[float]:
    taken = []
    for envelope in list(islice(MODEL.envelopes(8), 4000)):
        start = time.perf_counter()
        call(envelope)
        taken.append(1000 * (time.perf_counter() - start))
        time.sleep(pause)
    return taken


def bare_write_ms(folder: Path, pause: float) -> list[float]:
    """The floor: a line's worth of bytes, appended and synced."""
    with (folder / "bare").open("ab", buffering=0) as file:
        return paced_ms(lambda _: (file.write(bytes(700)), os.fdatasync(file.fileno())), pause)


def decide_ms(folder: Path, pause: float) -> list[float]:
    """While the gate ships to a real server on the same disk."""
    with closing(Ledger.create(folder / "data", Clock())) as ledger:
        ledger.issue(PASSPORT)
        token, key = ledger.token("host", HOST), ledger.folder.verifier_key
    with Server(folder / "data") as server:
        terms = {"ledger": runtime.Ledger(server.url, key=key, token=token), "status_max_age": "1h"}
        terms |= {"issuer_keys": [ISSUER["public_key_b64"]], "share_envelopes": True}
        with runtime.Gate(PASSPORT, POLICY, log_dir=folder / "log", **terms) as gate:
            gate.refresh()
            return paced_ms(gate.decide, pause)


_TIMED = {"`decide()`": decide_ms, "A bare append and sync": bare_write_ms}


def main() -> None:
    print("| On a host | |\n|---|--:|")
    print(f"| `import medledger.runtime`, ms | {import_ms():.0f} |")
    print(f"| `evaluate()` a second, ten rules | {evaluations_per_second():,.0f} |")
    for pace, pause in ("4 ms apart", 0.004), ("back to back", 0):
        passes: dict[str, list[list[float]]] = {name: [] for name in _TIMED}
        for _, (name, measure) in product(range(_PASSES), _TIMED.items()):
            with TemporaryDirectory() as folder:
                passes[name].append(measure(Path(folder), pause))
        for name, each in passes.items():
            tails = [quantiles(taken, n=100)[98] for taken in each]
            figures = f"{median(map(median, each)):.2f}; {median(tails):.2f}"
            spread = f"{min(tails):.2f} to {max(tails):.2f}"
            print(f"| {name}, {pace}: p50; p99, ms | {figures} ({spread}) |")


if __name__ == "__main__":
    main()
