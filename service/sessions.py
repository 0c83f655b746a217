"""A browser's session. It stands for a token, and ends with it, but is not the token."""

import secrets

from sqlalchemy import delete, insert, select

from medledger.ledger.clock import TOLERANCE
from medledger.schemas.refusals import UnauthenticatedError
from medledger.service.callers import Caller, token_sha256
from medledger.service.core import Service
from medledger.service.tables import sessions
from medledger.standards.instants import HOUR

LIFETIME = 8 * HOUR


def begin(service: Service, token: str) -> str:
    """Returns the secret for its cookie."""
    caller = service.authenticate(token)
    secret, now = secrets.token_urlsafe(32), service.clock.now()
    row = {"sha256": token_sha256(secret), "token_sha256": caller.token_sha256}
    with service.database.write() as connection:
        connection.execute(delete(sessions).where(sessions.c.expires <= now))
        connection.execute(insert(sessions), row | {"expires": now + LIFETIME})
    return secret


def resume(service: Service, secret: str) -> Caller:
    own = select(sessions.c.token_sha256).filter_by(sha256=token_sha256(secret))
    now, expires = service.clock.now(), sessions.c.expires
    # One that ends later than any can was begun on a clock that was ahead.
    is_live = (expires > now) & (expires <= now + LIFETIME + TOLERANCE)
    with service.database.read() as connection:
        digest = connection.scalar(own.where(is_live))
    if digest is None:
        raise UnauthenticatedError("your session has ended: sign in again")
    return service.holder_of(digest)


def end(service: Service, secret: str) -> None:
    with service.database.write() as connection:
        connection.execute(delete(sessions).filter_by(sha256=token_sha256(secret)))
