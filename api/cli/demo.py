"""`medledger demo`: the whole job, on a simulated history."""

import shlex
import shutil
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

from typer import Exit, Option

from medledger.api.cli import qualification_views, result_views, surgeval, views
from medledger.api.cli.client import connect
from medledger.api.cli.exporting import write_export
from medledger.api.cli.options import Json
from medledger.api.cli.output import emit, progress_bar, show
from medledger.ledger.clock import Clock
from medledger.ledger.proofs.note import VerifierKey
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError
from medledger.service.folder import Folder


def demo(
    data: Annotated[
        Path | None,
        Option(
            envvar="MEDLEDGER_DATA",
            metavar="DIR",
            help="A new folder; by default ./medledger-demo.",
        ),
    ] = None,
    decisions: Annotated[int, Option(min=0, help="How many the hosts make in all.")] = 20_000,
    as_json: Json = False,
) -> None:
    """Build a simulated history, audit it, and catch a forgery."""
    from medledger.api.http.inprocess import InProcess
    from medledger.service.demo import history

    folder = Folder(data or _unused_folder())
    if not folder.is_empty():
        raise ConflictError(f"{folder.path} is not empty, and the demo needs a folder of its own")
    with progress_bar() as progress:
        history.build(folder, decisions, progress, InProcess)
    bundle = folder.path / "bundle"
    with connect(folder.path, None) as client:
        result: Document = {
            "simulated": True,
            "days": history.DAYS,
            "data": str(folder.path),
            "leaderboards": client.get("/v1/leaderboards"),
            "surgeval": client.get("/v1/surgeval/leaderboards"),
            "qualifications": client.get("/v1/qualifications"),
            "passports": client.get("/v1/passports"),
            "decisions": client.get("/v1/decisions/counts", by="host,action,replay"),
            "export": write_export(client, bundle, attachments=True),
        }
    result |= _audit(folder, bundle)
    emit(result, as_json, _show)
    if (result["audit"]["verdict"], result["forged_audit"]["verdict"]) != ("verified", "failed"):
        raise Exit(1)


def _unused_folder() -> Path:
    names = (Path("medledger-demo" + (f"-{n}" if n > 1 else "")) for n in count(1))
    return next(name for name in names if not name.exists())


def _audit(folder: Folder, bundle: Path) -> Document:
    from medledger.anchors.token import read_roots
    from medledger.audit.trust import Trust
    from medledger.audit.verify import verify
    from medledger.service.demo.forgery import raise_a_score

    key = VerifierKey.parse(folder.verifier_key.read_text())
    trust = Trust(key, read_roots(folder.builtin_root), Clock().now())
    with progress_bar() as progress, TemporaryDirectory() as scratch:
        honest = verify(bundle, trust, progress).document()
        copy = Path(shutil.copytree(bundle, Path(scratch, "copy")))
        seq, before, after = raise_a_score(copy, honest["size"])
        return {
            "audit": honest,
            "forgery": {"seq": seq, "before": before, "after": after},
            "forged_audit": verify(copy, trust, progress).document(),
        }


def _show(result: Document) -> None:
    show(f"A ledger after {result['days']} days. Its MedEval-1 results are real, on public data.")
    show(
        "Their dates, whatever is named sim-, and all passports, hosts and decisions are simulated."
    )
    for name, view in (
        ("leaderboards", result_views.leaderboards),
        ("surgeval", surgeval.show_boards),
        ("qualifications", qualification_views.listing),
        ("passports", views.passports),
        ("decisions", views.counts),
    ):
        show()
        view(result[name])
    show()
    show(f"Exported to {result['export']['path']}, and verified with no database or network:")
    views.audit(result["audit"])
    show()
    forgery = "In a copy, one byte of entry {seq} is forged: a score of {before} becomes {after}."
    show(forgery.format(**result["forgery"]))
    views.audit(result["forged_audit"])
    show()
    show("To look round it in a browser, make a token to sign in with, and serve it:")
    program = "medledger" if shutil.which("medledger") == sys.argv[0] else sys.argv[0]
    for command in ["token", "create", "me", "--role", "board"], ["serve"]:
        show(f"  {shlex.join([program, *command, '--data', result['data']])}")
