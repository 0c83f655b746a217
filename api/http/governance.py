"""Versions of the standard, declared interests, and tasks."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from medledger.api.http.requests import AsOf, Ledger, Paged, allowed
from medledger.api.http.responses import as_json
from medledger.api.http.statements import ends_ground_at, records_at
from medledger.projections import governance
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Governance"])

_READ = [allowed(Permission.READ_EVALUATIONS)]

records_at(router, "/specs/propose", "spec.proposed", "Open a version's weights for comment")
records_at(router, "/specs/publish", "spec.published", "Publish a proposal, and freeze its weights")
ends_ground_at(router, "/specs/supersede", "spec.superseded", "End a version, and its passports")
records_at(router, "/interests", "interest.declared", "Declare a conflict of interest")
records_at(router, "/tasks", "task.registered", "Register a task, or amend one with a reason")


@router.get("/specs", dependencies=_READ)
def versions(ledger: Ledger, query: Annotated[AsOf, Query()]) -> Response:
    """Each version, with its weightings and any open proposal."""
    with ledger.view(query.as_of) as view:
        return as_json(governance.list_versions(view))


@router.get("/interests", dependencies=_READ)
def interests(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """The register of conflicts of interest."""
    with ledger.view(query.as_of) as view:
        return as_json(governance.list_interests(view, query.page))


@router.get("/tasks", dependencies=_READ)
def tasks(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Registered tasks, with their contamination."""
    with ledger.view(query.as_of) as view:
        return as_json(governance.list_tasks(view, query.page))
