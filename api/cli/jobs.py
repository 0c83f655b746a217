"""One run of each job, for cron and for operators."""

from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, Data, Json, Reason, Url
from medledger.api.cli.output import emit, show
from medledger.ledger.proofs import decode_b64, encode_b64
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError

clock = Typer(help="The clock guard.", no_args_is_help=True)


def anchor(
    force: Annotated[bool, Option("--force", help="Even if there is nothing new.")] = False,
    write_request: Annotated[
        Path | None, Option(metavar="FILE", help="Write the request, for an isolated network.")
    ] = None,
    read_reply: Annotated[
        Path | None, Option(metavar="FILE", help="Record the reply to such a request.")
    ] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Have the head timestamped. Exits 1 if any authority fails."""
    if write_request and read_reply:
        raise InvalidError("give --write-request or --read-reply, not both")
    with connect(data, url, anchor_on_exit=False) as client:
        if write_request:
            answer = client.post("/v1/anchors/request")
            write_request.write_bytes(decode_b64(answer["request_b64"]))
            line = f"Wrote the request for {answer['size']:,} entries to {write_request}."
            emit(answer, as_json, lambda _: show(line))
            return
        if read_reply:
            reply = encode_b64(read_reply.read_bytes())
            recorded = client.post("/v1/anchors/reply", {"reply_b64": reply})
            answer = {"anchors": [recorded | {"outcome": "anchored"}]}
        else:
            answer = client.post("/v1/jobs/anchor", {"force": force})
    emit(answer, as_json, lambda _: list(map(show, views.anchors(answer))))
    outcomes = {result["outcome"] for result in answer["anchors"]}
    if "failed" in outcomes or outcomes == {"offline"}:
        raise Exit(1)


def expire(
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what is due.")] = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Record each passport's expiry, once.

    It is due when the passport's date, generation or spec version has ended. A passport whose
    qualification has ended is suspended.
    """
    with connect(data, url) as client:
        emit(client.post("/v1/jobs/expire", {"dry_run": dry_run}), as_json, _show_expired)


def rebuild(
    check: Annotated[bool, Option("--check", help="Only compare; exit 1 on a difference.")] = False,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Recreate the projections from the log.

    It replays the log into a scratch file in TMPDIR, and replaces each page that differs, while the
    ledger serves.
    """
    with connect(data, url) as client:
        answer = client.post("/v1/jobs/rebuild", {"check": check})
    emit(answer, as_json, _show_rebuilt)
    if answer.get("differences"):
        raise Exit(1)


@clock.command()
def confirm(
    reason: Reason = "an admin checked the clock",
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Vouch for the ledger's clock, so that appends go on. Check it first."""
    with connect(data, url) as client:
        answer = client.post("/v1/clock/confirm", {"reason": reason})
        views.emit_recorded(answer, as_json, f"Confirmed {answer['time_utc']}")


def _show_expired(answer: Document) -> None:
    verb = "Would expire" if answer["dry_run"] else "Expired"
    for due in answer["passports"]:
        about = f"{due['passport_id']} ({due['sha256'][:12]})"
        show(f"{verb} {about} from {views.time(due['effective_utc'])}: {due['reason']}")
    for due in answer["suspended"]:
        verb = "Would suspend" if answer["dry_run"] else "Suspended"
        show(f"{verb} {due['passport_id']} ({due['sha256'][:12]}): {due['reason']}")
    if not answer["passports"] + answer["suspended"]:
        show("No passport is due.")
    for first, last in answer.get("erased", ()):
        show(
            f"Erased the attachments of entries {first} to {last}, which are past their retention."
        )


def _show_rebuilt(answer: Document) -> None:
    entries = f"{answer['entries']:,} entries"
    if "equal" not in answer:
        mended = ", ".join(answer["mended"]) or "nothing"
        show(f"Rebuilt the projections from {entries}, and mended {mended}.")
    elif answer["equal"]:
        show(f"The projections equal a replay of {entries}.")
    else:
        show(f"The projections differ from a replay of {entries}; `medledger rebuild` mends them.")
        for difference in answer["differences"]:
            show(f"  {difference}")
