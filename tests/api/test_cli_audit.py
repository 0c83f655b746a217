"""Disclosures, the report, erasure and recovery, as people run them; and the GitHub Action."""

import json
import os
import subprocess
import sys
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest
import yaml

from medledger.ledger.clock import Clock, SimulatedClock
from medledger.ledger.proofs.note import Checkpoint, Signer
from medledger.standards.instants import HOUR, format_instant
from tests.support.backups import back_up, restore
from tests.support.ledgers import Ledger, a_record, a_submission
from tests.support.needs import ROOT, need_program

DATA = "medledger-data"
TRUST = ["--key", f"{DATA}/log.vkey", "--tsa-root", f"{DATA}/local-tsa/root.pem"]


@pytest.fixture
def ledger(cli):
    clock = SimulatedClock(Clock().now() - 5 * HOUR)
    with closing(Ledger.create(Path(DATA).absolute(), clock)) as made:
        made.register()
        made.evaluate(a_record("wanted"))
        made.evaluate(a_record("secret"))
        made.wanted, secret = made.issue(model="wanted"), made.issue(model="secret")
        for one in made.wanted, secret:
            named = {"passport_sha256": one["sha256"]}
            made.decide(
                [a_submission() | named], caller=made.caller("host", f"{one['model_id']}-ward")
            )
        made.anchor()
        clock.sleep(HOUR)
        made.noon = format_instant(clock.now())
        made.govern("suspended", made.wanted["sha256"])
        made.anchor()
        yield made


def disclosed(folder):
    paths = sorted(Path(folder).rglob("*.json"), key=lambda path: int(path.stem))
    return [json.loads(json.loads(path.read_text())["entry"])["type"] for path in paths]


def test_a_disclosure_holds_its_scope_dated_and_nothing_else(cli, ledger):
    life = ["passport.issued", "decision.recorded", "passport.suspended"]
    for number, (scope, types) in enumerate(
        [
            (["--since", ledger.noon, "--model", "wanted"], life[2:]),
            (["--passport", ledger.wanted["sha256"][:8]], life),
            (["--model", "wanted"], ["evaluation.recorded", *life]),
            (["--host", "wanted-ward"], ["decision.recorded"]),
        ]
    ):
        cli("export", out := f"out-{number}", *scope)
        assert disclosed(out) == types
        assert not any(b"secret" in p.read_bytes() for p in Path(out).rglob("*") if p.is_file())
        said = cli("verify", out, *TRUST).out
        assert "inclusion only, never completeness or current status" in said
        assert f"{len(types)} of {len(types)} are dated" in said
    cli("export", "period.zip", "--until", ledger.noon)
    assert cli("verify", "period.zip", *TRUST, "--json").json["receipts"] > 10
    assert "nothing of this name" in cli("export", "none", "--model", "absent", status=1).err


def test_a_valid_proof_or_anchor_of_another_entry_fails(cli, ledger):
    cli("export", "out", "--model", "wanted")
    first, *_, last = sorted(Path("out/receipts").iterdir(), key=lambda path: int(path.stem))
    own, other = json.loads(first.read_text()), json.loads(last.read_text())
    for name, step in ("proof", 1), ("payload_line", 1), ("anchor", 2), (None, 1):
        first.write_text(json.dumps(own | {name: other[name]} if name else other))
        (found,) = cli("verify", "out", *TRUST, "--json", status=1).json["problems"]
        assert (found["step"], found["file"]) == (step, f"receipts/{first.name}")
    for name in own:
        for odd in {}, {name: None}, {name: [7]}:
            first.write_text(json.dumps({k: v for k, v in own.items() if k != name} | odd))
            cli("verify", "out", *TRUST, status=2 if (name, odd) == ("anchor", {}) else 1)
    first.write_text(json.dumps(own))
    last.write_text(json.dumps(other | {"payload_line": "-"}))
    assert "no passport.suspended may be" in cli("verify", "out", *TRUST, status=1).out


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *dict(attrs)}

    def handle_data(self, data):
        self.text += data


def test_the_report_is_one_file_that_says_what_was_and_was_not_established(cli, ledger):
    ledger.evaluate(a_record() | {"split_origin": "<script>alert(1)</script>"})
    cli("export", "out")
    cli("verify", "out", *TRUST, "--html", "report.html")
    page = Page(Path("report.html").read_text())
    assert page.tags.isdisjoint({"script", "link", "img", "src", "href"})
    for text in "✓ Verified", "<script>alert(1)", "every timestamp is the operator's own":
        assert text in page.text
    Path("out/tile/0").joinpath("000").write_text("planted")
    cli("verify", "out", *TRUST, "--html", "report.html", status=1)
    assert "tile/0/000" in Page(Path("report.html").read_text()).text
    cli("verify", "out", "--key", "absent", "--html", "report.html", status=2)
    assert "Could not establish" in Path("report.html").read_text()
    assert "not a page" in cli("verify", "absent", "--html", "out/checkpoint", status=2).out
    assert "cannot be written" in cli("verify", "absent", "--html", "no/where.html", status=2).out


def test_two_board_members_erase_from_the_command_line(run, cli, monkeypatch):
    Path("d.json").write_text(json.dumps(a_submission(Clock().now())))
    run("import", "d.json")
    seq = run("log", "--type", "decision.recorded", "--json").json["entries"][0]["seq"]
    chair, counsel = (
        run("token", "create", n, "--role", "board").out for n in ("chair", "counsel")
    )
    monkeypatch.setenv("MEDLEDGER_TOKEN", chair)
    request = run("erase", "request", seq, "--payload", "--reason", "pasted", "--json").json["seq"]
    assert "second board member" in run("erase", "approve", request, status=1).err
    monkeypatch.setenv("MEDLEDGER_TOKEN", counsel)
    run("hold", "place", "inquest", "--reason", "a claim")
    assert "inquest" in run("erase", "approve", request, status=1).err
    run("hold", "release", "inquest", "--reason", "settled")
    run("erase", "approve", request)
    assert "counsel" in run("erase", "list").out
    Path("entry.json").write_text(run("entry", seq).out)
    assert "erased payloads (1)" in cli("verify", "entry.json", *TRUST).out


def test_a_rotation_and_a_recovery_from_the_command_line(cli, ledger):
    pinned, backup = ["--key", str(ledger.service.key), *TRUST[2:]], back_up(ledger)
    cli("key", "rotate")
    cli("export", "before")
    restore(ledger, backup)
    assert "medledger recover" in cli("token", "create", "x", "--role", "host", status=1).err
    origin = cli("recover", "--reason", "the disk failed", "--json").json["origin"]
    cli("token", "confirm", "wanted-ward")
    cli("scrub")
    cli("export", "after")
    said = cli("verify", "after", *pinned, "--since", "before/checkpoint", status=2).out
    assert f"--accept recovery:{origin}" in said
    cli("verify", "after", *pinned, "--accept", f"recovery:{origin}")


def test_a_hosts_head_is_met_in_the_log(cli, ledger):
    gate = ledger.gate()
    gate.decide({"model_id": "m", "confidence": 1})
    before = ledger.export()
    gate.flush()
    Path("head.json").write_text(cli("runtime", "head", "--log-dir", "host").out, "utf-8-sig")
    cli("verify", ledger.export(), *TRUST, "--host-head", "head.json")
    assert "lacks line" in cli("verify", before, *TRUST, "--host-head", "head.json", status=1).out


def test_the_action_fails_on_a_missing_altered_unsigned_or_differently_signed_bundle(cli, ledger):
    need_program("openssl")
    folder = ROOT / ".github/actions/verify-bundle"
    (step,) = yaml.safe_load((folder / "action.yml").read_text())["runs"]["steps"]

    def status(bundle):
        inputs = {"bundle": bundle, "key": TRUST[1], "tsa-root": TRUST[3], "at": ""}
        given = {
            name: inputs[text.split()[1].removeprefix("inputs.")]
            for name, text in step["env"].items()
        }
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = given | {"GITHUB_ACTION_PATH": str(folder), "PATH": path}
        return subprocess.run(["bash", "-ec", step["run"]], env=environment).returncode

    cli("export", "out")
    note = Path("out/checkpoint").read_text()
    head = Checkpoint.unverified(note)
    assert (status("out"), status("absent")) == (0, 2)
    for forged in note.partition("—")[0], head.signed_by(Signer(head.origin, bytes(32))):
        Path("out/checkpoint").write_text(forged)
        assert status("out") == 1
    Path("out/checkpoint").write_text(note)
    (lines,) = Path("out/payloads").glob("*/*")
    lines.write_bytes(lines.read_bytes().replace(b"wanted", b"Wanted"))
    assert status("out") == 1
