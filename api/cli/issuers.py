"""The keys of passport issuers."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, DryRun, Json, Reason, Url, moment
from medledger.api.cli.output import emit, say, show
from medledger.schemas.refusals import ConflictError

issuer = Typer(help="The keys of passport issuers.", no_args_is_help=True)

PublicKey = Annotated[
    str, Argument(metavar="B64", help="The public key, as `issuer list` shows it.")
]


@issuer.command()
def keygen(
    out: Annotated[
        Path, Argument(metavar="FILE", help="For the secret key. Keep it off the server.")
    ] = Path("issuer.key"),
    as_json: Json = False,
) -> None:
    """Make a signing key, offline, and print its public key."""
    import base64

    from nacl.signing import SigningKey

    from medledger.ledger.disk import write_new
    from medledger.runtime.keys import public_key

    key = SigningKey.generate()
    try:
        write_new(out, base64.b64encode(bytes(key)) + b"\n", secret=True)
    except FileExistsError:
        raise ConflictError(f"{out} exists already, and a key is never overwritten") from None
    say(f"Wrote the secret key to {out}. An admin registers the public one with `issuer add`.")
    made = {"key_file": str(out), "public_key_b64": public_key(key)}
    emit(made, as_json, lambda _: show(made["public_key_b64"]))


@issuer.command("add")
def add_issuer(
    name: str,
    public_key: Annotated[str, Option(metavar="B64", help="Its Ed25519 key, in base64.")],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Register a key whose passports this ledger takes."""
    with connect(data, url) as client:
        answer = client.post("/v1/issuers", {"name": name, "public_key_b64": public_key})
        emit(answer, as_json, lambda _: views.recorded(answer, f"Registered {name}"))


@issuer.command("list")
def list_issuers(
    as_of: AsOf = None, data: Data = HERE, url: Url = None, as_json: Json = False
) -> None:
    """The registered keys."""
    with connect(data, url) as client:
        answer = client.get_all("/v1/issuers", "issuers", as_of=as_of)
    columns = {"name": "Name", "public_key_b64": "Key", "status": "Status", "seq": "Entry"}
    emit(answer, as_json, lambda _: views.listing(answer, "issuers", columns))


@issuer.command()
def retire(
    key: PublicKey,
    reason: Reason,
    start: Annotated[
        str | None, Option("--from", help="Revoke what it dated since; by default, now.")
    ] = None,
    dry_run: DryRun = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Take no more passports from a key. Its earlier ones stand."""
    terms = {"public_key_b64": key, "reason": reason, "from_utc": moment(start, "--from")}
    with connect(data, url) as client:
        answer = client.state("/v1/issuers/retire", dry_run, **terms)
        emit(answer, as_json, lambda _: views.ground_ended(answer, "Retired the key"))


@issuer.command()
def compromise(
    key: PublicKey,
    reason: Reason,
    start: Annotated[str, Option("--from", help="The earliest time that it may have leaked.")],
    dry_run: DryRun = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Declare a key compromised, and revoke each passport of it that is dated or recorded since."""
    terms = {"public_key_b64": key, "reason": reason, "from_utc": moment(start, "--from")}
    with connect(data, url) as client:
        answer = client.state("/v1/issuers/compromise", dry_run, **terms)
        emit(answer, as_json, lambda _: views.ground_ended(answer, "Declared the key compromised"))
