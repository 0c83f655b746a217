"""Receipts for the entries about one passport, model, host or period, each with its anchor."""

from collections.abc import Iterator
from heapq import merge
from itertools import groupby, islice

from sqlalchemy import select, union

from medledger.ledger.proofs.receipt import Receipt
from medledger.projections import tables
from medledger.projections.decision_queries import positions_of
from medledger.projections.entries import recorded_within
from medledger.projections.kinds import DecisionFilter
from medledger.projections.passports import require_passport
from medledger.projections.timeline import first_anchor_over
from medledger.projections.totals import overlap
from medledger.projections.view import Page, Query, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, NotFoundError
from medledger.standards.periods import period_in


def receipts(view: View, page: Page, scope: Document) -> Document:
    """`since` is included and `until` is not. Both go by when an entry was recorded."""
    named = scope.keys() & {"passport", "model", "host"}
    if len(named) > 1 or not scope:
        raise InvalidError("name one passport, model or host, or a period, or both")
    period = period_in(scope)
    span = overlap(page.span, recorded_within(view, period.get("since"), period.get("until")))
    found = list(islice(_about(view, scope, span) if named else span, page.limit + 1))
    anchors: dict[int, Document] = {}
    return view.page_of(
        "receipts", found, page, lambda seq: {"seq": seq, "receipt": dated(view, seq, anchors)}
    )


def _about(view: View, scope: Document, span: range) -> Iterator[int]:
    if "host" in scope:
        actors = select(tables.actors.c.id).filter_by(name=scope["host"], role="host")
        rare, wanted = _of_host(actors), [DecisionFilter(host=scope["host"])]
        is_known = bool(view.rows(actors))
    else:
        passports = select(tables.passports).filter_by(model_id=scope.get("model"))
        if "passport" in scope:
            seq = require_passport(view.connection, view.size, scope["passport"].lower()).seq
            passports = select(tables.passports).filter_by(seq=seq)
        held = view.rows(passports)
        wanted = [DecisionFilter(passport=row.sha256) for row in held]
        rare = _of_passports([row.seq for row in held])
        rare += _of_model(view, scope["model"]) if "model" in scope else []
        is_known = bool(view.rows(union(*rare).limit(1)))
    if not is_known:
        raise NotFoundError("the ledger holds nothing of this name")
    positions = union(*rare).subquery()
    (column,) = positions.c
    within = select(column).where(column >= span.start, column < span.stop).order_by(column)
    streams = [
        view.connection.scalars(within).all(),
        *(positions_of(view, one, span) for one in wanted),
    ]
    return (seq for seq, _ in groupby(merge(*streams)))


def _of_host(actors: Query) -> list[Query]:
    return [
        select(tables.events.c.seq).where(
            tables.events.c.actor.in_(actors), tables.events.c.type.startswith("host.")
        ),
        *(
            select(t.c.seq).where(t.c.host.in_(actors))
            for t in (tables.host_keys, tables.chain_marks)
        ),
    ]


def _of_passports(passports: list[int]) -> list[Query]:
    """Not the re-issue that superseded one: that is another passport."""
    changes = tables.passport_changes.c
    is_own = (changes.event != "passport.issued") | (changes.seq == changes.passport)
    return [select(changes.seq).where(changes.passport.in_(passports), is_own)]


def _of_model(view: View, model_id: str) -> list[Query]:
    results = [
        select(t.c.seq, t.c.sha256).filter_by(model_id=model_id)
        for t in (tables.evaluations, tables.heldout_results)
    ]
    digests = [row.sha256 for query in results for row in view.rows(query)]
    retractions = (
        select(tables.facts.c.seq)
        .filter_by(type="evaluation.retracted")
        .where(tables.facts.c.about.in_(digests))
    )
    return [
        *(query.with_only_columns(query.selected_columns.seq) for query in results),
        retractions,
    ]


def dated(view: View, seq: int, payloads: dict[int, Document]) -> Receipt:
    """Under the anchor that dates it. `payloads` keeps those of anchors from call to call."""
    if (first := first_anchor_over(view, seq)) is None:
        return view.store.receipt(seq)
    at = first["seq"]
    anchor = payloads.get(at) or payloads.setdefault(at, view.store.payload(at))
    receipt = view.store.receipt(seq, anchor["checkpoint"])
    receipt["anchor"] = anchor["reply_b64"]
    return receipt
