"""Tokens."""

from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, Json, Url, time_ahead
from medledger.api.cli.output import emit, show
from medledger.standards.roles import PERMISSIONS

token = Typer(help="Bearer tokens for the API.", no_args_is_help=True)


@token.command("create")
def create_token(
    name: Annotated[str, Argument(help="Whose it is. A host's decisions go by this name.")],
    role: Annotated[str, Option(help=f"{', '.join(PERMISSIONS)}.")],
    expires: Annotated[str | None, Option(help="A length of time, such as 90d, or a date.")] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Grant a token, and print it. It cannot be shown again."""
    expires = expires and time_ahead(expires, "--expires")
    with connect(data, url) as client:
        answer = client.post("/v1/tokens", {"name": name, "role": role, "expires_utc": expires})
        emit(answer, as_json, lambda _: show(answer["token"]))


@token.command("revoke")
def revoke_token(
    name_or_id: Annotated[str, Argument(help="One token's id, or a name for all its tokens.")],
    reason: Annotated[str | None, Option(help="Why. It is recorded on the log.")] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Revoke tokens, at once and for every process."""
    with connect(data, url) as client:
        answer = client.post("/v1/tokens/revoke", {"name_or_id": name_or_id, "reason": reason})
        views.emit_recorded(answer, as_json, f"Revoked {name_or_id}")


@token.command("confirm")
def confirm_token(
    name_or_id: Annotated[str, Argument(help="One token's id, or a name for all its tokens.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Enable tokens again after a recovery. First make sure that they were not revoked."""
    with connect(data, url) as client:
        answer = client.post("/v1/tokens/confirm", {"name_or_id": name_or_id})
        views.emit_recorded(answer, as_json, f"Confirmed {name_or_id}")


@token.command("list")
def list_tokens(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Who holds which role."""
    with connect(data, url) as client:
        answer = client.get_all("/v1/tokens", "tokens", as_of=as_of)
    columns = {"token_id": "Id", "name": "Name", "role": "Role", "status": "Status"}
    emit(
        answer,
        as_json,
        lambda _: views.listing(answer, "tokens", columns | {"expires_utc": "Expires"}),
    )
