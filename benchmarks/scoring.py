"""How long `medledger score` takes on a million simulated cases, start-up included."""

import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tests.support.server import MEDLEDGER

CASES = 1_000_000


def write_table(path: Path, columns: dict[str, np.ndarray]) -> None:
    if path.suffix == ".npz":
        np.savez(path, **columns)
        return
    rows = zip(*(map(str, column.tolist()) for column in columns.values()), strict=True)
    path.write_text("\n".join(map(",".join, [columns, *rows])))


def seconds(folder: Path, classes: int, suffix: str, is_joined: bool) -> float:
    rng = np.random.default_rng(classes)
    given = rng.dirichlet(np.ones(classes), CASES)
    ids = np.strings.add("case-", rng.permutation(CASES).astype("U7"))
    truth = {"label": rng.integers(classes, size=CASES), "subgroup": rng.choice([*"abcd"], CASES)}
    said = {f"p{n}": given[:, n] for n in range(classes)}
    table, labels = folder / f"predictions{suffix}", folder / f"labels{suffix}"
    command = [MEDLEDGER, "score", table, "--classes", str(classes), "--json"]
    if is_joined:
        write_table(labels, {"case_id": rng.permutation(ids)} | truth)
        command += ["--labels", labels]
    write_table(table, ({"case_id": ids} if is_joined else truth) | said)
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - began


def main() -> None:
    print("| A million cases, seconds | 2 classes | 10 classes |\n|---|--:|--:|")
    for name, suffix, is_joined in (
        ("CSV, with its own labels", ".csv", False),
        ("CSV, joined by case id", ".csv", True),
        ("NPZ, joined by case id", ".npz", True),
    ):
        with TemporaryDirectory() as folder:
            taken = [seconds(Path(folder), classes, suffix, is_joined) for classes in (2, 10)]
        print(f"| {name} | {taken[0]:.1f} | {taken[1]:.1f} |")


if __name__ == "__main__":
    main()
