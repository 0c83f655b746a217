"""The one writer of a process. It commits every request that is waiting in one transaction.

There is no timer: a lone request commits at once, and whatever arrives meanwhile shares the next
commit. A crash before the commit leaves nothing; a crash after it leaves entries that nobody was
told of, which their senders' retries find.
"""

import asyncio
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any, Generic, TypeAlias, TypeVar

from medledger.ledger.clock import ClockGuard
from medledger.ledger.database import Database
from medledger.ledger.keys import KeyFile
from medledger.ledger.restore_guard import RestoreGuard, Signed
from medledger.ledger.store import Store
from medledger.ledger.turn import Head, P, Turn
from medledger.schemas.refusals import DamagedError, RefusalError, UnavailableError

T = TypeVar("T")

# Bounds how long the lock is held, and the size of the one query for retry keys.
_ENTRIES_PER_TURN = 4096


@dataclass(slots=True)
class Request(Generic[P, T]):
    """`work` runs under the write lock. It may refuse only before it has appended anything."""

    work: Callable[[Turn[P]], T]
    weight: int = 1
    retry_keys: Sequence[bytes] = ()


# A request, and the future or the queue that waits for its outcome.
_Waiting: TypeAlias = tuple[Request[P, Any], "asyncio.Future[Any] | SimpleQueue[Any]"]


class Sequencer(Generic[P]):
    def __init__(
        self,
        database: Database,
        keys: KeyFile,
        guard: ClockGuard,
        restore_guard: RestoreGuard,
        projector: P,
        queue_limit: int,
    ) -> None:
        self._database = database
        self._keys = keys
        self._restore_guard = restore_guard
        self._guard = guard
        self._projector = projector
        self._queue_limit = queue_limit
        self._head: Head | None = None
        self._rebuilds = 0
        self._waiting: SimpleQueue[_Waiting[P] | None] = SimpleQueue()
        self._admission = threading.Lock()
        self.core = threading.Lock()  # held for each turn, so that heavy work can keep out of one
        self.queued = 0
        self._closed = False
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
        future = asyncio.get_running_loop().create_future()
        self._enqueue(request, future)
        return future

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
            outcomes = self._outcomes([request for request, _ in batch])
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

    def _outcomes(self, batch: list[Request[P, Any]]) -> list[Any]:
        try:
            return self._take_turn(batch)
        except (UnavailableError, DamagedError) as error:
            # Nobody's fault, and the commit may have landed, so nothing is run again.
            return [error] * len(batch)
        except Exception as error:  # noqa: BLE001 - raised again in whoever sent the request
            if len(batch) == 1:
                return [error]
            return [self._outcomes([request])[0] for request in batch]

    def _take_turn(self, requests: list[Request[P, Any]]) -> list[Any]:
        head, self._head = self._head, None  # trusted again only after a commit
        with self.core, self._database.write() as connection:
            store, projector = Store(connection), self._projector
            has_moved = head is None or head.checkpoint != store.checkpoint
            if has_moved or store.lost or self._restore_guard.has_news():
                self._restore_guard.check(store)
            self._database.require_settled()
            is_undone = head is None or (has_moved and store.size <= head.frontier.size)
            if is_undone or store.rebuilds != self._rebuilds:
                projector.start_over(store)
            elif head and has_moved:
                projector.catch_up(store, head.frontier.size)
            if head is None or has_moved:
                head = Head.load(store, self._keys)
            self._rebuilds = store.rebuilds
            projector.begin(connection, [key for request in requests for key in request.retry_keys])
            size = head.frontier.size
            reading = self._guard.read(size, head.last_time, projector.confirmed_since)
            turn = Turn(store, head, projector, reading)
            outcomes = [_attempt(request, turn) for request in requests]
            turn.seal()
        self._head = head = turn.head
        if turn.size > turn.first:
            self._restore_guard.note(Signed(head.checkpoint, head.rotations))
        elif has_moved and head.checkpoint:
            self._restore_guard.see(Signed(head.checkpoint, head.rotations))
        return outcomes


def _attempt(request: Request[P, T], turn: Turn[P]) -> tuple[T, Turn[P]] | RefusalError:
    size = turn.size
    try:
        return request.work(turn), turn
    except RefusalError as refusal:
        if turn.size != size:
            raise  # undo the whole turn, so that nothing is half-written
        return refusal


def _settle(settled: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, outcome in settled:
        if not future.cancelled():
            (future.set_exception if isinstance(outcome, Exception) else future.set_result)(outcome)
