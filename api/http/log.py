"""The log itself: checkpoint, entries, proofs, tiles, and what an export needs."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from medledger.anchors.cosignatures import witnessed
from medledger.api.http.openapi import records, takes
from medledger.api.http.requests import (
    BEARER,
    SHA256,
    AsOf,
    Body,
    EventType,
    Ledger,
    Ordered,
    Paged,
    allowed,
    caller_of,
)
from medledger.api.http.responses import as_json, as_recorded
from medledger.projections import timeline
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.findings import list_findings
from medledger.schemas import requests
from medledger.schemas.catalogue import schema_named
from medledger.schemas.governance import ACKNOWLEDGEMENT
from medledger.service import disclosure, evidence, exporting, reading, witnessing
from medledger.service.callers import Caller
from medledger.standards.periods import period_in
from medledger.standards.roles import Permission

router = APIRouter(tags=["Log"])

_ANY_READER = allowed(Permission.READ_PASSPORTS)
_WHOLE_LOG = [allowed(Permission.READ_LOG)]
_EXPORT = allowed(Permission.EXPORT)


class Findings(Ordered):
    open: bool = Field(False, description="Only those neither acknowledged nor resolved")


class Entries(Ordered):
    type: EventType | None = None
    actor: str | None = Field(None, description="The name of who appended it")
    since: str | None = Field(None, description="By when an entry was recorded; included")
    until: str | None = Field(None, description="Not included")

    def wanted(self) -> EntryFilter:
        return EntryFilter(self.type and [self.type], self.actor, **period_in(vars(self)))


class Scope(Paged):
    passport: str | None = Field(None, pattern=SHA256)
    model: str | None = None
    host: str | None = None
    since: str | None = Field(None, description="By when an entry was recorded; included")
    until: str | None = Field(None, description="Not included")


@router.get("/checkpoint", response_class=Response)
def checkpoint(ledger: Ledger) -> Response:
    """The newest signed checkpoint. No token is needed."""
    return Response(ledger.checkpoint(), 200, {"Cache-Control": "no-cache"}, "text/plain")


@router.get("/v1/schemas/{name}")
def schema(name: str) -> Response:
    """The JSON Schema of a document or of an event's payload. No token is needed."""
    return as_json(schema_named(name).document)


@router.get("/v1/entries", dependencies=_WHOLE_LOG)
def entries(ledger: Ledger, query: Annotated[Entries, Query()]) -> Response:
    """Entries without their payloads."""
    with ledger.view(query.as_of) as view:
        return as_json(list_entries(view, query.page, query.wanted()))


@router.get("/v1/entries/{seq}")
def entry(
    caller: Annotated[Caller, _ANY_READER],
    ledger: Ledger,
    seq: int,
    query: Annotated[AsOf, Query()],
) -> Response:
    """An entry, its payload and its proof, if the caller's role may read entries of its type."""
    return as_json(reading.entry(ledger, caller, seq, query.as_of))


@router.get("/v1/consistency", dependencies=[_ANY_READER])
def consistency(
    ledger: Ledger, old_size: Annotated[int, Query(alias="from")], to: int | None = None
) -> Response:
    """The proof that the log of size `to`, or else the newest, extends an earlier one."""
    return as_json(reading.consistency(ledger, old_size, to))


@router.get("/v1/findings", dependencies=_WHOLE_LOG)
def findings(ledger: Ledger, query: Annotated[Findings, Query()]) -> Response:
    """Entries with findings. For those on decisions, ask `/v1/decisions?finding=any`."""
    with ledger.view(query.as_of) as view:
        return as_json(list_findings(view, query.page, query.open))


@router.post("/v1/findings/acknowledge", **records(ACKNOWLEDGEMENT.shape))
def acknowledge(
    caller: Annotated[Caller, allowed(Permission.GOVERN)], ledger: Ledger, body: Body
) -> Response:
    """For a decision, it also covers its host's earlier decisions with that finding."""
    return as_recorded(ledger.record(caller, evidence.acknowledge(body)))


@router.get("/v1/anchors", dependencies=_WHOLE_LOG)
def anchors(ledger: Ledger, query: Annotated[Paged, Query()]) -> Response:
    """Timestamps, each with its authority and the size that it covers."""
    with ledger.view(query.as_of) as view:
        return as_json(timeline.list_anchors(view, query.page))


@router.post("/v1/exports", **takes(requests.EXPORT.shape))
def begin_export(caller: Annotated[Caller, _EXPORT], ledger: Ledger, body: Body) -> Response:
    """Record an export, anchor any news, and answer with the bundle's checkpoint."""
    return as_json(exporting.begin_export(ledger, caller, body))


@router.get("/v1/receipts", dependencies=[_EXPORT])
def receipts(ledger: Ledger, query: Annotated[Scope, Query()]) -> Response:
    """Receipts for one passport, model, host or period, each with the anchor that dates it."""
    scope = query.model_dump(exclude=set(Paged.model_fields), exclude_none=True)
    with ledger.view(query.as_of) as view:
        return as_json(disclosure.receipts(view, query.page, scope))


@router.get("/v1/checkpoints/witnessed")
def witnessed_checkpoints(ledger: Ledger) -> Response:
    """The newest checkpoints that witnesses cosigned. No token is needed."""
    with ledger.read() as store:
        return as_json({"checkpoints": witnessed(store.connection)})


@router.post("/v1/checkpoints/seen", dependencies=[_ANY_READER], **takes(requests.SEEN.shape))
def show_checkpoint(ledger: Ledger, body: Body) -> Response:
    """Show a checkpoint that you hold. If the log has lost it, the ledger stops signing."""
    return as_json(witnessing.heed(ledger, body))


@router.get("/tile/{path:path}", dependencies=[BEARER], response_class=Response)
def tile(request: Request, ledger: Ledger, path: str) -> Response:
    """C2SP tlog-tiles. It takes an auditor's token, unless `public_tiles` is set."""
    public = ledger.settings.public_tiles
    if not public:
        caller_of(request).require(Permission.EXPORT)
    cache = f"{'public' if public else 'private'}, max-age=31536000, immutable"
    return _file(reading.bundle_file(ledger, f"tile/{path}"), cache)


@router.get("/payloads/{path:path}", dependencies=[_EXPORT], response_class=Response)
def payloads(ledger: Ledger, path: str) -> Response:
    """The payload lines of one tile, as a bundle holds them."""
    return _file(reading.bundle_file(ledger, f"payloads/{path}"), "no-store")


@router.get("/attachments/{path:path}", response_class=Response)
def attachments(caller: Annotated[Caller, _EXPORT], ledger: Ledger, path: str) -> Response:
    """The read is an event, unless it is part of the caller's export."""
    return _file(reading.bundle_file(ledger, f"attachments/{path}", caller), "no-store")


@router.get("/predecessor/{path:path}", response_class=Response)
def predecessor(caller: Annotated[Caller, _EXPORT], ledger: Ledger, path: str) -> Response:
    """The same files, of the log that this one was recovered from."""
    return _file(reading.bundle_file(ledger, f"predecessor/{path}", caller), "no-store")


def _file(data: bytes, cache: str) -> Response:
    return Response(data, 200, {"Cache-Control": cache}, "application/octet-stream")
