"""What a route takes from a request: the ledger, the caller, the body and the query."""

from typing import Annotated, Any, Literal

from fastapi import Depends, Path, Request
from fastapi.security import HTTPBearer
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from medledger.api.http.bodies import read_body
from medledger.ledger.store import FAR
from medledger.projections.view import Page
from medledger.schemas.canonical import parse_json
from medledger.schemas.events import EVENTS
from medledger.schemas.refusals import UnauthenticatedError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.roles import Permission

# Here for the OpenAPI document; `bearer_of` reads the header.
BEARER = Depends(HTTPBearer(auto_error=False))
SHA256 = "^[0-9a-fA-F]{64}$"


async def service_of(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


def bearer_of(request: Request) -> str:
    scheme, _, secret = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not secret.strip():
        raise UnauthenticatedError(
            "send a token: as `Authorization: Bearer`, or in MEDLEDGER_TOKEN"
        )
    return secret.strip()


def caller_of(request: Request) -> Caller:
    """Only the command line's own in-process app has an operator; a server never does."""
    operator: Caller | None = request.app.state.operator
    service: Service = request.app.state.service
    return operator or service.authenticate(bearer_of(request))


def allowed(*permissions: Permission) -> Any:
    """A dependency: the caller, who must hold one of these. It runs before any body is read."""

    def dependency(request: Request, _: Annotated[object, BEARER]) -> Caller:
        caller = caller_of(request)
        if not any(map(caller.may, permissions)):
            caller.require(permissions[0])
        return caller

    return Depends(dependency)


async def _json_body(request: Request) -> Any:
    return parse_json(await read_body(request.receive, request.headers.get("content-length")))


def _known_type(name: str) -> str:
    if name not in EVENTS:
        raise ValueError(f"must be one of {', '.join(EVENTS)}")
    return name


EventType = Annotated[str, AfterValidator(_known_type)]
Admin = Annotated[Caller, allowed(Permission.ADMINISTER)]
Digest = Annotated[str, Path(pattern=SHA256), AfterValidator(str.lower)]
Ledger = Annotated[Service, Depends(service_of)]
Body = Annotated[Any, Depends(_json_body)]


class AsOf(BaseModel):
    """An unknown parameter is refused: a mistyped `as_of` must not pass for the present."""

    model_config = ConfigDict(extra="forbid")

    as_of: str | None = Field(
        None,
        min_length=1,
        description="A position, an ISO 8601 time, or a date (as it stood at that day's end)",
    )


class Paged(AsOf):
    cursor: int = Field(-FAR, ge=-FAR, le=FAR, description="A page's `next_cursor`")
    limit: int = Field(100, ge=1, le=1000)

    @property
    def page(self) -> Page:
        return Page(self.cursor, self.limit)


class Ordered(Paged):
    order: Literal["oldest", "newest"] = Field("oldest", description="Which come first")

    @property
    def page(self) -> Page:
        return Page(self.cursor, self.limit, self.order == "newest")
