"""Webhooks, signed as Standard Webhooks 1.0 has it, in the log's order and at least once.

The log is their queue: an address holds only the notices of one stretch, and reads on once it has
taken them all. So an outage of any length loses none, and fills no table.
"""

import base64
import hmac
import secrets
from hashlib import sha256
from typing import Any

from sqlalchemy import Connection, delete, insert, select, update

from medledger.anchors.exchange import ExchangeError, exchange
from medledger.projections.notices import notices
from medledger.projections.tables import events
from medledger.projections.totals import BLOCK_SIZE
from medledger.schemas import requests
from medledger.schemas.addresses import is_loopback
from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.refusals import ConflictError, InvalidError, NotFoundError
from medledger.service.core import Service
from medledger.service.tables import webhooks
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.instants import HOUR, SECOND, format_instant

_DEADLINE = 10 * SECOND
# While one process sends, the others keep off. It outlasts a round and its last deadline.
_ROUND, _LEASE = 20 * SECOND, 60 * SECOND
_FIRST_PAUSE, _LONGEST_PAUSE = 5 * SECOND, HOUR
_STRETCH = 100_000


def add(body: Any) -> Work:
    """The log gets only the address's host, since its path is often a secret.

    A secret cannot be shown twice, so the same request again makes a new one, and loses no notice.
    """
    requests.WEBHOOK.check(body)
    name, host, secret = body["name"], _host_of(body["url"]), secrets.token_bytes(32)

    def work(writer: Writer) -> Recorded:
        known = _find(writer.connection, name)
        if known and known.url != body["url"]:
            raise ConflictError("a webhook has this name: remove it first", field="name")
        seq = writer.record("webhook.added", {"name": name, "host": host})
        if known:
            writer.connection.execute(update(webhooks).filter_by(name=name).values(secret=secret))
        else:
            row = body | {"secret": secret, "read_to": seq - writer.turn.store.start, "pending": []}
            writer.connection.execute(insert(webhooks), row | {"due": 0, "failures": 0})
        shown = f"whsec_{base64.b64encode(secret).decode()}"
        return Recorded(seq, details={"name": name, "secret": shown})

    return work


def remove(body: Any) -> Work:
    requests.WEBHOOK_REMOVAL.check(body)

    def work(writer: Writer) -> Recorded:
        if not _find(writer.connection, body["name"]):
            return Recorded(_removal_of(writer, body["name"]), new=False)
        seq = writer.record("webhook.removed", body)
        writer.connection.execute(delete(webhooks).filter_by(name=body["name"]))
        return Recorded(seq)

    return work


def _removal_of(writer: Writer, name: str) -> int:
    removals = select(events.c.seq).filter_by(type="webhook.removed").order_by(events.c.seq.desc())
    for seq in map(int, writer.connection.scalars(removals).all()):
        if writer.payloads(range(seq, seq + 1))[0]["name"] == name:
            return seq
    raise NotFoundError("no webhook has this name", field="name")


def listed(connection: Connection) -> list[Document]:
    return [
        {"name": row.name, "host": _host_of(row.url), "waiting": len(row.pending)}
        | {"failures": row.failures, "error": row.error}
        | {"next_attempt_utc": format_instant(row.due) if row.failures else None}
        for row in connection.execute(select(webhooks).order_by(webhooks.c.name))
    ]


def deliver(service: Service) -> Document:
    """One round for each address that is due."""
    now = service.clock.now()
    with service.database.read() as connection:
        hooks = connection.execute(select(webhooks).order_by(webhooks.c.name)).all()
    # A pause longer than any that is ever set was set by a wrong clock.
    due = [hook for hook in hooks if not now < hook.due <= now + _LONGEST_PAUSE]
    return {"delivered": sum(_round(service, hook) for hook in due)}


def _round(service: Service, hook: Any) -> int:
    pending, read_to = (hook.pending, hook.read_to) if hook.pending else _news(service, hook)
    if not pending and read_to - hook.read_to < BLOCK_SIZE:
        return 0
    start = service.clock.now()
    held = {"pending": pending, "read_to": read_to, "due": start + _LEASE}
    if not _change(service, hook, hook.due, hook.read_to, held):
        return 0
    sent, error = 0, None
    while sent < len(pending) and not error and abs(service.clock.now() - start) < _ROUND:
        error = _send(hook, pending[sent], service.clock.now() // SECOND)
        sent += not error
    failures = (0 if sent else hook.failures) + 1 if error else 0
    pause = min(_FIRST_PAUSE << min(failures - 1, 20), _LONGEST_PAUSE) if error else 0
    after = {"pending": pending[sent:], "failures": failures, "error": error}
    _change(service, hook, start + _LEASE, read_to, after | {"due": service.clock.now() + pause})
    return sent


def _news(service: Service, hook: Any) -> tuple[list[Document], int]:
    with service.view() as view:
        span = range(hook.read_to + view.store.start, view.size)[:_STRETCH]
        found, origin = notices(view, span) if span else [], view.store.payload(0)["origin"]
        read_to = span.start + len(span) - view.store.start
    return [one | {"data": one["data"] | {"origin": origin}} for one in found], read_to


def _change(service: Service, hook: Any, due: int, read_to: int, values: Document) -> bool:
    """Only if no other process has taken it up meanwhile."""
    unchanged = update(webhooks).filter_by(name=hook.name, due=due, read_to=read_to)
    with service.database.write() as connection:
        return bool(connection.execute(unchanged.values(values)).rowcount)


def _send(hook: Any, notice: Document, seconds: int) -> str | None:
    body = canonical_json(notice)  # the same bytes, and so the same id, on every attempt
    message_id = f"msg_{sha256(body).hexdigest()[:32]}"
    signature = hmac.digest(hook.secret, f"{message_id}.{seconds}.".encode() + body, "sha256")
    headers = {"webhook-id": message_id, "webhook-timestamp": str(seconds)}
    headers["webhook-signature"] = f"v1,{base64.b64encode(signature).decode()}"
    try:
        status = exchange(hook.url, _DEADLINE / SECOND, body, "application/json", headers).status
    except ExchangeError as error:
        return str(error)
    return None if 200 <= status < 300 else f"it answered HTTP {status}"


def _find(connection: Connection, name: str) -> Any:
    return connection.execute(select(webhooks.c.url).filter_by(name=name)).first()


def _host_of(url: str) -> str:
    import httpx  # slow to import

    try:
        parsed = httpx.URL(url)
        host, is_in_range = parsed.host, 0 < (parsed.port or 443) < 65_536
    except (httpx.InvalidURL, ValueError) as error:
        raise InvalidError(str(error), field="url") from None
    is_private = parsed.scheme == "https" or (parsed.scheme == "http" and is_loopback(host))
    if not (host and is_in_range and is_private):
        raise InvalidError("must be an https:// address, or http:// on loopback", field="url")
    return host
