"""Rare events that are read whole, by the name of what they are about."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, LargeBinary, Text, cast, exists, insert, select

from medledger.ledger.events import Event
from medledger.ledger.store import FAR
from medledger.projections import tables
from medledger.projections.tables import actors, events
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.tool_events import FROM_FILES
from medledger.standards.instants import Instant, format_instant

# For each type, the member of its payload that says what it is about.
ABOUT = {
    **dict.fromkeys(["spec.proposed", "spec.published", "spec.superseded"], "version"),
    **dict.fromkeys(["generation.sealed", "generation.retired"], "generation"),
    **dict.fromkeys(["issuer.retired", "issuer.compromised"], "public_key_b64"),
    "ledger.created": "origin",
    "interest.declared": "party",
    "task.registered": "task",
    "evaluation.retracted": "sha256",
    **dict.fromkeys(["hold.placed", "hold.released"], "hold"),
    "erasure.requested": "part",
    "erasure.approved": "request",
    "attachment.erased": "request",
    **dict.fromkeys([*FROM_FILES, "qualification.checked", "qualification.reviewed"], "sha256"),
    "finding.acknowledged": "code",
    "passport.bound": "sha256",
    "qualifier.registered": "public_key",
}

_facts = tables.facts
_WITH_THEIR_ENTRIES = (
    select(_facts, events.c.recorded, actors.c.name)
    .join_from(_facts, events, events.c.seq == _facts.c.seq)
    .outerjoin(actors, actors.c.id == events.c.actor)
    .order_by(_facts.c.seq)
)


class Fact(NamedTuple):
    seq: int
    type: str
    about: str
    payload: Document
    recorded: Instant
    actor_name: str

    def describe(self) -> Document:
        entry = {"seq": self.seq, "event": self.type, "actor_name": self.actor_name}
        return self.payload | entry | {"recorded_utc": format_instant(self.recorded)}


def on_fact(connection: Connection, event: Event) -> None:
    row = {
        "seq": event.seq,
        "type": event.type,
        "about": str(event.payload.get(ABOUT[event.type], "")),
    }
    connection.execute(insert(_facts), row | {"payload": event.payload})


def facts(connection: Connection, size: int, *types: str, about: str | None = None) -> list[Fact]:
    """Those among the first `size` entries, in their order."""
    query = _WITH_THEIR_ENTRIES.where(_facts.c.type.in_(types), _facts.c.seq < size)
    query = query if about is None else query.where(_facts.c.about == about)
    return [Fact(*row) for row in connection.execute(query)]


def latest(connection: Connection, size: int, event_type: str, about: str) -> Fact | None:
    return next(reversed(facts(connection, size, event_type, about=about)), None)


def fact_at(connection: Connection, size: int, event_type: str, seq: int) -> Fact | None:
    query = _WITH_THEIR_ENTRIES.where(_facts.c.type == event_type, _facts.c.seq == seq)
    row = connection.execute(query).first() if -FAR < seq < size else None
    return Fact(*row) if row else None


def latest_each(connection: Connection, size: int, event_type: str) -> dict[str, Fact]:
    """In the order in which they were first named."""
    return {fact.about: fact for fact in facts(connection, size, event_type)}


def about_any(
    connection: Connection, size: int, event_type: str, seqs: Iterable[int]
) -> dict[int, Fact]:
    """The latest about each of these entries that has one."""
    query = _WITH_THEIR_ENTRIES.where(_facts.c.type == event_type, _facts.c.seq < size)
    rows = connection.execute(query.where(_facts.c.about.in_(list(map(str, seqs)))))
    return {int(row.about): Fact(*row) for row in rows}


def facts_on(view: View, page: Page, event_type: str, *, without: str | None = None) -> list[Fact]:
    """As `View.page_rows` gives them. `without` drops those that a fact of that type is about."""
    query = _WITH_THEIR_ENTRIES.where(_facts.c.type == event_type).order_by(None)
    if without:
        later, spelled = _facts.alias(), cast(cast(_facts.c.seq, Text), LargeBinary)
        naming = later.c.type == without, later.c.about == spelled, later.c.seq < view.size
        query = query.where(~exists().where(*naming))
    return [Fact(*row) for row in view.page_rows(query, _facts.c.seq, page)]


def page_of_facts(view: View, page: Page, name: str, event_type: str) -> Document:
    return view.page_of(name, facts_on(view, page, event_type), page, Fact.describe)
