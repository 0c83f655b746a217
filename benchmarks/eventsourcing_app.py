"""A peer: the eventsourcing library behind FastAPI, on SQLite. It stores, and checks nothing."""

from typing import Any

import orjson
from eventsourcing.application import Application
from eventsourcing.domain import Aggregate
from fastapi import FastAPI, Request
from starlette.concurrency import run_in_threadpool


class Decision(Aggregate):
    def __init__(self, body: dict[str, Any]) -> None:
        self.body = body


store = Application()
app = FastAPI()


def save(data: bytes) -> dict[str, int]:
    body = orjson.loads(data)
    recordings = store.save(*map(Decision, body if isinstance(body, list) else [body]))
    return {"seq": recordings[0].notification.id}


@app.post("/threaded", status_code=201)
async def threaded(request: Request) -> dict[str, int]:
    """As FastAPI runs any route that blocks."""
    return await run_in_threadpool(save, await request.body())


@app.post("/inline", status_code=201)
async def inline(request: Request) -> dict[str, int]:
    """Faster, though the server can do nothing else during a commit."""
    return save(await request.body())
