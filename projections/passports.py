"""Passports: the state of each, why it has it, and when it expires."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, insert, select, tuple_

from medledger.ledger.events import Event
from medledger.projections.documents import document, keep_document
from medledger.projections.tables import actors, events, passports
from medledger.projections.tables import passport_changes as changes
from medledger.projections.view import Page, Query, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.standards import passport as rules
from medledger.standards.decision import KnownPassport
from medledger.standards.instants import Instant, format_instant, require_instant
from medledger.standards.passport import LIVE, TRANSITIONS, Status

DATE_REACHED = "its expiry date was reached"

_BOARD_EVENTS = ("passport.suspended", "passport.reinstated", "passport.revoked")


class Standing(NamedTuple):
    """A passport with the last state recorded for it, which its date may since have overtaken."""

    seq: int
    sha256: str
    issuer: str
    passport_id: str
    model_id: str
    issued: Instant
    seniority: Instant
    expiry: Instant
    findings: list[Document]
    changed_seq: int
    recorded_status: str
    effective: Instant
    reason: str

    def status(self, moment: Instant) -> Status:
        return rules.status_at(Status(self.recorded_status), self.expiry, moment)

    def describe(self, moment: Instant) -> Document:
        status = self.status(moment)
        overtaken = status != self.recorded_status
        return {
            "sha256": self.sha256,
            "passport_id": self.passport_id,
            "model_id": self.model_id,
            "issuer": self.issuer,
            "status": status,
            "reason": DATE_REACHED if overtaken else self.reason,
            "since_utc": format_instant(self.expiry if overtaken else self.effective),
            "issued_utc": format_instant(self.issued),
            "expiry_utc": format_instant(self.expiry),
            "findings": self.findings,
            "seq": self.seq,
        }


@dataclass(frozen=True)
class PassportFilter:
    status: Status | None = None
    model_id: str | None = None
    passport_id: str | None = None
    issuer: str | None = None


def on_passport_issued(connection: Connection, event: Event) -> None:
    passport = event.payload["passport"]
    issued, expiry = rules.validity(passport)
    lineage = {"issuer": event.payload["issuer"], "passport_id": rules.passport_id(passport)}
    earlier = _fetch(connection, _standings(event.seq, **lineage))
    seniority = event.recorded if rules.is_postdated(issued, event.recorded) else issued
    status, reason = _first_status(connection, seniority, earlier)
    row = {
        "seq": event.seq,
        "sha256": event.payload["sha256"],
        "model_id": passport["subject"]["model_id"],
        "issued": issued,
        "seniority": seniority,
        "expiry": expiry,
        "findings": event.payload["findings"],
    }
    connection.execute(insert(passports), row | lineage)
    keep_document(connection, event, passport)
    _change(connection, event.seq, event, status, event.recorded, reason)
    for other in earlier:
        if other.seniority < seniority and other.status(event.recorded) in LIVE:
            reason = f"re-issued at entry {event.seq}"
            _change(connection, other.seq, event, Status.SUPERSEDED, event.recorded, reason)


def on_passport_changed(connection: Connection, event: Event) -> None:
    seq = connection.execute(select(passports.c.seq).filter_by(sha256=event.payload["sha256"]))
    effective = require_instant(event.payload["effective_utc"], "effective_utc")
    _, status = TRANSITIONS[event.type]
    _change(connection, seq.scalar_one(), event, status, effective, event.payload["reason"])


def find_passport(connection: Connection, size: int, sha256: str) -> Standing | None:
    return next(iter(_fetch(connection, _standings(size, sha256=sha256))), None)


def require_passport(connection: Connection, size: int, sha256: str) -> Standing:
    if found := find_passport(connection, size, sha256):
        return found
    raise NotFoundError(f"the ledger holds no passport {sha256}")


def known_passports(connection: Connection, **named: str) -> list[KnownPassport]:
    """The passports with a `sha256` or a `passport_id`, as a replay needs them."""
    return [
        KnownPassport(
            *(row.sha256, document(connection, row.sha256), row.passport_id, row.model_id),
            *(row.issued, row.expiry, changes_of(connection, row.seq)),
        )
        for row in connection.execute(select(passports).filter_by(**named).order_by("seq")).all()
    ]


def changes_of(connection: Connection, seq: int, size: int = 2**62) -> list[tuple[Instant, Status]]:
    rows = select(changes).filter_by(passport=seq).where(changes.c.seq < size).order_by("seq")
    return [(row.effective, Status(row.status)) for row in connection.execute(rows)]


def past_their_date(connection: Connection, size: int, now: Instant) -> list[Standing]:
    """The passports whose expiry has come, and is not on the log yet."""
    due = _standings(size).where(changes.c.status.in_(LIVE), passports.c.expiry <= now)
    return _fetch(connection, due.order_by(passports.c.expiry, passports.c.seq))


def passport_state(view: View, sha256: str) -> Document:
    standing = require_passport(view.store.connection, view.size, sha256)
    history = view.rows(
        select(changes, events.c.type, actors.c.name)
        .join_from(changes, events, events.c.seq == changes.c.seq)
        .join(actors, actors.c.id == events.c.actor)
        .where(changes.c.passport == standing.seq, changes.c.seq < view.size)
        .order_by(changes.c.seq)
    )
    return view.answer(
        **standing.describe(view.time),
        withdrawn=rules.is_withdrawn([(c.effective, c.status) for c in history], standing.expiry),
        history=[_describe_change(row) for row in history],
        passport=document(view.store.connection, sha256),
    )


def list_passports(view: View, page: Page, wanted: PassportFilter) -> Document:
    named = {k: v for k, v in vars(wanted).items() if v is not None and k != "status"}
    query = _standings(view.size, **named)
    if wanted.status:
        query = query.where(_status_at(view.time) == wanted.status)
    found = view.page_rows(query, passports.c.seq, page)
    return view.page_of("passports", found, page, lambda row: Standing(*row).describe(view.time))


def expiring(view: View, page: Page, within: int) -> Document:
    """Live passports whose date comes within a span, the soonest first."""
    order = passports.c.expiry, passports.c.seq
    query = _standings(view.size).where(
        _status_at(view.time).in_(LIVE), passports.c.expiry <= view.time + within
    )
    for last in view.rows(select(*order).filter_by(seq=page.cursor)):
        query = query.where(tuple_(*order) > tuple(last))
    found = _fetch(view.store.connection, query.order_by(*order).limit(page.limit + 1))
    return view.page_of("passports", found, page, lambda standing: standing.describe(view.time))


def _standings(size: int, **wanted: Any) -> Query:
    """Each passport of the first `size` entries, joined to its last change among them."""
    past = changes.alias()
    last = select(func.max(past.c.seq)).where(past.c.passport == passports.c.seq, past.c.seq < size)
    is_last = (changes.c.passport == passports.c.seq) & (changes.c.seq == last.scalar_subquery())
    state = changes.c.seq.label("changed"), changes.c.status, changes.c.effective, changes.c.reason
    matches = [passports.c[name] == value for name, value in wanted.items()]
    return select(passports, *state).join_from(passports, changes, is_last).where(*matches)


def _status_at(moment: Instant) -> ColumnElement[str]:
    overtaken = changes.c.status.in_(LIVE) & (passports.c.expiry <= moment)
    return case((overtaken, Status.EXPIRED.value), else_=changes.c.status)


def _fetch(connection: Connection, query: Query) -> list[Standing]:
    return [Standing(*row) for row in connection.execute(query)]


def _first_status(
    connection: Connection, seniority: Instant, earlier: list[Standing]
) -> tuple[Status, str]:
    newest = max(earlier, key=lambda other: (other.seniority, other.seq), default=None)
    if newest and newest.seniority > seniority:
        return Status.SUPERSEDED, f"a later issue stands at entry {newest.seq}"
    last_word = connection.scalar(
        select(changes.c.status)
        .join_from(changes, events, events.c.seq == changes.c.seq)
        .where(changes.c.passport.in_([other.seq for other in earlier]))
        .where(events.c.type.in_(_BOARD_EVENTS))
        .order_by(changes.c.seq.desc())
        .limit(1)
    )
    if last_word in (Status.SUSPENDED, Status.REVOKED):
        return Status.SUSPENDED, f"an earlier issue was {last_word}; the board must reinstate this"
    return Status.ACTIVE, "issued"


def _change(
    connection: Connection,
    passport: int,
    event: Event,
    status: Status,
    effective: Instant,
    reason: str,
) -> None:
    row = {"passport": passport, "seq": event.seq, "status": status.value}
    connection.execute(insert(changes), row | {"effective": effective, "reason": reason})


def _describe_change(row: Any) -> Document:
    return {
        "seq": row.seq,
        "event": row.type,
        "status": row.status,
        "effective_utc": format_instant(row.effective),
        "by": row.name,
        "reason": row.reason,
    }
