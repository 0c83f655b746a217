"""Tasks, result records, the held-out track, and retractions."""

from sqlalchemy import select

from medledger.projections import evaluations, heldout
from medledger.projections.admission.present import Admitted, Present
from medledger.projections.facts import Fact, facts
from medledger.projections.tables import events
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import ConflictError, ForbiddenError, GoneError, NotFoundError
from medledger.schemas.tool_events import FROM_FILES
from medledger.standards.instants import require_instant
from medledger.standards.medeval import tasks
from medledger.standards.medeval.heldout import check_shape, score_result
from medledger.standards.roles import PERMISSIONS, Permission

_DERIVED = ("weighting", "index", "coverage", "rederived", "stated_only")


def task(present: Present, stated: Document) -> Admitted:
    payload = stated | {"modality_class": stated["modality_class"].strip().lower()}
    earlier = present.facts("task.registered", stated["task"])
    for same in (fact for fact in earlier if fact.payload == payload):
        return same.seq
    tasks.check_task(payload)
    if earlier:
        tasks.check_amendment(payload, earlier[-1].payload)
    return payload


def evaluation(present: Present, stated: Document) -> Admitted:
    record = stated["record"]
    if known := evaluations.find_result(
        present.connection, present.size, sha256 := digest_of(record)
    ):
        if known.labels["erased"]:
            raise GoneError(f"this record was entry {known.seq}, and has been erased")
        return known.seq
    require_instant(record["timestamp"], "timestamp")
    registered = present.latest("task.registered", record["task"])
    tasks.check_attestation(record, registered.payload if registered else None)
    assessment: Document = dict(evaluations.assessment_of(present.connection, present.size, record))
    derived = {name: assessment[name] for name in _DERIVED}
    return {
        "sha256": sha256,
        "record": record,
        "derived": derived,
        "findings": assessment["findings"],
    }


def retraction(present: Present, stated: Document) -> Admitted:
    connection, size, sha256 = present.connection, present.size, stated["sha256"]
    result = evaluations.find_result(connection, size, sha256)
    found = [result] if result else heldout.attempts(connection, size, sha256=sha256)
    found = found or facts(connection, size, *FROM_FILES, about=sha256)
    if not found:
        raise NotFoundError(f"the ledger holds no result {sha256}")
    recorded_by = connection.scalar(select(events.c.actor).filter_by(seq=found[0].seq))
    if recorded_by != present.actor and Permission.GOVERN not in PERMISSIONS[present.role]:
        raise ForbiddenError("only the board, or whoever recorded a result, may retract it")
    return _once(present.latest("evaluation.retracted", sha256), stated, "it was retracted")


def sealing(present: Present, stated: Document) -> Admitted:
    check_shape(stated)
    for sealed in present.facts("generation.sealed"):
        if sealed.about == stated["generation"]:
            return _once(sealed, stated, "this generation was sealed otherwise")
        if sealed.payload["sha256"] == stated["sha256"]:  # or a spent set could come back as new
            raise ConflictError(f"this set is sealed already, as {sealed.about}", field="sha256")
    return stated


def retirement(present: Present, stated: Document) -> Admitted:
    _sealed(present, stated["generation"])
    return _once(
        present.latest("generation.retired", stated["generation"]), stated, "it was retired"
    )


def heldout_result(present: Present, stated: Document) -> Admitted:
    result = stated["result"]
    for known in heldout.attempts(
        present.connection, present.size, sha256=(sha256 := digest_of(result))
    ):
        return int(known.seq)
    sealed = _sealed(present, result["generation"])
    if retired := present.latest("generation.retired", sealed.about):
        reason = f"it was retired at entry {retired.seq}, and takes no more results"
        raise ConflictError(reason, field="generation")
    own = {name: result[name] for name in ("generation", "model_id")}
    attempt = len(heldout.attempts(present.connection, present.size, **own)) + 1
    scored = score_result(result, sealed.payload, sealed.recorded)
    return {"sha256": sha256, "result": result, "attempt": attempt, **scored}


def _sealed(present: Present, generation: str) -> Fact:
    if sealed := present.latest("generation.sealed", generation):
        return sealed
    reason = "no such generation is sealed: `medledger heldout seal` comes before any result"
    raise NotFoundError(reason, field="generation")


def _once(earlier: Fact | None, stated: Document, conflict: str) -> Admitted:
    if earlier and earlier.payload != stated:
        raise ConflictError(f"{conflict} at entry {earlier.seq}")
    return earlier.seq if earlier else stated
