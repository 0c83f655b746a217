"""Backing a ledger up, restoring it, moving it, and looking it over."""

from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, Data, Json, Owner, Url
from medledger.api.cli.output import emit, say, show
from medledger.ledger.disk import read_document
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.service.folder import Folder


def backup(
    out: Annotated[Path, Argument(help="A new folder. It will hold the signing key.")],
    data: Data = HERE,
    as_json: Json = False,
) -> None:
    """Copy a ledger while it serves, and verify the copy."""
    from medledger.service.backups import back_up
    from medledger.service.core import Service

    with closing(Service.open(Folder(data))) as service:
        answer = back_up(service, out)
    line = f"Backed up and verified {answer['entries']:,} entries in {out}, with the signing key."
    emit(answer, as_json, lambda _: show(line))


def restore(
    backup: Annotated[Path, Argument(help="A folder that `backup` wrote.")],
    database: Annotated[
        str | None,
        Option(
            envvar="MEDLEDGER_DATABASE", metavar="URL", help="An empty database, if not SQLite."
        ),
    ] = None,
    owner: Owner = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="The latest that anyone holds, or a receipt.")
    ] = None,
    data: Data = HERE,
    as_json: Json = False,
) -> None:
    """Make a ledger from a backup, and verify it. It never overwrites one.

    --data is a new folder, or the ledger's own once its database is gone. It heeds the original
    folder's last checkpoint, if that is still on this machine.
    """
    from medledger.service import backups

    later = held_checkpoint(checkpoint) if checkpoint else None
    emit(backups.restore(backup, Folder(data), database, owner, later), as_json, _show_restored)


def migrate_store(
    to: Annotated[str, Argument(metavar="URL", help="An empty PostgreSQL database.")],
    owner: Owner = None,
    data: Data = HERE,
    as_json: Json = False,
) -> None:
    """Move a stopped ledger from SQLite to PostgreSQL.

    It rehashes the copy against the same checkpoint before it changes the setting. The old file
    then takes no entry: delete it.
    """
    from medledger.service.copying import move

    emit(move(Folder(data), to, owner), as_json, _show_moved)


def doctor(data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """Check a ledger's set-up. Exits 1 on a failure, and 0 on warnings.

    It looks at the key's file, durability, roles, replication, clocks, the certificate and the
    anchors.
    """
    with connect(data, url) as client:
        answer = client.get("/v1/doctor")
    lines = ["{outcome:8} {name:12} {detail}".format(**check) for check in answer["checks"]]
    emit(answer, as_json, lambda _: list(map(show, lines)))
    raise Exit(not answer["sound"])


def held_checkpoint(path: Path) -> Document:
    """From the restore guard's own file, or from anything that an auditor or a host holds."""
    from medledger.audit.held import read_held
    from medledger.schemas.requests import SEEN

    with suppress(InvalidError):
        if SEEN.accepts(noted := read_document(path)):
            return dict(noted)
    held = read_held(path)
    return {"checkpoint": held.checkpoint, "rotations": held.rotations}


def _show_restored(answer: Document) -> None:
    show("Restored and verified {entries:,} entries in {data}.".format(**answer))
    if answer["halted"]:
        say(f"It can be read, but signs nothing: {answer['halted']}.")
    else:
        say(
            "No later checkpoint is known here. If the ledger signed one, give it to"
            " `medledger recover --checkpoint` before any write. Never serve two copies."
        )


def _show_moved(answer: Document) -> None:
    show("Moved and verified {entries:,} entries. The ledger is now in {to}.".format(**answer))
    show(f"Delete {answer['from'] or 'the SQLite file'}: no erasure reaches it any more.")
