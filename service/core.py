"""An open ledger: the one place where settings, clock, database, key and sequencer are wired."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self, TypeVar

from medledger.ledger.clock import Clock, ClockGuard, Reading
from medledger.ledger.committer import Committer, Request
from medledger.ledger.database import Database
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs.note import COSIGNER, VerifierKey
from medledger.ledger.proofs.receipt import Receipt
from medledger.ledger.restore_guard import RestoreGuard, Signed, halt
from medledger.ledger.sequencer import Sequencer
from medledger.ledger.store import Store
from medledger.ledger.turn import Turn
from medledger.projections import timeline
from medledger.projections.projector import Projections
from medledger.projections.reviewers import Known
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError, UnavailableError
from medledger.service.callers import Caller, holder_in, token_sha256
from medledger.service.folder import Folder
from medledger.service.review import Memory, Pause
from medledger.service.settings import Settings, load_settings
from medledger.service.standby import Standby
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
        self.memory = Memory(clock)
        self.standby = Standby(settings.standby_database) if settings.standby_database else None
        self._safe_checkpoint = ""
        projections = Projections(self._forget_reviewers)
        committer = Committer(database, self.keys, self._guard, self.restore_guard, projections)
        self._sequencer = Sequencer(committer, settings.queue_limit)
        self._give_way = committer.give_way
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
        database.require_ledger()
        database.migrate()
        return cls(folder, settings, database, clock or Clock())

    def close(self) -> None:
        self._preparer.shutdown()
        self._reader.shutdown()
        self._sequencer.close()
        self.database.close()
        if self.standby:
            self.standby.database.close()

    @property
    def queued(self) -> int:
        """Entries that wait for a commit."""
        return self._sequencer.queued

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
        """The primary's log. When the block ends, no failover can take back what it saw."""
        with self.database.read() as connection:
            yield (store := Store(connection))
            if not self.database.is_sqlite and store.checkpoint != self._safe_checkpoint:
                self.database.await_standby(connection)
                self._safe_checkpoint = store.checkpoint

    @contextmanager
    def read_anywhere(self) -> Iterator[Store]:
        """The same, from the standby if there is one and it has caught up."""
        with ExitStack() as stack:
            if self.standby and self.standby.is_worth_asking:
                with self.read() as head:
                    pass
                if store := self.standby.reach(head, stack):
                    yield store
                    return
            yield stack.enter_context(self.read())

    @contextmanager
    def view(self, as_of: str | None = None) -> Iterator[View]:
        with self.read_anywhere() as store:
            yield View.open(store, as_of, self.clock.now())

    def checkpoint(self) -> str:
        """The newest, which the restore guard remembers from now on."""
        return self._look()[0].checkpoint

    def check_signing(self) -> None:
        """Raises HaltedError if the restore guard has stopped the ledger, and tells the rest."""
        store, lost = self._look()
        if not lost:
            return
        if not self.database.is_sqlite and store.lost != lost.text.decode():
            with suppress(UnavailableError), self.database.write() as connection:
                self.restore_guard.tell(Store(connection))
        raise halt(store, lost)

    def _look(self) -> tuple[Store, Signed | None]:
        known = self.restore_guard.known()  # first, or the snapshot could be older than these
        with self.read() as store:
            newest, lost = store.checkpoint, self.restore_guard.lost(store, known)
        if not lost and all(one.checkpoint != newest for one in known):
            with suppress(DamagedError):
                self.keys.signer_of(store.checkpoint)
                self.restore_guard.see(Signed(store.checkpoint, store.rotations))
        return store, lost

    def _forget_reviewers(self) -> None:
        self.memory.known = Known(-1)

    def read_clock(self, store: Store) -> Reading:
        last = store.entry(store.size - 1).recorded
        return self._guard.read(
            store.size, last, partial(timeline.confirmed_since, store.connection)
        )

    def authenticate(self, secret: str) -> Caller:
        return self.holder_of(token_sha256(secret))

    def holder_of(self, digest: str) -> Caller:
        with self.database.read() as connection:
            return holder_in(connection, digest, self.clock.now())

    async def prepare(self, make: Callable[[Pause], T]) -> T:
        """Check a large request off the event loop. One at a time: threads share one core."""
        return await asyncio.wrap_future(self._preparer.submit(make, self._give_way))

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
        recorded, turn = await self.submit(caller, work, weight, retry_keys)
        self.has_written |= recorded.new
        if recorded.new:
            receipt = turn.receipt(recorded.seq)
        else:
            receipt = await asyncio.to_thread(self._receipt, recorded)
        return recorded.document(receipt=receipt)

    def submit(
        self, caller: Caller, work: Callable[[Writer], T], weight: int, retry_keys: Sequence[bytes]
    ) -> asyncio.Future[tuple[T, Turn[Projections]]]:
        """Like `run`, from an event loop. The turn that committed it comes too."""
        return self._sequencer.commit_async(_request(caller, work, weight, retry_keys))

    def dispatch(self) -> None:
        """Begin on what was submitted, without waiting for the loop's next round."""
        self._sequencer.dispatch(asyncio.get_running_loop())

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
