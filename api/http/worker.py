"""What each process of `medledger serve` runs: the API behind its door, and the scheduler."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, closing
from pathlib import Path
from types import FrameType

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp

from medledger.api.http.app import create_app
from medledger.api.http.door import Door
from medledger.api.http.metrics import Instruments
from medledger.api.http.shortcuts import with_shortcuts
from medledger.service import scheduler
from medledger.service.core import Service
from medledger.service.folder import Folder
from medledger.service.intake import Intake
from medledger.service.watch import Watch

_log = logging.getLogger(__name__)


def worker() -> ASGIApp:
    service = Service.open(Folder(Path(os.environ["MEDLEDGER_DATA"])))
    instruments, intake = Instruments(), Intake(service)

    async def gauge_queue() -> None:
        while True:
            instruments.queue.set(intake.queued)
            await asyncio.sleep(0.25)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[dict[str, object]]:
        _note_stop_signals(app)
        app.state.watch, stack = Watch(service), ExitStack()
        stack.enter_context(closing(service))
        stack.enter_context(scheduler.running(service, app.state.watch))
        gauging = asyncio.create_task(gauge_queue())
        yield {"door": door, "intake": intake}  # for each connection's lane
        gauging.cancel()
        await run_in_threadpool(stack.close)
        _log.info("stopped")

    app = create_app(service)
    app.router.lifespan_context = lifespan
    door = Door(with_shortcuts(app), service.settings, instruments)
    # Requests make many objects and few cycles, and the collector's defaults suit the opposite.
    gc.freeze()
    gc.set_threshold(200_000)
    # A commit gives up the interpreter at each statement, and by default waits 5 ms to get it back.
    sys.setswitchinterval(0.0003)
    return door


def _note_stop_signals(app: FastAPI) -> None:
    """uvicorn waits for open responses before it tells the app, and an event stream never ends."""
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}

    def stop(number: int, frame: FrameType | None) -> None:
        app.state.is_stopping = True
        if callable(handler := handlers[signal.Signals(number)]):
            handler(number, frame)

    for number in handlers:
        signal.signal(number, stop)
