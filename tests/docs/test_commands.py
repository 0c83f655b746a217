"""Every block of commands in the manual, run as it is printed but for addresses and numbers."""

import os
import re
import shutil
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path

import pytest

from medledger.ledger.clock import Clock
from medledger.service.authorities import choose
from tests.support.ledgers import Ledger, a_record
from tests.support.needs import ROOT, need_program
from tests.support.postgres import Cluster, as_role, free_port, make_roles
from tests.support.server import MEDLEDGER, Server, wait_until

PATH = f"{Path(MEDLEDGER).parent}{os.pathsep}{os.environ['PATH']}"
LEDGER_URL = "https://ledger.example.org"


def blocks(page):
    """Unpack them all, so that a new one fails until it is run."""
    return re.findall(r"```(?:sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def shell(script, folder, **variables):
    environment = os.environ | {"PATH": PATH} | variables
    ran = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True)
    assert ran.returncode == 0, ran
    return ran.stdout.decode()


@contextmanager
def running(command, folder):
    """One that does not end by itself. Yields a file with what it prints."""
    arguments, out = ["bash", "-c", f"exec {command}"], folder / "running.out"
    environment = os.environ | {"PATH": PATH, "PYTHONUNBUFFERED": "1"}
    with (
        out.open("wb") as file,
        subprocess.Popen(arguments, cwd=folder, env=environment, stdout=file, stderr=file) as one,
    ):
        try:
            yield out
        finally:
            one.terminate()


@pytest.fixture
def here(tmp_path):
    """A ledger in the default folder."""
    with closing(Ledger.create(tmp_path / "medledger-data", Clock())) as ledger:
        shutil.copy(ledger.folder.verifier_key, tmp_path / "log.vkey")
        shutil.copy(ledger.folder.builtin_root, tmp_path / "root.pem")
        yield ledger


def test_no_other_page_has_commands():
    run = "auditing console evaluating hosts operations"
    assert sorted(page.stem for page in ROOT.glob("docs/*.md") if blocks(page)) == run.split()


def test_the_readmes_make_lines_run(tmp_path, monkeypatch):
    """But for the install, which is done, and the demo, which has tests of its own."""
    need_program("make")
    need_program("curl")
    for name in "MAKEFLAGS", "MAKELEVEL", "ARGS":
        monkeypatch.delenv(name, raising=False)
    make = f"make -s -C {ROOT} -o install BIN={Path(MEDLEDGER).parent}"
    lines = blocks("README.md")[0].replace("make", make).splitlines()
    demo, run, test = (line.partition("#")[0] for line in lines)
    assert shell(f"{demo} --dry-run", tmp_path) == f"{MEDLEDGER} demo\n"
    monkeypatch.setenv("MEDLEDGER_DATA", str(tmp_path / "data"))
    with running(f"{run} ARGS='--port {(port := free_port())}'", tmp_path) as out:
        wait_until(lambda: "Serving" in out.read_text())
        fetch = f"curl -sf --retry 30 --retry-connrefused --retry-delay 1 127.0.0.1:{port}/docs"
        assert "openapi.json" in shell(fetch, tmp_path)
    one = (
        "-n 0 -p no:cacheprovider tests/docs/test_pages.py::test_the_format_page_names_every_event"
    )
    assert "1 passed" in shell(f"{test} ARGS='{one}'", tmp_path)


def test_the_readmes_commands_run_and_then_the_boards_and_the_hosts(tmp_path):
    need_program("curl")
    _make, tour, append, gate = blocks("README.md")
    (_erasing, asking), (own_gate, policies) = blocks("docs/console.md"), blocks("docs/hosts.md")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shown = shell(tour, tmp_path)
    assert "Recorded 5 decisions, 2 evaluations, 1 passport, 1 policy, 2 tasks" in shown
    assert "VERIFIED" in shown
    shown = shell(asking, tmp_path)
    assert "UNOFFICIAL" in shown
    assert "By subgroup" in shown
    assert (tmp_path / "expiries.ics").read_text().startswith("BEGIN:VCALENDAR")
    assert shell(policies, tmp_path).count(": valid\n") == 3
    with Server(tmp_path / "my-ledger") as server:
        append, gate, own_gate = (
            one.replace("http://127.0.0.1:8000", server.url) for one in (append, gate, own_gate)
        )
        (tmp_path / "readme.py").write_text(gate)
        (tmp_path / "host.py").write_text(own_gate)
        shown = shell(f"{append}python readme.py\npython host.py", tmp_path)
    assert re.search(r'"receipt".*allow log_only\ndefer_to_human log_only\n$', shown, re.DOTALL)
    counting = "medledger decisions --host radiology --by signed,replay --data my-ledger"
    assert re.search(r"True +confirmed +2", shell(counting, tmp_path))


def test_the_evaluators_commands_run_from_a_model_to_an_audit(tmp_path):
    issuing, script, auditing, vendors, sealing = blocks("docs/evaluating.md")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "infer.py").write_text(script)
    shown = shell(issuing, tmp_path)
    assert re.search(r"logistic on breast-cancer: index \d\d", shown)
    assert "1 confirmed" in shown
    shown = shell(auditing, tmp_path)
    assert shown.startswith("allow\n")
    assert "VERIFIED" in shown
    counted = shell("medledger decisions --by replay --data lab", tmp_path)
    assert re.search(r"confirmed +1", counted)
    assert "115 test cases" in shell(vendors, tmp_path)
    assert "score_micro 100000000" in shell(sealing, tmp_path)


def test_the_auditors_commands_run(here, tmp_path, monkeypatch):
    need_program("openssl")
    offline, live, disclosing, second, one_anchor = blocks("docs/auditing.md")
    here.register()
    here.evaluate(a_record("sim-vit", when=Clock().now()))
    monkeypatch.setenv("MEDLEDGER_TOKEN", token := here.token("auditor"))
    with Server(here.folder.path) as server:
        offline, live = (one.replace(LEDGER_URL, server.url) for one in (offline, live))
        assert "VERIFIED" in shell(offline.replace("…", token), tmp_path)
        *once, monitor = live.replace("…", token).splitlines()
        assert "VERIFIED" in shell("\n".join(once), tmp_path)
        with running(monitor, tmp_path) as out:
            wait_until(lambda: "VERIFIED" in out.read_text().upper())
    assert "VERIFIED" in shell(disclosing.replace("2027-01-01", "2020-01-01"), tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    assert "verified" in shell(second, tmp_path).lower()
    shutil.unpack_archive(tmp_path / "bundle.zip", tmp_path)
    first = min((tmp_path / "anchors").glob("*.tsr")).stem
    assert "Verification: OK" in shell(one_anchor.replace("/3.", f"/{first}."), tmp_path)


def test_an_anchor_is_carried_out_and_back(tmp_path, tsa):
    need_program("curl")
    carrying, _witness, _saving, _on_postgresql = blocks("docs/operations.md")
    plan = {"authorities": choose(["offline"], [tsa.root])}
    with closing(Ledger.create(tmp_path / "medledger-data", Clock(), **plan)) as ledger:
        shell(carrying, tmp_path, TSA_URL=tsa.url)
        assert len(ledger.events("anchor.recorded")) == 1


def test_a_witness_is_run_and_added(here, tmp_path):
    witness, adding = (
        line.partition("#")[0] for line in blocks("docs/operations.md")[1].splitlines()
    )
    with closing(Ledger.create(tmp_path / "east")) as east:
        witness += f"--log {east.folder.verifier_key}"  # as a site that witnesses several
    with running(f"{witness} --port {(port := free_port())}", tmp_path) as out:
        wait_until(lambda: "Witnessing" in out.read_text())
        (key,) = tmp_path.glob("*/witness.vkey")
        shutil.copy(key, tmp_path / adding.split()[-1])
        shell(re.sub(r"https://\S+", f"http://127.0.0.1:{port}", adding), tmp_path)
        shell("medledger export bundle", tmp_path)
    checked = shell(
        f"medledger verify bundle --key log.vkey --tsa-root root.pem --witness {key}", tmp_path
    )
    assert "VERIFIED" in checked


def test_two_members_erase(here, tmp_path):
    request, approval = blocks("docs/console.md")[0].splitlines()
    here.decide(160)
    shell(request, tmp_path, MEDLEDGER_TOKEN=here.token("board", "chair"))
    (asked,) = here.events("erasure.requested")
    approval = approval.replace("9001", str(asked.seq))
    shell(approval, tmp_path, MEDLEDGER_TOKEN=here.token("board", "counsel"))
    assert len(here.events("payload.erased")) == 17


def test_the_runbooks_commands_run(here, tmp_path):
    saving, on_postgresql = blocks("docs/operations.md")[2:]
    here.decide(3)
    shell(re.sub(r"\[.*\]", "", saving), tmp_path)
    with closing(Ledger.open(tmp_path / "restored")) as restored:
        assert restored.checkpoint == here.checkpoint
    new, move = on_postgresql.splitlines()
    (tmp_path / "new").mkdir()
    for command, folder in (new, tmp_path / "new"), (move, tmp_path):
        with Cluster() as cluster:
            make_roles(cluster.url())
            url = r"postgresql://(\w+)@db1,db2/medledger"
            script = command.replace("…", as_role("medledger_owner", cluster.port))
            shell(re.sub(url, lambda found: as_role(found[1], cluster.port), script), folder)
            with closing(Ledger.open(folder / "medledger-data")) as ledger:
                assert not ledger.service.database.is_sqlite
                assert ledger.decide()["new"]
