"""An open ledger: the one place where settings, clock, database, key and sequencer are wired."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, TypeVar

from medledger.ledger.clock import Clock, ClockGuard, Reading
from medledger.ledger.database import Database
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs.note import COSIGNER, VerifierKey
from medledger.ledger.proofs.receipt import Receipt
from medledger.ledger.restore_guard import RestoreGuard
from medledger.ledger.sequencer import Request, Sequencer
from medledger.ledger.store import Store
from medledger.ledger.turn import Turn
from medledger.projections import access, timeline
from medledger.projections.projector import Projections
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.service.callers import Caller, require_live, token_sha256
from medledger.service.folder import Folder
from medledger.service.review import Memory
from medledger.service.settings import Settings, load_settings
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.instants import SECOND

if TYPE_CHECKING:
    from medledger.anchors.authority import Authority
    from medledger.anchors.cosignatures import RemoteWitness

T = TypeVar("T")


class Service:
    def __init__(
        self, folder: Folder, settings: Settings, database: Database, clock: Clock
    ) -> None:
        self.folder = folder
        self.settings = settings
        self.database = database
        self.clock = clock
        self.keys = KeyFile(folder.key)
        self.restore_guard = RestoreGuard(folder.last_checkpoint, folder.shown_checkpoint)
        self._guard = ClockGuard(clock)
        self._sequencer = Sequencer(
            database,
            self.keys,
            self._guard,
            self.restore_guard,
            Projections(),
            settings.queue_limit,
        )
        self.memory = Memory(clock)
        # Requests that wait on a slow authority must not use up the threads that appends need.
        self.anchoring_slots = threading.Semaphore(4)
        self.has_written = False
        self.backtests: dict[tuple[int, ...], Document] = {}  # the latest results
        self._preparer = ThreadPoolExecutor(1, "preparer")
        self._reader = ThreadPoolExecutor(1, "reader")

    @classmethod
    def open(cls, folder: Folder, clock: Clock | None = None) -> Self:
        settings = load_settings(folder)
        database = Database(settings.database_url(folder))
        if database.revision() is None:
            raise NotFoundError(f"{database.url} holds no ledger: was it moved, or never restored?")
        database.migrate()
        return cls(folder, settings, database, clock or Clock())

    def close(self) -> None:
        self._preparer.shutdown()
        self._reader.shutdown()
        self._sequencer.close()
        self.database.close()

    @property
    def key(self) -> VerifierKey:
        """The newest log's first key. Any later one follows from it."""
        with self.read() as store:
            return VerifierKey.parse(store.payload(0)["verifier_key"])

    @cached_property
    def witnesses(self) -> Sequence["RemoteWitness"]:
        from medledger.anchors.cosignatures import RemoteWitness  # slow, and reads do without

        deadline = self.settings.anchoring.deadline / SECOND
        return [
            RemoteWitness(one.url, VerifierKey.parse(one.key, COSIGNER), deadline)
            for one in self.settings.witnesses
        ]

    @cached_property
    def authorities(self) -> Sequence["Authority"]:
        from medledger.service.authorities import load_authorities  # slow, and reads do without

        return load_authorities(self.folder, self.settings, self.clock)

    @contextmanager
    def read(self) -> Iterator[Store]:
        with self.database.read() as connection:
            yield Store(connection)

    @contextmanager
    def view(self, as_of: str | None = None) -> Iterator[View]:
        with self.read() as store:
            yield View.open(store, as_of, self.clock.now())

    def check_signing(self) -> None:
        """Raises HaltedError if the restore guard has stopped the ledger."""
        known = self.restore_guard.known()  # first, or the snapshot could be older than these
        with self.read() as store:
            self.restore_guard.check(store, known)

    def read_clock(self, store: Store) -> Reading:
        last = store.entry(store.size - 1).recorded
        return self._guard.read(
            store.size, last, partial(timeline.confirmed_since, store.connection)
        )

    def authenticate(self, secret: str) -> Caller:
        return self.holder_of(token_sha256(secret))

    def holder_of(self, digest: str) -> Caller:
        with self.database.read() as connection:
            token = require_live(access.find_token(connection, digest), self.clock.now())
        return Caller(token.name, token.role, token.actor, digest)

    async def prepare(self, make: Callable[[], T]) -> T:
        """Check a large request, off the event loop.

        One at a time, and between turns: threads share one core, so more would only keep the
        sequencer waiting for it, with every other process waiting for the sequencer's lock.
        """

        def between_turns() -> T:
            with self._sequencer.core:
                return make()

        return await asyncio.wrap_future(self._preparer.submit(between_turns))

    async def read_files(self, read: Callable[[], T]) -> T:
        """One archive at a time, since each may take a quarter of a gigabyte. Appends go on."""
        return await asyncio.wrap_future(self._reader.submit(read))

    def run(
        self,
        caller: Caller,
        work: Callable[[Writer], T],
        weight: int = 1,
        retry_keys: Sequence[bytes] = (),
    ) -> T:
        """Do `work` under the write lock, and return its result once that is durable."""
        return self._commit(_request(caller, work, weight, retry_keys))[0]

    def record(self, caller: Caller, work: Work) -> Document:
        """Like `run`, and answer with a receipt."""
        recorded, turn = self._commit(_request(caller, work, 1, ()))
        receipt = turn.receipt(recorded.seq) if recorded.new else self._receipt(recorded)
        return recorded.document(receipt=receipt)

    async def record_async(
        self, caller: Caller, work: Work, weight: int, retry_keys: Sequence[bytes]
    ) -> Document:
        request = _request(caller, work, weight, retry_keys)
        recorded, turn = await self._sequencer.commit_async(request)
        self.has_written |= recorded.new
        if recorded.new:
            receipt = turn.receipt(recorded.seq)
        else:
            receipt = await asyncio.to_thread(self._receipt, recorded)
        return recorded.document(receipt=receipt)

    def _commit(self, request: Request[Projections, T]) -> tuple[T, Turn[Projections]]:
        result, turn = self._sequencer.commit(request)
        self.has_written |= turn.size > turn.first
        return result, turn

    def _receipt(self, recorded: Recorded) -> Receipt:
        with self.read() as store:
            return store.receipt(recorded.seq)


def _request(
    caller: Caller, work: Callable[[Writer], T], weight: int, retry_keys: Sequence[bytes]
) -> Request[Projections, T]:
    return Request(lambda turn: work(Writer(turn, caller)), weight, retry_keys)
