"""The `medledger` command. It loads only the command that is named, and each command imports the
rest of what it needs when it runs. So a short one is quick, and so is help.
"""

import atexit
import gc
import sys
from collections.abc import Iterable
from pkgutil import resolve_name
from typing import Annotated

from typer import Exit, Option, Typer

from medledger.api.cli.output import show, show_refusal
from medledger.ledger.proofs import ProofError
from medledger.schemas.refusals import RefusalError

# Each is a function or a group in this package. Help lists them in this order.
COMMANDS = {
    "demo": "demo:demo",
    "init": "setup:init",
    "serve": "serving:serve",
    "status": "queries:status",
    "import": "importing:import_files",
    "score": "scoring:score",
    "evaluate": "scoring:evaluate",
    "leaderboard": "results:leaderboard",
    "report-card": "results:report_card",
    "decisions": "queries:decisions",
    "exposure": "passports:exposure",
    "ask": "asking:ask",
    "backtest": "backtesting:backtest",
    "acknowledge": "queries:acknowledge",
    "findings": "queries:findings",
    "log": "queries:log",
    "entry": "queries:entry",
    "schema": "queries:schema",
    "anchor": "jobs:anchor",
    "expire": "jobs:expire",
    "rebuild": "jobs:rebuild",
    "scrub": "custody:scrub",
    "recover": "custody:recover",
    "doctor": "upkeep:doctor",
    "backup": "upkeep:backup",
    "restore": "upkeep:restore",
    "migrate-store": "upkeep:migrate_store",
    "migrate": "setup:migrate",
    "export": "exporting:export",
    "verify": "auditing:verify",
    "monitor": "auditing:monitor",
    "witness": "custody:witness",
    "token": "access:token",
    "spec": "governance:spec",
    "interest": "governance:interest",
    "task": "governance:task",
    "evaluation": "results:evaluation",
    "heldout": "heldout:heldout",
    "surgeval": "surgeval:surgeval",
    "qualification": "qualifications:qualification",
    "issuer": "issuers:issuer",
    "passport": "passports:passport",
    "policy": "hosts:policy",
    "host": "hosts:host",
    "runtime": "runtime:runtime",
    "authority": "setup:authority",
    "key": "custody:key",
    "erase": "erasure:erase",
    "hold": "erasure:hold",
    "webhook": "webhooks:webhook",
    "clock": "jobs:clock",
    "timestamp": "timestamps:timestamp",
}


def application(names: Iterable[str] = COMMANDS) -> Typer:
    app = Typer(
        help="An audit ledger for medical-AI evidence that anyone can verify offline.",
        callback=_before_any_command,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
    )
    for name in names:
        if isinstance(found := resolve_name(f"{__package__}.{COMMANDS[name]}"), Typer):
            app.add_typer(found, name=name)
        else:
            app.command(name)(found)
    return app


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"medledger {version('medledger')}")
        raise Exit


def _before_any_command(
    _: Annotated[
        bool, Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if arguments is None:
        arguments = sys.argv[1:]
        # Or the collector takes a quarter of a short command: at each import, and again at the end.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    arguments = _shared_options_last(arguments)
    app = application(COMMANDS.keys() & arguments[:1] or COMMANDS)
    try:
        app(arguments, prog_name="medledger")
    except (RefusalError, OSError, ProofError) as error:
        show_refusal(error, "--json" in arguments)
        sys.exit(1)


def _shared_options_last(arguments: list[str]) -> list[str]:
    """People also write `medledger --data DIR import …`."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in ("--data", "--url", "--json"):
        at += 2 if arguments[at] in ("--data", "--url") else 1
    return arguments[at:] + arguments[:at]
