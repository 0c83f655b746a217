"""A model's report card (MedEval-1 6.2), and one result in full."""

from sqlalchemy import select

from medledger.projections import governance, heldout, passports
from medledger.projections.documents import document
from medledger.projections.evaluations import find_result, with_history
from medledger.projections.leaderboards import BoardFilter, Boards, labelled
from medledger.projections.tables import evaluations
from medledger.projections.view import EVERYTHING, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.standards.medeval.dimensions import counted_groups, perturbations
from medledger.standards.medeval.records import may_hold_records
from medledger.standards.medeval.weights import RETENTIONS


def evaluation_state(view: View, sha256: str) -> Document:
    if (result := find_result(view.connection, view.size, sha256)) is None:
        raise NotFoundError(f"the ledger holds no result record {sha256}")
    (described,) = with_history(view, [result])
    record = None if may_hold_records(described) else document(view.connection, sha256)
    return view.answer(**described, record=record)


def report_card(view: View, model_id: str) -> Document:
    own = select(evaluations.c.task).filter_by(model_id=model_id).distinct()
    tasks = [row.task for row in view.rows(own.where(evaluations.c.seq < view.size))]
    boards = Boards(view, BoardFilter())
    cards = [
        _task_card(view, board, labelled(row), boards.tasks.get(board["task"]))
        for board in boards.of_tasks(tasks)
        for row in board["rows"]
        if row["model_id"] == model_id
    ]
    generations = [
        {"generation": generation["generation"], "status": generation["status"], **row}
        for generation in heldout.list_generations(view, EVERYTHING)["generations"]
        for row in generation["rows"]
        if row["model_id"] == model_id
    ]
    if not cards and not generations:
        raise NotFoundError(f"the ledger holds no result of {model_id}")
    listed = passports.list_passports(view, EVERYTHING, passports.PassportFilter(model_id=model_id))
    return view.answer(
        model_id=model_id,
        **governance.interest_labels(view)(model_id),
        tasks=cards,
        heldout=generations,
        passports=listed["passports"],
    )


def _task_card(view: View, board: Document, row: Document, task: Document | None) -> Document:
    record = document(view.connection, row["sha256"])
    dimensions = {} if row["error"] or may_hold_records(row) else record["dimensions"]
    classes = (task or record).get("n_classes", 0)
    measured = [
        one
        for name in RETENTIONS
        if classes > 1
        for one in perturbations(dimensions, name, classes)
    ]
    groups = counted_groups(dimensions.get("subgroup") or {})
    return row | {
        "board": {name: board[name] for name in ("weighting", "version", "superseded_by")},
        "ranked_models": sum(other["rank"] is not None for other in board["rows"]),
        "n_test": record.get("n_test"),
        "dimensions": {
            name: raw
            and raw | {"score": row["scores"][name], "rederived": name in row["rederived"]}
            for name, raw in dimensions.items()
        },
        "failure_profile": {
            "perturbations": sorted(
                measured, key=lambda p: (p["retention"] is None, p["retention"])
            ),
            "groups": sorted(groups, key=lambda group: group["balanced_accuracy"]),
            "subgroup_basis": (record.get("limitations") or {}).get("subgroup_basis"),
        },
    }
