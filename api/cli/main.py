"""The `medledger` command. Each command imports what it needs when it runs, so help is quick."""

import atexit
import gc
import sys
from collections.abc import Callable
from typing import Annotated

from typer import Exit, Option, Typer

from medledger.api.cli import (
    access,
    asking,
    auditing,
    backtesting,
    custody,
    demo,
    erasure,
    exporting,
    governance,
    hosts,
    importing,
    issuers,
    jobs,
    passports,
    qualifications,
    queries,
    results,
    runtime,
    scoring,
    serving,
    setup,
    surgeval,
    timestamps,
    upkeep,
    webhooks,
)
from medledger.api.cli.output import cause_of, say, show, show_json
from medledger.ledger.proofs import ProofError
from medledger.schemas.refusals import MalformedError, RefusalError

app = Typer(
    help="An audit ledger for medical-AI evidence that anyone can verify offline.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

_COMMANDS: list[Callable[..., None]] = [
    *(demo.demo, setup.init, serving.serve, queries.status, importing.import_files),
    *(scoring.score, scoring.evaluate),
    *(results.leaderboard, results.report_card, queries.decisions, passports.exposure),
    *(asking.ask, backtesting.backtest, queries.acknowledge),
    *(queries.findings, queries.log, queries.entry, queries.schema),
    *(jobs.anchor, jobs.expire, jobs.rebuild, custody.scrub, custody.recover),
    *(upkeep.doctor, upkeep.backup, upkeep.restore, upkeep.migrate_store, setup.migrate),
    *(exporting.export, auditing.verify, auditing.monitor, custody.witness),
]
for command in _COMMANDS:
    app.command(command.__name__.removesuffix("_files").replace("_", "-"))(command)
for name, group in {
    "token": access.token,
    "spec": governance.spec,
    "interest": governance.interest,
    "task": governance.task,
    "evaluation": results.evaluation,
    "heldout": results.heldout,
    "surgeval": surgeval.surgeval,
    "qualification": qualifications.qualification,
    "issuer": issuers.issuer,
    "passport": passports.passport,
    "policy": hosts.policy,
    "host": hosts.host,
    "runtime": runtime.runtime,
    "authority": setup.authority,
    "key": custody.key,
    "erase": erasure.erase,
    "hold": erasure.hold,
    "webhook": webhooks.webhook,
    "clock": jobs.clock,
    "timestamp": timestamps.timestamp,
}.items():
    app.add_typer(group, name=name)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        show(f"medledger {version('medledger')}")
        raise Exit


@app.callback()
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
    try:
        app(arguments, prog_name="medledger")
    except (RefusalError, OSError, ProofError) as error:
        refusal = error if isinstance(error, RefusalError) else MalformedError(cause_of(error))
        say(f"medledger: {refusal}")
        if "--json" in arguments:
            show_json(refusal.problem())
        sys.exit(1)


def _shared_options_last(arguments: list[str]) -> list[str]:
    """People also write `medledger --data DIR import …`."""
    at = 0
    while at < len(arguments) and arguments[at].partition("=")[0] in ("--data", "--url", "--json"):
        at += 2 if arguments[at] in ("--data", "--url") else 1
    return arguments[at:] + arguments[:at]
