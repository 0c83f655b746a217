"""`medledger verify` on a million entries, beside the trigger's check. It needs Linux."""

import argparse
import re
import subprocess
import time
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from benchmarks import peers, workload
from medledger.ledger.clock import Clock
from medledger.service.anchoring import When
from medledger.service.authorities import choose
from medledger.service.runs import Shipment
from tests.support.authority import OpenSslAuthority
from tests.support.ledgers import Ledger
from tests.support.postgres import Cluster
from tests.support.server import MEDLEDGER

CHAINS = 8
TOKENS = 2000


def build(folder: Path, entries: int) -> list[object]:
    """Two bundles of one log, with envelopes and without. Returns the options that trust it."""
    with closing(Ledger.create(folder / "data", Clock())) as ledger:
        token = ledger.token("host", workload.HOST)
        workload.publish(ledger, token)
        host = ledger.service.authenticate(token)
        for seed in range(CHAINS):
            for run in islice(workload.runs(seed), entries // CHAINS // workload.RUN_LINES):
                ledger.do(Shipment(ledger.service.memory, run), host)
            ledger.anchor()
    for name, *options in ["plain"], ["whole", "--attachments"]:
        command = [MEDLEDGER, "export", folder / name, "--data", folder / "data", *options]
        subprocess.run(command, check=True, capture_output=True)
    return ["--key", ledger.folder.verifier_key, "--tsa-root", ledger.folder.builtin_root]


def build_anchors(folder: Path) -> list[object]:
    with OpenSslAuthority(folder / "tsa") as tsa:
        plan = {"authorities": choose([tsa.url], [tsa.root])}
        with closing(Ledger.create(folder / "stamped", Clock(), **plan)) as ledger:
            for _ in range(TOKENS):
                assert ledger.anchor(When.FORCED)[0]["outcome"] == "anchored"
            ledger.export("anchors")
        return ["--key", ledger.folder.verifier_key, "--tsa-root", tsa.root]


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([MEDLEDGER, "verify", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def peak_megabytes(*arguments: object) -> float:
    """The resident memory of the command and its workers together, shared pages counted in each."""
    peak, command = 0, [MEDLEDGER, "verify", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, TypeError):
                workers = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                each = [
                    Path(f"/proc/{n}/status").read_text() for n in [process.pid, *workers.split()]
                ]
                peak = max(peak, sum(int(re.search(r"VmRSS:\s*(\d+)", one)[1]) for one in each))
            time.sleep(0.02)
    return peak * 1024 / 1e6


def main(entries: int, passes: int) -> None:
    with TemporaryDirectory() as scratch, Cluster() as cluster:
        folder = Path(scratch)
        trust, anchors = build(folder, entries), build_anchors(folder)
        trigger = peers.Trigger(cluster, workload.submissions(1)[0])
        trigger.fill(entries)
        cases = {
            "Step 1": (entries, folder / "plain", *trust, "--steps", 1),
            "Step 1, with envelopes": (entries, folder / "whole", *trust, "--steps", 1),
            "All steps": (entries, folder / "plain", *trust),
            "All steps, with envelopes": (entries, folder / "whole", *trust, "--complete"),
            f"{TOKENS:,} timestamp tokens": (TOKENS, folder / "anchors", *anchors),
        }
        rates: dict[str, list[float]] = {name: [] for name in ["The trigger's check", *cases]}
        for _ in range(passes):
            rates["The trigger's check"].append(trigger.verified_per_second())
            for name, (count, *arguments) in cases.items():
                rates[name].append(count / seconds(*arguments))
        print(f"| On {entries:,} entries | A second | Peak memory, MB |\n|---|--:|--:|")
        for name, each in rates.items():
            memory = f"{peak_megabytes(*cases[name][1:]):,.0f}" if name in cases else ""
            print(f"| {name} | {median(each):,.0f} | {memory} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, default=1_000_000)
    parser.add_argument("--passes", type=int, default=3)
    main(**vars(parser.parse_args()))
