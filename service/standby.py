"""Reading from a standby, and getting just what the primary would have answered."""

import time
from contextlib import ExitStack

from medledger.ledger.database import Database
from medledger.ledger.restore_guard import contains
from medledger.ledger.store import Store
from medledger.schemas.refusals import RefusalError

# In seconds. A standby that is a commit behind has caught up within the first few.
_PAUSES = (0, 0.002, 0.01, 0.04)
_LEFT_ALONE = 2


class Standby:
    def __init__(self, url: str) -> None:
        self.database = Database(url, for_reading=True)
        self._failed_at = -float("inf")

    @property
    def is_worth_asking(self) -> bool:
        return time.monotonic() - self._failed_at > _LEFT_ALONE

    def reach(self, head: Store, stack: ExitStack) -> Store | None:
        """A snapshot, held by `stack`, of the log up to the primary's head. None if it lags."""
        try:
            for pause in _PAUSES:
                time.sleep(pause)
                with ExitStack() as attempt:
                    own = Store(attempt.enter_context(self.database.read()))
                    is_alike = (own.start, own.rebuilds) == (head.start, head.rebuilds)
                    if is_alike and contains(own, head.checkpoint):
                        stack.push(attempt.pop_all())
                        return Store(own.connection, head=head.head)
        except RefusalError:
            pass  # the primary answers, and `doctor` names the cause
        self._failed_at = time.monotonic()
        return None
