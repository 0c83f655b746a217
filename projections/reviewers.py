"""What the ledger knows, as the review of a decision needs it."""

from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, func, select

from medledger.projections.passports import known_passports
from medledger.projections.policies import known_policies
from medledger.projections.tables import passport_changes, policies
from medledger.standards.decision import Reviewer
from medledger.standards.moulds import Moulds

_REVIEWERS_REMEMBERED = 2000


@dataclass
class Known:
    """The reviewers for the passports and policies as the entry at `version` left them."""

    version: int
    reviewers: dict[tuple[Any, ...], Reviewer] = field(default_factory=dict)
    moulds: Moulds = field(default_factory=Moulds)
    posted: Moulds = field(default_factory=Moulds)  # apart, so that no shipped line can fill one

    def load(self, connection: Connection, names: tuple[Any, ...]) -> Reviewer:
        if names not in self.reviewers:
            passport_sha256, policy_sha256, passport_id, policy, version = names
            passport = (
                {"sha256": passport_sha256} if passport_sha256 else {"passport_id": passport_id}
            )
            named = (
                {"sha256": policy_sha256} if policy_sha256 else {"name": policy, "version": version}
            )
            found = (
                known_passports(connection, self.version + 1, **passport),
                known_policies(connection, self.version + 1, **named),
            )
            if len(self.reviewers) >= _REVIEWERS_REMEMBERED:
                self.reviewers.clear()
            self.reviewers[names] = Reviewer(names, *found)
        return self.reviewers[names]


def last_change(connection: Connection) -> int:
    """The position of the newest event that could change how a decision is reviewed."""
    newest = [select(func.max(table.c.seq)) for table in (passport_changes, policies)]
    return max(connection.scalar(query) or 0 for query in newest)


def changes(connection: Connection) -> list[int]:
    """The positions of all such events."""
    return sorted(connection.scalars(select(passport_changes.c.seq).union(select(policies.c.seq))))
