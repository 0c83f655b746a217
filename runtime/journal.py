"""A gate's own chain, safe across threads and forks, and what it owes the log after a failure."""

import os
import threading
from contextlib import suppress
from pathlib import Path
from weakref import WeakSet

from medledger.runtime.chain import Chain, chain_folders, new_chain_id
from medledger.schemas.canonical import Document
from medledger.standards.instants import SECOND, Instant, format_instant

_journals: WeakSet["Journal"] = WeakSet()


class Journal:
    """Each start of each process has a chain of its own, which names the one before it."""

    _chain: Chain | None
    _gap: Document | None
    _is_writing: bool
    folder: Path | None
    last_written: Instant

    def __init__(self, log_dir: Path, policy: bytes, heartbeat: int, durable: bool) -> None:
        self._log_dir, self._policy, self._durable = log_dir, policy, durable
        self._heartbeat_seconds = -(-heartbeat // SECOND)
        self._is_closed = False
        self._start_afresh()
        _journals.add(self)

    def write(self, body: Document, envelope: bytes, now: Instant) -> None:
        """Raises OSError if the line is not on the log; a line says so as soon as one can."""
        with self._lock:
            try:
                self._is_writing = True
                self._current(now).append(body, envelope, now, sync=self._durable)
                self.last_written = now
            except OSError as error:
                if body["event"] != "heartbeat":
                    self._note_gap(format_instant(now), error)
                if isinstance(error, FileNotFoundError):
                    self._let_go()
                raise
            finally:
                self._is_writing = False

    def is_interrupted(self) -> bool:
        """Whether this very thread is in the middle of a write."""
        with self._lock:
            return self._is_writing

    def sync(self, now: Instant) -> tuple[Path, int]:
        """The chain's folder, and how many of its lines are on disk."""
        with self._lock:
            chain = self._chain or self._current(now)
            if self._gap:
                with suppress(OSError):  # what is logged already must still be shipped
                    self._current(now)
            durable = chain.sync() if chain.durable < chain.position else chain.durable
        chain.sync_envelopes()
        return chain.folder, durable

    def abandon(self) -> None:
        """Leave the chain as it is, for the shipper. The next line begins another."""
        with self._lock:
            if self._chain:
                self._chain.sync()
            self._let_go()

    def close(self, now: Instant) -> None:
        with self._lock:
            try:
                if not self._is_closed and (self._chain or self._gap):
                    chain = self._current(now)
                    chain.append({"event": "closed", "clean": True}, b"", now, sync=False)
                    chain.sync()
            finally:
                self._let_go()
                self._is_closed = True

    def _let_go(self) -> None:
        if self._chain:
            self._chain.release()
        self._chain = None

    def _current(self, now: Instant) -> Chain:
        if self._is_closed:
            raise OSError("the gate is closed")
        if self._chain is None:
            self._log_dir.mkdir(mode=0o700, exist_ok=True)
            earlier = [folder.name for folder in chain_folders(self._log_dir)]
            opened = {
                "event": "opened",
                "chain": (chain_id := new_chain_id(now)),
                "previous_chain": earlier[-1] if earlier else None,
                "heartbeat_seconds": self._heartbeat_seconds,
            }
            self._chain = Chain.create(self._log_dir / chain_id, self._policy, [(opened, b"")], now)
            self.folder, self.last_written = self._chain.folder, now
        if self._gap:
            self._chain.append(self._gap, b"", now, sync=self._durable)
            self._gap = None
        return self._chain

    def _note_gap(self, ts: str, error: OSError) -> None:
        cause = error.strerror or str(error)
        gap: Document = self._gap or {"event": "gap", "count": 0, "first_ts": ts, "cause": cause}
        self._gap = gap | {"count": gap["count"] + 1, "last_ts": ts}

    def _start_afresh(self) -> None:
        self._lock = threading.RLock()
        self._is_writing = False
        self._chain = self.folder = None
        self._gap = None
        self.last_written = 0


def _after_fork() -> None:
    for journal in _journals:
        journal._start_afresh()


os.register_at_fork(after_in_child=_after_fork)
