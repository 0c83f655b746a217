"""Projecting decisions, which outnumber all other events by thousands to one.

A decision costs one narrow row, and a retry key if it began a request. Positions fall into blocks,
and a finished block is totalled once, so that no query reads every row.
"""

from collections.abc import Collection
from hashlib import sha256
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, bindparam, func, insert, literal, select

from medledger.ledger.database import insert_rows
from medledger.ledger.events import Event
from medledger.projections import tables
from medledger.standards.instants import DAY, parse_instant

BLOCK_SIZE = 16_384

_KINDS_REMEMBERED = 50_000
_RETRIES = select(tables.retries).where(tables.retries.c.key.in_(bindparam("keys")))
_KIND = select(tables.decision_kinds.c.id).filter_by(digest=bindparam("digest"))


class Retry(NamedTuple):
    """What the first request with a key recorded."""

    key: bytes
    seq: int
    entries: int
    body: bytes


def retry_key(actor: str, idempotency_key: str) -> bytes:
    return sha256(f"{actor} {idempotency_key}".encode()).digest()[:16]


def body_key(body_sha256: str) -> bytes:
    return bytes.fromhex(body_sha256[:32])


def envelope_key(block: int, envelope_hash: str) -> int:
    """The block leads, so the index grows at its end however large it is, at one probe a block."""
    return block << 32 | int(envelope_hash[-8:], 16)


class DecisionProjector:
    def __init__(self) -> None:
        self._kinds: dict[tuple[Any, ...], int] = {}
        self._recalled: dict[bytes, Retry | None] = {}
        self._rows: list[tuple[int, int, int, int]] = []
        self._retries: list[Retry] = []

    def forget(self) -> None:
        self._kinds.clear()

    def begin(self, connection: Connection, retry_keys: Collection[bytes]) -> None:
        self._connection = connection
        self._recalled, self._rows, self._retries = {}, [], []
        if retry_keys:
            self._look_up(retry_keys)

    def recall(self, key: bytes) -> Retry | None:
        if key not in self._recalled:
            self._look_up([key])
        return self._recalled[key]

    def apply(self, event: Event) -> None:
        seq, _, actor, recorded, payload = event
        decision = payload["decision"]
        kind = (
            actor,
            decision["passport_id"],
            payload.get("passport_sha256"),
            decision["policy"],
            decision["policy_version"],
            payload.get("policy_sha256"),
            decision["rule_id"],
            decision["action"],
            decision["effective_action"],
            decision["mode"],
            " ".join([found["code"] for found in payload["findings"]]),
        )
        kind_id = self._kinds.get(kind) or self._find_kind(kind, seq)
        ts = parse_instant(decision["ts"])
        key = envelope_key(seq // BLOCK_SIZE, decision["envelope_hash"] or "0")
        self._rows.append((seq, kind_id, recorded if ts is None else max(ts, 0), key))
        if stated := payload.get("retry"):
            body = body_key(stated["sha256"])
            retry = Retry(retry_key(actor, stated["key"]), seq, stated["count"], body)
            self._recalled[retry.key] = retry
            self._retries.append(retry)

    def flush(self, span: range) -> None:
        """`span` holds the positions applied since the last flush, of whatever type."""
        insert_rows(self._connection, tables.decisions, self._rows)
        insert_rows(self._connection, tables.retries, self._retries)
        self._rows, self._retries = [], []
        for block in range(span.start // BLOCK_SIZE, span.stop // BLOCK_SIZE):
            self._total(block)

    def _look_up(self, keys: Collection[bytes]) -> None:
        self._recalled.update(dict.fromkeys(keys))
        for row in self._connection.execute(_RETRIES, {"keys": list(keys)}).all():
            self._recalled[row.key] = Retry(*row)

    def _find_kind(self, kind: tuple[Any, ...], seq: int) -> int:
        digest = sha256(orjson.dumps(kind)).digest()
        kind_id = self._connection.scalar(_KIND, {"digest": digest})
        if kind_id is None:
            kind_id = seq
            row = zip(tables.decision_kinds.columns.keys(), (seq, digest, *kind), strict=True)
            self._connection.execute(insert(tables.decision_kinds), dict(row))
        if len(self._kinds) >= _KINDS_REMEMBERED:
            self._kinds.clear()
        self._kinds[kind] = kind_id
        return int(kind_id)

    def _total(self, block: int) -> None:
        row = tables.decisions.c
        day = (row.ts // DAY).label("day")
        totals = (
            select(literal(block), row.kind, day, func.count(), func.min(row.ts), func.max(row.ts))
            .where(row.seq >= block * BLOCK_SIZE, row.seq < (block + 1) * BLOCK_SIZE)
            .group_by(row.kind, "day")
        )
        names = tables.decision_totals.columns.keys()
        self._connection.execute(insert(tables.decision_totals).from_select(names, totals))
