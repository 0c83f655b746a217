"""`medledger backtest`."""

from pathlib import Path
from typing import Annotated

import orjson
from typer import Argument, Option

from medledger.api.cli.client import connect, given
from medledger.api.cli.options import HERE, Data, Json, Url, moment
from medledger.api.cli.output import emit, progress_bar, say, show, table
from medledger.api.labels import BACKTEST_FIGURES
from medledger.ledger.disk import read_document
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import UnavailableError

_FIGURES = {name: label for name, label in BACKTEST_FIGURES.items() if name != "replayed"}


def backtest(
    draft: Annotated[Path, Argument(help="A policy. It need not be published.")],
    since: Annotated[str | None, Option(help="By the decision's own time; included.")] = None,
    until: Annotated[str | None, Option(help="Not included.")] = None,
    host: Annotated[str | None, Option(help="Only this host's decisions.")] = None,
    passport: Annotated[str | None, Option(help="Only those on this id or SHA-256.")] = None,
    policy: Annotated[str | None, Option(help="Only those under this name or SHA-256.")] = None,
    data: Data = HERE,
    url: Url = None,
    as_json: Json = False,
) -> None:
    """See which past decisions a draft policy would change.

    It compares each action, whatever the mode, and takes the passport, signature_valid and time as
    they were recorded. A decision cannot be replayed if it or its envelope was erased, it came
    without its own envelope, its passport is not on the ledger, or the draft turns on a
    signature_valid that it did not state.
    """
    named = {"host": host, "passport": passport, "policy": policy}
    named |= {"since": moment(since, "--since"), "until": moment(until, "--until")}
    body = {"policy": read_document(draft), "scope": given(named)}
    step: Document = {}
    with connect(data, url) as client:
        asked = client.post("/v1/backtests", body)
        for warning in asked["warnings"]:
            say(f"Warning: {warning['detail']}")
        with progress_bar() as progress:
            for step in map(orjson.loads, client.lines(f"/v1/backtests/{asked['seq']}/progress")):
                if "done" in step:
                    progress("Replaying", step["done"], step["total"])
    if "result" not in step:
        raise UnavailableError(f"it was cut off: try `medledger ask backtests/{asked['seq']}`")
    if not step["result"]["decisions"]:
        say("No decision is in this scope: check its names and dates.")
    emit(step["result"], as_json, _show)


def _show(result: Document) -> None:
    show(
        "Under {policy}, version {policy_version}, {changed:,} of {replayed:,} replayed decisions"
        " would change. {not_replayable:,} could not be replayed.".format_map(result)
    )
    show()
    headings = ["Was", "Would be", "By the draft's rule", "Decisions"]
    table("Changes", headings, (list(move.values()) for move in result["moves"]))
    for name in "host", "subgroup":
        show()
        rows = ([group[name], *map(group.get, _FIGURES)] for group in result[f"{name}s"])
        table(f"By {name}", [name.capitalize(), *_FIGURES.values()], rows)
    show()
    for obstacle in result["obstacles"]:
        show("Not replayed, as {why}: {count:,}".format_map(obstacle))
    show(f"To list each change: medledger ask backtests/{result['seq']}/decisions --format csv")
