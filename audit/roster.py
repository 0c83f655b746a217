"""Step 4: who held which role, and which key, at each position."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, select

from medledger.audit.trust import NamedKey
from medledger.projections import access
from medledger.projections.tables import actors, events, host_keys
from medledger.standards.instants import Instant
from medledger.standards.roles import PERMISSIONS, TO_APPEND


class HostKey(NamedTuple):
    """It is vouched for if the auditor gave it, or gave a key that endorsed it."""

    seq: int
    public_key_b64: str | None
    is_vouched: bool


class Roster:
    """Reads projections that hold the whole log."""

    def __init__(self, connection: Connection, given: Sequence[NamedKey]) -> None:
        self._connection, self._given = connection, given
        self._actor, self._keys = cache(self._read_actor), cache(self._read_keys)

    def objection_to(self, actor: str, event_type: str, seq: int, recorded: Instant) -> str | None:
        row, tokens = self._actor(actor)
        # An operator is enrolled in the same commit as its first events, but after them.
        if row is None or (row.seq > seq and not (row.is_operator and row.recorded == recorded)):
            return "its actor had been given no role"
        if TO_APPEND[event_type] not in PERMISSIONS[row.role]:
            return f"the role {row.role} may not {TO_APPEND[event_type].value}"
        is_live = any(one.seq < seq and one.status(recorded, seq) == "active" for one in tokens)
        return None if row.is_operator or is_live else "its actor held no live token"

    def name(self, actor: str) -> str | None:
        row, _ = self._actor(actor)
        return str(row.name) if row else None

    def host_key(self, actor: str, seq: int) -> HostKey:
        keys = self._keys(actor)
        at = bisect_left(keys, seq, key=lambda key: key.seq)
        return keys[at - 1] if at else HostKey(0, None, False)

    def host_keys(self, actor: str) -> list[str]:
        return [key.public_key_b64 for key in self._keys(actor) if key.public_key_b64]

    def _read_actor(self, actor: str) -> tuple[Any, list[access.Token]]:
        query = select(actors, events.c.recorded).filter_by(id=actor)
        row = self._connection.execute(query.join(events, events.c.seq == actors.c.seq)).first()
        return row, access.tokens_of(self._connection, actor)

    def _read_keys(self, actor: str) -> list[HostKey]:
        name = self.name(actor)
        given = {one.public_key_b64 for one in self._given if one.names(name) or not one.name}
        query = select(host_keys, events.c.type).filter_by(host=actor).order_by(host_keys.c.seq)
        keys: list[HostKey] = []
        for row in self._connection.execute(query.join(events, events.c.seq == host_keys.c.seq)):
            is_endorsed = row.type == "host.rotated" and bool(keys) and keys[-1].is_vouched
            is_vouched = is_endorsed or row.public_key_b64 in given
            keys.append(HostKey(row.seq, row.public_key_b64, is_vouched))
        return keys
