"""`medledger verify`, and `medledger monitor`, which repeats it."""

import errno
import inspect
import sys
import time
import traceback
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import orjson
from typer import Argument, Exit, Option

from medledger.api.cli import views
from medledger.api.cli.client import remote
from medledger.api.cli.options import Json, Roots, Url, named_key_text
from medledger.api.cli.output import cause_of, emit, progress_bar, show
from medledger.api.cli.timestamps import read_certificates
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.note import COSIGNER
from medledger.runtime.keys import read_verifier_key
from medledger.runtime.transport import stream
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.instants import SECOND, parse_span, require_instant

if TYPE_CHECKING:
    from medledger.audit.live import Live
    from medledger.audit.report import Report
    from medledger.audit.trust import Trust

# A silent server must not hold up a monitor.
_PATIENCE_SECONDS = 120


def _many(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=f"{text} May be repeated.")


@dataclass
class _Audit:
    """The options that both commands take."""

    source: Annotated[
        str | None, Argument(help="A bundle or a disclosure (folder or zip), a receipt, or a URL.")
    ] = None
    url: Url = None
    key: Annotated[
        str | None, Option(metavar="VKEY", help="Any of the log's keys, or a file that holds it.")
    ] = None
    tsa_root: Roots = None
    since: Annotated[list[Path] | None, _many("FILE", "A checkpoint or receipt that you kept.")] = (
        None
    )
    witness: Annotated[list[str] | None, _many("VKEY", "A witness's key, or its file.")] = None
    quorum: Annotated[
        int | None, Option(min=1, help="How many witnesses must have cosigned; all by default.")
    ] = None
    issuer_key: Annotated[
        list[str] | None, _many("[NAME=]B64", "An issuer's key, or its .pub file.")
    ] = None
    host_key: Annotated[
        list[str] | None, _many("[NAME=]B64", "A host's key, or its .pub file.")
    ] = None
    host_head: Annotated[list[Path] | None, _many("FILE", "What `runtime head` printed.")] = None
    at: Annotated[
        str | None, Option(help="Judge the unanchored tail as of this time, for an old bundle.")
    ] = None
    max_delay: Annotated[
        str | None,
        Option(help="How long an entry may wait for an anchor. By default the promise, up to 24h."),
    ] = None
    max_age: Annotated[str | None, Option(help="How old the newest anchor may be.")] = None
    tolerance: Annotated[str, Option(help="How far two clocks may differ.")] = "5m"
    grace: Annotated[str, Option(help="How long a due expiry may still lack its entry.")] = "24h"
    accept: Annotated[list[str] | None, _many("NAME", "Accept one named range.")] = None
    complete: Annotated[bool, Option("--complete", help="Exit 2 if any input is lacking.")] = False
    attachments: Annotated[
        bool, Option("--attachments", help="From a URL, fetch attachments too. That is recorded.")
    ] = False
    steps: Annotated[int, Option(min=1, max=5, help="Stop after this step.")] = 5
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Check only what is new since this was written.")
    ] = None
    html: Annotated[Path | None, Option(metavar="FILE", help="Also write a report.")] = None
    max_file_mib: Annotated[int, Option(min=1, help="The largest file to hold in memory.")] = 32
    as_json: Json = False

    @property
    def is_live(self) -> bool:
        return bool(self.url) or str(self.source).lower().startswith(("http://", "https://"))

    def run(self, trust: "Trust") -> "Report":
        from medledger.audit.verify import verify as audit

        with ExitStack() as stack:
            source, progress = self._open(stack), stack.enter_context(progress_bar())
            report = audit(
                source, trust, progress, state=self.state, file_cap=self.max_file_mib << 20
            )
        return self.written(report, trust)

    def written(self, report: "Report", trust: "Trust | None" = None) -> "Report":
        """Even a mistake in the options replaces the page, which would else show an old verdict."""
        if self.html:
            from medledger.audit.page import render

            try:
                if self.html.exists() and self.html.suffix.lower() not in (".html", ".htm"):
                    raise FileExistsError(errno.EEXIST, "it exists, and is not a page")
                self.html.write_text(render(report.document(), trust), "utf-8", "replace")
            except OSError as error:
                report.doubt(1, f"{self.html} cannot be written: {error.strerror}")
        return report

    def trust(self) -> "Trust":
        from medledger.audit.held import read_held
        from medledger.audit.trust import NamedKey, Trust

        trust = Trust(
            key=read_verifier_key(self.key, "--key") if self.key else None,
            roots=read_certificates(self.tsa_root),
            at=require_instant(self.at, "--at") if self.at else Clock().now(),
            since=[read_held(path) for path in [*(self.since or ()), *(self.host_head or ())]],
            tolerance=parse_span(self.tolerance),
            max_delay=parse_span(self.max_delay) if self.max_delay else None,
            max_age=parse_span(self.max_age) if self.max_age else None,
            grace=parse_span(self.grace),
            accepted=self.accept or (),
            complete=self.complete,
            witnesses=[read_verifier_key(one, "--witness", COSIGNER) for one in self.witness or ()],
            quorum=self.quorum,
            issuer_keys=[
                NamedKey.parse(named_key_text(one), "--issuer-key") for one in self.issuer_key or ()
            ],
            host_keys=[
                NamedKey.parse(named_key_text(one), "--host-key") for one in self.host_key or ()
            ],
            last_step=self.steps,
        )
        if trust.witnesses_needed > len(trust.witnesses):
            raise InvalidError("is more than the witnesses that you gave", field="--quorum")
        return trust

    def _open(self, stack: ExitStack) -> "Path | Live":
        from medledger.audit.live import Live

        if bool(self.source) == bool(self.url):
            raise InvalidError("name one source: a bundle, a receipt or a URL")
        if not self.is_live:
            return Path(str(self.source))
        client = stack.enter_context(remote(str(self.url or self.source)))
        # Uncompressed, so that what arrives is what must be held.
        options: Document = {
            "timeout": _PATIENCE_SECONDS,
            "headers": {"Accept-Encoding": "identity"},
        }
        return Live(partial(stream, client, "GET", **options), self.attachments)


def verify(**options: Any) -> None:
    """Audit a ledger. Exits 0 (verified), 1 (failed) or 2 (could not establish).

    It works on every core, and keeps a scratch database in the temporary folder. What it fetches
    from a URL stays there until it ends, about 1.2 kB an entry.

    --state starts from entry 0 again after a failure, a recovery, the erasure of an audited
    payload, an upgrade, or a change in your keys, roots, hosts' heads or allowances. Its file holds
    results and passports, but no decision.

    Nothing is extracted from a bundle. These exit 2: a link or a pipe; a path that climbs out; two
    files under one name; a file over --max-file-mib; a zip that is not deflated or stored, unpacks
    to over 100 times its size, or has an index over 16 MiB. That is about 15 million entries: use a
    folder beyond it.
    """
    audit = _Audit(**options)
    try:
        report = audit.run(audit.trust())
    except Exception as error:  # noqa: BLE001 - exit 1 would blame the evidence
        report = audit.written(_unable(error))
    emit(report.document(), audit.as_json, views.audit)
    raise Exit(report.verdict())


def monitor(
    interval: Annotated[str, Option(help="How long to wait between audits.")] = "1m",
    **options: Any,
) -> None:
    """Follow a live ledger, auditing what is new. Exits 1 as soon as an audit fails.

    It goes on through outages and other doubts, and reports each change: with --json, as one line.
    """
    from medledger.audit.report import Verdict

    audit, last = _Audit(**options), None
    try:
        if not (audit.is_live and audit.state and audit.key):
            raise InvalidError("a monitor needs a URL, --key and --state")
        pause = parse_span(interval) / SECOND
        while True:
            report = audit.run(audit.trust())
            found = report.document()
            news = found.get("size"), found["verdict"], found["problems"]
            if news != last:
                _show_news(
                    found, audit.as_json, is_routine=last is not None and news[1:] == last[1:]
                )
            if report.verdict() is Verdict.FAILED:
                break
            last = news
            time.sleep(pause)
    except Exception as error:  # noqa: BLE001 - as above
        _show_news(
            (report := audit.written(_unable(error))).document(), audit.as_json, is_routine=False
        )
    raise Exit(report.verdict())


def _show_news(report: Document, as_json: bool, *, is_routine: bool) -> None:
    """As JSON, a line for each audit."""
    if as_json:
        print(orjson.dumps(report).decode())
    elif is_routine:
        when = views.time(report["judged_at_utc"])
        show(f"{when} {report['verdict'].upper()}: {report['size']:,} entries")
    else:
        views.audit(report)
    sys.stdout.flush()


def _unable(error: Exception) -> "Report":
    from medledger.audit.report import Report

    if not (is_expected := isinstance(error, RefusalError | OSError)):
        traceback.print_exception(error)
    cause = cause_of(error) if is_expected else f"the verifier broke: {error!r}"
    (report := Report()).doubt(1, cause)
    return report


for _command in verify, monitor:
    *_own, _ = inspect.signature(_command).parameters.values()
    _shared = inspect.signature(_Audit).parameters.values()
    _command.__dict__["__signature__"] = inspect.Signature([*_shared, *_own])
    _command.__annotations__ = {one.name: one.annotation for one in [*_shared, *_own]}
