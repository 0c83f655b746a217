"""When an anchor is due, and how long to leave an authority alone."""

from dataclasses import dataclass

from medledger.standards.instants import MINUTE, SECOND, Instant

# What public authorities ask of scripts.
PUBLIC_SPACING = 15 * SECOND

_FIRST_BACK_OFF = 15 * SECOND
_LONGEST_BACK_OFF = 15 * MINUTE


@dataclass(frozen=True)
class Schedule:
    interval: int
    urgent: int
    idle: int

    def is_due(self, last: Instant | None, news: int, urgent: bool, now: Instant) -> bool:
        # Half of the urgent delay gathers a burst; the rest is for the next look and the reply.
        wait = self.idle
        if news:
            wait = min(wait, self.interval, self.urgent // 2 if urgent else self.interval)
        return last is None or abs(now - last) >= wait

    @property
    def look_every(self) -> int:
        return min(5 * SECOND, min(self.interval, self.urgent, self.idle) // 4)


def back_off(failures: int) -> int:
    return min(_FIRST_BACK_OFF << min(failures - 1, 16), _LONGEST_BACK_OFF) if failures else 0
