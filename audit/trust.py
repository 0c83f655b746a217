"""What the auditor brings. Nothing in a bundle can add to it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from medledger.anchors.token import CLOCK_TOLERANCE, Certificate
from medledger.ledger.proofs.note import VerifierKey
from medledger.standards.instants import Instant

# Called with what is being done, how much of it is done, and how much there is.
Progress: TypeAlias = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Trust:
    key: VerifierKey | None
    roots: Sequence[Certificate]
    at: Instant
    since: Sequence[str] = ()
    tolerance: int = CLOCK_TOLERANCE
    max_delay: int | None = None
    accepted: Collection[str] = ()
    complete: bool = False
