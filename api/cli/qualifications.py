"""Etalon's qualifications: their keys, their checks, and the passports that are bound to them."""

import re
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, TyperException
from typer.core import TyperCommand

from medledger.api.cli import qualification_views, views
from medledger.api.cli.client import Client, connect
from medledger.api.cli.options import (
    HERE,
    AsOf,
    Data,
    Json,
    PassportName,
    Reason,
    Url,
    complete,
)
from medledger.api.cli.output import emit, show_refusal
from medledger.api.cli.passports import passport_digest
from medledger.ledger.disk import read_document
from medledger.schemas.refusals import InvalidError, RefusalError

qualification = Typer(
    help="Etalon's qualifications, which `medledger import` records. They are evidence, and not a"
    " finding that any regulation is met.",
    no_args_is_help=True,
)

Named = Annotated[str, Argument(help="Its run id, or 8 digits or more of its SHA-256.")]
_COULD_NOT_CHECK = 3


@qualification.command("add-key")
def add_key(
    name: Annotated[str, Argument(help="The operator who signs with it.")],
    key: Annotated[str, Argument(help="Etalon's public key file, or the key in hex.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Register the key of an operator who signs bundles.

    Other bundles are labelled unsigned or unregistered. A key cannot be retired: retract its
    bundles.
    """
    with connect(data, url) as client:
        answer = client.state("/v1/qualifications/keys", name=name, public_key=_public_key(key))
    views.emit_recorded(answer, as_json, f"Registered {name}")


@qualification.command("list")
def list_qualifications(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Each with its re-derived status, its state and its signer."""
    with connect(data, url) as client:
        answer = client.get_all("/v1/qualifications", "qualifications", as_of=as_of)
    emit(answer, as_json, qualification_views.listing)


@qualification.command()
def show(
    name: Named, as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """One qualification, with its requirements, checks and passports."""
    with connect(data, url) as client:
        answer = client.get(f"/v1/qualifications/{_digest(client, name)}", as_of=as_of)
    emit(answer, as_json, qualification_views.one)


class _Check(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except TyperException as error:
            error.exit_code = _COULD_NOT_CHECK  # its own 2 would demand a requalification
            raise


@qualification.command(cls=_Check)
def check(
    name: Named,
    fingerprint: Annotated[
        Path | None,
        Option(metavar="FILE", help="The live one or a part of it, or `etalon check`'s JSON."),
    ] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Record a check. Exits 0, 1 (review) or 2 (requalify), as Etalon does; 3 on an error.

    A trigger that was not re-observed, or is ambiguous, raises the exit code too, but only one that
    fired moves the state. The code is of this comparison alone, so read the state too. An
    unverified gap is a value that the bundle never had.
    """
    try:
        with connect(data, url) as client:
            path = (
                fingerprint / "fingerprint.json"
                if fingerprint and fingerprint.is_dir()
                else fingerprint
            )
            live = read_document(path) if path else {}
            answer = client.post(f"/v1/qualifications/{_digest(client, name)}/checks", live)
    except (RefusalError, OSError) as error:  # exit 1 would ask for a review
        show_refusal(error, as_json)
        raise Exit(_COULD_NOT_CHECK) from None
    emit(answer, as_json, qualification_views.check)
    raise Exit(answer["exit_code"])


@qualification.command()
def compare(
    left: Named, right: Named, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Set two side by side."""
    with connect(data, url) as client:
        pair = {"left": _digest(client, left), "right": _digest(client, right)}
        emit(client.get("/v1/qualifications/compare", **pair), as_json, qualification_views.compare)


@qualification.command()
def review(
    name: Named, reason: Reason, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Accept, as the board, the changes that required a review. It is then current again."""
    with connect(data, url) as client:
        answer = client.state(
            "/v1/qualifications/review", sha256=_digest(client, name), reason=reason
        )
    views.emit_recorded(answer, as_json, "Reviewed")


@qualification.command()
def bind(
    name: Named, passport: PassportName, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """Bind a passport and its re-issues to a current qualification.

    When that must be requalified or is retracted, the expiry job suspends the passport, and hosts
    see it in their next status. To reinstate it, bind it to a new qualification first.
    """
    with connect(data, url) as client:
        pair = {"sha256": passport_digest(client, passport), "qualification": _digest(client, name)}
        answer = client.post("/v1/qualifications/bind", pair)
    views.emit_recorded(answer, as_json, f"Bound {answer['passport_id']}")


def _digest(client: Client, name: str) -> str:
    held = client.get_all("/v1/qualifications", "qualifications")["qualifications"]
    named = [one["sha256"] for one in held if one["run_id"] == name]
    if len(named) > 1 or not (named or re.fullmatch("[0-9a-fA-F]{8,64}", name)):
        raise InvalidError(f"{len(named)} qualifications have the run id {name}: give a SHA-256")
    return (
        named[0] if named else complete(name, "qualifications", lambda: [q["sha256"] for q in held])
    )


def _public_key(given: str) -> Any:
    if re.fullmatch("[0-9a-fA-F]{64}", given.strip()):
        return given.strip().lower()
    held = read_document(given)
    if not isinstance(held, dict) or "seed" in held or "public_key" not in held:
        raise InvalidError("must be a public key file, and never the private one", field=given)
    return held["public_key"]
