"""What entries are judged against. A worker keeps it from one stretch to the next."""

from bisect import bisect_left

from sqlalchemy import Connection

from medledger.audit.roster import Roster
from medledger.audit.trust import Trust
from medledger.ledger.store import FAR
from medledger.projections import reviewers
from medledger.projections.reviewers import Known
from medledger.schemas.canonical import Document
from medledger.standards.decision import Reviewer, names_in
from medledger.standards.moulds import Moulds


class Grounds:
    """Reads projections that hold the whole log."""

    def __init__(self, connection: Connection, trust: Trust, *, has_envelopes: bool) -> None:
        self._connection, self.has_envelopes = connection, has_envelopes
        self._changes = [-FAR, *reviewers.changes(connection), FAR]
        self._known = Known(FAR)
        self.roster = Roster(connection, trust.host_keys)

    def known_at(self, seq: int) -> Known:
        """The passports and policies as they stood before an entry."""
        version = self._changes[bisect_left(self._changes, seq) - 1]
        if version != self._known.version:
            self._known = Known(version, moulds=Moulds(is_blind=not self.has_envelopes))
        return self._known

    def reviewer_of(self, seq: int, decision: Document) -> Reviewer:
        return self.known_at(seq).load(self._connection, names_in(decision))
