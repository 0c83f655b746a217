"""Passports: recording them, their states and expiry, and who relied on them."""

from enum import StrEnum
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from medledger.api.http import calendar
from medledger.api.http.openapi import records
from medledger.api.http.requests import BEARER, SHA256, AsOf, Body, Digest, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.api.http.statements import ends_ground_at, records_at
from medledger.projections import exposure, passports, policies, qualifications
from medledger.schemas import requests
from medledger.schemas.refusals import InvalidError
from medledger.service import evidence
from medledger.service.callers import Caller
from medledger.service.dossier import dossier
from medledger.standards.instants import DAY
from medledger.standards.passport import VERBS, Status, spelled_key
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Passports"])

_READ = [allowed(Permission.READ_PASSPORTS)]


class Change(StrEnum):
    SUSPEND = "suspend"
    REINSTATE = "reinstate"
    REVOKE = "revoke"


class Passports(Paged):
    status: Status | None = None
    model_id: str | None = None
    passport_id: str | None = None
    issuer: str | None = None
    policy: str | None = Field(
        None, pattern="^[0-9a-f]{64}$", description="Only those that this procurement policy allows"
    )


class Horizon(AsOf):
    days: int = Field(30, ge=0, le=36_500)


class Expiring(Horizon, Paged):
    pass


class Subject(BaseModel):
    model_config = ConfigDict(extra="forbid")

    model_id: str
    key: str = Field(description="The issuer's public key, in base64")
    task: list[str] = Field([], description="Every task, if left out")
    weighting: str | None = None


class Relied(AsOf):
    passport: str | None = Field(None, pattern=SHA256)
    evaluation: str | None = Field(None, pattern=SHA256)
    issuer_key: str | None = Field(None, description="In base64, with `+` as `%2B`")


records_at(
    router, "/passports", "passport.issued", "Record a passport that a registered key signed"
)
ends_ground_at(router, "/issuers/retire", "issuer.retired", "Retire a key, from now or from a time")
ends_ground_at(
    router, "/issuers/compromise", "issuer.compromised", "Revoke what a key signed since a time"
)


@router.get("/passports", dependencies=_READ)
def list_passports(ledger: Ledger, query: Annotated[Passports, Query()]) -> Response:
    """Passports and their states. `policy` keeps those that a procurement policy allows."""
    wanted = passports.PassportFilter(query.status, query.model_id, query.passport_id, query.issuer)
    with ledger.view(query.as_of) as view:
        if query.policy:
            return as_json(policies.procurable(view, query.page, wanted, query.policy))
        return as_json(passports.list_passports(view, query.page, wanted))


@router.get("/passports/expiring", dependencies=_READ)
def expiring(ledger: Ledger, query: Annotated[Expiring, Query()]) -> Response:
    """Active and suspended passports that expire within `days`, the soonest first."""
    with ledger.view(query.as_of) as view:
        return as_json(passports.expiring(view, query.page, query.days * DAY))


@router.get("/passports/expiring.ics", dependencies=[BEARER], response_class=Response)
def expiry_calendar(
    request: Request, ledger: Ledger, query: Annotated[Horizon, Query()]
) -> Response:
    """The same as an iCalendar feed. A calendar can send the token as its password."""
    return calendar.feed(request, ledger, query.as_of, query.days * DAY)


@router.get("/passports/dossier", dependencies=[allowed(Permission.RECORD_PASSPORTS)])
def passport_dossier(ledger: Ledger, query: Annotated[Subject, Query()]) -> Response:
    """Receipts for the results and the head from which `passport issue` builds a passport."""
    key = spelled_key(query.key, "key")
    return as_json(dossier(ledger, query.model_id, key, query.task, query.weighting))


@router.get("/passports/{sha256}", dependencies=_READ)
def passport(ledger: Ledger, sha256: Digest, query: Annotated[AsOf, Query()]) -> Response:
    """A passport, its status, why it has it, and how it compares with the ledger's results."""
    with ledger.view(query.as_of) as view:
        bound = {"qualification": qualifications.of_passport(view, sha256)}
        return as_json(passports.passport_state(view, sha256) | bound)


@router.post("/passports/{sha256}/{change}", **records(requests.REASONED.shape))
def change_passport(
    caller: Annotated[Caller, allowed(Permission.GOVERN)],
    ledger: Ledger,
    sha256: Digest,
    change: Change,
    body: Body,
) -> Response:
    """Suspend, reinstate or revoke a passport."""
    work = evidence.state_of(VERBS[change], sha256, body)
    return as_recorded(ledger.record(caller, work))


@router.get("/exposure", dependencies=[allowed(Permission.READ_LOG)])
def relied_on(ledger: Ledger, query: Annotated[Relied, Query()]) -> Response:
    """Which hosts relied on a passport, a result or an issuer's key, also once it was withdrawn."""
    if [query.passport, query.evaluation, query.issuer_key].count(None) != 2:
        raise InvalidError("give one of passport, evaluation and issuer_key")
    with ledger.view(query.as_of) as view:
        if query.passport:
            return as_json(exposure.of_passport(view, query.passport.lower()))
        if query.evaluation:
            return as_json(exposure.of_evaluation(view, query.evaluation.lower()))
        return as_json(
            exposure.of_issuer_key(view, spelled_key(query.issuer_key or "", "issuer_key"))
        )
