"""Runtime decisions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from medledger.api.filters import DecisionQuery
from medledger.api.http.appends import Appender
from medledger.api.http.openapi import records
from medledger.api.http.requests import (
    BEARER,
    AsOf,
    Ledger,
    Ordered,
    allowed,
)
from medledger.api.http.responses import FHIR_LINES, as_json, as_lines, as_recorded
from medledger.projections.decision_queries import count_decisions, list_decisions
from medledger.schemas.decision import DECISION_SUBMISSION
from medledger.schemas.shapes import NAME, list_of
from medledger.service import reading
from medledger.service.callers import Caller
from medledger.service.explaining import explanation
from medledger.standards.roles import Permission

router = APIRouter(tags=["Decisions"])

Reader = Annotated[Caller, allowed(Permission.READ_OWN_DECISIONS)]

_ONE_OR_MANY = {
    "oneOf": [DECISION_SUBMISSION.shape, list_of(DECISION_SUBMISSION.shape, at_least=1)]
}
_KEY = {"name": "Idempotency-Key", "in": "header", "required": True, "schema": NAME}


class Seeking(DecisionQuery, AsOf):
    envelope_hash: str | None = Field(None, pattern="^sha256:[0-9a-f]{64}$")


class Listing(Seeking, Ordered):
    pass


class Explaining(AsOf):
    values: bool = Field(False, description="With what was read from the envelope; an event")


class Counting(DecisionQuery, AsOf):
    by: str = Field("host,action", description="What to group by, separated by commas")


@router.post("/v1/decisions", dependencies=[BEARER], **records(_ONE_OR_MANY, _KEY))
async def record_decisions(request: Request) -> Response:
    """Record one decision or an array of them, all or none."""
    return as_recorded(
        await Appender(request.app.state.service).record(request.scope, request.receive)
    )


@router.get("/v1/decisions")
def decisions(caller: Reader, ledger: Ledger, query: Annotated[Listing, Query()]) -> Response:
    """Decisions in the order of the log. A host sees only its own."""
    with ledger.view(query.as_of) as view:
        return as_json(list_decisions(view, query.page, query.wanted(caller)))


@router.get("/v1/decisions/counts")
def counts(caller: Reader, ledger: Ledger, query: Annotated[Counting, Query()]) -> Response:
    """How many decisions match, in all and by each grouping."""
    by = [name.strip() for name in query.by.split(",") if name.strip()]
    with ledger.view(query.as_of) as view:
        return as_json(count_decisions(view, query.wanted(caller), by))


@router.get("/v1/decisions/fhir", response_class=Response)
def as_fhir(caller: Reader, ledger: Ledger, query: Annotated[Seeking, Query()]) -> Response:
    """Every decision that matches, as a FHIR R4 AuditEvent on a line of its own."""
    with ledger.view(query.as_of) as view:
        return as_lines(reading.audit_events(ledger, view, query.wanted(caller)), FHIR_LINES)


@router.get("/v1/decisions/{seq}/explanation")
def explained(
    caller: Reader, ledger: Ledger, seq: int, query: Annotated[Explaining, Query()]
) -> Response:
    """Each rule that was tried, and how each of its leaves came out."""
    with ledger.view(query.as_of) as view:
        return as_json(explanation(ledger, caller, view, seq, query.values))


@router.get("/v1/decisions/{seq}/envelope")
def envelope(
    caller: Annotated[Caller, allowed(Permission.READ_ENVELOPES)],
    ledger: Ledger,
    seq: int,
) -> Response:
    """The exact bytes of an inference envelope. It may hold clinical data, so this is an event."""
    return Response(reading.envelope(ledger, caller, seq), media_type="application/json")
