"""Running the ledger: tokens, issuers, the clock and the jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from medledger.api.http.openapi import records, takes
from medledger.api.http.requests import Admin, Body, Ledger, Paged, allowed
from medledger.api.http.responses import as_json, as_recorded
from medledger.projections import access as holders
from medledger.projections import rebuild
from medledger.schemas import requests
from medledger.service import (
    access,
    anchoring,
    clock,
    erasure,
    expiry,
    handover,
    scrub,
    webhooks,
    witnessing,
)
from medledger.service.anchoring import When
from medledger.service.callers import Caller
from medledger.standards.roles import Permission

router = APIRouter(prefix="/v1", tags=["Operations"])

Anchorer = Annotated[Caller, allowed(Permission.ANCHOR)]


@router.post("/tokens", **records(requests.TOKEN_GRANT.shape))
def grant_token(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """The answer is the only place where the token itself ever stands."""
    return as_recorded(ledger.record(caller, access.grant_token(body)))


@router.post("/tokens/revoke", **records(requests.TOKEN_REVOCATION.shape))
def revoke_tokens(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Revoke one token by its id, or every token of a name."""
    return as_recorded(ledger.record(caller, access.revoke_tokens(body)))


@router.post("/tokens/confirm", **records(requests.TOKEN_CONFIRMATION.shape))
def confirm_tokens(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Enable again, after a recovery, one token by its id or every token of a name."""
    return as_recorded(ledger.record(caller, access.confirm_tokens(body)))


@router.post("/key/rotate", status_code=201)
def rotate_key(caller: Admin, ledger: Ledger) -> Response:
    """Replace the log's key. Each request makes a new one."""
    return as_recorded(handover.rotate(ledger, caller))


@router.post("/jobs/scrub")
def scrub_log(_: Admin, ledger: Ledger) -> Response:
    """Rehash every stored byte of the log."""
    return as_json(scrub.scrub(ledger))


@router.get("/whoami")
def whoami(caller: Annotated[Caller, allowed(*Permission)]) -> Response:
    """Whose token this is."""
    return as_json({"name": caller.name, "role": caller.role})


@router.get("/tokens", dependencies=[allowed(Permission.READ_LOG)])
def tokens(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Every token that was granted, and its status. Never its secret."""
    with ledger.view(query.as_of) as view:
        return as_json(holders.list_tokens(view, query.page))


@router.post("/issuers", **records(requests.ISSUER.shape))
def register_issuer(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Register a key that may sign passports."""
    return as_recorded(ledger.record(caller, access.register_issuer(body)))


@router.get("/issuers", dependencies=[allowed(Permission.READ_EVALUATIONS)])
def issuers(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Issuers' keys, and what became of each."""
    with ledger.view(query.as_of) as view:
        return as_json(holders.list_issuers(view, query.page))


@router.post("/webhooks", **records(requests.WEBHOOK.shape))
def add_webhook(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Tell an address of passports' states and of findings. Its `secret` is shown only here."""
    return as_recorded(ledger.record(caller, webhooks.add(body)))


@router.post("/webhooks/remove", **records(requests.WEBHOOK_REMOVAL.shape))
def remove_webhook(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Stop sending to a webhook."""
    return as_recorded(ledger.record(caller, webhooks.remove(body)))


@router.get("/webhooks")
def list_webhooks(_: Admin, ledger: Ledger) -> Response:
    """Webhooks, and whether any is failing."""
    with ledger.read() as store:
        return as_json({"webhooks": webhooks.listed(store.connection)})


@router.post("/jobs/webhooks")
def deliver_webhooks(_: Admin, ledger: Ledger) -> Response:
    """One round of deliveries, as a server makes every few seconds."""
    return as_json(webhooks.deliver(ledger))


@router.post("/clock/confirm", **records(requests.REASONED.shape))
def confirm_clock(caller: Admin, ledger: Ledger, body: Body) -> Response:
    """Vouch for the server's clock, which lifts the clock guard's hold."""
    return as_recorded(ledger.record(caller, clock.confirm_by_admin(ledger.clock, body)))


@router.post("/jobs/anchor", **takes(requests.ANCHOR_JOB.shape))
def anchor(caller: Anchorer, ledger: Ledger, body: Body) -> Response:
    """Anchor the head at each authority that has not stamped the latest news."""
    requests.ANCHOR_JOB.check(body)
    answer = anchoring.anchor(ledger, caller, When.FORCED if body.get("force") else When.ASKED)
    return as_json(answer | witnessing.gather(ledger))


@router.post("/anchors/request")
def anchor_request(_: Anchorer, ledger: Ledger) -> Response:
    """An RFC 3161 request for the head, to carry out of an isolated network."""
    return as_json(anchoring.write_request(ledger))


@router.post("/anchors/reply", **records(requests.ANCHOR_REPLY.shape))
def anchor_reply(caller: Anchorer, ledger: Ledger, body: Body) -> Response:
    """Record an authority's reply that was carried back."""
    return as_recorded(ledger.record(caller, anchoring.take_reply(ledger, body)))


@router.post("/jobs/expire", **takes(requests.EXPIRY_JOB.shape))
def expire(
    caller: Annotated[Caller, allowed(Permission.EXPIRE)], ledger: Ledger, body: Body
) -> Response:
    """Run the expiry job once."""
    requests.EXPIRY_JOB.check(body)
    answer = expiry.expire(ledger, caller, dry_run=body.get("dry_run", False))
    return as_json(
        answer if answer["dry_run"] else answer | erasure.enforce_retention(ledger, caller)
    )


@router.post("/jobs/rebuild", **takes(requests.REBUILD_JOB.shape))
def rebuild_projections(_: Admin, ledger: Ledger, body: Body) -> Response:
    """Recreate the projections from the log; with `check`, only compare them with it."""
    requests.REBUILD_JOB.check(body)
    return as_json((rebuild.check if body.get("check") else rebuild.rebuild)(ledger.database))
