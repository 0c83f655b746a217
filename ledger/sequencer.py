"""The one writer of a process. All requests that are waiting share a commit.

There is no timer: a lone request commits at once, and whatever arrives meanwhile shares the next
commit. That is a thread's job. But to wake it can cost more than a small commit to a fast disk, so
an event loop does those itself whenever it need not wait for the lock.
"""

import asyncio
import threading
import time
from collections import defaultdict
from contextlib import suppress
from queue import SimpleQueue
from typing import Any, Generic, TypeAlias

from medledger.ledger.committer import Committer, Request, T
from medledger.ledger.turn import P, Turn
from medledger.schemas.refusals import BusyError, UnavailableError

# Bounds how long the lock is held, and the size of the one query for retry keys.
_ENTRIES_PER_TURN = 4096
# An event loop commits no more than this, and only while commits take no longer than this.
_SMALL, _BRISK_SECONDS = 1024, 0.01

# A request, and the future or the queue that waits for its outcome.
_Waiting: TypeAlias = tuple[Request[P, Any], "asyncio.Future[Any] | SimpleQueue[Any]"]


class Sequencer(Generic[P]):
    def __init__(self, committer: Committer[P], queue_limit: int) -> None:
        self._committer = committer
        self._queue_limit = queue_limit
        self._gathered: dict[asyncio.AbstractEventLoop, list[Any]] = {}
        self._waiting: SimpleQueue[_Waiting[P] | None] = SimpleQueue()
        self._admission = threading.Lock()
        self._committing = threading.Lock()
        self.queued = 0
        self._is_brisk = self._closed = False
        self._thread = threading.Thread(target=self._serve, name="sequencer", daemon=True)
        self._thread.start()

    def commit(self, request: Request[P, T]) -> tuple[T, Turn[P]]:
        """Returns the work's result, and the turn that committed it, once that is durable."""
        outcomes: SimpleQueue[tuple[T, Turn[P]] | Exception] = SimpleQueue()
        self._enqueue(request, outcomes)
        if isinstance(outcome := outcomes.get(), Exception):
            raise outcome
        return outcome

    def commit_async(self, request: Request[P, T]) -> asyncio.Future[tuple[T, Turn[P]]]:
        """It waits for the other requests of this round of the loop."""
        loop = asyncio.get_running_loop()
        if loop not in self._gathered:
            self._gathered[loop] = []
            loop.call_soon(self.dispatch, loop)
        self._gathered[loop].append((request, future := loop.create_future()))
        return future

    def dispatch(self, loop: asyncio.AbstractEventLoop) -> None:
        """Commit what the loop has gathered, or hand it to the thread. It may be called early."""
        if not (batch := self._gathered.pop(loop, None)):
            return
        requests = [request for request, _ in batch]
        outcomes: list[Any] = [None] * len(batch)
        is_small = sum(request.weight for request in requests) <= _SMALL
        is_idle = self._is_brisk and not (self.queued or self._closed)
        if is_small and is_idle and self._committing.acquire(blocking=False):
            try:
                outcomes = self._timed(requests, wait=False)
            finally:
                self._committing.release()
        for (request, future), outcome in zip(batch, outcomes, strict=True):
            if outcome is not None and not isinstance(outcome, BusyError):
                _settle([(future, outcome)])
                continue
            try:
                self._enqueue(request, future)
            except UnavailableError as refusal:
                _settle([(future, refusal)])

    def close(self) -> None:
        """Commit what is waiting, then stop."""
        with self._admission:
            self._closed = True
            self._waiting.put(None)
        self._thread.join()

    def _enqueue(
        self, request: Request[P, T], waiter: asyncio.Future[Any] | SimpleQueue[Any]
    ) -> None:
        with self._admission:
            if self._closed:
                raise UnavailableError("the ledger is shutting down")
            if self.queued and self.queued + request.weight > self._queue_limit:
                raise UnavailableError("the write queue is full")
            self.queued += request.weight
            self._waiting.put((request, waiter))

    def _serve(self) -> None:
        while batch := self._next_batch():
            with self._committing:
                outcomes = self._timed([request for request, _ in batch], wait=True)
            by_loop = defaultdict(list)
            for (_, waiter), outcome in zip(batch, outcomes, strict=True):
                if isinstance(waiter, SimpleQueue):
                    waiter.put(outcome)
                else:
                    by_loop[waiter.get_loop()].append((waiter, outcome))
            for loop, settled in by_loop.items():
                with suppress(RuntimeError):  # the loop has closed, and nobody waits any more
                    loop.call_soon_threadsafe(_settle, settled)

    def _next_batch(self) -> list[_Waiting[P]]:
        batch: list[_Waiting[P]] = []
        weight = 0
        while not batch or (weight < _ENTRIES_PER_TURN and not self._waiting.empty()):
            if (waiting := self._waiting.get()) is None:
                self._waiting.put(None)
                break
            batch.append(waiting)
            weight += waiting[0].weight
        with self._admission:
            self.queued -= weight
        return batch

    def _timed(self, requests: list[Request[P, Any]], wait: bool) -> list[Any]:
        start = time.monotonic()
        outcomes = self._committer.commit(requests, wait=wait)
        self._is_brisk = time.monotonic() - start < _BRISK_SECONDS
        return outcomes


def _settle(settled: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, outcome in settled:
        if not future.cancelled():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
