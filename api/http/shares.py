"""Each token's share of a process, so that one which floods it only makes itself wait."""

import asyncio
from collections import deque

from medledger.schemas.refusals import TooManyError

# Work is weighed in bytes of body. A token may have four ordinary requests under way, or two of the
# largest, or a thousand single decisions, which share their commits.
_BUDGET = 8 * 2**20
DECISION, ORDINARY, LARGEST = _BUDGET // 1024, _BUDGET // 4, _BUDGET // 2
MOST_OPEN = 2048
MOST_HELD = 128 * 2**20
_RECENT_SECONDS = 1


class Share:
    __slots__ = ("_allowance", "_load", "_rate", "_waiting", "held", "last_seen", "open")

    def __init__(self, rate: int, now: float) -> None:
        self._rate, self._allowance, self.last_seen = rate, float(rate), now
        self._load = self.open = self.held = 0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def admit(self, now: float) -> None:
        """A token bucket that holds one second's requests."""
        self._allowance = min(self._rate, self._allowance + (now - self.last_seen) * self._rate)
        self.last_seen = now
        if self._allowance < 1:
            raise TooManyError(f"a token may send {self._rate:,} requests a second")
        if self.open >= MOST_OPEN:
            raise TooManyError(f"a token may have {MOST_OPEN:,} requests open")
        self._allowance -= 1

    def is_recent(self, now: float) -> bool:
        """If not, its bucket is full again, and a new share would do as well."""
        return now - self.last_seen < _RECENT_SECONDS

    def slip_in(self, now: float) -> bool:
        """Admit a small decision and give it its turn, if that needs no wait and no refusal."""
        if self._waiting or self._load + DECISION > _BUDGET or not self.is_recent(now):
            return False
        try:
            self.admit(now)
        except TooManyError:
            return False
        self.open += 1
        self._load += DECISION
        return True

    def slip_out(self) -> None:
        self.open -= 1
        self.give_back(DECISION, None)

    def hold(self, size: int) -> None:
        if self.held + size > MOST_HELD:
            raise TooManyError(f"a token's open requests may hold {MOST_HELD // 2**20} MiB")
        self.held += size

    def take(self, weight: int) -> "asyncio.Future[None] | None":
        """None if the request may go on at once. In either case, `give_back` must follow."""
        if not self._waiting and self._load + weight <= _BUDGET:
            self._load += weight
            return None
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((weight, turn))
        return turn

    def give_back(self, weight: int, turn: "asyncio.Future[None] | None") -> None:
        if turn is None or (turn.done() and not turn.cancelled()):
            self._load -= weight
        else:
            turn.cancel()
        waiting = self._waiting
        while waiting and (waiting[0][1].cancelled() or self._load + waiting[0][0] <= _BUDGET):
            weight, turn = waiting.popleft()
            if not turn.cancelled():
                self._load += weight
                turn.set_result(None)
