"""A coverage-guided campaign on one target. It needs `pip install atheris`.

    python -m tests.support.fuzz_campaign TARGET SECONDS FOLDER

FOLDER must be new. It gets the corpus, and one input for each place that raised.
"""

import os
import sys
import time
import traceback
from contextlib import ExitStack
from pathlib import Path
from random import Random

import atheris

with atheris.instrument_imports(include=["medledger"]):
    import medledger.audit.meaning  # noqa: F401 - `verify` imports it too late to be instrumented
    from tests.support.fuzz_mutator import mutated
    from tests.support.fuzz_targets import opened


def campaign(name, seconds, folder):
    """An input's first byte chooses the seed that the rest stands in for."""
    (corpus := folder / "corpus").mkdir(parents=True)
    stack = ExitStack()
    target = stack.enter_context(opened(name, folder))
    seeds, faults, outcomes = list(target.seeds), set(), []
    for at, seed in enumerate(target.seeds.values()):
        (corpus / str(at)).write_bytes(bytes([at]) + seed)
    deadline = time.monotonic() + seconds

    def attempt(work, data):
        try:
            return work()
        except Exception as error:  # noqa: BLE001 - go on, so that one fault does not hide others
            frames = traceback.extract_tb(error.__traceback__)
            place = type(error), *((frame.filename, frame.lineno) for frame in frames[-3:])
            if place not in faults:
                faults.add(place)
                (folder / f"fault-{len(faults)}").write_bytes(data)
                print(f"fault-{len(faults)}:", traceback.format_exc(-6), flush=True)

    def one_input(data):
        seed = seeds[int.from_bytes(data[:1]) % len(seeds)]
        outcomes.append(attempt(lambda: target.accepts(seed, data[1:]), data))
        if time.monotonic() > deadline:  # libFuzzer would exit without closing the target
            attempt(stack.close, b"")
            counts = f"{len(outcomes):,} inputs, {outcomes.count(True):,} accepted"
            print(f"{name}: {counts}, {len(faults)} faults", flush=True)
            os._exit(bool(faults))

    def mutate(data, most, seed):
        if seed % 3 == 0:
            return data[:1] + atheris.Mutate(data[1:] or b" ", most - 1)
        return data[:1] + mutated(data[1:], Random(seed))[: most - 1]

    # Honest seeds cover the same code, so libFuzzer would keep only one of them.
    options = [str(corpus), "-keep_seed=1", "-timeout=60", "-max_len=32768"]
    options.append(f"-artifact_prefix={folder}/")
    atheris.Setup([sys.argv[0], *options], one_input, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    campaign(sys.argv[1], int(sys.argv[2]), Path(sys.argv[3]))
