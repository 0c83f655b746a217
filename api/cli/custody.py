"""The log's key, its stored bytes, its recovery, and witnessing someone else's."""

from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import anchor_before_leaving, connect
from medledger.api.cli.options import HERE, Data, Json, Port, Reason, Url
from medledger.api.cli.output import emit, say, show
from medledger.api.cli.serving import require_free
from medledger.api.cli.upkeep import held_checkpoint
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.note import check_name
from medledger.runtime.keys import read_verifier_key
from medledger.schemas.canonical import Document
from medledger.service.folder import Folder

key = Typer(help="The log's signing key.", no_args_is_help=True)


@key.command()
def rotate(data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """Replace the key with one that the old key signs. Then give it to the witnesses."""
    with connect(data, url) as client:
        answer = client.post("/v1/key/rotate")
        views.emit_recorded(answer, as_json, f"The key is now {answer['verifier_key']}")


def scrub(data: Data = HERE, url: Url = None, as_json: Json = False) -> None:
    """Rehash every stored byte of the log. Exits 1 on damage, which /healthz then reports."""
    with connect(data, url) as client:
        answer = client.post("/v1/jobs/scrub")
    emit(answer, as_json, lambda _: list(map(show, answer["damage"] or ["No damage."])))
    raise Exit(bool(answer["damage"]))


def recover(
    reason: Reason,
    origin: Annotated[str | None, Option(metavar="NAME", help="The new log's public name.")] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="A later one that someone holds.")
    ] = None,
    data: Data = HERE,
    as_json: Json = False,
) -> None:
    """Continue a ledger that has lost entries. It gets a new origin, and cannot be undone."""
    from medledger.service import recovery
    from medledger.service.callers import Caller
    from medledger.service.core import Service

    seen = held_checkpoint(checkpoint) if checkpoint else None
    with closing(Service.open(Folder(data))) as service:
        emit(
            recovery.recover(service, Caller.system_user(), origin, reason, seen),
            as_json,
            _show_recovered,
        )
        anchor_before_leaving(service)


def witness(
    log: Annotated[
        list[str],
        Option(metavar="VKEY", help="A key of a log to follow, or its file. May be repeated."),
    ],
    name: Annotated[
        str, Option(help="This witness's public name, such as hospital.example.org/witness.")
    ],
    state: Annotated[
        Path, Option(metavar="DIR", help="For its key and what it has seen. Never restore it.")
    ] = Path("medledger-witness"),
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Port = 8200,
) -> None:
    """Cosign logs for as long as each tells one history.

    It speaks C2SP tlog-witness over plain HTTP, and writes its key to witness.vkey in its folder.
    """
    import uvicorn

    from medledger.anchors.witness import Witness
    from medledger.api.http.witness import witness_app

    check_name(name, "--name")
    require_free(host, port)
    running = Witness(state, name, [read_verifier_key(one, "--log") for one in log], Clock())
    say(f"Witnessing at http://{host}:{port}, with the key {running.key}")
    uvicorn.run(witness_app(running), host=host, port=port, log_level="warning", access_log=False)


def _show_recovered(answer: Document) -> None:
    show("Continued as {origin}. {surviving:,} of {highest:,} entries survive.".format(**answer))
    show(f"Give witnesses the new key: {answer['verifier_key']}")
    show("A lost entry may have been a revocation, an erasure or a hold, so repeat those.")
    show("Tokens wait for `token confirm`; passports and the retention period wait for the board.")
