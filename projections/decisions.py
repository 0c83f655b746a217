"""Projecting decisions, which outnumber all other events by thousands to one.

A decision costs one narrow row, and a retry key if it began a request.
"""

from collections.abc import Collection, Sequence
from hashlib import sha256
from itertools import count
from typing import Any

import orjson
from sqlalchemy import Connection, bindparam, delete, func, insert, select, update

from medledger.ledger.events import Run
from medledger.ledger.statements import insert_rows
from medledger.ledger.store import FAR
from medledger.projections import tables, totals
from medledger.projections.retries import RetryKeys, body_key, retry_key
from medledger.projections.totals import block_of, span_of
from medledger.schemas.canonical import Document
from medledger.standards.decision import envelope_tag
from medledger.standards.instants import parse_instants
from medledger.standards.moulds import Castings

_KINDS_REMEMBERED = 50_000
_KIND = select(tables.decision_kinds.c.id).filter_by(digest=bindparam("digest"))


class DecisionProjector:
    def __init__(self) -> None:
        self._kinds: dict[tuple[Any, ...], int] = {}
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

    def apply(self, run: Run) -> None:
        actor, payloads = run.actor, run.payloads
        if isinstance(payloads, Castings):
            self._apply_castings(run, payloads)
            return
        times = parse_instants([payload["decision"]["ts"] for payload in payloads])
        for seq, payload, ts in zip(count(run.first), payloads, times):
            tag = envelope_tag(payload["decision"]["envelope_hash"])
            kind = self._kind_of(actor, payload, seq)
            self._rows.append((seq, kind, ts if ts and ts > 0 else run.recorded, tag))
            if stated := payload.get("retry"):
                key = (
                    retry_key(actor, stated["key"])
                    if "key" in stated
                    else bytes.fromhex(stated["key_digest"])
                )
                self.retries.add((key, seq, stated["count"], body_key(stated["sha256"])))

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
            touched.add(kind := self._kind_of(actor, kept, FAR + seq - log.stop))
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

    def _apply_castings(self, run: Run, castings: Castings) -> None:
        moulds = castings.moulds
        kinds = {
            mould: self._kind_of(run.actor, mould.payload, run.first + moulds.index(mould))
            for mould in dict.fromkeys(moulds)
        }
        self._rows += zip(
            range(run.first, run.first + len(moulds)),
            map(kinds.__getitem__, moulds),
            [ts if ts > 0 else run.recorded for ts in castings.times],
            castings.tags,
            strict=True,
        )

    def _kind_of(self, actor: str, payload: Document, seq: int) -> int:
        decision, replay, findings = payload["decision"], payload["replay"], payload["findings"]
        paths = decision.get("unresolved")
        kind = (
            decision["passport_id"],
            payload.get("passport_sha256") or replay.get("passport_sha256"),
            actor,
            decision["policy"],
            decision["policy_version"],
            payload.get("policy_sha256") or replay.get("policy_sha256"),
            decision["rule_id"],
            decision["action"],
            decision["effective_action"],
            decision["mode"],
            replay["outcome"],
            "position" in payload,
            tuple(sorted(set(paths))) if paths else (),
            tuple({found["code"]: None for found in findings}) if findings else (),
        )
        return self._kinds.get(kind) or self._find_kind(kind, seq)

    def _find_kind(self, kind: tuple[Any, ...], seq: int) -> int:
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
