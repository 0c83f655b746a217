"""`passport issue` and `passport verify`. Both do their cryptography on the user's own machine."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from medledger.api.cli import views
from medledger.api.cli.client import connect
from medledger.api.cli.options import HERE, Data, Json, Url, moment, require_new, time_ahead
from medledger.api.cli.output import cause_of, emit, indented, say, show
from medledger.ledger.clock import Clock
from medledger.ledger.disk import read_document, write_new
from medledger.ledger.proofs.note import VerifierKey
from medledger.runtime.keys import key_text, public_key, read_key, read_verifier_key
from medledger.schemas.refusals import RefusalError
from medledger.standards.instants import require_instant
from medledger.standards.passport import parse_public_key

if TYPE_CHECKING:
    from medledger.audit.passports import PassportReport


def issue(
    model: Annotated[str, Argument(help="The `model_id` of its results.")],
    key: Annotated[
        Path, Option(metavar="FILE", help="Your secret key. It never leaves this machine.")
    ],
    expires: Annotated[str, Option(help="A date, or a length of time such as 365d.")],
    out: Annotated[Path, Option(metavar="FILE", help="A new file for the passport.")] = Path(
        "passport.json"
    ),
    declaration: Annotated[
        Path | None, Option(metavar="FILE", help="The vendor's, in JSON or YAML.")
    ] = None,
    task: Annotated[list[str] | None, Option(help="Only this task. May be repeated.")] = None,
    weighting: Annotated[str | None, Option(help="If it has results under several.")] = None,
    ledger_key: Annotated[str | None, Option(metavar="VKEY", help="Pin the ledger's key.")] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Sign and record a passport for a model's results.

    It takes the model's standing results and its latest attempt at each sealed generation, and
    checks their receipts. It leaves out superseded versions and retired generations. It refuses a
    result that is not ranked, so mend that or choose others with --task. A failed run is always
    named in computed.sources.

    `medledger schema declaration` describes --declaration. Every YAML value but null is read as
    text. Nothing is filled in: without a file, `declared` is null.
    """
    from medledger.api.cli.declarations import read_declaration
    from medledger.audit.dossier import proven_evidence
    from medledger.standards import issuing

    require_new(out)
    secret, expiry = read_key(key), require_instant(time_ahead(expires, "--expires"), "--expires")
    declared = read_declaration(declaration) if declaration else None
    pinned = read_verifier_key(ledger_key, "--ledger-key") if ledger_key else None
    with connect(data, url) as client:
        subject = {"model_id": model, "task": task, "weighting": weighting}
        dossier = client.get("/v1/passports/dossier", key=public_key(secret), **subject)
        evidence = proven_evidence(
            dossier, model, pinned or VerifierKey.parse(dossier["verifier_key"])
        )
        terms = issuing.Terms(dossier["issuer"], Clock().now(), expiry, declared)
        signed = issuing.issue(evidence, terms, secret)
        # First, so that no passport is ever on the ledger that its issuer does not hold.
        write_new(out, indented(signed))
        for failed in (record for record in evidence.records if record.get("error")):
            say(f"Its run on {failed['task']} failed, and the passport's sources say so.")
        if dossier["left_out"]:
            say(f"It leaves out the model's results on {', '.join(dossier['left_out'])}.")
        try:
            answer = client.post("/v1/passports", signed) | {"path": str(out)}
        except RefusalError:
            say(f"{out} is signed, but may not be recorded: `medledger import {out}` tries again.")
            raise
        done = "Wrote {passport_id} to {path}. It is {status} ({reason})".format(**answer)
        done += f", and expires at {views.time(answer['expiry_utc'])}"
        views.emit_recorded(answer, as_json, done)


def verify(
    file: Annotated[Path, Argument(help="The passport.")],
    issuer_key: Annotated[
        list[str] | None,
        Option(metavar="B64", help="A key that you trust, or its .pub file. May be repeated."),
    ] = None,
    at: Annotated[str | None, Option(help="Judge it as of this time.")] = None,
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Also ask this ledger for its status.")
    ] = None,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Check a passport offline. Exits 0 (verified), 1 (failed) or 2 (could not establish).

    It is verified if one of your keys signed it, it has no finding and it has not expired; with
    --data or --url, it must be active too. MEDLEDGER_DATA is not read. Nothing is established
    without a key, if the file is no passport of a known version, or if the ledger cannot be asked
    or does not hold it.
    """
    from medledger.audit.passports import PassportReport

    report = PassportReport()
    try:
        keys = [parse_public_key(key_text(key), "--issuer-key") for key in issuer_key or ()]
        report.check(
            read_document(file), keys, require_instant(at, "--at") if at else Clock().now()
        )
        if (data or url) and "sha256" in report.facts:
            with connect(data or HERE, url) as client:
                # As an instant: to a ledger, a date alone means that day's end.
                path, as_of = f"/v1/passports/{report.facts['sha256']}", moment(at, "--at")
                report.add_state(client.get(path, as_of=as_of))
    except (RefusalError, OSError) as error:  # exit 1 would blame the passport
        report.doubt(cause_of(error))
    emit(report.document(), as_json, lambda _: _show(report))
    raise Exit(report.verdict)


def _show(report: "PassportReport") -> None:
    found = report.document()
    about = (
        ": {passport_id}, in the name of {issuer}, until {expiry_utc}" if "sha256" in found else ""
    )
    show(found["verdict"].upper() + about.format(**found))
    for problem in found["problems"]:
        show(f"  {problem['detail']}")
    if "status" in found:
        show(f"  It is {found['status']} {views.as_of(found)}. {views.evidence(found)}")
    elif found["verdict"] == "verified":
        show("  Offline, nothing shows whether it was withdrawn since: add --url or --data.")
