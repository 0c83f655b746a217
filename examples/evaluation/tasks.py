"""Write three tasks into a folder, from the public data that scikit-learn ships."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
from sklearn import datasets

PUBLIC = {"split_origin": "minted", "access": "public", "contamination_status": "at-risk"}


def write_task(folder: Path, task: str, **members: object) -> None:
    document = {"task": task, **members, **PUBLIC}
    (folder / f"{task}.json").write_text(json.dumps(document, indent=2) + "\n")


def write_table(path: Path, columns: dict[str, np.ndarray]) -> None:
    with path.open("w", newline="") as file:
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        csv.writer(file).writerows([list(columns), *rows])


def breast_cancer(folder: Path) -> None:
    data = datasets.load_breast_cancer()
    features = dict(zip(data.feature_names, data.data.T, strict=True))
    write_table(folder / "breast-cancer.csv", {"label": data.target_names[data.target]} | features)
    write_task(
        folder,
        "breast-cancer",
        task_name="Breast masses, from fine-needle aspirates",
        source="Wolberg, Mangasarian, Street and Street: Breast Cancer Wisconsin (Diagnostic), UCI",
        licence="CC BY 4.0",
        n_classes=2,
        modality_class="tabular",
        data={"file": "breast-cancer.csv", "classes": ["benign", "malignant"]},
    )


def diabetes(folder: Path) -> None:
    data = datasets.load_diabetes(scaled=False)
    columns = dict(zip(data.feature_names, data.data.T, strict=True))
    label = (data.target > np.median(data.target)).astype(int)
    write_table(
        folder / "diabetes.csv", columns | {"sex": columns["sex"].astype(int), "label": label}
    )
    write_task(
        folder,
        "diabetes",
        task_name="Diabetes after a year: progression above the median",
        source="Efron, Hastie, Johnstone and Tibshirani (2004): Least Angle Regression",
        licence="as distributed with scikit-learn",
        n_classes=2,
        modality_class="tabular",
        data={"file": "diabetes.csv", "subgroups": ["sex"]},
    )


def digits(folder: Path) -> None:
    data = datasets.load_digits()
    np.savez(folder / "digits.npz", images=data.images / 16, labels=data.target)
    write_task(
        folder,
        "digits",
        task_name="Handwritten digits, standing in for medical images",
        source="Alpaydin and Kaynak: Optical Recognition of Handwritten Digits, UCI",
        licence="CC BY 4.0",
        n_classes=10,
        modality_class="imaging",
        data={"file": "digits.npz", "modality": "scanned handwriting"},
    )


if __name__ == "__main__":
    (target := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for write in breast_cancer, diabetes, digits:
        write(target)
