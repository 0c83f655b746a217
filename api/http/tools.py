"""SurgEval's results and Etalon's qualifications."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from medledger.api.http.bodies import read_body
from medledger.api.http.openapi import records
from medledger.api.http.requests import AsOf, Body, Digest, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.api.http.statements import records_at
from medledger.projections import qualifications, surgeval
from medledger.schemas.archives import MAX_ARCHIVE_BYTES
from medledger.schemas.shapes import OBJECT, TEXT
from medledger.service import tool_evidence
from medledger.service.callers import Caller
from medledger.standards.roles import TO_APPEND, Permission

router = APIRouter(prefix="/v1", tags=["SurgEval and Etalon"])

_READ = [allowed(Permission.READ_EVALUATIONS)]
_SHA256 = "^[0-9a-f]{64}$"


class OfTask(Paged):
    task: str | None = None


class Shelf(AsOf):
    shelf: str
    task_family: str | None = Field(None, description="If the shelf has several")


class Pair(AsOf):
    left: str = Field(pattern=_SHA256)
    right: str = Field(pattern=_SHA256)


records_at(router, "/qualifications/keys", "qualifier.registered", "Register an operator's key")
records_at(
    router, "/qualifications/review", "qualification.reviewed", "Accept the changes under review"
)
records_at(router, "/qualifications/bind", "passport.bound", "Bind a passport to a qualification")


@router.post("/files", **records(TEXT | {"format": "binary"}, media_type="application/zip"))
async def record_files(
    caller: Annotated[Caller, allowed(Permission.RECORD_EVALUATIONS)],
    ledger: Ledger,
    request: Request,
) -> Response:
    """Verify and record one job or bundle, as a zip or tar.gz; or one of SurgEval's JSON files."""
    length = request.headers.get("content-length")
    body = await read_body(request.receive, length, is_json=False, limit=MAX_ARCHIVE_BYTES)
    work = await ledger.read_files(lambda: tool_evidence.record_files(body))
    return as_recorded(await run_in_threadpool(ledger.record, caller, work))


@router.get("/files/{sha256}", response_class=Response)
def files(
    caller: Annotated[Caller, allowed(Permission.EXPORT)], ledger: Ledger, sha256: Digest
) -> Response:
    """What was recorded, as a zip. It may hold clinical data, so the read is an event."""
    packed = tool_evidence.read_back(ledger, caller, sha256)
    return Response(packed, 200, {"Cache-Control": "no-store"}, "application/zip")


@router.get("/surgeval/results", dependencies=_READ)
def results(ledger: Ledger, query: Annotated[OfTask, Query()]) -> Response:
    """Every SurgEval result."""
    with ledger.view(query.as_of) as view:
        return as_json(surgeval.list_results(view, query.page, query.task))


@router.get("/surgeval/results/{sha256}", dependencies=_READ)
def result(ledger: Ledger, sha256: Digest, query: Annotated[AsOf, Query()]) -> Response:
    """One result by its head, with the claims that it supports."""
    with ledger.view(query.as_of) as view:
        return as_json(surgeval.result_state(view, sha256))


@router.get("/surgeval/leaderboards", dependencies=_READ)
def leaderboards(ledger: Ledger, query: Annotated[OfTask, Query()]) -> Response:
    """One for each task, version and world."""
    with ledger.view(query.as_of) as view:
        return as_json(surgeval.list_boards(view, query.page, query.task))


@router.get("/surgeval/ranking", dependencies=_READ)
def ranking(ledger: Ledger, query: Annotated[Shelf, Query()]) -> Response:
    """Across two worlds, by mean rank. It answers 409 until an equivalence covers their gates."""
    with ledger.view(query.as_of) as view:
        return as_json(surgeval.ranking(view, query.shelf, query.task_family))


@router.get("/surgeval/conformance", dependencies=_READ)
def conformance(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Conformance reports, with their tiers re-derived."""
    with ledger.view(query.as_of) as view:
        return as_json(surgeval.list_conformance(view, query.page))


@router.get("/qualifications", dependencies=_READ)
def list_qualifications(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Etalon's qualifications and their states."""
    with ledger.view(query.as_of) as view:
        return as_json(qualifications.list_qualifications(view, query.page))


@router.get("/qualifications/keys", dependencies=_READ)
def keys(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Operators' registered keys."""
    with ledger.view(query.as_of) as view:
        return as_json(qualifications.list_qualifiers(view, query.page))


@router.get("/qualifications/compare", dependencies=_READ)
def compare(ledger: Ledger, query: Annotated[Pair, Query()]) -> Response:
    """What differs between two qualifications."""
    with ledger.view(query.as_of) as view:
        return as_json(qualifications.compare(view, query.left, query.right))


@router.get("/qualifications/{sha256}", dependencies=_READ)
def qualification(ledger: Ledger, sha256: Digest, query: Annotated[AsOf, Query()]) -> Response:
    """One by the digest of its hashes.json, with its checks and its passports."""
    with ledger.view(query.as_of) as view:
        return as_json(qualifications.qualification_state(view, sha256))


@router.post("/qualifications/{sha256}/checks", **records(OBJECT))
def check(
    caller: Annotated[Caller, allowed(TO_APPEND["qualification.checked"])],
    ledger: Ledger,
    sha256: Digest,
    body: Body,
) -> Response:
    """Compare a live fingerprint, or a part of one, with the stored. Each request is an event."""
    return as_recorded(ledger.record(caller, tool_evidence.check_qualification(sha256, body)))
