"""Taking the evidence away, and checking it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from medledger.api.cli import views
from medledger.api.cli.options import Json, Roots
from medledger.api.cli.output import emit, progress_bar, show
from medledger.ledger.clock import Clock
from medledger.runtime.link import read_verifier_key
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.instants import format_instant, parse_span, require_instant

if TYPE_CHECKING:
    from medledger.anchors.token import Certificate

timestamp = Typer(help="Single RFC 3161 timestamps.", no_args_is_help=True)


def verify(
    source: Annotated[Path, Argument(help="A bundle (a folder or a zip), or a receipt.")],
    key: Annotated[
        str | None, Option(metavar="VKEY", help="The log's key, or a file that holds it.")
    ] = None,
    tsa_root: Roots = None,
    since: Annotated[
        list[Path] | None,
        Option(metavar="CHECKPOINT", help="One that you kept. The log must extend it."),
    ] = None,
    at: Annotated[str | None, Option(help="Judge the unanchored tail as of this time.")] = None,
    max_delay: Annotated[
        str | None,
        Option(help="How long an entry may wait for an anchor, in place of the promise."),
    ] = None,
    tolerance: Annotated[str, Option(help="How far two clocks may differ.")] = "5m",
    accept: Annotated[
        list[str] | None, Option(metavar="NAME", help="Accept one late range or corrected clock.")
    ] = None,
    complete: Annotated[bool, Option("--complete", help="Exit 2 if any input is lacking.")] = False,
    as_json: Json = False,
) -> None:
    """Check evidence offline. Exits 0 (verified), 1 (failed) or 2 (could not establish)."""
    from medledger.audit.report import Report
    from medledger.audit.trust import Trust
    from medledger.audit.verify import verify as audit

    try:
        trust = Trust(
            key=read_verifier_key(key, "--key") if key else None,
            roots=_certificates(tsa_root),
            at=require_instant(at, "--at") if at else Clock().now(),
            since=[_text(path).strip() + "\n" for path in since or ()],
            tolerance=parse_span(tolerance),
            max_delay=parse_span(max_delay) if max_delay else None,
            accepted=accept or (),
            complete=complete,
        )
    except (RefusalError, OSError) as error:  # exit 1 would blame the evidence
        report = Report()
        report.doubt(1, str(error))
    else:
        with progress_bar() as progress:
            report = audit(source, trust, progress)
    emit(report.document(), as_json, views.audit)
    raise Exit(report.verdict())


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
    roots, others = _certificates(tsa_root), _certificates(untrusted)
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


def _certificates(paths: list[Path] | None) -> list["Certificate"]:
    from medledger.anchors.token import read_roots

    return [root for path in paths or () for root in read_roots(path)]


def _text(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace")
