"""The time, and the guard that keeps a wrong time off the log.

One entry dated ten years ahead would expire every passport for good, so a clock that cannot be
vouched for holds all appends until an authority or an admin confirms it.
"""

import time
from collections.abc import Callable
from typing import NamedTuple

from medledger.schemas.refusals import UnavailableError
from medledger.standards.instants import DAY, MINUTE, Instant, format_span

TOLERANCE = 2 * MINUTE
LONGEST_GAP = 30 * DAY

# Linux's monotonic clock stands still while the machine sleeps, which would look like a jump.
_STEADY = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)


class Clock:
    def now(self) -> Instant:
        return time.time_ns() // 1000

    def steady(self) -> int:
        """Microseconds since some start, untouched by any setting of the clock."""
        return time.clock_gettime_ns(_STEADY) // 1000

    def sleep(self, span: int) -> None:
        time.sleep(span / 1e6)


class SimulatedClock(Clock):
    """Moves only when told to."""

    def __init__(self, start: Instant) -> None:
        self._now = start
        self._steady = 0

    def now(self) -> Instant:
        return self._now

    def steady(self) -> int:
        return self._steady

    def sleep(self, span: int) -> None:
        self._now += span
        self._steady += span

    def jump(self, span: int) -> None:
        """Set the clock, without any time passing."""
        self._now += span


class Reading(NamedTuple):
    now: Instant
    objection: str | None

    def require(self) -> None:
        if self.objection:
            raise UnavailableError(
                f"{self.objection}, so nothing is recorded until an independent authority confirms"
                " the time, or an admin checks it and runs `medledger clock confirm`"
            )


class _Trusted(NamedTuple):
    wall: Instant
    steady: int
    size: int


class ClockGuard:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._trusted: _Trusted | None = None

    def read(
        self, size: int, last: Instant | None, confirmed_since: Callable[[int], Instant | None]
    ) -> Reading:
        """Judge the clock against a log of `size` entries, the newest of them dated `last`.

        `confirmed_since` gives the time of the newest confirmation from a position on.
        """
        trusted = self._trusted
        here = _Trusted(self._clock.now(), self._clock.steady(), size)
        last = here.wall if last is None else last
        objection = None
        if here.wall < last - TOLERANCE:
            objection = f"the clock is {format_span(last - here.wall)} behind the last entry"
        elif trusted:
            objection = _jump_between(trusted, here, confirmed_since)
        elif here.wall > last + LONGEST_GAP:
            objection = f"the clock is {format_span(here.wall - last)} past the last entry"
        if objection is None:
            self._trusted = here
        return Reading(max(here.wall, last), objection)


def _jump_between(
    then: _Trusted, here: _Trusted, confirmed_since: Callable[[int], Instant | None]
) -> str | None:
    elapsed = here.steady - then.steady
    jump = here.wall - then.wall - elapsed
    if abs(jump) <= TOLERANCE:
        return None
    # A confirmation by any process counts, if the clock has run on from it.
    confirmed = confirmed_since(then.size)
    if confirmed is not None and -TOLERANCE <= here.wall - confirmed <= elapsed + TOLERANCE:
        return None
    return f"the clock jumped {format_span(jump)} {'ahead' if jump > 0 else 'back'}"
