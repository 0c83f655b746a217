"""Hosts, their signed runs, and their policies."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from medledger.api.http.appends import Appender
from medledger.api.http.openapi import records
from medledger.api.http.requests import BEARER, Admin, AsOf, Body, Digest, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.projections import hosts as known_hosts
from medledger.projections import policies
from medledger.schemas import requests
from medledger.schemas.shapes import OBJECT, TEXT
from medledger.service import evidence, hosts
from medledger.service.callers import Caller
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Hosts"])

Host = Annotated[Caller, allowed(Permission.RECORD_DECISIONS)]
_READ_POLICIES = [allowed(Permission.READ_PASSPORTS)]


class Policies(Paged):
    name: str | None = None


@router.post("/hosts/runs", dependencies=[BEARER], **records(TEXT, media_type="text/plain"))
async def ship(ledger: Ledger, request: Request) -> Response:
    """Record a signed run of a host's decision log, and replay its decisions."""
    return as_recorded(await Appender(ledger).record(request.scope, request.receive))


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
        return as_json(policies.policy_state(view, sha256))
