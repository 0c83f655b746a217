"""Passports: their states, and the board's actions."""

import re
from collections.abc import Callable
from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import Client, connect
from medledger.api.cli.options import HERE, AsOf, Data, Json, Reason, Url
from medledger.api.cli.output import emit
from medledger.runtime.disk import read_document
from medledger.schemas.canonical import digest_of
from medledger.schemas.refusals import InvalidError

passport = Typer(help="Evidence Passports.", no_args_is_help=True)

Digest = Annotated[str, Argument(metavar="SHA256", help="Or its first 8 digits or more.")]


@passport.command("list")
def list_passports(
    status: Annotated[
        str | None, Option(help="active, suspended, superseded, expired or revoked.")
    ] = None,
    model: str | None = None,
    policy: Annotated[
        str | None,
        Option(help="Only those that a published procurement policy allows: its file or SHA-256."),
    ] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Every passport, with its status."""
    if policy and not re.fullmatch("[0-9a-f]{64}", policy):
        policy = digest_of(read_document(policy))
    with connect(data, url) as client:
        answer = client.get_all(
            "/v1/passports", "passports", status=status, model_id=model, policy=policy, as_of=as_of
        )
    emit(answer, as_json, views.passports)


@passport.command()
def expiring(
    days: int = 30, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """The passports that expire within some days, the soonest first."""
    with connect(data, url) as client:
        answer = client.get_all("/v1/passports/expiring", "passports", days=days, as_of=as_of)
    emit(answer, as_json, views.passports)


@passport.command()
def show(
    sha256: Digest, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """One passport's status, and its history."""
    with connect(data, url) as client:
        answer = client.get(f"/v1/passports/{_complete(client, sha256)}", as_of=as_of)
    emit(answer, as_json, views.passport)


def _changing(verb: str) -> Callable[..., None]:
    def command(
        sha256: Digest, reason: Reason, data: Data = HERE, url: Url = None, as_json: Json = False
    ) -> None:
        with connect(data, url) as client:
            path = f"/v1/passports/{_complete(client, sha256)}/{verb}"
            answer = client.post(path, {"reason": reason})
            emit(answer, as_json, lambda _: views.recorded(answer, f"It is {answer['status']}"))

    return command


passport.command("suspend", help="Withdraw a passport for now.")(_changing("suspend"))
passport.command("reinstate", help="Lift a suspension.")(_changing("reinstate"))
passport.command("revoke", help="Withdraw a passport for good.")(_changing("revoke"))


def _complete(client: Client, digits: str) -> str:
    if not re.fullmatch("[0-9a-f]{8,64}", digits := digits.lower()):
        raise InvalidError("must be 8 to 64 hex digits, as `passport list` shows", field="SHA256")
    if len(digits) == 64:
        return digits
    known = client.get_all("/v1/passports", "passports")["passports"]
    matches = [str(p["sha256"]) for p in known if p["sha256"].startswith(digits)]
    if len(matches) != 1:
        raise InvalidError(f"{len(matches)} passports begin with {digits}", field="SHA256")
    return matches[0]
