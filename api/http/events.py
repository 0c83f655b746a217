"""The log as server-sent events. Each one's id is its position, so a reader resumes exactly."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Annotated

import orjson
from fastapi import APIRouter, Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from starlette.concurrency import run_in_threadpool

from medledger.api.http.requests import EventType, Ledger, allowed, caller_of
from medledger.ledger.store import FAR
from medledger.projections.entries import EntryFilter, list_entries
from medledger.projections.view import Page
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.service.core import Service
from medledger.standards.roles import Permission

router = APIRouter(tags=["Log"])

_POLL_SECONDS = 0.25
_QUIET_SECONDS = 15
_PER_READ = 1000


class Following(BaseModel):
    model_config = ConfigDict(extra="forbid")

    after: int | None = Field(
        None, ge=-FAR, le=FAR, description="A position; the last, if left out"
    )
    type: list[EventType] = Field([], description="Every type, if left out")
    follow: bool = Field(True, description="Whether to wait for more at the end of the log")


@router.get("/v1/events", dependencies=[allowed(Permission.READ_LOG)], response_class=Response)
def events(
    request: Request,
    ledger: Ledger,
    query: Annotated[Following, Query()],
    last_event_id: Annotated[int | None, Header(ge=-FAR, le=FAR)] = None,
) -> Response:
    """Each entry with its `payload` as a server-sent event, once it is durable.

    `id` is its position, and `event` its type. It begins after `Last-Event-ID`, or else `after`, or
    else the last entry. `type` may be repeated, and `follow=false` stops at the last entry. A
    revoked token or a recovery ends it with an `error` event.
    """
    with ledger.read() as store:
        log = range(store.start, store.size)
    after = next(one for one in (last_event_id, query.after, log[-1]) if one is not None)
    if after > log[-1]:
        raise InvalidError(f"the last entry is {log[-1]}", field="after")
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    stream = _stream(request, ledger, query, after, log.start)
    return StreamingResponse(stream, headers=headers, media_type="text/event-stream")


async def _stream(
    request: Request, service: Service, query: Following, after: int, start: int
) -> AsyncIterator[bytes]:
    def read() -> tuple[bytes, int, bool]:
        caller_of(request)  # a revoked token hears no more
        with service.view() as view:
            if view.store.start != start:
                raise InvalidError("the ledger was recovered, and its positions begin anew")
            wanted = EntryFilter(query.type or None)
            page = list_entries(view, Page(after, _PER_READ), wanted, with_payloads=True)
        text = b"".join(
            b"id: %d\nevent: %s\ndata: %s\n\n"
            % (one["seq"], one["type"].encode(), orjson.dumps(one))
            for one in page["entries"]
        )
        is_last = page["next_cursor"] is None
        return text, view.size - 1 if is_last else page["next_cursor"], is_last

    # An id alone is no event, but a reader that loses the connection resumes from it.
    yield b"id: %d\n\n" % after
    last_sent = time.monotonic()
    while not request.app.state.is_stopping:
        try:
            text, after, is_last = await run_in_threadpool(read)
        except RefusalError as refusal:
            yield b"event: error\ndata: %s\n\n" % orjson.dumps(refusal.problem())
            return
        if text or time.monotonic() - last_sent > _QUIET_SECONDS:
            yield text or b"id: %d\n\n" % after
            last_sent = time.monotonic()
        if is_last and not query.follow:
            return
        await asyncio.sleep(_POLL_SECONDS if is_last else 0)
