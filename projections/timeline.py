"""The log itself as a read model: its entries by type, its anchors, and its clock."""

import base64
from collections.abc import Sequence
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, insert, select, update

from medledger.ledger.events import Event
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.statements import insert_rows
from medledger.projections.tables import anchors, events, findings
from medledger.projections.view import Page, View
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
    insert_rows(connection, events, [(event.seq, event.type, event.actor, event.recorded)])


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
    found = view.page_rows(select(anchors), anchors.c.seq, page)
    return view.page_of("anchors", found, page, _describe_anchor)


def newest_anchors(view: View) -> list[Document]:
    """Each authority's last, the newest first."""
    lasts = select(func.max(anchors.c.seq)).where(anchors.c.seq < view.size).group_by("authority")
    query = select(anchors).where(anchors.c.seq.in_(lasts)).order_by(anchors.c.seq.desc())
    return list(map(_describe_anchor, view.rows(query)))


def first_anchor_over(view: View, seq: int) -> Document | None:
    """Of the entry's own log: an independent one, if there is any."""
    zeros = [zero for zero, _ in view.store.logs()]
    zero = max(one for one in zeros if one <= seq)
    covering = select(anchors).where(anchors.c.seq > seq, anchors.c.size > seq - zero)
    covering = covering.where(
        anchors.c.seq < min([view.size, *(one for one in zeros if one > seq)])
    )
    for query in covering.where(~anchors.c.self_issued), covering:
        for row in view.rows(query.order_by(anchors.c.seq).limit(1)):
            return _describe_anchor(row)
    return None


def count_events(view: View, span: range) -> dict[str, int]:
    """By type. Decisions have counts of their own."""
    within = events.c.seq >= span.start, events.c.seq < min(span.stop, view.size)
    query = select(events.c.type, func.count()).where(*within).group_by(events.c.type)
    return dict(sorted(view.rows(query)))


def _describe_anchor(row: Any) -> Document:
    shown = {name: getattr(row, name) for name in ("seq", "authority", "self_issued", "size")}
    return shown | {"time_utc": format_instant(row.time)}
