"""Reviewing decisions against what the ledger knows, outside the write lock wherever that is sound.

A review must reflect the log as it stands where the decision is appended, or an auditor could not
repeat it. So one made from memory is kept only if no passport or policy has changed meanwhile.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from medledger.ledger.clock import Clock
from medledger.ledger.events import Drafts
from medledger.projections.reviewers import Known, last_change
from medledger.schemas.canonical import Document
from medledger.service.writer import Writer
from medledger.standards.decision import CLOCK_LEAD, Reviewer, names_in
from medledger.standards.findings import Finding
from medledger.standards.instants import Instant
from medledger.standards.moulds import Castings

# What a long check calls between its steps, so that a commit can go first.
Pause: TypeAlias = Callable[[], None]


def no_pause() -> None:
    pass


class Memory:
    """One process's reviewers, which are loaded only under the lock, and the moulds they left."""

    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.known = Known(-1)


class Reviewed:
    """Decisions on their way to the log. `extra` holds findings that were made before, by index."""

    def __init__(
        self,
        memory: Memory,
        payloads: Sequence[Document],
        envelopes: Sequence[bytes],
        parsed: Sequence[Document | None],
        times: Sequence[Instant],
        extra: dict[int, list[Finding]] | None = None,
        cast_by: Known | None = None,
        teaches: bool = False,
    ) -> None:
        """With `cast_by`, the payloads came from its moulds, and so are reviewed already.

        Shipped decisions always leave moulds, and one that was posted alone does if it `teaches`.
        """
        self._memory, self._extra, self._teaches = memory, extra or {}, teaches
        self.payloads, self._times = payloads, times
        self._envelopes, self._parsed = envelopes, parsed
        known, now = cast_by or memory.known, memory.clock.now()
        self._version = None
        # A finding on a host's clock quotes the entry's time, which is not known yet.
        if max(times) - now >= CLOCK_LEAD // 2:
            return
        if cast_by:
            self._drafts = Drafts("decision.recorded", payloads, envelopes)
        if cast_by or self._review(known, known.reviewers.get, now):
            self._version = known.version

    @property
    def is_cast(self) -> bool:
        """Then it has no finding. A change to what the ledger knows undoes this."""
        return isinstance(self.payloads, Castings)

    def drafts(self, writer: Writer) -> Drafts:
        """Under the lock. It may still refuse, so call it before appending anything."""
        version, now = writer.state.ask(last_change), writer.turn.now
        if version != self._version or max(self._times) - now > CLOCK_LEAD:
            known = self._memory.known
            if known.version != version or version >= writer.turn.first:
                known = Known(version)
            self.payloads = list(self.payloads)
            self._review(known, partial(known.load, writer.connection), now)
            self._version = None
            if version < writer.turn.first:  # or it would remember what may yet be undone
                self._memory.known = known
        return self._drafts

    def _review(
        self, known: Known, find: Callable[[tuple[Any, ...]], Reviewer | None], now: Instant
    ) -> bool:
        reviewers = []
        for payload, envelope, ts in zip(self.payloads, self._parsed, self._times, strict=True):
            if (reviewer := find(names_in(payload))) is None:
                return False
            reviewer.review(payload, envelope, ts, now)
            reviewers.append(reviewer)
        for at, findings in self._extra.items():
            self.payloads[at]["findings"] += findings
        self._drafts = Drafts("decision.recorded", self.payloads, self._envelopes)
        if "position" in self.payloads[0]:
            known.moulds.learn(reviewers, self.payloads)
        elif self._teaches:
            known.posted.learn(reviewers, self.payloads)
        return True


def findings_in(payloads: Sequence[Document], first: int) -> list[Document]:
    found: list[Document] = []
    for seq, payload in enumerate(() if isinstance(payloads, Castings) else payloads, first):
        if payload["findings"]:
            found += [{"seq": seq, **one} for one in payload["findings"]]
    return found
