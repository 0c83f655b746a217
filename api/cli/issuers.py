"""The keys of passport issuers."""

import base64
import shlex
from pathlib import Path
from typing import Annotated

from nacl.signing import SigningKey
from typer import Argument, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, AsOf, Data, DryRun, Json, Reason, Url, moment
from medledger.api.cli.output import emit, say, show
from medledger.ledger.disk import write_new
from medledger.runtime.keys import key_text, public_key
from medledger.schemas.refusals import ConflictError

issuer = Typer(help="The keys of passport issuers.", no_args_is_help=True)

PublicKey = Annotated[
    str,
    Argument(metavar="B64", help="The public key, as `issuer list` shows it, or its .pub file."),
]


@issuer.command()
def keygen(
    out: Annotated[
        Path, Argument(metavar="FILE", help="For the secret key. Keep it off the server.")
    ] = Path("issuer.key"),
    as_json: Json = False,
) -> None:
    """Make a signing key, offline. The public key is printed, and written to FILE.pub."""
    key = SigningKey.generate()
    try:
        write_new(out, base64.b64encode(bytes(key)) + b"\n", secret=True)
    except FileExistsError:
        raise ConflictError(f"{out} exists already, and a key is never overwritten") from None
    made = {"key_file": str(out), "public_key_b64": public_key(key)}
    public = f"{out}.pub"
    try:
        write_new(Path(public), f"{made['public_key_b64']}\n".encode())
    except FileExistsError:
        say(f"{public} exists already, and is left as it is.")
        public = made["public_key_b64"]
    say(f"Wrote the secret key to {out}. An admin registers the public one:")
    say(f"  medledger issuer add NAME --public-key {shlex.quote(public)}")
    emit(made, as_json, lambda _: show(made["public_key_b64"]))


@issuer.command("add")
def add_issuer(
    name: Annotated[str, Argument(help="The issuer's, as its passports will give it.")],
    public_key: Annotated[
        str, Option(metavar="B64", help="Its Ed25519 key in base64, or a .pub file.")
    ],
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Register a key whose passports this ledger takes."""
    with connect(data, url) as client:
        answer = client.post("/v1/issuers", {"name": name, "public_key_b64": key_text(public_key)})
        views.emit_recorded(answer, as_json, f"Registered {name}")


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
    terms = {"public_key_b64": key_text(key), "reason": reason, "from_utc": moment(start, "--from")}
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
    """Declare a key compromised, and revoke its passports since.

    That is each one dated or recorded since --from, because a thief can write any date.
    """
    terms = {"public_key_b64": key_text(key), "reason": reason, "from_utc": moment(start, "--from")}
    with connect(data, url) as client:
        answer = client.state("/v1/issuers/compromise", dry_run, **terms)
        emit(answer, as_json, lambda _: views.ground_ended(answer, "Declared the key compromised"))
