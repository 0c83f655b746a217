"""Counting the storage writes that an action makes, and failing one of them."""

import errno
import os
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

from medledger.ledger import disk
from medledger.ledger.database import Database
from medledger.schemas.refusals import UnavailableError

LOST, STORED = "lost", "stored but reported lost"


class Faults:
    """It wraps the functions through which writes pass, so a new caller of one is counted too."""

    def __init__(self, monkeypatch):
        self.writes, self.sites, self.failed = [], set(), 0
        self._monkeypatch, self._lock = monkeypatch, threading.Lock()
        self._is_watching, self._plan = False, None
        self._wrap_transactions()
        self.wrap(Database, "purge", _outage)
        self.wrap(os, "pwrite")  # the restore guard's last checkpoint, which is written in place
        for name in "write_new", "save":
            original = getattr(disk, name)
            for module in [m for n, m in sys.modules.items() if n.startswith("medledger.")]:
                if vars(module).get(name) is original:  # some import it by name
                    self.wrap(module, name)

    def each(self):
        """Plans a failure of each write in turn, both ways, for as long as there is one to fail.

        So the loop's body must set up afresh, and do one thing under `watching`.
        """
        nth = 0
        while True:
            for way in LOST, STORED:
                self._plan, before = (nth, way), self.failed
                yield way
                if self.failed == before:
                    assert nth == len(self.writes) > 0
                    self._plan = None
                    return
            nth += 1

    def plan(self, nth, way):
        self._plan = nth, way

    @contextmanager
    def watching(self):
        self.writes, self._is_watching = [], True
        try:
            yield
        finally:
            self._is_watching = False

    @property
    def culprit(self):
        """The kind of the write that was failed under the last `watching`, if one was."""
        return next((kind for kind, way in self.writes if way), None)

    def wrap(self, owner, name, error=lambda: OSError(errno.EIO, "an injected fault")):
        original = getattr(owner, name)

        def failing(*arguments, **options):
            if (way := self._count(name)) == LOST:
                raise error()
            result = original(*arguments, **options)
            if way == STORED:
                raise error()
            return result

        self._monkeypatch.setattr(owner, name, failing)

    def _wrap_transactions(self):
        original = Database.write

        @contextmanager
        def failing(database, way, options):
            with original(database, **options) as connection:
                yield connection
                if way == LOST:
                    raise _outage()
            if way == STORED:
                raise _outage()

        def write(database, **options):
            if self._is_watching:
                caller = sys._getframe(1)
                self.sites.add((Path(caller.f_code.co_filename).resolve(), caller.f_lineno))
            return failing(database, self._count("transaction"), options)

        self._monkeypatch.setattr(Database, "write", write)

    def _count(self, kind):
        with self._lock:
            if not self._is_watching:
                return None
            nth, way = self._plan or (None, None)
            way = way if nth == len(self.writes) else None
            self.writes.append((kind, way))
            self.failed += bool(way)
            return way


def _outage():
    return UnavailableError("the database failed: an injected fault")
