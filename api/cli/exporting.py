"""`medledger export`: the whole log as a bundle, or a part of it as receipts."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from medledger.api.cli import views
from medledger.api.cli.client import Client, connect, given
from medledger.api.cli.options import HERE, Data, Json, Url
from medledger.api.cli.output import emit, indented, progress_bar, say, show
from medledger.api.cli.passports import passport_digest
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusedError, UnavailableError


def export(
    out: Annotated[Path, Argument(help="A new folder, or a name that ends in .zip.")],
    attachments: Annotated[
        bool,
        Option(
            "--attachments", help="Add envelopes and tools' files. Patient data may be in them."
        ),
    ] = False,
    passport: Annotated[
        str | None, Option(help="Only receipts for the passport with this id or SHA-256.")
    ] = None,
    model: Annotated[str | None, Option(help="Only receipts for this model.")] = None,
    host: Annotated[str | None, Option(help="Only receipts for this host.")] = None,
    since: Annotated[
        str | None, Option(help="Only receipts for what was recorded from this time.")
    ] = None,
    until: Annotated[
        str | None, Option(help="Only receipts for what was recorded before this.")
    ] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Write the log, or a part of it, for an offline audit.

    It anchors any news first, is recorded on the log, and never overwrites.

    --passport covers its issue, each event that changed its state other than a re-issue, and the
    decisions that name its digest or were resolved to it. --model covers its results and their
    retractions, and the same for each of its passports. --host covers its keys, runs, lines and
    decisions. A period stands alone, or narrows one of those.

    Each receipt stands under the first anchor that covers it, an independent one if there is any.
    Beside the payloads, it shows only positions, opaque actor ids, hashes, and the log's size at
    that anchor.
    """
    with connect(data, url, anchor_on_exit=False) as client:
        passport = passport and passport_digest(client, passport)
        named = {"passport": passport, "model": model, "host": host}
        scope = given(named | {"since": since, "until": until})
        if scope and attachments:
            raise InvalidError("goes only with the whole log", field="--attachments")
        written = (
            _disclose(client, out, scope)
            if scope
            else write_export(client, out, attachments=attachments)
        )
    what = f"{written['receipts']:,} receipts" if scope else f"{written['size']:,} entries"
    emit(written, as_json, lambda _: show(f"Exported {what} to {out}."))


def write_export(client: Client, out: Path, *, attachments: bool) -> Document:
    from medledger.service.export import write_bundle

    begun = _begin(client, out, {"attachments": attachments})
    with progress_bar() as progress:
        write_bundle(
            out,
            begun["checkpoint"],
            client.files,
            progress,
            attachments=attachments,
            check=lambda: _check_nothing_erased(client, begun["size"]),
        )
    return {"path": str(out), **begun}


def _check_nothing_erased(client: Client, size: int) -> None:
    """The bundle would lack what was erased, and lack the event that says so."""
    for event_type in "payload.erased", "attachment.erased":
        try:
            later = client.get("/v1/entries", type=event_type, cursor=size - 1, limit=1)["entries"]
        except RefusedError:  # broken projections must not keep an auditor from the log
            return
        if later:
            raise UnavailableError("something was erased during the export: run it again")


def _disclose(client: Client, out: Path, scope: Document) -> Document:
    from medledger.service.export import write_files

    client.get("/v1/receipts", limit=1, **scope)  # so that a mistake is not recorded as an export
    as_of, count = _begin(client, out, {"scope": scope})["size"] - 1, 0

    def files() -> Iterator[tuple[str, bytes]]:
        nonlocal count
        for page in client.pages("/v1/receipts", 500, as_of=as_of, **scope):
            count += len(page["receipts"])
            for one in page["receipts"]:
                yield f"receipts/{one['seq']}.json", indented(one["receipt"])
        if not count:
            raise InvalidError("no entry is in this scope")

    write_files(out, files())
    return {"path": str(out), "receipts": count}


def _begin(client: Client, out: Path, body: Document) -> Document:
    from medledger.service.export import check_target

    check_target(out)
    begun = client.post("/v1/exports", body)
    for result, line in zip(
        begun["anchors"] + begun["witnesses"], views.anchors(begun), strict=True
    ):
        if result.get("error") or result.get("outcome") == "offline":
            lacking = "anchor" if "outcome" in result else "cosignature"
            say(f"Exporting without a fresh {lacking} from {line}")
    return begun
