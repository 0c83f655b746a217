"""Recording a mix of documents, each recognised by its members. One bad document fails alone."""

from typing import Any

from medledger.schemas import requests
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.kinds import kind_of
from medledger.schemas.refusals import InvalidError, RefusalError, UnavailableError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.decisions import DecisionBatch, stated_in
from medledger.service.evidence import publish_policy, state
from medledger.service.writer import Work, Writer
from medledger.standards.roles import TO_APPEND

_EVENT_OF = {
    "task": "task.registered",
    "generation": "generation.sealed",
    "evaluation": "evaluation.recorded",
    "held-out result": "heldout.scored",
    "policy": "policy.published",
    "passport": "passport.issued",
    "decision": "decision.recorded",
}
PERMISSIONS = [TO_APPEND[event_type] for event_type in _EVENT_OF.values()]


def import_documents(service: Service, caller: Caller, body: Any) -> Document:
    requests.IMPORT.check(body)
    results: list[Document] = [{} for _ in body]
    pending: list[tuple[Document, Work]] = []
    for result, item in zip(results, body, strict=True):
        try:
            if (kind := kind_of(item["document"])) is None:
                raise InvalidError(
                    "this is not a result record, a passport, a policy or a decision,"
                    " nor a task, a held-out generation or its result, nor evidence from SurgEval"
                    " or Etalon"
                )
            result["kind"] = kind
            caller.require(TO_APPEND[_EVENT_OF[kind]])
            pending.append((result, _prepare(service, kind, item)))
        except RefusalError as refusal:
            result["refused"] = refusal.problem()

    def work(writer: Writer) -> None:
        for result, one in pending:
            size = writer.turn.size
            try:
                result.update(one(writer).document())
            except RefusalError as refusal:
                if isinstance(refusal, UnavailableError) or writer.turn.size != size:
                    raise
                result["refused"] = refusal.problem()

    batches = [one for _, one in pending if isinstance(one, DecisionBatch)]
    keys = [key for batch in batches for key in batch.retry_keys(caller)]
    service.run(caller, work, len(pending), keys)
    return {"results": results}


def _prepare(service: Service, kind: str, item: Document) -> Work:
    document = item["document"]
    if kind != "decision":
        return publish_policy(document) if kind == "policy" else state(_EVENT_OF[kind], document)
    submission = document if "decision" in document else {"decision": document}
    # Equal decisions in one import are different inferences; in a second they are the same.
    digest = digest_of(stated_in(submission))
    return DecisionBatch(service.memory, submission, f"import:{digest}:{item.get('occurrence', 0)}")
