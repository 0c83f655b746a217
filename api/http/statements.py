"""Routes that record one statement each. They differ only in their type of event."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel, ConfigDict, Field

from medledger.api.http.openapi import records
from medledger.api.http.requests import Body, Ledger, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.projections.admission.table import ADMISSIONS
from medledger.service import evidence
from medledger.service.callers import Caller
from medledger.standards.roles import TO_APPEND


class _Plain(BaseModel):
    """An unknown parameter is refused: a mistyped `dry_run` must not pass for the real thing."""

    model_config = ConfigDict(extra="forbid")


class _Trial(_Plain):
    dry_run: bool = Field(False, description="Only say which passports and hosts it would affect")


def records_at(router: APIRouter, path: str, event_type: str, summary: str) -> None:
    stater = allowed(TO_APPEND[event_type])

    def record(
        caller: Annotated[Caller, stater], ledger: Ledger, body: Body, _: Annotated[_Plain, Query()]
    ) -> Response:
        return as_recorded(ledger.record(caller, evidence.state(event_type, body)))

    router.post(path, **_described(event_type, summary))(record)


def ends_ground_at(router: APIRouter, path: str, event_type: str, summary: str) -> None:
    """For an event that withdraws passports."""
    stater = allowed(TO_APPEND[event_type])

    def record(
        caller: Annotated[Caller, stater],
        ledger: Ledger,
        body: Body,
        query: Annotated[_Trial, Query()],
    ) -> Response:
        answer = evidence.end_ground(ledger, caller, event_type, body, query.dry_run)
        return as_json(answer) if query.dry_run else as_recorded(answer)

    router.post(path, **_described(event_type, summary))(record)


def _described(event_type: str, summary: str) -> dict[str, Any]:
    return {"name": event_type, "summary": summary, **records(ADMISSIONS[event_type].schema.shape)}
