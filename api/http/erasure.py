"""Erasure, retention and legal holds."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from medledger.api.http.openapi import records
from medledger.api.http.requests import Body, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.api.http.statements import records_at
from medledger.projections.erasures import list_erasures
from medledger.schemas.erasure import APPROVAL
from medledger.service import erasure
from medledger.service.callers import Caller
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Erasure"])

records_at(router, "/erasures", "erasure.requested", "Ask for an erasure or a retention period")
records_at(router, "/holds", "hold.placed", "Stop all erasure, or that of some entries")
records_at(router, "/holds/release", "hold.released", "Lift a legal hold")


@router.post("/erasures/approve", **records(APPROVAL.shape))
def approve(
    caller: Annotated[Caller, allowed(Permission.GOVERN)], ledger: Ledger, body: Body
) -> Response:
    """As a second board member. It erases at once, and for good."""
    return as_recorded(erasure.approve(ledger, caller, body))


@router.get("/erasures", dependencies=[allowed(Permission.READ_LOG)])
def erasures(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Each request, the holds in force, and the retention period."""
    with ledger.view(query.as_of) as view:
        return as_json(list_erasures(view, query.page))
