"""Result records: what each comes to, and which of a model's runs stands."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, insert, select

from medledger.ledger.events import Event
from medledger.projections import governance
from medledger.projections.documents import document, keep_document
from medledger.projections.facts import Fact, facts, latest_each
from medledger.projections.tables import assessments, evaluations
from medledger.projections.timeline import add_findings
from medledger.projections.view import Page, View, newest_row
from medledger.schemas.canonical import Document
from medledger.standards.findings import finding
from medledger.standards.instants import Instant, require_instant
from medledger.standards.medeval.records import Assessment, assess, is_placed
from medledger.standards.medeval.weights import version_of

_LABELS = (
    *("model_name", "task_name", "modality", "spec_version", "timestamp"),
    *("protocol", "contamination_status", "error"),
)


class Result(NamedTuple):
    seq: int
    sha256: str
    task: str
    model_id: str
    version: str
    run: Instant
    labels: Document
    assessment: Document

    @property
    def order(self) -> tuple[int, int]:
        return self.run, self.seq

    def belongs_on(self, weighting: str | None, version: str) -> bool:
        """One whose weighting is not known is listed on each board of its version."""
        return version == self.version and self.assessment["weighting"] in (weighting, None)

    def describe(self) -> Document:
        named = {
            "model_id": self.model_id,
            "task": self.task,
            "seq": self.seq,
            "sha256": self.sha256,
        }
        return {**named, **self.labels, **self.assessment}


def on_recorded(connection: Connection, event: Event) -> None:
    record = event.payload["record"]
    labels = {name: record.get(name) for name in _LABELS}
    labels["train_capped"] = (record.get("limitations") or {}).get("train_capped")
    labels |= {"simulated": record.get("simulated", False), "attested": "attestation" in record}
    was = event.payload["derived"] | {"findings": event.payload["findings"]}
    labels["erased"] = was if "erased" in event.payload else None
    row = {"seq": event.seq, "sha256": event.payload["sha256"], "labels": labels}
    row |= {"task": record["task"], "model_id": record["model_id"]}
    row["version"] = version_of(record["spec_version"])
    # Capped, or a run dated in the future could never be replaced.
    row["run"] = min(require_instant(record["timestamp"], "timestamp"), event.recorded)
    connection.execute(insert(evaluations), row)
    keep_document(connection, event, record)
    _keep(connection, event.seq, event, assessment_of(connection, event.seq, record))


def reassess(connection: Connection, event: Event) -> list[Result]:
    """The results that were waiting for this task or these weights, and that it changes."""
    size, changed = event.seq + 1, []
    if event.type == "spec.published":
        waiting = (evaluations.c.version == event.payload["version"]) & ~assessments.c.is_placed
    elif len(facts(connection, size, event.type, about=event.payload["task"])) == 1:
        waiting = evaluations.c.task == event.payload["task"]
    else:
        return []
    for result in results(connection, size, waiting):
        anew = assessment_of(connection, size, document(connection, result.sha256), result)
        if anew != result.assessment:
            _keep(connection, result.seq, event, anew)
            news = [
                found for found in anew["findings"] if found not in result.assessment["findings"]
            ]
            on_it = [finding(f["code"], f"entry {result.seq}: {f['detail']}") for f in news]
            add_findings(connection, event.seq, on_it)
            changed.append(result)
    return changed


def assessment_of(
    connection: Connection, size: int, record: Document, before: Result | None = None
) -> Assessment:
    """A record is held to its task as that stood when both were first on the ledger."""
    registered = facts(connection, size, "task.registered", about=record["task"])
    then = [fact for fact in registered if before is None or fact.seq < before.seq]
    task = (then or registered[:1])[-1].payload if registered else None
    if task:  # a run may truly call a task clean that has been published since
        run = require_instant(record["timestamp"], "timestamp")
        stood = [fact for fact in then if fact.recorded <= run][-1:] or registered
        task = task | {"contamination_status": stood[0].payload["contamination_status"]}
    published = governance.weightings(connection, size)
    if before and is_placed(before.assessment):
        published = [one for one in published if one.name == before.assessment["weighting"]]
    return assess(record, task, published)


def results(connection: Connection, size: int, *wanted: ColumnElement[bool]) -> list[Result]:
    return [
        Result(*row)
        for row in connection.execute(_results(size).where(*wanted).order_by(evaluations.c.seq))
    ]


def results_of_tasks(view: View, later: View, tasks: frozenset[str]) -> list[Result]:
    """As of `view`, from one read of a later view's, unless any was assessed anew in between."""
    anew = select(assessments.c.seq).where(assessments.c.evaluation < view.size)
    if later is not view and view.rows(anew.where(assessments.c.seq >= view.size).limit(1)):
        later = view
    return [result for result in later.once(_of_tasks, tasks) if result.seq < view.size]


def _of_tasks(view: View, tasks: frozenset[str]) -> list[Result]:
    return results(view.connection, view.size, evaluations.c.task.in_(tasks))


def find_result(connection: Connection, size: int, sha256: str) -> Result | None:
    return next(iter(results(connection, size, evaluations.c.sha256 == sha256)), None)


def retractions(view: View) -> dict[str, Fact]:
    return latest_each(view.connection, view.size, "evaluation.retracted")


def standing_run(runs: Sequence[Result], retracted: dict[str, Fact]) -> Result:
    """Of one model's runs on one board: the newest, and a retracted one only if all are."""
    if len(runs) == 1:
        return runs[0]
    return max(runs, key=lambda run: (run.sha256 not in retracted, run.order))


def with_history(view: View, found: Sequence[Result]) -> list[Document]:
    """Each result described, with whether it stands, was superseded or was retracted."""
    retracted, siblings = retractions(view), defaultdict(list)
    models, tasks = {one.model_id for one in found}, {one.task for one in found}
    near = evaluations.c.model_id.in_(models), evaluations.c.task.in_(tasks)
    for run in results(view.connection, view.size, *near):
        siblings[run.model_id, run.task].append(run)

    def describe(result: Result) -> Document:
        weighting, version = result.assessment["weighting"], result.version
        runs = [
            run
            for run in siblings[result.model_id, result.task]
            if run.belongs_on(weighting or run.assessment["weighting"], version)
        ]
        retraction, newest = retracted.get(result.sha256), standing_run(runs, retracted)
        is_superseded = not retraction and newest.seq != result.seq
        return result.describe() | {
            "status": "retracted" if retraction else "superseded" if is_superseded else "standing",
            "superseded_by": newest.seq if is_superseded else None,
            "retraction": retraction and retraction.describe(),
        }

    return list(map(describe, found))


def list_evaluations(view: View, page: Page, task: str | None, model_id: str | None) -> Document:
    """Every run, also those that were superseded or retracted."""
    named = {"task": task, "model_id": model_id}
    query = _results(view.size).where(
        *(evaluations.c[k] == v for k, v in named.items() if v is not None)
    )
    found = [Result(*row) for row in view.page_rows(query, evaluations.c.seq, page)]
    return view.page_of("evaluations", with_history(view, found), page, dict)


def _results(size: int) -> Any:
    is_last = newest_row(assessments, evaluations.c.seq, size)
    return select(evaluations, assessments.c.assessment).join_from(
        evaluations, assessments, is_last
    )


def _keep(connection: Connection, evaluation: int, event: Event, assessment: Assessment) -> None:
    row = {"evaluation": evaluation, "seq": event.seq, "assessment": assessment}
    connection.execute(insert(assessments), row | {"is_placed": is_placed(dict(assessment))})
