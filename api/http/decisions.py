"""Runtime decisions."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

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
from medledger.projections.kinds import DecisionFilter
from medledger.schemas.decision import ACTIONS, DECISION_SUBMISSION, REPLAY_OUTCOMES
from medledger.schemas.shapes import NAME, list_of
from medledger.service import reading
from medledger.service.callers import Caller
from medledger.service.explaining import explanation
from medledger.standards.instants import require_instant
from medledger.standards.roles import Permission

router = APIRouter(tags=["Decisions"])

Reader = Annotated[Caller, allowed(Permission.READ_OWN_DECISIONS)]

_ONE_OR_MANY = {
    "oneOf": [DECISION_SUBMISSION.shape, list_of(DECISION_SUBMISSION.shape, at_least=1)]
}
_KEY = {"name": "Idempotency-Key", "in": "header", "required": True, "schema": NAME}


class Filters(AsOf):
    host: str | None = None
    passport: str | None = Field(None, description="A passport's id or SHA-256")
    policy: str | None = Field(None, description="A policy's name or SHA-256")
    policy_version: str | None = None
    rule_id: str | None = None
    by_default: bool | None = Field(None, description="No rule matched")
    mode: str | None = Field(None, pattern="^(log_only|enforce)$")
    would_stop: bool | None = Field(None, description="Only logged, where `enforce` would stop it")
    unresolved: str | None = Field(None, description="A path that could not be read")
    action: str | None = Field(None, pattern=f"^({'|'.join(ACTIONS)})$")
    replay: str | None = Field(None, pattern=f"^({'|'.join(REPLAY_OUTCOMES)})$")
    finding: str | None = Field(None, pattern="^[a-z_]+$", description="A code, or `any`")
    since: str | None = Field(None, description="By the decision's own `ts`; included")
    until: str | None = Field(None, description="Not included")

    def wanted(self, caller: Caller) -> DecisionFilter:
        named = self.model_dump(include=set(DecisionFilter.__annotations__), exclude_none=True)
        for name in named.keys() & {"since", "until"}:
            named[name] = require_instant(named[name], name)
        return reading.visible_to(caller, DecisionFilter(**named))


class Seeking(Filters):
    envelope_hash: str | None = Field(None, pattern="^sha256:[0-9a-f]{64}$")


class Listing(Seeking, Ordered):
    pass


class Explaining(AsOf):
    values: bool = Field(False, description="With what was read from the envelope; an event")


class Counting(Filters):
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
