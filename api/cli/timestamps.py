"""Checking one RFC 3161 timestamp."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from medledger.api.cli.options import Json
from medledger.api.cli.output import emit, show
from medledger.schemas.refusals import InvalidError
from medledger.standards.instants import format_instant

if TYPE_CHECKING:
    from medledger.anchors.token import Certificate

timestamp = Typer(help="Single RFC 3161 timestamps.", no_args_is_help=True)


@timestamp.command("verify")
def verify_timestamp(
    reply: Annotated[Path, Argument(help="An RFC 3161 reply, such as a bundle's .tsr file.")],
    digest: Annotated[str, Option(metavar="HEX", help="The digest that it must stamp.")],
    tsa_root: Annotated[list[Path], Option(metavar="PEM", help="A root that you trust.")],
    untrusted: Annotated[
        list[Path] | None, Option(metavar="PEM", help="Certificates that the token leaves out.")
    ] = None,
    nonce: Annotated[int | None, Option(help="The nonce of the request.")] = None,
    as_json: Json = False,
) -> None:
    """Check one timestamp offline. Exits 1 unless it verifies."""
    from medledger.anchors.token import TokenError, verify_reply

    try:
        stamped = bytes.fromhex(digest)
    except ValueError:
        raise InvalidError("must be hex digits", field="--digest") from None
    roots, others = read_certificates(tsa_root), read_certificates(untrusted)
    try:
        stamp = verify_reply(reply.read_bytes(), stamped, roots, nonce=nonce, untrusted=others)
    except TokenError as error:
        failed = {"verdict": "failed", "detail": str(error)}
        emit(failed, as_json, lambda _: show(f"FAILED: {failed['detail']}"))
        raise Exit(1) from None
    when, label = format_instant(stamp.time), " (self-issued)" if stamp.self_issued else ""
    found = {"verdict": "verified", **stamp._asdict(), "time": when}
    line = f"VERIFIED: stamped at {when} by {stamp.signer}{label}, under {stamp.root}"
    emit(found, as_json, lambda _: show(line))


def read_certificates(paths: list[Path] | None) -> list["Certificate"]:
    from medledger.anchors.token import read_roots

    return [root for path in paths or () for root in read_roots(path)]
