import csv
from pathlib import Path

from tests.support.cli import save


def write(name, *rows):
    with Path(name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return name


def task_file(name, classes=2, data=None, **members):
    terms = {"source": "simulated", "licence": "none", "access": "private", "simulated": True}
    shape = {"n_classes": classes, "modality_class": "tabular", "split_origin": "minted"}
    task = {"task": name, "contamination_status": "clean", **terms, **shape, **members}
    return save(f"{name}.json", task | ({"data": data} if data else {}))


def board(cli, task):
    (found,) = cli("leaderboard", task, "--json").json["leaderboards"]
    return {row["model_id"]: row for row in found["rows"]}
