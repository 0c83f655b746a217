"""Recording a mix of documents, each recognised by its members. One bad document fails alone."""

from typing import Any

from medledger.schemas import requests
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import InvalidError, RefusalError, UnavailableError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.decisions import DecisionBatch, without_nulls
from medledger.service.evidence import record_evaluation, record_passport
from medledger.service.writer import Work, Writer
from medledger.standards.roles import Permission

# Each kind: members of which any one gives it away, and what it takes to record it.
_KINDS = {
    "passport": ({"passport_version", "computed", "subject"}, Permission.RECORD_PASSPORTS),
    "decision": ({"decision", "action", "effective_action"}, Permission.RECORD_DECISIONS),
    "evaluation": ({"task", "dimensions", "composite"}, Permission.RECORD_EVALUATIONS),
}
PERMISSIONS = [permission for _, permission in _KINDS.values()]


def import_documents(service: Service, caller: Caller, body: Any) -> Document:
    requests.IMPORT.check(body)
    results: list[Document] = [{} for _ in body]
    pending: list[tuple[Document, Work]] = []
    for result, item in zip(results, body, strict=True):
        try:
            result["kind"] = kind = _recognise(item["document"])
            caller.require(_KINDS[kind][1])
            pending.append((result, _prepare(kind, item)))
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


def _recognise(document: Any) -> str:
    for kind, (telling, _) in _KINDS.items():
        if isinstance(document, dict) and not telling.isdisjoint(document):
            return kind
    raise InvalidError("this is not a result record, a passport or a decision")


def _prepare(kind: str, item: Document) -> Work:
    document = item["document"]
    if kind == "passport":
        return record_passport(document)
    if kind == "evaluation":
        return record_evaluation(document)
    submission = document if "decision" in document else {"decision": document}
    # Equal decisions in one file are different inferences; in a second import they are the same.
    digest = digest_of(without_nulls(submission))
    return DecisionBatch(submission, f"import:{digest}:{item.get('occurrence', 0)}")
