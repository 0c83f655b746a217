"""All that a gate does over the network: following its passport, and shipping its log."""

import logging
import threading
from collections.abc import Callable
from pathlib import Path

from medledger.ledger.clock import Clock
from medledger.runtime.journal import Journal
from medledger.runtime.link import Ledger
from medledger.runtime.shipper import ForkedError, Shipper, is_done
from medledger.runtime.status import Standing
from medledger.standards.instants import SECOND, format_instant

_log = logging.getLogger("medledger.runtime")

_SHIP_EVERY = 1.0
_LONGEST_PAUSE = 15.0
_ROUNDS_BETWEEN_SWEEPS = 10


class Courier:
    """Of one process: threads do not survive a fork, so a child makes its own."""

    def __init__(
        self,
        ledger: Ledger,
        shipper: Shipper,
        journal: Journal,
        standing: Standing,
        clock: Clock,
        heartbeat: int,
    ) -> None:
        self._ledger, self._shipper, self._journal = ledger, shipper, journal
        self._standing, self._clock, self._heartbeat = standing, clock, heartbeat
        self._shipping = threading.Lock()
        self._stop = threading.Event()
        self._rounds = 0
        self.errors: dict[str, Exception] = {}

    def start(self, status_every: int) -> None:
        """Two threads, so that a long backlog never delays the news of a revocation."""
        for job, pause in (self.follow, status_every / SECOND), (self.ship, _SHIP_EVERY):
            threading.Thread(target=self._repeat, args=(job, pause), daemon=True).start()

    def follow(self) -> None:
        self._standing.refresh(self._ledger, self._clock.now())

    def ship(self, *, sweep: bool = False) -> None:
        with self._shipping:
            if self._stop.is_set():
                return
            now, self._rounds = self._clock.now(), self._rounds + 1
            self._ship_own()
            # Only once all else is shipped, or an outage would fill the log with them.
            if abs(now - self._journal.last_written) >= self._heartbeat:
                self._journal.write({"event": "heartbeat", "ts": format_instant(now)}, b"", now)
                self._ship_own()
            if sweep or self._rounds % _ROUNDS_BETWEEN_SWEEPS == 1:
                self._shipper.ship_abandoned(now)

    def stop(self) -> None:
        self._stop.set()

    def drain(self, own: Path | None, seconds: float) -> bool:
        """Ship every chain that no process holds, the closed journal's among them."""
        done, giving_up = threading.Event(), threading.Event()

        def work() -> None:
            with self._shipping:
                # Another worker may have taken up our own chain first.
                while not self._attempt(self._sweep) or (own and not is_done(own)):
                    if giving_up.wait(0.5):
                        return
            done.set()

        # A thread, since a request that hangs must not hang the host's exit.
        threading.Thread(target=work, daemon=True).start()
        done.wait(seconds)
        giving_up.set()
        return done.is_set()

    def _sweep(self) -> None:
        self._shipper.ship_abandoned(self._clock.now())

    def _ship_own(self) -> None:
        try:
            is_alone = self._shipper.ship(*self._journal.sync(self._clock.now()))
        except ForkedError:
            is_alone = False
        if not is_alone:
            _log.warning("the ledger has this chain from another copy of its folder: starting anew")
            self._journal.abandon()
            self._sweep()

    def _repeat(self, job: Callable[[], None], pause: float) -> None:
        failures = 0
        while not self._stop.is_set():
            failures = 0 if self._attempt(job) else failures + 1
            self._stop.wait(max(pause, min(pause * 2 ** min(failures, 8), _LONGEST_PAUSE)))

    def _attempt(self, job: Callable[[], None]) -> bool:
        try:
            job()
        except Exception as error:  # noqa: BLE001 - nothing may end the thread; it is reported
            if str(error) != str(self.errors.get(job.__name__)) and not self._stop.is_set():
                _log.warning("%s: %s; it will be tried again", job.__name__, error)
            self.errors[job.__name__] = error
            return False
        self.errors.pop(job.__name__, None)
        return True
