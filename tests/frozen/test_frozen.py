"""What a release stored must open, whole, in every later one. Never rewrite these files to pass."""

import gzip
import json
import subprocess
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from medledger.ledger.clock import SimulatedClock
from medledger.ledger.proofs.note import VerifierKey
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import rebuild
from medledger.service.scrub import scrub
from medledger.standards.instants import parse_instant
from tests.support.ledgers import Ledger
from tests.support.postgres import program


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def frozen(request):
    return request.param, json.loads((request.param / "kept.json").read_text())


def unpack(archive, to):
    with tarfile.open(archive) as opened:
        opened.extractall(to, filter="data")


def holds(answer, kept):
    """A later release may add members to an answer, and may change none."""
    if isinstance(kept, dict):
        return all(name in answer and holds(answer[name], kept[name]) for name in kept)
    if isinstance(kept, list):
        return len(answer) == len(kept) and all(map(holds, answer, kept))
    return answer == kept


def test_the_bundle_and_the_receipt_verify(frozen, cli):
    folder, kept = frozen
    trust = ["--key", kept["key"], "--tsa-root", folder / "root.pem", "--json"]
    report = cli("verify", folder / "bundle.zip", *trust, status=2).json
    (recovery,) = report["problems"]
    cli("verify", folder / "bundle.zip", *trust, "--accept", recovery["accept_as"])
    assert (
        check_receipt(kept["receipt"], VerifierKey.parse(kept["key"]))[0].type
        == "decision.recorded"
    )


@pytest.mark.parametrize("stored_as", ["sqlite", "postgresql", "backup"])
def test_the_ledger_opens_whole_and_goes_on(frozen, cli, request, monkeypatch, stored_as):
    folder, kept = frozen
    if stored_as == "backup":
        unpack(folder / "backup.tar.xz", "saved")
        cli("restore", "saved", "--data", "data")
    else:
        unpack(folder / "sqlite.tar.xz", "data")
    if stored_as == "postgresql":
        monkeypatch.setenv(
            "MEDLEDGER_DATABASE", url := request.getfixturevalue("cluster").new_database()
        )
        dump = gzip.decompress((folder / "postgresql.sql.gz").read_bytes())
        load = [program("psql"), "-qv", "ON_ERROR_STOP=1", url]
        subprocess.run(load, input=dump, check=True, capture_output=True)
    clock = SimulatedClock(parse_instant(kept["at"]))
    with closing(Ledger.open(Path("data").absolute(), clock)) as ledger:
        http = ledger.http(kept["token"])
        assert [p for p, due in kept["answers"].items() if not holds(http.get(p).json(), due)] == []
        assert scrub(ledger.service)["damage"] == []
        assert rebuild.check(ledger.service.database)["equal"]
        then, now = (
            zipfile.ZipFile(p)
            for p in (folder / "bundle.zip", ledger.export("now.zip", attachments=True))
        )
        assert [name for name in then.namelist() if then.read(name) != now.read(name)] == []
        again, new = (
            http.post("/v1/decisions", json=kept["body"], headers={"Idempotency-Key": key})
            for key in ("frozen", "new")
        )
        assert (again.json()["receipt"]["entry"], new.status_code) == (
            kept["receipt"]["entry"],
            201,
        )
