"""Hosts: their keys, and how far each of their chains has come."""

from collections import defaultdict
from typing import Any, NamedTuple

import orjson
from sqlalchemy import Connection, func, insert, select

from medledger.ledger.events import Event
from medledger.ledger.statements import execute, insert_rows
from medledger.projections.tables import actors, events, host_keys
from medledger.projections.tables import chain_marks as marks
from medledger.projections.tables import host_runs as runs
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.standards.instants import MINUTE, SECOND, Instant, format_instant

# For a chain that promises none.
DEFAULT_HEARTBEAT = 5 * MINUTE

_RUN_AT = (
    "SELECT seq, first, count, statement, signature FROM host_runs"
    " WHERE host = ? AND chain = ? AND first <= ? ORDER BY first DESC LIMIT 1"
)


class HeldRun(NamedTuple):
    """A run's statement stands at `seq`, and its lines directly after it."""

    seq: int
    positions: range
    statement: bytes
    signature: str


class Chain(NamedTuple):
    host: str
    chain: str
    state: str
    lines: int
    last_heard: Instant
    heartbeat: int


def on_key_changed(connection: Connection, event: Event) -> None:
    row = {"host": event.payload["host"], "public_key_b64": event.payload.get("public_key_b64")}
    connection.execute(insert(host_keys), row | {"seq": event.seq})


def on_shipped(connection: Connection, event: Event) -> None:
    text = event.payload["statement"].encode()
    said = orjson.loads(text)
    place = said["chain"], int(said["first"]), int(said["count"])
    insert_rows(
        connection, runs, [(event.seq, event.actor, *place, text, event.payload["signature"])]
    )
    if said["first"] == 0:
        _mark(connection, event, event.actor, said["chain"], "begun")


def on_reported(connection: Connection, event: Event) -> None:
    line = event.payload["line"]
    if line["event"] in ("opened", "closed"):
        chain = connection.execute(select(runs.c.chain).order_by(runs.c.seq.desc()).limit(1))
        promise = str(int(line["heartbeat_seconds"])) if "heartbeat_seconds" in line else None
        _mark(connection, event, event.actor, chain.scalar_one(), line["event"], promise)


def on_forked(connection: Connection, event: Event) -> None:
    said = orjson.loads(event.payload["offered"]["statement"])
    _mark(connection, event, event.actor, said["chain"], "forked", said["head"])


def on_missed(connection: Connection, event: Event) -> None:
    _mark(connection, event, event.payload["host"], event.payload["chain"], "missed")


def current_key(connection: Connection, host: str) -> tuple[int, str | None]:
    """The position of the host's last change of key, or 0 if there was none; and that key."""
    query = select(host_keys).filter_by(host=host).order_by(host_keys.c.seq.desc()).limit(1)
    row = connection.execute(query).first()
    return (row.seq, row.public_key_b64) if row else (0, None)


def run_at(connection: Connection, host: str, chain: str, position: int = 2**62) -> HeldRun | None:
    """The run that holds a position, or else the chain's last."""
    for seq, first, count, *signed in execute(connection, _RUN_AT, [host, chain, position]):
        return HeldRun(seq, range(first, first + count), *signed)
    return None


def find_fork(connection: Connection, host: str, chain: str, head: str) -> int | None:
    query = select(marks.c.seq).filter_by(host=host, chain=chain, mark="forked", detail=head)
    seq: int | None = connection.scalar(query)
    return seq


def chains(connection: Connection, size: int) -> list[Chain]:
    """A chain is `open`, `closed`, or `silent` from when it was missed until it is heard again."""
    begun = select(marks).where(marks.c.mark == "begun", marks.c.seq < size)
    each = begun.subquery()
    of_chain = (runs.c.host == each.c.host) & (runs.c.chain == each.c.chain) & (runs.c.seq < size)
    last = (
        select(runs.c.seq).where(of_chain).order_by(runs.c.first.desc()).limit(1).scalar_subquery()
    )
    newest = runs.alias()
    query = select(newest, events.c.recorded).join_from(each, newest, newest.c.seq == last)
    query = query.join(events, events.c.seq == newest.c.seq).order_by(each.c.seq)
    told = select(marks).where(marks.c.mark != "begun", marks.c.seq < size).order_by(marks.c.seq)
    marked: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for row in connection.execute(told):
        marked[row.host, row.chain][row.mark] = row
    return [_chain(row, marked[row.host, row.chain]) for row in connection.execute(query)]


def list_hosts(view: View, page: Page) -> Document:
    own = defaultdict(list)
    for chain in chains(view.connection, view.size):
        own[chain.host].append(chain)
    changes = select(host_keys).where(host_keys.c.seq < view.size).order_by(host_keys.c.seq)
    keys = {row.host: row.public_key_b64 for row in view.rows(changes)}

    def describe(row: Any) -> Document:
        return {
            "seq": row.seq,
            "name": row.name,
            "public_key_b64": keys[row.id],
            "retired": keys[row.id] is None,
            "state": "retired" if keys[row.id] is None else _state_of(own[row.id]),
            "chains": [
                {"chain": c.chain, "state": c.state, "lines": c.lines}
                | {"last_heard_utc": format_instant(c.last_heard)}
                for c in own[row.id]
            ],
        }

    first = (
        select(host_keys.c.host, func.min(host_keys.c.seq).label("seq")).group_by("host").subquery()
    )
    query = select(actors.c.id, actors.c.name, first.c.seq).join_from(
        first, actors, actors.c.id == first.c.host
    )
    return view.page_of("hosts", view.page_rows(query, first.c.seq, page), page, describe)


def _state_of(own: list[Chain]) -> str:
    """A replica that fell silent beside live ones is a finding, and not the host's silence."""
    if any(chain.state == "open" for chain in own):
        return "reporting"
    return max(own, key=lambda chain: chain.last_heard).state if own else "registered"


def _chain(run: Any, marked: dict[str, Any]) -> Chain:
    since_last_run = {mark for mark, row in marked.items() if row.seq > run.seq}
    state = (
        "closed"
        if "closed" in since_last_run
        else "silent"
        if "missed" in since_last_run
        else "open"
    )
    promise = marked["opened"].detail if "opened" in marked else None
    heartbeat = int(promise) * SECOND if promise else DEFAULT_HEARTBEAT
    return Chain(
        run.host, run.chain, state, run.first + run._mapping["count"], run.recorded, heartbeat
    )


def _mark(
    connection: Connection,
    event: Event,
    host: str,
    chain: str,
    mark: str,
    detail: str | None = None,
) -> None:
    row = {"seq": event.seq, "host": host, "chain": chain, "mark": mark, "detail": detail}
    connection.execute(insert(marks), row)
