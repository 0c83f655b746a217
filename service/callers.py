"""Who is asking, and whether they may."""

import getpass
import os
from hashlib import sha256
from typing import NamedTuple, Self

from sqlalchemy import Connection

from medledger.projections.access import Token, find_token
from medledger.schemas.refusals import ForbiddenError, UnauthenticatedError
from medledger.standards.instants import Instant
from medledger.standards.roles import PERMISSIONS, Permission


class Caller(NamedTuple):
    """One without a token is an operator: a user or job that holds the data folder itself."""

    name: str
    role: str
    actor: str | None = None
    token_sha256: str | None = None

    @classmethod
    def system_user(cls) -> Self:
        try:
            return cls(getpass.getuser(), "admin")
        except (KeyError, OSError):  # a container's user often has no name
            return cls(f"uid {os.getuid()}", "admin")

    def may(self, permission: Permission) -> bool:
        return permission in PERMISSIONS[self.role]

    def require(self, permission: Permission) -> None:
        if permission not in PERMISSIONS[self.role]:
            raise ForbiddenError(f"the role {self.role} may not {permission.value}")


SCHEDULER = Caller("built-in scheduler", "scheduler")


def token_sha256(secret: str) -> str:
    """A token is 256 random bits, so a plain hash is as strong as a slow one."""
    return sha256(secret.encode(errors="replace")).hexdigest()


def holder_in(connection: Connection, digest: str, now: Instant) -> Caller:
    token = require_live(find_token(connection, digest), now)
    return Caller(token.name, token.role, token.actor, digest)


def require_live(token: Token | None, now: Instant) -> Token:
    if token is None:
        raise UnauthenticatedError("the token is not known to this ledger")
    if (status := token.status(now)) != "active":
        raise UnauthenticatedError(
            f"the token is {status}" + ": an admin must confirm it" * (status == "disabled")
        )
    return token
