"""Passports: their states, and the board's actions."""

import re
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Option, Typer

from medledger.api.cli import issuing, views
from medledger.api.cli.client import Client, connect
from medledger.api.cli.options import (
    HERE,
    AsOf,
    Data,
    Json,
    OnlyModel,
    PassportName,
    Reason,
    Url,
    complete,
)
from medledger.api.cli.output import emit
from medledger.api.cli.results import result_digest
from medledger.ledger.disk import read_document
from medledger.runtime.keys import key_text
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import InvalidError, NotFoundError

passport = Typer(help="Evidence Passports.", no_args_is_help=True)

passport.command()(issuing.issue)
passport.command()(issuing.verify)


@passport.command("list")
def list_passports(
    status: Annotated[
        str | None, Option(help="active, suspended, superseded, expired or revoked.")
    ] = None,
    model: OnlyModel = None,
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
    days: Annotated[int, Option(help="How far ahead to look.")] = 30,
    ics: Annotated[bool, Option("--ics", help="Print an iCalendar file.")] = False,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """The passports that expire within some days, the soonest first.

    A calendar program can subscribe to /v1/passports/expiring.ics?days=365, with any user name and
    a token as the password.
    """
    if ics and as_json:
        raise InvalidError("give --ics or --json, not both")
    with connect(data, url) as client:
        if ics:
            sys.stdout.buffer.write(
                client.download("/v1/passports/expiring.ics", days=days, as_of=as_of)
            )
        else:
            answer = client.get_all("/v1/passports/expiring", "passports", days=days, as_of=as_of)
            emit(answer, as_json, views.passports)


@passport.command()
def show(
    name: PassportName,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """One passport's status, and its history."""
    with connect(data, url) as client:
        answer = client.get(f"/v1/passports/{passport_digest(client, name)}", as_of=as_of)
    emit(answer, as_json, views.passport)


def _changing(verb: str) -> Callable[..., None]:
    def command(
        name: PassportName,
        reason: Reason,
        data: Data = HERE,
        url: Url = None,
        as_json: Json = False,
    ) -> None:
        with connect(data, url) as client:
            path = f"/v1/passports/{passport_digest(client, name)}/{verb}"
            answer = client.post(path, {"reason": reason})
            views.emit_recorded(answer, as_json, f"It is {answer['status']}")

    return command


passport.command("suspend", help="Withdraw a passport for now.")(_changing("suspend"))
passport.command("reinstate", help="Lift a suspension.")(_changing("reinstate"))
passport.command("revoke", help="Withdraw a passport for good.")(_changing("revoke"))


def exposure(
    passport: Annotated[
        str | None, Option(help="Its id, or 8 digits or more of its SHA-256.")
    ] = None,
    evaluation: Annotated[
        str | None, Option(metavar="SHA256", help="A result that passports rest on.")
    ] = None,
    issuer_key: Annotated[
        str | None, Option(metavar="B64", help="An issuer's key, or its .pub file.")
    ] = None,
    as_of: AsOf = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Which hosts relied on a passport, a result or a key.

    For each host it counts `decisions`; those `after_withdrawal`, whose own time falls while the
    passport stood revoked, suspended or expired ahead of its date, or after the result's
    retraction; and those `by_id_only`, which name only an id that could not be resolved, and may
    have been on it. `withdrawals` splits the second by passport, span and host.
    """
    if sum(map(bool, [passport, evaluation, issuer_key])) != 1:
        raise InvalidError("give one of --passport, --evaluation and --issuer-key")
    with connect(data, url) as client:
        passport = passport and passport_digest(client, passport)
        evaluation = evaluation and result_digest(client, evaluation)
        answer = client.get(
            "/v1/exposure",
            passport=passport,
            evaluation=evaluation,
            issuer_key=issuer_key and key_text(issuer_key),
            as_of=as_of,
        )
    emit(answer, as_json, views.exposure)


def passport_digest(client: Client, name: str) -> str:
    """From its first digits, or from an id that was issued only once."""

    def known(**wanted: str) -> list[Document]:
        return list(client.get_all("/v1/passports", "passports", **wanted)["passports"])

    if re.fullmatch("[0-9A-Fa-f]*", name):
        return complete(name, "passports", lambda: [one["sha256"] for one in known()])
    if not (issues := known(passport_id=name)):
        raise NotFoundError("is no passport's id or SHA-256: see `passport list`", field=name)
    if len(issues) > 1:
        listed = ", ".join(f"{one['sha256'][:12]} ({one['status']})" for one in issues)
        raise InvalidError(f"was issued more than once, so name one of {listed}", field=name)
    return str(issues[0]["sha256"])
