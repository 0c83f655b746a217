"""The host's tools."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from medledger.api.cli.options import Json, Port
from medledger.api.cli.output import emit, say, show, show_json
from medledger.api.cli.serving import require_free
from medledger.ledger.clock import Clock
from medledger.ledger.disk import read_document
from medledger.runtime import Gate, Ledger, validate_policy
from medledger.runtime import evaluate as decide
from medledger.runtime.link import last_seen
from medledger.runtime.shipper import Shipper, shipped_heads
from medledger.runtime.verify import chains_in, read_chain
from medledger.schemas.canonical import Document
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.instants import format_instant, parse_span

runtime = Typer(help="The Trust Runtime: a host's tools.", no_args_is_help=True)

Policy = Annotated[Path, Option(metavar="FILE", help="There is no default policy.")]
LogDir = Annotated[Path, Option("--log-dir", "--log", metavar="DIR", help="The gate's log folder.")]
_URL = Option("--url", help="The ledger, with a host's token in MEDLEDGER_TOKEN.")
_KEY = Option("--key", metavar="VKEY", help="The ledger's verifier key, or a file that holds it.")
KeyFile = Annotated[Path | None, Option(metavar="FILE", help="The host's key: LOG_DIR/host.key.")]
IssuerKeys = Annotated[
    list[str] | None,
    Option("--issuer-key", metavar="B64", help="A key that signs passports, or its .pub file."),
]


@runtime.command()
def evaluate(
    policy: Policy,
    passport: Annotated[
        Path | None, Option(metavar="FILE", help="The model's Evidence Passport.")
    ] = None,
    envelope: Annotated[Path | None, Option(metavar="FILE", help="None, for procurement.")] = None,
    now: Annotated[str | None, Option(help="An ISO 8601 time; the present by default.")] = None,
    signature_valid: Annotated[
        bool | None, Option("--signature-valid/--signature-invalid", help="Null if neither.")
    ] = None,
    as_json: Json = True,
) -> None:
    """Print the Decision for one inference or one purchase. Nothing is logged."""
    rules, evidence, fields = (
        read_document(p) if p else None for p in (policy, passport, envelope)
    )
    for warning in validate_policy(rules):
        say(f"Warning: {warning['detail']}")
    if envelope:
        INFERENCE_ENVELOPE.check(fields, "envelope")
    if passport and not isinstance(evidence, dict):
        raise InvalidError("a passport is a JSON object", field=str(passport))
    now = now or format_instant(Clock().now())
    assert rules is not None
    show_json(decide(evidence, fields, rules, now=now, signature_valid=signature_valid))


@runtime.command()
def validate(
    files: Annotated[
        list[Path] | None, Argument(metavar="POLICY...", help="Files, or folders of .json files.")
    ] = None,
    policy: Annotated[list[Path] | None, Option(metavar="FILE", hidden=True)] = None,
    as_json: Json = False,
) -> None:
    """Check policies, and warn of what is valid but suspect. Exits 1 if any is not valid.

    The warnings are `duplicate_rule_id`; `unreachable_rule`, if an earlier rule always matches
    first, as far as their forms show within 250,000 comparisons; `date_without_as`, if a date is
    compared as text; `fails_open`, if a threshold lets a missing value through and no rule tests it
    with `exists`; and `null_signature_passes`, if a test of runtime.signature_valid answers for
    null as for true.
    """
    results = [
        _validate(file)
        for path in [*(files or ()), *(policy or ())]
        for file in sorted(path.glob("*.json")) or [path]
    ]
    if not results:
        raise InvalidError("name a policy's file")
    emit({"policies": results}, as_json, lambda _: list(map(_show_validated, results)))
    if not all(result["valid"] for result in results):
        raise Exit(1)


@runtime.command("verify-log")
def verify_log(
    log: Annotated[Path, Option(metavar="PATH", help="A log's file, or a gate's log folder.")],
    as_json: Json = False,
) -> None:
    """Recompute a decision log's hash chain. Exits 1, naming the line, if it is broken."""
    counts = [sum(1 for _ in read_chain(files)) for files in chains_in(log)]
    found = {"verdict": "verified", "chains": len(counts), "lines": sum(counts)}
    emit(
        found, as_json, lambda _: show("Intact: {lines:,} lines, {chains} chains.".format(**found))
    )


@runtime.command()
def ship(
    log_dir: LogDir,
    url: Annotated[str, _URL],
    key: Annotated[str, _KEY],
    key_file: KeyFile = None,
    keep: Annotated[str, Option(help="How long shipped lines stay on disk.")] = "30d",
    as_json: Json = False,
) -> None:
    """Ship what stopped gates left in a log folder."""
    shipper = Shipper(
        log_dir, Ledger(url, key=key), key_file or log_dir / "host.key", parse_span(keep)
    )
    shipper.ship_abandoned(Clock().now())
    count = shipper.lines_shipped
    emit({"lines": count}, as_json, lambda _: show(f"Shipped {count:,} lines."))


@runtime.command()
def head(log_dir: LogDir, as_json: Json = True) -> None:
    """Print how far a log is shipped. An auditor gives it to `verify --host-head`."""
    seen: Document = {"checkpoint": None, "rotations": []} | last_seen(log_dir)
    show_json({"chains": shipped_heads(log_dir), **seen})


@runtime.command("rotate-key")
def rotate_key(
    key_file: Annotated[Path, Argument(exists=True, help="Such as LOG_DIR/host.key.")],
    url: Annotated[str, _URL],
    key: Annotated[str, _KEY],
    as_json: Json = False,
) -> None:
    """Replace a host's key with a new one, which the old one signs. Running gates follow.

    Give replicas on other machines the new file. Their lines wait meanwhile.
    """
    answer = Ledger(url, key=key).rotate_key(key_file)
    emit(answer, as_json, lambda _: show(f"The new public key is {answer['public_key_b64']}"))


@runtime.command()
def serve(
    passport: Annotated[Path, Option(metavar="FILE", help="The model's Evidence Passport.")],
    policy: Policy,
    log_dir: LogDir,
    share_envelopes: Annotated[
        bool, Option("--share-envelopes/--no-share-envelopes", help="They may hold patient data.")
    ],
    issuer_key: IssuerKeys = None,
    url: Annotated[str | None, _URL] = None,
    key: Annotated[str | None, _KEY] = None,
    status_max_age: Annotated[
        str | None, Option(help="With --url: how old the passport's status may be, such as 1h.")
    ] = None,
    key_file: KeyFile = None,
    port: Port = 8100,
) -> None:
    """Offer a gate on loopback. POST an envelope to /decide, and get its Decision."""
    import uvicorn

    from medledger.api.http.gate import gate_app

    require_free("127.0.0.1", port)
    if url and not key:
        raise InvalidError("is needed with --url, to check the ledger's receipts", field="--key")
    gate = Gate(
        passport,
        policy,
        log_dir=log_dir,
        share_envelopes=share_envelopes,
        issuer_keys=issuer_key or (),
        ledger=Ledger(url, key=key) if url and key else None,
        status_max_age=status_max_age,
        key_file=key_file,
    )
    say(f"The gate is at http://127.0.0.1:{port}/decide")
    uvicorn.run(gate_app(gate), host="127.0.0.1", port=port, log_level="warning", access_log=False)


def _validate(path: Path) -> Document:
    try:
        return {"file": str(path), "valid": True, "warnings": validate_policy(read_document(path))}
    except (RefusalError, OSError) as error:
        return {"file": str(path), "valid": False, "error": str(error), "warnings": []}


def _show_validated(result: Document) -> None:
    show(f"{result['file']}: " + ("valid" if result["valid"] else f"not valid: {result['error']}"))
    for warning in result["warnings"]:
        show(f"  warning: {warning['detail']}")
