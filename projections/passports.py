"""Passports: the state of each, why it has it, and when it expires."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, case, func, select, tuple_

from medledger.ledger.proofs.keyring import count_recoveries
from medledger.projections.documents import document
from medledger.projections.tables import actors, events, passport_checks, passports
from medledger.projections.tables import passport_changes as changes
from medledger.projections.view import Page, Query, View, newest_row
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import NotFoundError
from medledger.standards import passport as rules
from medledger.standards.decision import KnownPassport
from medledger.standards.instants import Instant, format_instant
from medledger.standards.passport import LIVE, Status

DATE_REACHED = "its expiry date was reached"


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
    checks: Document
    changed_seq: int
    event: str
    recorded_status: str
    effective: Instant
    reason: str

    def status(self, moment: Instant) -> Status:
        return rules.status_at(Status(self.recorded_status), self.expiry, moment)

    def expiry_event(self, moment: Instant) -> Document:
        """The payload of its `passport.expired`."""
        said = self.describe(moment)
        return {"sha256": self.sha256, "reason": said["reason"], "effective_utc": said["since_utc"]}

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
            "findings": self.checks["findings"],
            "seq": self.seq,
        }


@dataclass(frozen=True)
class PassportFilter:
    status: Status | None = None
    model_id: str | None = None
    passport_id: str | None = None
    issuer: str | None = None


def standings(connection: Connection, size: int, *wanted: ColumnElement[bool]) -> list[Standing]:
    return _fetch(connection, _standings(size).where(*wanted).order_by(passports.c.seq))


def of_lineage(connection: Connection, size: int, issuer: str, passport_id: str) -> list[Standing]:
    wanted = passports.c.issuer == issuer, passports.c.passport_id == passport_id
    return standings(connection, size, *wanted)


def find_passport(connection: Connection, size: int, sha256: str) -> Standing | None:
    return next(iter(standings(connection, size, passports.c.sha256 == sha256)), None)


def require_passport(connection: Connection, size: int, sha256: str) -> Standing:
    if found := find_passport(connection, size, sha256):
        return found
    raise NotFoundError(f"the ledger holds no passport {sha256}")


def known_passports(connection: Connection, size: int, **named: str) -> list[KnownPassport]:
    """The passports with a `sha256` or a `passport_id`, as a replay needs them."""
    return [
        KnownPassport(
            *(row.sha256, document(connection, row.sha256), row.passport_id, row.model_id),
            *(row.issued, row.expiry, changes_of(connection, row.seq, size)),
        )
        for row in connection.execute(select(passports).filter_by(**named).order_by("seq")).all()
        if row.seq < size
    ]


def changes_of(connection: Connection, seq: int, size: int) -> list[tuple[Instant, Status]]:
    rows = select(changes).filter_by(passport=seq).where(changes.c.seq < size).order_by("seq")
    return [(row.effective, Status(row.status)) for row in connection.execute(rows)]


def expiries_due(
    connection: Connection, size: int, now: Instant, *wanted: ColumnElement[bool]
) -> list[Standing]:
    """The passports that have expired, by date or otherwise, with no `passport.expired` yet."""
    by_date = changes.c.status.in_(LIVE) & (passports.c.expiry <= now)
    early = (changes.c.status == Status.EXPIRED.value) & (changes.c.event != "passport.expired")
    due = _standings(size).where(by_date | early, *wanted)
    return _fetch(connection, due.order_by(passports.c.expiry, passports.c.seq))


def passport_state(view: View, sha256: str) -> Document:
    standing = require_passport(view.connection, view.size, sha256)
    history = view.rows(
        select(changes, actors.c.name)
        .join_from(changes, events, events.c.seq == changes.c.seq)
        .join(actors, actors.c.id == events.c.actor)
        .where(changes.c.passport == standing.seq, changes.c.seq < view.size)
        .order_by(changes.c.seq)
    )
    return view.answer(
        **standing.describe(view.time),
        withdrawn=rules.is_withdrawn([(c.effective, c.status) for c in history], standing.expiry),
        recoveries=count_recoveries(view.store.rotations),
        evidence=standing.checks["evidence"],
        ledger_head=standing.checks["ledger_head"],
        history=[_describe_change(row) for row in history],
        passport=document(view.connection, sha256),
    )


def list_passports(view: View, page: Page, wanted: PassportFilter) -> Document:
    named = {k: v for k, v in vars(wanted).items() if v is not None and k != "status"}
    query = _standings(view.size).where(*(passports.c[k] == v for k, v in named.items()))
    if wanted.status:
        query = query.where(_status_at(view.time) == wanted.status)
    found = view.page_rows(query, passports.c.seq, page)
    return view.page_of("passports", found, page, lambda row: Standing(*row).describe(view.time))


def count_by_status(view: View) -> dict[str, int]:
    each = select(_status_at(view.time).label("status")).join_from(
        passports, changes, newest_row(changes, passports.c.seq, view.size)
    )
    status = each.subquery().c.status
    counted = dict(view.rows(select(status, func.count()).group_by(status)))
    return {one.value: counted.get(one.value, 0) for one in Status}


def expiry_dates(view: View, within: range) -> list[Instant]:
    """Of live passports."""
    query = select(passports.c.expiry).join_from(
        passports, changes, newest_row(changes, passports.c.seq, view.size)
    )
    wanted = passports.c.expiry >= within.start, passports.c.expiry < within.stop
    return [row.expiry for row in view.rows(query.where(_status_at(view.time).in_(LIVE), *wanted))]


def expiring(view: View, page: Page, within: int, since: Instant = 0) -> Document:
    """Live passports whose date comes within a span, the soonest first."""
    order = passports.c.expiry, passports.c.seq
    query = _standings(view.size).where(
        _status_at(view.time).in_(LIVE), passports.c.expiry.between(since, view.time + within)
    )
    for last in view.rows(select(*order).filter_by(seq=page.cursor)):
        query = query.where(tuple_(*order) > tuple(last))
    found = _fetch(view.connection, query.order_by(*order).limit(page.limit + 1))
    return view.page_of("passports", found, page, lambda standing: standing.describe(view.time))


def list_changes(view: View, page: Page, span: range) -> Document:
    """What a span did to passports, less the expiries that it only confirmed. A cursor counts."""
    past, named = changes.alias(), ("sha256", "passport_id", "model_id")
    before = select(past.c.status).where(past.c.passport == changes.c.passport)
    before = before.where(past.c.seq < changes.c.seq).order_by(past.c.seq.desc()).limit(1)
    order = [c.desc() if page.backwards else c for c in (changes.c.seq, changes.c.passport)]
    query = (
        select(changes, actors.c.name, *passports.c[named])
        .join_from(changes, events, events.c.seq == changes.c.seq)
        .join(actors, actors.c.id == events.c.actor)
        .join(passports, passports.c.seq == changes.c.passport)
        .where(changes.c.seq >= span.start, changes.c.seq < min(span.stop, view.size))
        .where(changes.c.status.is_distinct_from(before.scalar_subquery()))
    )
    start = max(page.cursor, 0)
    rows = view.rows(query.order_by(*order).offset(start).limit(page.limit + 1))
    found = [
        _describe_change(row) | {name: getattr(row, name) for name in named}
        for row in rows[: page.limit]
    ]
    following = start + page.limit if len(rows) > page.limit else None
    return view.answer(changes=found, next_cursor=following)


def _standings(size: int) -> Query:
    """Each passport of the first `size` entries, with its last checks and change among them."""
    state = changes.c.event, changes.c.status, changes.c.effective, changes.c.reason
    return (
        select(passports, passport_checks.c.checks, changes.c.seq.label("changed"), *state)
        .join_from(passports, changes, newest_row(changes, passports.c.seq, size))
        .join(passport_checks, newest_row(passport_checks, passports.c.seq, size))
    )


def _status_at(moment: Instant) -> ColumnElement[str]:
    overtaken = changes.c.status.in_(LIVE) & (passports.c.expiry <= moment)
    return case((overtaken, Status.EXPIRED.value), else_=changes.c.status)


def _fetch(connection: Connection, query: Query) -> list[Standing]:
    return [Standing(*row) for row in connection.execute(query)]


def _describe_change(row: Any) -> Document:
    return {
        "seq": row.seq,
        "event": row.event,
        "status": row.status,
        "effective_utc": format_instant(row.effective),
        "by": row.name,
        "reason": row.reason,
    }
