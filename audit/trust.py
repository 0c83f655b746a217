"""What the auditor brings. Nothing in a bundle can add to it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self, TypeAlias
from unicodedata import normalize

from medledger.anchors.token import CLOCK_TOLERANCE, Certificate
from medledger.audit.held import Held
from medledger.ledger.proofs.note import VerifierKey
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import DAY, Instant
from medledger.standards.passport import spelled_key

_KEY_LENGTH = 44

# Called with what is being done, how much of it is done, and how much there is.
Progress: TypeAlias = Callable[[str, int, int], None]


class NamedKey(NamedTuple):
    """With a name, whatever another key signs in that name is in doubt."""

    name: str | None
    public_key_b64: str

    @classmethod
    def parse(cls, text: str, field: str) -> Self:
        """Read `B64` or `NAME=B64`."""
        name, key = text.strip()[:-_KEY_LENGTH], text.strip()[-_KEY_LENGTH:]
        if name and not name.endswith("="):
            raise InvalidError("must be a key in base64, or NAME=KEY", field=field)
        return cls(name[:-1] or None, spelled_key(key, field))

    def names(self, *others: str | None) -> bool:
        """Whatever their case, spaces and punctuation."""
        return self.name is not None and _plain(self.name) in map(_plain, filter(None, others))


def _plain(name: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFKC", name).casefold())) or name


@dataclass(frozen=True)
class Trust:
    key: VerifierKey | None
    roots: Sequence[Certificate]
    at: Instant
    since: Sequence[Held] = ()
    tolerance: int = CLOCK_TOLERANCE
    max_delay: int | None = None
    max_age: int | None = None
    grace: int = DAY
    accepted: Collection[str] = ()
    complete: bool = False
    witnesses: Sequence[VerifierKey] = ()
    quorum: int | None = None
    issuer_keys: Sequence[NamedKey] = ()
    host_keys: Sequence[NamedKey] = ()
    last_step: int = 5

    @property
    def witnesses_needed(self) -> int:
        return self.quorum or len({key.public_key for key in self.witnesses})
