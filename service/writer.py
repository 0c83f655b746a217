"""What a command holds while it has the write lock. Every append passes through it."""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

from medledger.ledger.events import Draft
from medledger.ledger.turn import Turn
from medledger.projections import access
from medledger.projections.projector import Projections
from medledger.schemas.canonical import Document
from medledger.service.callers import Caller, require_live
from medledger.standards.roles import TO_APPEND


class Recorded(NamedTuple):
    """Where a request stands on the log. It is not `new` if it was there already."""

    seq: int
    new: bool = True
    entries: int = 1
    details: Document | None = None

    def document(self) -> Document:
        return {"seq": self.seq, "count": self.entries, "new": self.new, **(self.details or {})}


class Writer:
    def __init__(self, turn: Turn[Projections], caller: Caller) -> None:
        self.turn = turn
        self.state = turn.state
        self.connection = turn.store.connection
        self.caller = caller
        if caller.token_sha256:
            # Checked again under the lock, so that no entry can follow its token's revocation.
            token = self.state.ask(access.find_token, caller.token_sha256)
            known: str | None = require_live(token, turn.now).actor
        else:
            known = self.state.ask(access.find_actor, caller.name, caller.role, True)
        self.actor = known or new_id()
        self._is_enrolled = known is not None

    def append(self, drafts: Sequence[Draft]) -> int:
        """Returns the position of the first. An operator's first event is followed by its name."""
        for event_type in {draft.type for draft in drafts}:
            self.caller.require(TO_APPEND[event_type])
        first = self.turn.append(self.actor, drafts)
        if not self._is_enrolled:
            grant = {"actor": self.actor, "name": self.caller.name, "role": self.caller.role}
            self.turn.append(self.actor, [Draft.of("operator.enrolled", grant)])
            self._is_enrolled = True
        return first

    def record(self, event_type: str, payload: Document) -> int:
        return self.append([Draft.of(event_type, payload)])


Work: TypeAlias = Callable[[Writer], Recorded]


def new_id() -> str:
    return secrets.token_hex(6)
