"""A task file: the task as the ledger registers it, and under `data`, where its cases are."""

from pathlib import Path

from medledger.harness.tables import column_key
from medledger.ledger.disk import read_document
from medledger.schemas.canonical import Document
from medledger.schemas.governance import TASK_FILE
from medledger.schemas.refusals import ConflictError, ForbiddenError, InvalidError
from medledger.standards.medeval.tasks import FIXED, check_task, registration


def read_task(path: Path) -> Document:
    """No data is opened. Its files are named from the task file's folder."""
    task: Document = read_document(path)
    try:
        TASK_FILE.check(task)
        require_unrestricted(task)
        check_task(task)
        if len({name.casefold() for name in class_names(task)}) != task["n_classes"]:
            raise InvalidError(f"must name {task['n_classes']} classes", field="data.classes")
    except InvalidError as error:
        raise InvalidError(str(error), field=str(path)) from None
    if data := task.get("data"):
        data["file"] = str(path.parent / data["file"])
        for member in data.keys() & {"paired", "transfer"}:
            data[member] = {name: str(path.parent / file) for name, file in data[member].items()}
    return task


def as_registered(task: Document, registered: Document | None) -> Document:
    """The ledger has its say on restricted use, and on all that a score depends on."""
    require_unrestricted(registered := registered or {})
    fixed = {name: registered[name] for name in FIXED if name in registered}
    for name, value in fixed.items():
        if task.get(name, value) != value:
            raise ConflictError(f"is registered with the {name} {value}", field=task["task"])
    return task | fixed


def pinned_registration(task: Document, result: Document) -> Document:
    """It holds later results to the test set of this first one."""
    pin = {name: result[name] for name in result.keys() & {"test_set_sha256"}}
    return registration(task) | pin


def require_unrestricted(task: Document) -> None:
    if task.get("access") == "restricted":
        reason = "its data is restricted-use, which the harness never opens (MedEval-1 4.4)"
        advice = "its holder scores it, and signs the result with `medledger task attest`"
        raise ForbiddenError(f"{reason}: {advice}", field=task["task"])


def require_test_set(task: Document, digest: str) -> str:
    if task.get("test_set_sha256", digest) != digest:
        reason = (
            "its test set has other case ids or labels than these, so results would not compare"
        )
        raise ConflictError(reason, field=task["task"])
    return digest


def class_names(task: Document) -> list[str]:
    return list(task.get("data", {}).get("classes") or map(str, range(task["n_classes"])))


def label_column(task: Document) -> str:
    return column_key(task.get("data", {}).get("label", "label"))


def subgroup_columns(task: Document) -> list[str]:
    return list(map(column_key, task.get("data", {}).get("subgroups", ())))
