"""The one writer of a process. It commits every request that is waiting in one transaction.

There is no timer: a lone request commits at once, and whatever arrives meanwhile shares the next
commit. A crash before the commit leaves nothing; a crash after it leaves entries that nobody was
told of, which their senders' retries find.
"""

import asyncio
import queue
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from medledger.ledger.clock import ClockGuard
from medledger.ledger.database import Database
from medledger.ledger.proofs.note import Signer
from medledger.ledger.store import DamagedError, Store
from medledger.ledger.turn import Head, P, Turn
from medledger.schemas.refusals import RefusalError, UnavailableError

T = TypeVar("T")

# Bounds how long the lock is held, and the size of the one query for retry keys.
_ENTRIES_PER_TURN = 4096


@dataclass(slots=True)
class Request(Generic[P, T]):
    """`work` runs under the write lock. It may refuse only before it has appended anything."""

    work: Callable[[Turn[P]], T]
    weight: int = 1
    retry_keys: Sequence[bytes] = ()


@dataclass(slots=True)
class _Waiting(Generic[P]):
    request: Request[P, Any]
    deliver: Callable[[Any], object]


class Sequencer(Generic[P]):
    def __init__(
        self, database: Database, signer: Signer, guard: ClockGuard, projector: P, queue_limit: int
    ) -> None:
        self._database = database
        self._signer = signer
        self._guard = guard
        self._projector = projector
        self._queue_limit = queue_limit
        self._head: Head | None = None
        self._waiting: deque[_Waiting[P]] = deque()
        self._queued = 0
        self._closed = False
        self._news = threading.Condition(threading.Lock())
        self._thread = threading.Thread(target=self._serve, name="sequencer", daemon=True)
        self._thread.start()

    def commit(self, request: Request[P, T]) -> tuple[T, Turn[P]]:
        """Returns the work's result, and the turn that committed it, once that is durable."""
        outcomes: queue.SimpleQueue[tuple[T, Turn[P]] | Exception] = queue.SimpleQueue()
        self._enqueue(_Waiting(request, outcomes.put))
        return _unwrap(outcomes.get())

    async def commit_async(self, request: Request[P, T]) -> tuple[T, Turn[P]]:
        loop = asyncio.get_running_loop()
        future: asyncio.Future[tuple[T, Turn[P]] | Exception] = loop.create_future()

        def settle(outcome: Any) -> None:
            if not future.cancelled():
                future.set_result(outcome)

        def deliver(outcome: Any) -> None:
            with suppress(RuntimeError):  # the loop has closed, and nobody waits any more
                loop.call_soon_threadsafe(settle, outcome)

        self._enqueue(_Waiting(request, deliver))
        return _unwrap(await future)

    def close(self) -> None:
        """Commit what is waiting, then stop."""
        with self._news:
            self._closed = True
            self._news.notify()
        self._thread.join()

    def _enqueue(self, waiting: _Waiting[P]) -> None:
        with self._news:
            if self._closed:
                raise UnavailableError("the ledger is shutting down")
            if self._queued and self._queued + waiting.request.weight > self._queue_limit:
                raise UnavailableError("the write queue is full")
            self._waiting.append(waiting)
            self._queued += waiting.request.weight
            self._news.notify()

    def _serve(self) -> None:
        while batch := self._next_batch():
            for waiting, outcome in zip(batch, self._outcomes(batch), strict=True):
                waiting.deliver(outcome)

    def _next_batch(self) -> list[_Waiting[P]]:
        with self._news:
            self._news.wait_for(lambda: self._waiting or self._closed)
            batch, weight = [], 0
            while self._waiting and weight < _ENTRIES_PER_TURN:
                batch.append(self._waiting.popleft())
                weight += batch[-1].request.weight
            self._queued -= weight
            return batch

    def _outcomes(self, batch: list[_Waiting[P]]) -> list[Any]:
        try:
            return self._take_turn([waiting.request for waiting in batch])
        except (UnavailableError, DamagedError) as error:
            # Nobody's fault, and the commit may have landed, so nothing is run again.
            return [error] * len(batch)
        except Exception as error:  # noqa: BLE001 - raised again in whoever sent the request
            if len(batch) == 1:
                return [error]
            return [self._outcomes([waiting])[0] for waiting in batch]

    def _take_turn(self, requests: list[Request[P, Any]]) -> list[Any]:
        head, self._head = self._head, None  # trusted again only after a commit
        with self._database.write() as connection:
            store, projector = Store(connection), self._projector
            if head is None or head.checkpoint != store.checkpoint:
                projector.forget()
                head = Head.load(store, self._signer.verifier)
            projector.begin(connection, [key for request in requests for key in request.retry_keys])
            size = head.frontier.size
            reading = self._guard.read(size, head.last_time, projector.confirmed_since)
            turn = Turn(store, head, projector, reading)
            outcomes = [_attempt(request, turn) for request in requests]
            turn.seal(self._signer)
        self._head = turn.head
        return outcomes


def _attempt(request: Request[P, T], turn: Turn[P]) -> tuple[T, Turn[P]] | RefusalError:
    size = turn.size
    try:
        return request.work(turn), turn
    except RefusalError as refusal:
        if turn.size != size:
            raise  # undo the whole turn, so that nothing is half-written
        return refusal


def _unwrap(outcome: T | Exception) -> T:
    if isinstance(outcome, Exception):
        raise outcome
    return outcome
