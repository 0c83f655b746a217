"""Evaluations, leaderboards, passports, policies, and importing any of them."""

from enum import StrEnum
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from medledger.api.http.openapi import records, takes
from medledger.api.http.requests import AsOf, Body, Digest, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.projections import leaderboards, passports, policies
from medledger.schemas import requests
from medledger.schemas.evaluation import RESULT_RECORD
from medledger.schemas.passport import PASSPORT
from medledger.service import evidence, imports
from medledger.service.callers import Caller
from medledger.standards.instants import DAY
from medledger.standards.passport import Status
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Evidence"])

_EVALUATIONS = [allowed(Permission.READ_EVALUATIONS)]
_PASSPORTS = [allowed(Permission.READ_PASSPORTS)]


class Change(StrEnum):
    SUSPEND = "suspend"
    REINSTATE = "reinstate"
    REVOKE = "revoke"


_EVENT_OF = {
    Change.SUSPEND: "passport.suspended",
    Change.REINSTATE: "passport.reinstated",
    Change.REVOKE: "passport.revoked",
}


class Boards(Paged):
    task: str | None = None


class Runs(Boards):
    model_id: str | None = None


class Passports(Paged):
    status: Status | None = None
    model_id: str | None = None
    passport_id: str | None = None
    issuer: str | None = None
    policy: str | None = Field(
        None, pattern="^[0-9a-f]{64}$", description="Only those that this procurement policy allows"
    )


class Expiring(Paged):
    days: int = Field(30, ge=0, le=36_500)


@router.post("/evaluations", **records(RESULT_RECORD.shape))
def record_evaluation(
    caller: Annotated[Caller, allowed(Permission.RECORD_EVALUATIONS)], ledger: Ledger, body: Body
) -> Response:
    """Record a MedEval-1 result. One whose index does not re-derive is kept, with a finding."""
    return as_recorded(ledger.record(caller, evidence.record_evaluation(body)))


@router.get("/evaluations", dependencies=_EVALUATIONS)
def evaluations(ledger: Ledger, query: Annotated[Runs, Query()]) -> Response:
    """Every run, also those that a later one replaced."""
    with ledger.view(query.as_of) as view:
        return as_json(leaderboards.list_evaluations(view, query.page, query.task, query.model_id))


@router.get("/leaderboards", dependencies=_EVALUATIONS)
def boards(ledger: Ledger, query: Annotated[Boards, Query()]) -> Response:
    """A board for each task and weighting, with each model's newest run."""
    with ledger.view(query.as_of) as view:
        return as_json(leaderboards.leaderboards(view, query.page, query.task))


@router.post("/passports", **records(PASSPORT.shape))
def record_passport(
    caller: Annotated[Caller, allowed(Permission.RECORD_PASSPORTS)], ledger: Ledger, body: Body
) -> Response:
    """Record an Evidence Passport that a registered issuer signed."""
    return as_recorded(ledger.record(caller, evidence.record_passport(body)))


@router.get("/passports", dependencies=_PASSPORTS)
def list_passports(ledger: Ledger, query: Annotated[Passports, Query()]) -> Response:
    wanted = passports.PassportFilter(query.status, query.model_id, query.passport_id, query.issuer)
    with ledger.view(query.as_of) as view:
        if query.policy:
            return as_json(policies.procurable(view, query.page, wanted, query.policy))
        return as_json(passports.list_passports(view, query.page, wanted))


@router.get("/passports/expiring", dependencies=_PASSPORTS)
def expiring(ledger: Ledger, query: Annotated[Expiring, Query()]) -> Response:
    """Active and suspended passports that expire within `days`, the soonest first."""
    with ledger.view(query.as_of) as view:
        return as_json(passports.expiring(view, query.page, query.days * DAY))


@router.get("/passports/{sha256}", dependencies=_PASSPORTS)
def passport(ledger: Ledger, sha256: Digest, query: Annotated[AsOf, Query()]) -> Response:
    """A passport, its status, and why it has it."""
    with ledger.view(query.as_of) as view:
        return as_json(passports.passport_state(view, sha256.lower()))


@router.post("/passports/{sha256}/{change}", **records(requests.REASONED.shape))
def change_passport(
    caller: Annotated[Caller, allowed(Permission.GOVERN)],
    ledger: Ledger,
    sha256: Digest,
    change: Change,
    body: Body,
) -> Response:
    work = evidence.change_passport(_EVENT_OF[change], sha256.lower(), body)
    return as_recorded(ledger.record(caller, work))


@router.post("/imports", **takes(requests.IMPORT.shape))
def import_documents(
    caller: Annotated[Caller, allowed(*imports.PERMISSIONS)], ledger: Ledger, body: Body
) -> Response:
    """Record a mix of documents, with a result for each. `occurrence` numbers equal decisions."""
    return as_json(imports.import_documents(ledger, caller, body))
