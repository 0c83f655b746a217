"""One turn at the write lock: the head that it starts from, and what it adds."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Generic, Protocol, Self, TypeVar

from sqlalchemy import Connection

from medledger.ledger import tables
from medledger.ledger.clock import Reading
from medledger.ledger.events import Drafts, Run
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.entry import NO_PREVIOUS, Entry, chain_entries, payload_of
from medledger.ledger.proofs.note import Checkpoint, Signer, VerifierKey
from medledger.ledger.proofs.receipt import Receipt, make_receipt
from medledger.ledger.proofs.tree import BulkProver, Frontier, leaf_hash, subtrees
from medledger.ledger.store import Store
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError
from medledger.standards.instants import Instant, format_instant


class Projector(Protocol):
    """What the log needs of its projections, which change in the same transaction as it does."""

    def begin(self, connection: Connection, retry_keys: Collection[bytes]) -> None: ...

    def apply(self, run: Run) -> None: ...

    def flush(self) -> None: ...

    def forget(self, *, undone: bool) -> None:
        """What is remembered is stale: another process wrote, or our last turn was `undone`."""

    def confirmed_since(self, seq: int) -> Instant | None: ...


P = TypeVar("P", bound=Projector)


@dataclass(frozen=True)
class Head:
    checkpoint: str = ""
    frontier: Frontier = field(default_factory=Frontier)
    last_hash: bytes = NO_PREVIOUS
    last_time: Instant | None = None

    @classmethod
    def load(cls, store: Store, key: VerifierKey) -> Self:
        """Nothing is ever signed on top of a tree that this key did not sign."""
        if not store.checkpoint:
            return cls()
        try:
            signed = Checkpoint.open(store.checkpoint, key)
        except ProofError as error:
            raise DamagedError(f"the stored checkpoint is not this ledger's: {error}") from None
        last = signed.size - 1
        (entry,) = store.lines(tables.entries, range(last, signed.size))
        frontier = Frontier(last, store.nodes(subtrees(0, last)))
        frontier.grow([leaf_hash(entry)])
        if frontier.root() != signed.root:
            raise DamagedError(f"the log up to entry {last} is not the one that was signed")
        return cls(store.checkpoint, frontier, leaf_hash(entry), Entry.parse(entry).recorded)


class Turn(Generic[P]):
    def __init__(self, store: Store, head: Head, projector: P, reading: Reading) -> None:
        self.store = store
        self.head = head
        self.state = projector
        self.first = self.size = head.frontier.size
        self._set_clock(reading)
        self._entries: list[bytes] = []
        self._leaves: list[bytes] = []
        self._lines: list[bytes] = []
        self._envelopes: list[bytes] = []

    def trust_clock(self, now: Instant) -> None:
        """Lift the hold for this turn. The caller's first event must be the confirmation."""
        self._set_clock(Reading(now, None))

    def append(self, actor: str, drafts: Drafts) -> int:
        """Chain and project the drafts, and return the position of the first."""
        self.clock.require()
        first, previous = self.size, self._leaves[-1] if self._leaves else self.head.last_hash
        entries, leaves = chain_entries(
            first, drafts.type, actor, self._utc, drafts.hashes, previous
        )
        self._entries += entries
        self._leaves += leaves
        self._lines += drafts.lines
        self._envelopes += drafts.envelopes
        self.size += len(entries)
        self.state.apply(Run(first, drafts.type, actor, self.now, drafts.payloads))
        return first

    def payloads(self, span: range) -> list[Document]:
        """Those of entries that may be stored already, or of this turn."""
        stored = range(span.start, min(span.stop, self.first))
        lines = self.store.lines(tables.payloads, stored) if stored else []
        lines += self._lines[max(span.start - self.first, 0) : max(span.stop - self.first, 0)]
        return list(map(payload_of, lines))

    def entry_hash(self, seq: int) -> bytes:
        if seq >= self.first:
            return self._leaves[seq - self.first]
        return leaf_hash(self.store.lines(tables.entries, range(seq, seq + 1))[0])

    def seal(self, signer: Signer) -> None:
        """Store what was appended under a new signed head, which holds once the caller commits."""
        if not self._entries:
            return
        before = self.head.frontier
        frontier = Frontier(before.size, before.nodes)
        fresh = frontier.grow(self._leaves)
        checkpoint = Checkpoint(signer.verifier.name, self.size, frontier.root()).signed_by(signer)
        self.store.append(self.first, self._entries, self._lines, self._envelopes)
        self.store.move_head(checkpoint, fresh)
        self.state.flush()
        self._prover = BulkProver(self.size, fresh | before.nodes)
        self.head = Head(checkpoint, frontier, self._leaves[-1], self.now)

    def receipt(self, seq: int) -> Receipt:
        """For an entry of this turn, once sealed. It needs no read."""
        at = seq - self.first
        path = self._prover.prove(seq)
        return make_receipt(seq, self._entries[at], self._lines[at], path, self.head.checkpoint)

    def _set_clock(self, reading: Reading) -> None:
        self.clock = reading
        self.now = reading.now
        self._utc = format_instant(reading.now)
