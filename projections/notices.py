"""What a stretch of the log holds that others should hear of: passports' states, and findings."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from sqlalchemy import func, select

from medledger.projections.access import actor_names
from medledger.projections.kinds import traits_in
from medledger.projections.passports import list_changes
from medledger.projections.tables import (
    actors,
    decision_kinds,
    decisions,
    events,
    findings,
)
from medledger.projections.view import EVERYTHING, View
from medledger.schemas.canonical import Document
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
    """Whatever event caused it."""
    for change in list_changes(view, EVERYTHING, span)["changes"]:
        is_plain_issue = (change["event"], change["status"]) == ("passport.issued", Status.ACTIVE)
        if change["status"] in _TYPES and not is_plain_issue:
            told = "seq", "sha256", "passport_id", "model_id", "reason", "effective_utc"
            yield _TYPES[change["status"]], {name: change[name] for name in told}


def _of_entries(view: View, span: range) -> Iterator[tuple[str, Document]]:
    query = select(findings, events.c.type, actors.c.name).join_from(
        findings, events, events.c.seq == findings.c.seq
    )
    query = query.join(actors, actors.c.id == events.c.actor)
    for row in view.rows(query.where(findings.c.seq.between(span[0], span[-1]))):
        yield _finding(row.type, row.name, [one["code"] for one in row.found], row.seq, row.seq, 1)


def _of_decisions(view: View, span: range) -> Iterator[tuple[str, Document]]:
    """One for each host and set of codes, or a withdrawn passport in use would be a flood."""
    seq, kinds, names = decisions.c.seq, decision_kinds.c, actor_names(view.connection)
    query = (
        select(kinds.traits, func.min(seq), func.max(seq), func.count())
        .join_from(decisions, decision_kinds, kinds.id == decisions.c.kind)
        .where(seq.between(span[0], span[-1]), kinds.is_flawed)
    )
    groups = defaultdict(list)
    for stored, *figures in view.rows(query.group_by(kinds.traits)):
        traits = traits_in(stored)
        groups[names[traits["actor"]], traits["finding"]].append(figures)
    for (host, codes), each in groups.items():
        firsts, lasts, counts = zip(*each, strict=True)
        yield _finding("decision.recorded", host, codes, min(firsts), max(lasts), sum(counts))


def _finding(
    kind: str, actor: str, codes: Sequence[str], first: int, last: int, count: int
) -> tuple[str, Document]:
    data = {"seq": first, "last_seq": last, "count": count, "entry_type": kind}
    return "finding.recorded", data | {"actor_name": actor, "codes": list(dict.fromkeys(codes))}
