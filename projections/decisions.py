"""Projecting decisions, which outnumber all other events by thousands to one.

A decision costs one narrow row, and a retry key if it began a request.
"""

from collections.abc import Collection, Sequence
from hashlib import sha256

import orjson
from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from medledger.ledger.statements import insert_rows
from medledger.ledger.store import FAR
from medledger.projections import tables, totals
from medledger.projections.outlines import Kind, Outline, kind_of
from medledger.projections.retries import RetryKeys
from medledger.projections.totals import block_of, span_of
from medledger.schemas.canonical import Document

_KINDS_REMEMBERED = 50_000
_KIND = select(tables.decision_kinds.c.id).filter_by(digest=bindparam("digest"))


class DecisionProjector:
    def __init__(self) -> None:
        self._kinds: dict[Kind, int] = {}
        self.retries = RetryKeys()
        self._rows: list[tuple[int, int, int, int]] = []

    def forget(self, *, keys: bool, kinds: bool) -> None:
        """Another process may have added to both. Only an erasure changes a kind's id."""
        self.retries.forget(undone=keys)
        if kinds:
            self._kinds.clear()

    def begin(self, connection: Connection, retry_keys: Collection[bytes]) -> None:
        self._connection, self._rows = connection, []
        self.retries.begin(connection, retry_keys)

    def apply(self, outline: Outline) -> None:
        ids = {seq: self._id_of(kind, seq) for kind, seq in outline.kinds.items()}
        kinds = map(ids.__getitem__, outline.alike)
        self._rows += zip(outline.positions, kinds, outline.times, outline.tags, strict=True)
        for retry in outline.retries:
            self.retries.add(retry)

    def flush(self, span: range) -> None:
        """`span` holds the positions applied since the last flush, of whatever type."""
        insert_rows(self._connection, tables.decisions, self._rows)
        self._rows = []
        self.retries.flush()
        for block in range(block_of(span.start), block_of(span.stop)):
            totals.finish(self._connection, block)
            self.retries.index_below(span_of(block).stop)

    def rewrite(self, stand_ins: Sequence[tuple[int, str, Document]], log: range) -> None:
        """Make the rows of erased decisions what a rebuild would. All rows must be flushed."""
        row, run, touched = tables.decisions.c, self._connection.execute, set()
        for seq, actor, kept in stand_ins:
            touched.add(run(select(row.kind).filter_by(seq=seq)).scalar_one())
            # An id that no other kind has, until the kinds are named anew below.
            touched.add(kind := self._id_of(kind_of(actor, kept), FAR + seq - log.stop))
            run(update(tables.decisions).filter_by(seq=seq).values(kind=kind, envelope_tag=0))
        firsts = select(row.kind, func.min(row.seq)).where(row.kind.in_(touched)).group_by(row.kind)
        first_of: dict[int, int] = dict(run(firsts).all())
        run(
            delete(tables.decision_kinds).where(
                tables.decision_kinds.c.id.in_(touched - first_of.keys())
            )
        )
        moved = {kind: first for kind, first in first_of.items() if kind != first}
        # In two steps, since one kind may take the id that another gives up.
        for old, new in [
            *((k, first - FAR) for k, first in moved.items()),
            *((f - FAR, f) for f in moved.values()),
        ]:
            run(update(tables.decision_kinds).filter_by(id=old).values(id=new))
            run(update(tables.decisions).filter_by(kind=old).values(kind=new))
        finished = range(block_of(log.start), block_of(log.stop))
        totals.finish_again(self._connection, finished, touched)
        self._kinds.clear()

    def _id_of(self, kind: Kind, seq: int) -> int:
        """The position of its first decision, which may be `seq`."""
        if known := self._kinds.get(kind):
            return known
        digest = sha256(orjson.dumps(kind)).digest()
        kind_id = self._connection.scalar(_KIND, {"digest": digest})
        if kind_id is None:
            kind_id = seq
            values = seq, digest, *kind[:2], orjson.dumps(kind[2:]), bool(kind[-1])
            row = zip(tables.decision_kinds.columns.keys(), values, strict=True)
            self._connection.execute(insert(tables.decision_kinds), dict(row))
        if len(self._kinds) >= _KINDS_REMEMBERED:
            self._kinds.clear()
        self._kinds[kind] = kind_id
        return int(kind_id)
