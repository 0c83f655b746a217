"""What a load balancer, Prometheus and an operator ask of a server."""

from fastapi import APIRouter, Request, Response

from medledger.api.http.requests import Admin, Ledger, allowed
from medledger.api.http.responses import as_json
from medledger.schemas.refusals import UnavailableError
from medledger.service.doctor import examine
from medledger.service.health import health
from medledger.standards.roles import Permission

router = APIRouter(tags=["Operations"])


@router.get("/livez")
async def livez() -> Response:
    """The process answers. It asks nothing of the database, whose outage no restart would mend."""
    return as_json({"status": "alive"})


@router.get("/readyz")
async def readyz(request: Request) -> Response:
    """503 unless this process can take a write. Its log says why."""
    state = request.app.state
    if state.is_stopping or (state.watch and state.watch.objection()):
        raise UnavailableError("it is stopping" if state.is_stopping else "it can take no write")
    return as_json({"status": "ready"})


@router.get("/healthz")
def healthz(ledger: Ledger) -> Response:
    """`degraded` still answers 200: a dead authority is no reason to stop taking appends."""
    return as_json(health(ledger))


@router.get("/metrics", dependencies=[allowed(Permission.READ_METRICS)], response_class=Response)
def metrics(ledger: Ledger) -> Response:
    """In Prometheus's text format. They name hosts, and so take a token."""
    from medledger.api.http.metrics import exposition  # slow to import

    return Response(exposition(ledger), media_type="text/plain; version=0.0.4; charset=utf-8")


@router.get("/v1/doctor")
def doctor(_: Admin, ledger: Ledger) -> Response:
    """Check the set-up: files, durability, roles, replication, clocks and anchors."""
    return as_json(examine(ledger))
