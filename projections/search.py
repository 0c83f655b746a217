"""Finding what a position, a digest or a name stands for."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

from sqlalchemy import ColumnElement, Table, select

from medledger.projections import tables
from medledger.projections.decision_queries import list_decisions
from medledger.projections.kinds import DecisionFilter
from medledger.projections.tables import events
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document

MOST_MATCHES = 200

# What each column holds, in words.
_DIGESTS = {
    tables.passports.c.sha256: "a passport's SHA-256",
    tables.evaluations.c.sha256: "a result's SHA-256",
    tables.heldout_results.c.sha256: "a held-out result's SHA-256",
    tables.policies.c.sha256: "a policy's SHA-256",
    tables.anchors.c.reply_sha256: "a timestamp's SHA-256",
    tables.tokens.c.id: "a token's id",
    tables.actors.c.id: "an actor's id",
}
_NAMES = {
    tables.passports.c.passport_id: "a passport's id",
    tables.passports.c.model_id: "a passport's model",
    tables.evaluations.c.model_id: "a result's model",
    tables.heldout_results.c.model_id: "a held-out result's model",
    tables.policies.c.name: "a policy's name",
    tables.actors.c.name: "an actor's name",
    tables.issuers.c.name: "an issuer's name",
    tables.facts.c.about: "what it is about",
}


def search(view: View, text: str, actor: str | None) -> list[Document]:
    """By part of a name, or 8 digits or more. With `actor`, only its decisions are found."""
    found: dict[int, Document] = {}
    for match in _matches(view, text.strip(), actor):
        found.setdefault(match["seq"], match)
    return sorted(found.values(), key=lambda match: -match["seq"])


def names_of(view: View, digests: Collection[str]) -> dict[str, str]:
    """Of those that the view holds: a passport's id, or a result's model."""
    named = (
        tables.passports.c.passport_id,
        tables.evaluations.c.model_id,
        tables.heldout_results.c.model_id,
    )
    queries = (
        select(c.table.c.sha256, c).where(c.table.c.sha256.in_(digests), c.table.c.seq < view.size)
        for c in named
    )
    return {digest: name for query in queries for digest, name in view.rows(query)}


def _matches(view: View, text: str, actor: str | None) -> Iterator[Document]:
    if re.fullmatch("#?-?[0-9]{1,18}", text) and (seq := int(text.lstrip("#"))) in view.positions:
        yield _match(view, seq, "its position")
    digits = text.lower().removeprefix("sha256:")
    if re.fullmatch("[0-9a-f]{8,64}", digits):
        for column, meaning in (_DIGESTS | {tables.facts.c.about: "its SHA-256"}).items():
            yield from _rows(view, column.table, column.between(digits, digits + "g"), meaning)
    if re.fullmatch("[0-9a-f]{64}", digits):
        wanted = DecisionFilter(actor=actor, envelope_hash=f"sha256:{digits}")
        for decision in list_decisions(view, Page(limit=MOST_MATCHES), wanted)["decisions"]:
            yield _match(view, decision["seq"], "its envelope's hash")
    folded = text.casefold()
    for column, meaning in _NAMES.items() if text else ():
        # Names are kept as bytes, whose case no database folds.
        named = (
            select(column).where(column.table.c.seq < view.size).order_by(column.table.c.seq.desc())
        )
        alike = (name for name in view.connection.scalars(named).all() if folded in name.casefold())
        yield from _rows(view, column.table, column.in_(list(islice(alike, MOST_MATCHES))), meaning)


def _rows(view: View, table: Table, wanted: ColumnElement[bool], by: str) -> Iterator[Document]:
    query = select(events).join_from(table, events, events.c.seq == table.c.seq).where(wanted)
    named = table.c.get("about", table.c.get("sha256"))
    query = query if named is None else query.add_columns(named.label("sha256"))
    for row in view.page_rows(query, table.c.seq, Page(limit=MOST_MATCHES - 1, backwards=True)):
        yield row._asdict() | {"by": by}


def _match(view: View, seq: int, by: str) -> Document:
    entry = view.store.entry(seq)
    return {
        "seq": seq,
        "type": entry.type,
        "actor": entry.actor,
        "recorded": entry.recorded,
        "by": by,
    }
