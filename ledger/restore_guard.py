"""The restore guard: nothing is signed on a tree that lacks a checkpoint which was signed before.

A restored backup is a valid log, only shorter, and to append to it forks the ledger. So the last
checkpoint is kept in a file beside the database, as is any that a host or a witness shows. A
replica that finds one lost says so in the database, which halts the replicas that never saw it.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import orjson

from medledger.ledger import disk
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.keyring import count_recoveries, open_handover
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tree import root_at
from medledger.ledger.store import Store
from medledger.schemas.refusals import HaltedError


class Signed(NamedTuple):
    checkpoint: str
    rotations: list[str]

    @property
    def order(self) -> tuple[int, int]:
        return count_recoveries(self.rotations), Checkpoint.unverified(self.checkpoint).size

    @property
    def text(self) -> bytes:
        return orjson.dumps({"checkpoint": self.checkpoint, "rotations": self.rotations})


class RestoreGuard:
    def __init__(self, last: Path, shown: Path) -> None:
        self._last, self._shown = last, shown
        self._last_name, self._shown_name = str(last), str(shown)  # for every commit
        self._own: Signed | None = None
        self._own_text = b""
        self._seen: Signed | None = None

    def note(self, signed: Signed) -> None:
        """After its commit."""
        before = self._own_text
        self._own, self._own_text = signed, signed.text
        self._keep(signed, self._own_text, before)

    def see(self, signed: Signed) -> None:
        """Another replica's, from a log that holds all that is `known`."""
        if all(one.order < signed.order for one in (self._own, self._seen) if one):
            self._seen = signed
            self._keep(signed, signed.text, b"")

    def show(self, store: Store, signed: Signed) -> None:
        """Keep it, and so halt for good, unless the log holds this validly signed checkpoint."""
        if not contains(store, signed.checkpoint):
            with disk.locked(self._shown.with_suffix(".lock")):
                lost = [one for one in _read(self._shown) if not contains(store, one.checkpoint)]
                highest = max([*lost, signed], key=lambda one: one.order)
                disk.save(self._shown, highest.text)

    def has_news(self) -> bool:
        """Whether another process has signed or been shown anything since this one last signed."""
        with suppress(FileNotFoundError):
            descriptor = os.open(self._last_name, os.O_RDONLY)
            try:
                if _contents(descriptor).rstrip() != self._own_text:
                    return True
            finally:
                os.close(descriptor)
        is_behind = self._seen and (self._own is None or self._own.order < self._seen.order)
        return bool(is_behind) or os.access(self._shown_name, os.F_OK)

    def lost(self, store: Store, known: list[Signed] | None = None) -> Signed | None:
        """The highest checkpoint that the log lacks. Pass `known` if the store is a snapshot."""
        known = self.known() if known is None else known
        told = filter(None, [_parse(store.lost.encode())] if store.lost else [])
        distinct = {one.checkpoint: one for one in [*told, *known]}.values()
        lacking = [one for one in distinct if not contains(store, one.checkpoint)]
        return max(lacking, key=lambda one: one.order, default=None)

    def known(self) -> list[Signed]:
        return [*filter(None, [self._own, self._seen]), *_read(self._last), *_read(self._shown)]

    def check(self, store: Store) -> None:
        if lost := self.lost(store):
            raise halt(store, lost)

    def tell(self, store: Store) -> None:
        """Under the write lock. A replica that was given another ledger's database halts alone."""
        if (lost := self.lost(store)) and store.checkpoint:
            origins = {one.old.name for one in map(open_handover, lost.rotations)}
            origins.add(Checkpoint.unverified(lost.checkpoint).origin)
            if Checkpoint.unverified(store.checkpoint).origin in origins:
                store.tell_lost(lost.text.decode())

    def _keep(self, signed: Signed, text: bytes, superseded: bytes) -> None:
        """It is not synced: a file that lags can only miss a restore."""
        with suppress(OSError):  # the commit stands, and its receipts must go out
            descriptor = os.open(self._last_name, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                held = _contents(descriptor)
                newest = None if held.rstrip() == superseded else _parse(held)
                if newest is None or newest.order < signed.order:
                    os.pwrite(descriptor, text.ljust(len(held)), 0)
            finally:
                os.close(descriptor)


def halt(store: Store, lost: Signed) -> HaltedError:
    return HaltedError(
        f"the database holds {store.size:,} entries, and lacks the checkpoint of {lost.order[1]:,}"
        " that this ledger signed. It was probably restored from a backup, or a failover lost"
        " commits, and to go on would fork the log. Put the newer database back, or run"
        " `medledger recover`"
    )


def contains(store: Store, note: str) -> bool:
    """What a recovery gave up is settled, and no longer counts."""
    if note == store.checkpoint:
        return True
    signed, handovers = Checkpoint.unverified(note), map(open_handover, store.rotations)
    if any(one.is_recovery and one.old.name == signed.origin for one in handovers):
        return True
    return signed.size <= store.size and root_at(signed.size, store.nodes) == signed.root


def _contents(descriptor: int) -> bytes:
    """Every commit reads it twice, and a file object would take three times as long."""
    return os.pread(descriptor, os.lseek(descriptor, 0, os.SEEK_END), 0)


def _read(path: Path) -> Iterator[Signed]:
    with suppress(FileNotFoundError), path.open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_SH)
        yield from filter(None, [_parse(file.read())])


def _parse(data: bytes) -> Signed | None:
    with suppress(ValueError, TypeError, ProofError):
        signed = Signed(**orjson.loads(data))
        Checkpoint.unverified(signed.checkpoint)
        return signed
    return None
