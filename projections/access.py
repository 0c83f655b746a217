"""Who is who: actors, their tokens, and the keys of passport issuers."""

from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, func, insert, select

from medledger.ledger.events import Event
from medledger.ledger.store import FAR
from medledger.projections.facts import Fact, facts
from medledger.projections.tables import actors, confirmations, issuers, revocations, tokens
from medledger.projections.view import Page, View
from medledger.schemas.canonical import Document
from medledger.standards.instants import Instant, format_instant, parse_instant


class Token(NamedTuple):
    id: str
    actor: str
    name: str
    role: str
    expires: Instant | None
    seq: int
    revoked_seq: int | None
    confirmed_seq: int | None

    def status(self, now: Instant, size: int | None = None) -> str:
        if self.revoked_seq is not None and (size is None or self.revoked_seq < size):
            return "revoked"
        # A recovery may have lost its revocation.
        if self.seq < 0 < (size or 1) and not 0 < (self.confirmed_seq or 0) < (size or FAR):
            return "disabled"
        return "expired" if self.expires is not None and self.expires <= now else "active"


_TOKENS = (
    select(
        *(tokens.c.id, tokens.c.actor, actors.c.name, actors.c.role),
        *(tokens.c.expires, tokens.c.seq, revocations.c.seq),
        select(func.max(confirmations.c.seq)).filter_by(token_id=tokens.c.id).scalar_subquery(),
    )
    .join_from(tokens, actors, actors.c.id == tokens.c.actor)
    .outerjoin(revocations, revocations.c.token_id == tokens.c.id)
)
_TOKEN_BY_HASH = _TOKENS.where(tokens.c.sha256 == bindparam("sha256"))


def on_operator_enrolled(connection: Connection, event: Event) -> None:
    _add_actor(connection, event, is_operator=True)


def on_token_granted(connection: Connection, event: Event) -> None:
    grant = event.payload
    if find_actor(connection, grant["name"], grant["role"], False) is None:
        _add_actor(connection, event, is_operator=False)
    row = {"id": grant["token_id"], "sha256": grant["token_sha256"], "actor": grant["actor"]}
    row |= {"expires": parse_instant(grant["expires_utc"]), "seq": event.seq}
    connection.execute(insert(tokens), row)


def on_token_revoked(connection: Connection, event: Event) -> None:
    row = {"token_id": event.payload["token_id"], "seq": event.seq}
    connection.execute(insert(revocations), row)


def on_token_confirmed(connection: Connection, event: Event) -> None:
    connection.execute(insert(confirmations), {**event.payload, "seq": event.seq})


def on_issuer_registered(connection: Connection, event: Event) -> None:
    connection.execute(insert(issuers), {**event.payload, "seq": event.seq})


def find_actor(connection: Connection, name: str, role: str, is_operator: bool) -> str | None:
    query = select(actors.c.id).filter_by(name=name, role=role, is_operator=is_operator)
    actor: str | None = connection.scalar(query)
    return actor


def actor_names(connection: Connection) -> dict[str, str]:
    return {row.id: row.name for row in connection.execute(select(actors))}


def find_token(connection: Connection, sha256: str) -> Token | None:
    row = connection.execute(_TOKEN_BY_HASH, {"sha256": sha256}).first()
    return Token(*row) if row else None


def tokens_called(connection: Connection, name_or_id: str) -> list[Token]:
    called = (actors.c.name == name_or_id) | (tokens.c.id == name_or_id.replace("\0", " "))
    return [Token(*row) for row in connection.execute(_TOKENS.where(called).order_by(tokens.c.seq))]


def tokens_of(connection: Connection, actor: str) -> list[Token]:
    return [Token(*row) for row in connection.execute(_TOKENS.where(tokens.c.actor == actor))]


def find_issuer(connection: Connection, public_key_b64: str) -> tuple[str, int] | None:
    """The name under which a key is registered, and the position of that."""
    row = connection.execute(select(issuers).filter_by(public_key_b64=public_key_b64)).first()
    return (row.name, row.seq) if row else None


def key_endings(connection: Connection, size: int, public_key_b64: str) -> list[Fact]:
    return facts(connection, size, "issuer.retired", "issuer.compromised", about=public_key_b64)


def list_tokens(view: View, page: Page) -> Document:
    def describe(row: Any) -> Document:
        token = Token(*row)
        return {
            "seq": token.seq,
            "token_id": token.id,
            "name": token.name,
            "role": token.role,
            "actor": token.actor,
            "expires_utc": None if token.expires is None else format_instant(token.expires),
            "status": token.status(view.time, view.size),
        }

    return view.page_of("tokens", view.page_rows(_TOKENS, tokens.c.seq, page), page, describe)


def operators(view: View) -> list[Document]:
    """Those who acted through the data folder itself, and so needed no token."""
    query = select(actors.c.seq, actors.c.name, actors.c.role).filter_by(is_operator=True)
    return [
        row._asdict() for row in view.rows(query.where(actors.c.seq < view.size).order_by("seq"))
    ]


def list_issuers(view: View, page: Page) -> Document:
    def describe(row: Any) -> Document:
        ends = key_endings(view.connection, view.size, row.public_key_b64)
        status = ends[-1].type.removeprefix("issuer.") if ends else "valid"
        named = {"seq": row.seq, "name": row.name, "public_key_b64": row.public_key_b64}
        return named | {"status": status, "history": [end.describe() for end in ends]}

    found = view.page_rows(select(issuers), issuers.c.seq, page)
    return view.page_of("issuers", found, page, describe)


def _add_actor(connection: Connection, event: Event, *, is_operator: bool) -> None:
    grant = event.payload
    row = {"id": grant["actor"], "name": grant["name"], "role": grant["role"], "seq": event.seq}
    connection.execute(insert(actors), row | {"is_operator": is_operator})
