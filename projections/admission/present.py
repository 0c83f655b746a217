"""What a statement is judged against."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from sqlalchemy import Connection

from medledger.projections.facts import Fact, facts, latest
from medledger.schemas.canonical import Document
from medledger.standards.instants import Instant


class Present(NamedTuple):
    """The first `size` entries, projected; the next entry's time; and who appends it."""

    connection: Connection
    size: int
    now: Instant
    actor: str
    role: str
    entry_bytes: Callable[[int], bytes]
    start: int = 0

    def facts(self, event_type: str, about: str | None = None) -> list[Fact]:
        return facts(self.connection, self.size, event_type, about=about)

    def latest(self, event_type: str, about: str) -> Fact | None:
        return latest(self.connection, self.size, event_type, about)


# A new payload, or the position of the entry that says so already.
Admitted: TypeAlias = Document | int
Admit: TypeAlias = Callable[[Present, Document], Admitted]


def stated_members(payload: Document, *names: str) -> Document:
    return {name: payload[name] for name in names if name in payload}
