"""The log itself as a read model: its entries by type, its anchors, and its clock."""

import base64
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Connection, insert, select, update

from medledger.ledger.events import Event
from medledger.ledger.proofs.entry import Entry
from medledger.ledger.proofs.note import Checkpoint
from medledger.projections.access import actor_names
from medledger.projections.tables import actors, anchors, assessments, decisions, events, findings
from medledger.projections.view import Page, View, newest_row
from medledger.schemas.canonical import Document
from medledger.schemas.events import EVENTS
from medledger.standards.findings import Finding
from medledger.standards.instants import Instant, format_instant, require_instant

_URGENT = [name for name in EVENTS if name.startswith(("passport.", "issuer."))]
_URGENT += ["host.registered", "host.rotated", "host.retired", "generation.sealed"]
_URGENT += ["generation.retired", "spec.superseded", "key.rotated", "qualifier.registered"]


class Backlog(NamedTuple):
    """What has happened since an authority last stamped the log."""

    last_anchored: Instant | None
    oldest_news: int | None
    news: int
    urgent: bool


def on_any_event(connection: Connection, event: Event) -> None:
    row = {"seq": event.seq, "type": event.type, "actor": event.actor, "recorded": event.recorded}
    connection.execute(insert(events), row)


def add_findings(connection: Connection, seq: int, found: Sequence[Finding]) -> None:
    """To the event that is being applied: its own, or those that it makes on earlier entries."""
    if found:
        earlier = findings_of(connection, seq)
        change = (
            update(findings).filter_by(seq=seq) if earlier else insert(findings).values(seq=seq)
        )
        connection.execute(change.values(found=[*earlier, *found]))


def findings_of(connection: Connection, seq: int) -> list[Finding]:
    return connection.scalar(select(findings.c.found).filter_by(seq=seq)) or []


def on_anchor_recorded(connection: Connection, event: Event) -> None:
    anchor = event.payload
    row = {
        "seq": event.seq,
        "authority": anchor["authority"],
        "self_issued": anchor["self_issued"],
        "size": Checkpoint.unverified(anchor["checkpoint"]).size,
        "time": require_instant(anchor["time_utc"], "time_utc"),
        "reply_sha256": sha256(base64.b64decode(anchor["reply_b64"])).hexdigest(),
    }
    connection.execute(insert(anchors), row)


def confirmed_since(connection: Connection, seq: int) -> Instant | None:
    confirms = events.c.type.in_(["clock.confirmed", "clock.corrected"])
    query = select(events.c.recorded).where(confirms, events.c.seq >= seq)
    time: Instant | None = connection.scalar(query.order_by(events.c.seq.desc()).limit(1))
    return time


def find_anchor(connection: Connection, reply: bytes) -> int | None:
    digest = sha256(reply).hexdigest()
    seq: int | None = connection.scalar(select(anchors.c.seq).filter_by(reply_sha256=digest))
    return seq


def backlog(connection: Connection, size: int, authority: str) -> Backlog:
    """An anchor is not news, whichever authority gave it."""
    newest = select(anchors).filter_by(authority=authority).where(anchors.c.seq > 0)
    last = connection.execute(newest.order_by(anchors.c.seq.desc()).limit(1)).first()
    covered = last.size if last else 0
    others = set(connection.scalars(select(anchors.c.seq).where(anchors.c.seq >= covered)))
    oldest = next((seq for seq in range(covered, size) if seq not in others), None)
    urgent = select(events.c.seq).where(events.c.type.in_(_URGENT), events.c.seq >= covered)
    is_urgent = connection.scalar(urgent.limit(1)) is not None
    return Backlog(last.time if last else None, oldest, size - covered - len(others), is_urgent)


def list_anchors(view: View, page: Page) -> Document:
    def describe(row: Any) -> Document:
        shown = {name: getattr(row, name) for name in ("seq", "authority", "self_issued", "size")}
        return shown | {"time_utc": format_instant(row.time)}

    found = view.page_rows(select(anchors), anchors.c.seq, page)
    return view.page_of("anchors", found, page, describe)


def list_findings(view: View, page: Page) -> Document:
    """Every entry with a finding, but for decisions, which have their own queries."""

    def describe(row: Any) -> Document:
        about = {"seq": row.seq, "type": row.type, "actor_name": row.name}
        # Weights that are published later can explain a result.
        newest = select(assessments.c.assessment).where(newest_row(assessments, row.seq, view.size))
        now = view.connection.scalar(newest) if row.type == "evaluation.recorded" else None
        is_sound = now is not None and now["index"] is not None and not now["findings"]
        found = [one | {"resolved": is_sound} for one in row.found]
        return about | {"recorded_utc": format_instant(row.recorded), "findings": found}

    query = (
        select(findings, events.c.type, events.c.recorded, actors.c.name)
        .join_from(findings, events, events.c.seq == findings.c.seq)
        .join(actors, actors.c.id == events.c.actor)
    )
    return view.page_of("entries", view.page_rows(query, findings.c.seq, page), page, describe)


def list_entries(view: View, page: Page, event_type: str | None) -> Document:
    if event_type is None:
        positions = list(range(max(page.cursor + 1, view.store.start), view.size)[: page.limit + 1])
    else:
        typed = select(events.c.seq).filter_by(type=event_type)
        query = select(decisions.c.seq) if event_type == "decision.recorded" else typed
        positions = [row.seq for row in view.page_rows(query, query.selected_columns.seq, page)]
    names = actor_names(view.connection)

    def describe(entry: Entry) -> Document:
        return {**entry._asdict(), "actor_name": names.get(entry.actor)}

    found = [entry for entry, _ in view.store.payload_lines(positions)]
    return view.page_of("entries", found, page, describe)
