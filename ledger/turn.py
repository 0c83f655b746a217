"""One turn at the write lock: the head that it starts from, and what it adds."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import repeat
from typing import Generic, Protocol, Self, TypeVar

from sqlalchemy import Connection

from medledger.ledger import tables
from medledger.ledger.chunks import Packed
from medledger.ledger.clock import Reading
from medledger.ledger.events import Drafts, Run
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs.entry import NO_PREVIOUS, Entry, chain_entries
from medledger.ledger.proofs.note import Checkpoint, Signer
from medledger.ledger.proofs.receipt import Receipt, make_receipt, path_line
from medledger.ledger.proofs.tree import BulkProver, Frontier, leaf_hash, subtrees
from medledger.ledger.store import Store
from medledger.schemas.refusals import DamagedError
from medledger.standards.instants import Instant, format_instant


class Projector(Protocol):
    """What the log needs of its projections, which change in the same transaction as it does."""

    def begin(self, connection: Connection, retry_keys: Collection[bytes]) -> None: ...

    def apply(self, run: Run) -> None: ...

    def flush(self) -> None: ...

    def catch_up(self, store: Store, start: int) -> None:
        """Another process has appended from `start` on, so what is remembered may be stale."""

    def start_over(self, store: Store) -> None:
        """Nothing that is remembered can be trusted. Raises if the projections cannot be either."""

    def confirmed_since(self, seq: int) -> Instant | None: ...


P = TypeVar("P", bound=Projector)


@dataclass(frozen=True)
class Head:
    signer: Signer
    rotations: list[str]
    checkpoint: str = ""
    frontier: Frontier = field(default_factory=Frontier)
    last_hash: bytes = NO_PREVIOUS
    last_time: Instant | None = None

    @classmethod
    def load(cls, store: Store, keys: KeyFile) -> Self:
        """Nothing is ever signed on top of a tree that our key did not sign."""
        signer = keys.signer_of(store.checkpoint)
        if not store.checkpoint:
            return cls(signer, [])
        signed = Checkpoint.unverified(store.checkpoint)
        last = signed.size - 1
        entry = store.entry_bytes(last)
        frontier, _ = Frontier(last, store.nodes(subtrees(0, last))).grown([leaf_hash(entry)])
        if frontier.root() != signed.root:
            raise DamagedError(f"the log up to entry {last} is not the one that was signed")
        time = Entry.parse(entry).recorded
        return cls(signer, store.rotations, store.checkpoint, frontier, leaf_hash(entry), time)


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
        self._packed: dict[int, Packed] = {}
        self._loose_envelopes: list[bytes] = []  # one for each line that is not packed yet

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
        if drafts.packed:
            self._pack_loose()
            self._packed[first] = drafts.packed
        else:
            self._loose_envelopes += drafts.envelopes
        self._entries += entries
        self._leaves += leaves
        self._lines += drafts.lines
        self.size += len(entries)
        self.state.apply(Run(first, drafts.type, actor, self.now, drafts.payloads))
        return first

    def lines(self, span: range) -> list[bytes]:
        """The payload lines of entries that may be stored already, or of this turn."""
        stored = range(span.start, min(span.stop, self.first))
        lines = self.store.lines(tables.payloads, stored) if stored else []
        return lines + self._lines[max(span.start - self.first, 0) : max(span.stop - self.first, 0)]

    def entry_bytes(self, seq: int) -> bytes:
        return self._entries[seq - self.first] if seq >= self.first else self.store.entry_bytes(seq)

    def hand_over(self, signer: Signer, note: str) -> None:
        """The new key signs this turn's checkpoint already."""
        self.head = replace(self.head, signer=signer, rotations=[*self.head.rotations, note])

    def seal(self) -> None:
        """Store what was appended under a new signed head, which holds once the caller commits."""
        if not self._entries:
            return
        signer, rotations = self.head.signer, self.head.rotations
        frontier, fresh = self.head.frontier.grown(self._leaves)
        checkpoint = Checkpoint(signer.verifier.name, self.size, frontier.root()).signed_by(signer)
        self._pack_loose()
        self.store.append(self.first, self._entries, self._packed)
        self.store.move_head(checkpoint, rotations, fresh)
        self.state.flush()
        self._prover = BulkProver(self.size, fresh, path_line)
        self.head = Head(signer, rotations, checkpoint, frontier, self._leaves[-1], self.now)

    def receipt(self, seq: int) -> Receipt:
        return self.receipts(range(seq, seq + 1))[0]

    def receipts(self, span: range) -> list[Receipt]:
        """For entries of this turn, once sealed. They need no read."""
        part, head = slice(span.start - self.first, span.stop - self.first), self.head
        each = span, self._entries[part], self._lines[part], self._prover.prove(span)
        return list(map(make_receipt, *each, repeat(head.checkpoint), repeat(head.rotations)))

    def _pack_loose(self) -> None:
        if count := len(self._loose_envelopes):
            self._packed[self.size - count] = Packed.of(self._lines[-count:], self._loose_envelopes)
            self._loose_envelopes = []

    def _set_clock(self, reading: Reading) -> None:
        self.clock = reading
        self.now = reading.now
        self._utc = format_instant(reading.now)
