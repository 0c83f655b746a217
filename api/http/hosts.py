"""Hosts, their signed runs, and their policies."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from medledger.api.http.bodies import read_body
from medledger.api.http.openapi import records
from medledger.api.http.requests import Admin, AsOf, Body, Digest, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_problem, as_recorded
from medledger.projections import hosts as known_hosts
from medledger.projections import policies
from medledger.schemas import requests
from medledger.schemas.refusals import ConflictError
from medledger.schemas.shapes import OBJECT, TEXT
from medledger.service import evidence, hosts
from medledger.service.callers import Caller
from medledger.service.runs import Shipment
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Hosts"])

Host = Annotated[Caller, allowed(Permission.RECORD_DECISIONS)]
_READ_POLICIES = [allowed(Permission.READ_PASSPORTS)]
_LONG_RUN = 250  # lines that take far longer than a new connection
_CONFLICTS = {
    "resume": "the run does not continue the chain: ship again from `position`",
    "forked": "the ledger holds another history of this chain, and has recorded the fork",
}


class Policies(Paged):
    name: str | None = None


@router.post("/hosts/runs", **records(TEXT, media_type="text/plain"))
async def ship(caller: Host, ledger: Ledger, request: Request) -> Response:
    """Record a signed run of a host's decision log, and replay its decisions."""
    data = await read_body(request.receive, request.headers.get("content-length"), is_json=False)
    shipment = await ledger.prepare(lambda: Shipment(ledger.memory, data))
    answer = await ledger.record_async(caller, shipment, shipment.count, ())
    if reason := _CONFLICTS.get(answer["outcome"]):
        return as_problem(ConflictError(reason, **answer))
    response = as_recorded(answer)
    if shipment.count >= _LONG_RUN:
        # Hosts that connect at once all reach one worker. The next run goes to whichever is idle.
        response.headers["Connection"] = "close"
    return response


@router.post("/hosts/keys", **records(requests.HOST_KEY.shape))
def register_key(caller: Host, ledger: Ledger, body: Body) -> Response:
    """Register the calling host's key, or rotate it with an `endorsement` by the old one."""
    return as_recorded(ledger.record(caller, hosts.register_key(body)))


@router.post("/hosts/rekey", **records(requests.HOST_REKEYING.shape))
def rekey(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Replace a key that a host has lost."""
    return as_recorded(ledger.record(caller, hosts.rekey(body)))


@router.post("/hosts/retire", **records(requests.HOST_RETIREMENT.shape))
def retire(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """End a host's key and tokens."""
    return as_recorded(ledger.record(caller, hosts.retire(body)))


@router.get("/hosts", dependencies=[allowed(Permission.READ_LOG)])
def list_hosts(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Each host, with its key and how far its chains have been shipped."""
    with ledger.view(query.as_of) as view:
        return as_json(known_hosts.list_hosts(view, query.page))


@router.post("/policies", **records(OBJECT))
def publish_policy(
    caller: Annotated[Caller, allowed(Permission.PUBLISH_POLICIES)], ledger: Ledger, body: Body
) -> Response:
    """Publish a policy (see the schema `policy-v0.3`), so that decisions can be replayed."""
    return as_recorded(ledger.record(caller, evidence.publish_policy(body)))


@router.get("/policies", dependencies=_READ_POLICIES)
def list_policies(ledger: Ledger, query: Annotated[Policies, Query()]) -> Response:
    """Published policies."""
    with ledger.view(query.as_of) as view:
        return as_json(policies.list_policies(view, query.page, query.name))


@router.get("/policies/{sha256}", dependencies=_READ_POLICIES)
def policy(ledger: Ledger, sha256: Digest, query: Annotated[AsOf, Query()]) -> Response:
    """One policy, by its digest."""
    with ledger.view(query.as_of) as view:
        return as_json(policies.policy_state(view, sha256.lower()))
