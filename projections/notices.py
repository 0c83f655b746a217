"""What a stretch of the log holds that others should hear of: passports' states, and findings."""

from collections.abc import Iterator

from sqlalchemy import func, select

from medledger.projections.tables import (
    actors,
    decision_kinds,
    decisions,
    events,
    findings,
    passports,
)
from medledger.projections.tables import passport_changes as changes
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.standards.instants import format_instant
from medledger.standards.passport import Status

_TYPES = {
    Status.EXPIRED: "passport.expired",
    Status.REVOKED: "passport.revoked",
    Status.SUSPENDED: "passport.suspended",
    Status.ACTIVE: "passport.reinstated",
}


def notices(view: View, span: range) -> list[Document]:
    """In the order of the log. A finding's detail can quote its entry, so only codes are told."""
    found = [*_of_passports(view, span), *_of_entries(view, span), *_of_decisions(view, span)]
    return [
        {"type": kind, "timestamp": view.store.entry(data["seq"]).recorded_utc, "data": data}
        for kind, data in sorted(found, key=lambda notice: notice[1]["seq"])
    ]


def _of_passports(view: View, span: range) -> Iterator[tuple[str, Document]]:
    """Whatever event caused it. An expiry that the job only confirms later is told once."""
    past = changes.alias()
    before = select(past.c.status).where(
        past.c.passport == changes.c.passport, past.c.seq < changes.c.seq
    )
    query = (
        select(changes, passports.c.sha256, passports.c.passport_id, passports.c.model_id)
        .add_columns(before.order_by(past.c.seq.desc()).limit(1).scalar_subquery().label("before"))
        .join_from(changes, passports, passports.c.seq == changes.c.passport)
        .where(changes.c.seq.between(span[0], span[-1]))
    )
    for row in view.rows(query.order_by(changes.c.seq, changes.c.passport)):
        if row.status in _TYPES and row.status != (row.before or Status.ACTIVE):
            told = "seq", "sha256", "passport_id", "model_id", "reason"
            data = {name: getattr(row, name) for name in told}
            yield _TYPES[row.status], data | {"effective_utc": format_instant(row.effective)}


def _of_entries(view: View, span: range) -> Iterator[tuple[str, Document]]:
    query = select(findings, events.c.type, actors.c.name).join_from(
        findings, events, events.c.seq == findings.c.seq
    )
    query = query.join(actors, actors.c.id == events.c.actor)
    for row in view.rows(query.where(findings.c.seq.between(span[0], span[-1]))):
        yield _finding(row.type, row.name, [one["code"] for one in row.found], row.seq, row.seq, 1)


def _of_decisions(view: View, span: range) -> Iterator[tuple[str, Document]]:
    """One for each host and set of codes, or a withdrawn passport in use would be a flood."""
    seq, codes = decisions.c.seq, decision_kinds.c.findings
    query = (
        select(actors.c.name, codes, func.min(seq), func.max(seq), func.count())
        .join_from(decisions, decision_kinds, decision_kinds.c.id == decisions.c.kind)
        .join(actors, actors.c.id == decision_kinds.c.actor)
        .where(seq.between(span[0], span[-1]), codes != "")
    )
    for host, found, first, last, count in view.rows(query.group_by(actors.c.name, codes)):
        yield _finding("decision.recorded", host, found.split(), first, last, count)


def _finding(
    kind: str, actor: str, codes: list[str], first: int, last: int, count: int
) -> tuple[str, Document]:
    data = {"seq": first, "last_seq": last, "count": count, "entry_type": kind}
    return "finding.recorded", data | {"actor_name": actor, "codes": list(dict.fromkeys(codes))}
