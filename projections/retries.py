"""Which idempotency keys have been used, and for what.

Keys are random, so an index of them dirties a page for each request, and that was a fifth of a
commit. So a key is first only added at the end of a list, which each process also keeps in memory,
and a full block of positions goes into the index at once.
"""

from collections.abc import Collection
from functools import lru_cache
from hashlib import sha256
from typing import TypeAlias

from sqlalchemy import Connection, delete, insert, select

from medledger.ledger.statements import execute, insert_rows, select_among
from medledger.ledger.store import FAR
from medledger.projections.tables import recent_retries as recent
from medledger.projections.tables import retries

# What the first request with a key recorded: the key, its position, its count, its body's digest.
Retry: TypeAlias = tuple[bytes, int, int, bytes]


@lru_cache(4096)  # each request asks three times
def retry_key(actor: str, idempotency_key: str) -> bytes:
    return sha256(f"{actor} {idempotency_key}".encode()).digest()[:16]


def body_key(body_sha256: str) -> bytes:
    return bytes.fromhex(body_sha256[:32])


class RetryKeys:
    def __init__(self) -> None:
        self._recent: dict[bytes, Retry] = {}
        self._read_up_to = -FAR
        self._is_stale = True
        self._indexed: dict[bytes, Retry | None] = {}
        self._unsaved: list[Retry] = []

    def forget(self, *, undone: bool) -> None:
        """Another process may have added keys; or, if `undone`, our own last ones were lost."""
        self._is_stale = True
        if undone:
            self._recent, self._read_up_to = {}, -FAR

    def begin(self, connection: Connection, keys: Collection[bytes]) -> None:
        self._connection, self._indexed, self._unsaved = connection, {}, []
        if keys:
            self._look_up(keys)

    def recall(self, key: bytes) -> Retry | None:
        if key not in self._indexed:
            self._look_up([key])
        return self._indexed[key] or self._recent.get(key)

    def are_new(self, keys: Collection[bytes]) -> bool:
        """Whether none was used before, and none is given twice."""
        return len(set(keys)) == len(keys) and not any(map(self.recall, keys))

    def add(self, retry: Retry) -> None:
        self._recent[retry[0]] = retry
        self._unsaved.append(retry)

    def flush(self) -> None:
        insert_rows(self._connection, recent, self._unsaved)
        if self._unsaved and not self._is_stale:
            self._read_up_to = self._unsaved[-1][1]
        self._unsaved = []

    def index_below(self, seq: int) -> None:
        due = recent.c.seq < seq
        moved = select(recent).where(due).order_by(recent.c.key)
        self._connection.execute(insert(retries).from_select(recent.columns.keys(), moved))
        self._connection.execute(delete(recent).where(due))
        self._drop_below(seq)

    def _look_up(self, keys: Collection[bytes]) -> None:
        if self._is_stale:
            self._catch_up()
        self._indexed.update(dict.fromkeys(keys))
        self._indexed.update({row[0]: row for row in select_among(self._connection, retries, keys)})

    def _catch_up(self) -> None:
        query = "SELECT key, seq, count, body FROM recent_retries WHERE seq > ? ORDER BY seq"
        for row in execute(self._connection, query, [self._read_up_to]):
            self._recent[row[0]], self._read_up_to = row, row[1]
        ((oldest,),) = execute(self._connection, "SELECT min(seq) FROM recent_retries")
        self._drop_below(oldest or 0)  # what another process has indexed
        self._is_stale = False

    def _drop_below(self, seq: int) -> None:
        if self._recent and next(iter(self._recent.values()))[1] < seq:
            self._recent = {key: row for key, row in self._recent.items() if row[1] >= seq}
