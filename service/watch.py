"""A serving process looks at the primary each second, and so knows whether it is ready."""

import logging
import threading
import time
from contextlib import suppress

from medledger.schemas.refusals import RefusalError, UnavailableError
from medledger.service import replicas
from medledger.service.core import Service
from medledger.service.handover import drop_retired_keys
from medledger.service.writer import new_id
from medledger.standards.instants import SECOND

_log = logging.getLogger(__name__)

INTERVAL = SECOND
_STALE_SECONDS = 5


class Watch:
    def __init__(self, service: Service) -> None:
        self._service, self._id = service, new_id()
        self._looking = threading.Lock()
        self._objection: str | None = None
        self._looked_at = -float("inf")
        # Hosts are not blamed for a silence that was the ledger's own.
        self.listening_since = service.clock.now()

    def objection(self) -> str | None:
        """Why this process cannot take a write now."""
        if time.monotonic() - self._looked_at > _STALE_SECONDS:
            return "the database has not answered for a while"
        return self._objection

    def look(self) -> None:
        with self._looking:
            objection = None
            try:
                self._check()
            except (RefusalError, OSError) as error:
                objection = str(error)
            if objection or self.objection():
                self.listening_since = self._service.clock.now()
            if objection != self._objection:
                level = logging.WARNING if objection else logging.INFO
                _log.log(level, "not ready" if objection else "ready", extra={"cause": objection})
            self._objection, self._looked_at = objection, time.monotonic()

    def close(self) -> None:
        if not self._service.database.is_sqlite:
            with self._looking, suppress(RefusalError):
                replicas.withdraw(self._service, self._id)

    def _check(self) -> None:
        service = self._service
        if not service.database.is_sqlite:  # first, so that it is heard even while halted
            replicas.announce(service, self._id)
        service.check_signing()
        service.database.require_settled()
        with service.read() as store:
            service.keys.signer_of(store.checkpoint)
            service.read_clock(store).require()
        with suppress(UnavailableError):  # the key may be mounted read-only
            drop_retired_keys(service, store.rotations)
