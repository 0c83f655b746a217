"""What a command holds while it has the write lock. Every append passes through it."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from medledger.ledger.events import Drafts
from medledger.ledger.turn import Turn
from medledger.projections import access
from medledger.projections.admission.present import Present
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.projector import Projections, require_whole
from medledger.schemas.canonical import Document
from medledger.service.callers import Caller, require_live
from medledger.standards.roles import TO_APPEND


@dataclass(slots=True)
class Recorded:
    """Where a request stands on the log. It is not `new` if it was there already."""

    seq: int
    new: bool = True
    entries: int = 1
    details: Document | None = None

    def document(self, **more: object) -> Document:
        return dict(self.details or (), seq=self.seq, count=self.entries, new=self.new, **more)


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
            if known is None and turn.size == turn.first:
                require_whole(turn.store)  # or it may be enrolled a second time
        self.actor = known or new_id()
        self._is_enrolled = known is not None

    @property
    def present(self) -> Present:
        turn = self.turn
        return Present(
            self.connection,
            turn.size,
            turn.now,
            self.actor,
            self.caller.role,
            turn.entry_bytes,
            turn.store.start,
        )

    def payloads(self, span: range) -> list[Document]:
        """Each erased one gives way to what its erasure kept."""
        lines = zip(span, self.turn.lines(span), strict=True)
        return [payload_or_stand_in(self.connection, seq, line) for seq, line in lines]

    def append(self, drafts: Drafts) -> int:
        """Returns the position of the first. A new operator's name follows its first events."""
        self.caller.require(TO_APPEND[drafts.type])
        first = self.turn.append(self.actor, drafts)
        if not self._is_enrolled:
            grant = {"actor": self.actor, "name": self.caller.name, "role": self.caller.role}
            self.turn.append(self.actor, Drafts("operator.enrolled", [grant]))
            self._is_enrolled = True
        return first

    def record(self, event_type: str, payload: Document) -> int:
        return self.append(Drafts(event_type, [payload]))


Work: TypeAlias = Callable[[Writer], Recorded]


def new_id() -> str:
    return secrets.token_hex(6)
