"""The one commit point: some requests, in one transaction, under one new checkpoint.

A crash before the commit leaves nothing; a crash after it leaves entries that nobody was told of,
which their senders' retries find.
"""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from medledger.ledger.clock import ClockGuard
from medledger.ledger.database import Database
from medledger.ledger.keys import KeyFile
from medledger.ledger.restore_guard import RestoreGuard, Signed
from medledger.ledger.store import Store
from medledger.ledger.turn import Head, P, Turn
from medledger.schemas.refusals import DamagedError, RefusalError, UnavailableError

T = TypeVar("T")


@dataclass(slots=True)
class Request(Generic[P, T]):
    """`work` runs under the write lock. It may refuse only before it has appended anything."""

    work: Callable[[Turn[P]], T]
    weight: int = 1
    retry_keys: Sequence[bytes] = ()


class Committer(Generic[P]):
    """For one thread at a time."""

    def __init__(
        self,
        database: Database,
        keys: KeyFile,
        guard: ClockGuard,
        restore_guard: RestoreGuard,
        projector: P,
    ) -> None:
        self._database = database
        self._keys = keys
        self._restore_guard = restore_guard
        self._guard = guard
        self._projector = projector
        self._head: Head | None = None
        self._rebuilds = 0
        self._working = threading.Lock()

    def commit(self, batch: list[Request[P, Any]], *, wait: bool = True) -> list[Any]:
        """For each request: its result and its turn, or the error that is its answer."""
        try:
            return self._take_turn(batch, wait)
        except (UnavailableError, DamagedError) as error:
            # Nobody's fault, and the commit may have landed, so nothing is run again.
            return [error] * len(batch)
        except Exception as error:  # noqa: BLE001 - raised again in whoever sent the request
            if len(batch) == 1:
                return [error]
            return [self.commit([request], wait=wait)[0] for request in batch]

    def give_way(self) -> None:
        """For another thread's long job: wait while a turn has the write lock and needs the core.

        Threads share one core, and every other process waits for that lock. A turn that is still
        waiting for the lock, or already for the disk, holds up nobody.
        """
        with self._working:
            pass

    def _take_turn(self, requests: list[Request[P, Any]], wait: bool) -> list[Any]:
        with self._database.write(wait=wait) as connection, self._working:
            known, self._head = self._head, None  # trusted again only after a commit
            head = self._catch_up(store := Store(connection), known)
            projector = self._projector
            projector.begin(connection, [key for request in requests for key in request.retry_keys])
            size = head.frontier.size
            reading = self._guard.read(size, head.last_time, projector.confirmed_since)
            turn = Turn(store, head, projector, reading)
            outcomes = [_attempt(request, turn) for request in requests]
            turn.seal()
        self._head = turn.head
        signed = Signed(turn.head.checkpoint, turn.head.rotations)
        if turn.size > turn.first:
            self._restore_guard.note(signed)
        elif head is not known and head.checkpoint:
            self._restore_guard.see(signed)
        return outcomes

    def _catch_up(self, store: Store, head: Head | None) -> Head:
        """With whatever other processes, a restore or a failover have done since `head`."""
        has_moved = head is None or head.checkpoint != store.checkpoint
        if has_moved or store.lost or self._restore_guard.has_news():
            self._restore_guard.check(store)
        self._database.require_settled()
        is_undone = head is None or (has_moved and store.size <= head.frontier.size)
        if is_undone or store.rebuilds != self._rebuilds:
            self._projector.start_over(store)
        elif head and has_moved:
            self._projector.catch_up(store, head.frontier.size)
        self._rebuilds = store.rebuilds
        return Head.load(store, self._keys) if head is None or has_moved else head


def _attempt(request: Request[P, T], turn: Turn[P]) -> tuple[T, Turn[P]] | RefusalError:
    size = turn.size
    try:
        return request.work(turn), turn
    except RefusalError as refusal:
        if turn.size != size:
            raise  # undo the whole turn, so that nothing is half-written
        return refusal
