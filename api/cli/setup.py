"""Making a ledger, its tables, and its authorities."""

import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from medledger.api.cli import views
from medledger.api.cli.client import anchor_before_leaving
from medledger.api.cli.options import HERE, Data, Json, Owner, Roots
from medledger.api.cli.output import emit, say, show
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.note import COSIGNER
from medledger.runtime.keys import read_verifier_key
from medledger.schemas.canonical import Document
from medledger.service.folder import Folder
from medledger.standards.instants import parse_span

if TYPE_CHECKING:
    from medledger.service.authorities import Choice
    from medledger.service.creation import Plan

authority = typer.Typer(help="Timestamp authorities and witnesses.", no_args_is_help=True)

_AUTHORITY = "local, digicert, sectigo, freetsa, sigstore, offline, or a URL."


def init(
    data: Data = HERE,
    database: Annotated[
        str,
        Option(envvar="MEDLEDGER_DATABASE", metavar="URL", help="Or postgresql://USER@HOST/NAME."),
    ] = "sqlite:///ledger.db",
    owner: Owner = None,
    origin: Annotated[
        str | None, Option(metavar="NAME", help="The log's public name, for good.")
    ] = None,
    tsa: Annotated[list[str] | None, Option(help=f"{_AUTHORITY} May be repeated.")] = None,
    tsa_root: Roots = None,
    max_delay: Annotated[
        str, Option(help="The promise: no entry waits longer for an anchor.")
    ] = "24h",
    as_json: Json = False,
) -> None:
    """Make a new ledger: its settings, its key and its database."""
    from medledger.service.creation import Plan

    authorities = _choose(tsa or ["local"], tsa_root)
    plan = Plan(origin, database, authorities, parse_span(max_delay), owner=owner)
    emit(create_ledger(Folder(data), plan), as_json, _show_created)


def migrate(owner: Owner = None, data: Data = HERE, as_json: Json = False) -> None:
    """Bring the database to this version. It also grants the service's role what it needs."""
    from medledger.ledger.database import REVISION, Database
    from medledger.service import migrating
    from medledger.service.settings import load_settings

    with closing(Database(load_settings(Folder(data)).database_url(Folder(data)))) as database:
        migrating.upgrade(database, owner)
    emit({"revision": REVISION}, as_json, lambda _: show(f"{database} is at revision {REVISION}."))


@authority.command("add")
def add_authority(
    name: Annotated[str, Argument(metavar="AUTHORITY", help=_AUTHORITY)],
    tsa_root: Roots = None,
    data: Data = HERE,
    as_json: Json = False,
) -> None:
    """Add a timestamp authority, and pin its root. Then restart `serve`.

    `local` is built in, and labelled self-issued. The roots of digicert and sectigo are taken from
    certifi, by a pinned fingerprint. Those of freetsa and sigstore you give with --tsa-root, and
    they must have the pinned fingerprint. You give that of a URL or of `offline` too. Each
    --tsa-root goes to the next authority that needs one.

    Each is asked on its own, with no redirects and a reply of 64 KiB at most, and beyond loopback
    no more than every 15 seconds. One that fails is left alone for 15 seconds, doubling up to 15
    minutes. A reply is stored only if it verifies under that authority's roots and is within 5
    minutes of the ledger's clock.
    """
    from medledger.service import authorities

    (choice,) = _choose([name], tsa_root)
    authorities.add_authority(Folder(data), choice, Clock().now())
    added = {"name": choice.name, "roots": str(data / choice.roots_file)}
    line = f"Added {choice.name}, with its root in {added['roots']}. Restart `serve` to use it."
    emit(added, as_json, lambda _: show(line))


@authority.command("add-witness")
def add_witness(
    url: Annotated[str, Argument(help="What stands before /add-checkpoint.")],
    key: Annotated[str, Option(metavar="VKEY", help="The witness's key, or a file that holds it.")],
    data: Data = HERE,
    as_json: Json = False,
) -> None:
    """Have a witness cosign a local ledger's checkpoints."""
    from medledger.service import authorities

    authorities.add_witness(Folder(data), url, parsed := read_verifier_key(key, "--key", COSIGNER))
    emit(
        {"name": parsed.name},
        as_json,
        lambda _: show(f"Added {parsed.name}. Restart `serve` to use it."),
    )


def _choose(names: Sequence[str], root_files: Sequence[Path] | None) -> list["Choice"]:
    from medledger.service.authorities import RootNeededError, choose

    files = list(root_files or ())
    while True:
        try:
            return choose(names, files)
        except RootNeededError as needed:
            if not sys.stdin.isatty():
                raise
            say(str(needed))
            files.append(Path(typer.prompt("Or type its path here", err=True)).expanduser())


def create_ledger(folder: Folder, plan: "Plan") -> Document:
    from medledger.service.creation import create

    with closing(create(folder, plan, Clock())) as service:
        anchor_before_leaving(service)
        return {
            "data": str(folder.path),
            "origin": service.key.name,
            "verifier_key": str(service.key),
            "authorities": [
                {"name": known.name, "self_issued": known.self_issued}
                for known in service.authorities
            ],
        }


def _show_created(created: Document) -> None:
    show(f"Made the ledger {created['origin']} in {created['data']}.")
    show(f"Give auditors this key, which is also in log.vkey: {created['verifier_key']}")
    show(f"Its authorities: {', '.join(map(views.authority, created['authorities']))}")
