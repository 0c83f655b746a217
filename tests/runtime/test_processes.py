"""Real hosts, and a real server."""

import json
import os
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path
from random import Random

import httpx
import pytest

from medledger.ledger.clock import Clock
from medledger.projections import rebuild
from medledger.runtime import Gate
from medledger.service.demo.samples import POLICY
from tests.support.ledgers import ISSUER, Ledger, a_passport
from tests.support.needs import ROOT
from tests.support.postgres import free_port
from tests.support.server import MEDLEDGER, Server, wait_until

SURE = {"model_id": "m", "confidence": 0.9}


def ready(tmp_path, **plan):
    ledger = Ledger.create(tmp_path / "data", Clock(), **plan)
    passport = a_passport(issued=Clock().now())
    ledger.sha256 = ledger.issue(passport)["sha256"]
    (tmp_path / "passport.json").write_text(json.dumps(passport))
    (tmp_path / "policy.json").write_text(json.dumps(POLICY))
    return closing(ledger)


@pytest.fixture
def live(tmp_path):
    with ready(tmp_path) as ledger:
        yield ledger


def test_hosts_and_server_killed_at_random_lose_and_repeat_no_decision(tmp_path, database):
    rng, running = Random(12), {}
    with ready(tmp_path, database=database) as ledger, Server(ledger.folder.path) as server:
        tokens = {name: ledger.token("host", name) for name in ("north", "south", "east")}

        def start(name):
            script, told = Path(__file__).with_name("busy_host.py"), tmp_path / f"{name}.told"
            given = [
                server.url,
                ledger.folder.verifier_key,
                tmp_path / "passport.json",
                tmp_path / name,
                told,
            ]
            size = told.stat().st_size if told.exists() else 0
            environment = os.environ | {"MEDLEDGER_TOKEN": tokens[name]}
            running[name] = subprocess.Popen([sys.executable, script, *given], env=environment)
            wait_until(lambda: told.exists() and told.stat().st_size > size)

        try:
            for name in tokens:
                start(name)
            for victim in rng.sample([*tokens, "server"] * 3, 12):
                time.sleep(rng.uniform(0, 1.2))
                if victim == "server":
                    server.kill()
                    server.__enter__()
                else:
                    running[victim].kill()
                    running[victim].wait()
                    start(victim)
            for process in running.values():
                process.terminate()
            assert [process.wait(120) for process in running.values()] == [0] * 3
        finally:
            for process in running.values():
                process.kill()
        decisions = [event.payload for event in ledger.events("decision.recorded")]
        recorded = Counter(payload["decision"]["envelope_hash"] for payload in decisions)
        returned = [line for told in tmp_path.glob("*.told") for line in told.read_text().split()]
        assert len(returned) > 1000
        assert {recorded[one] for one in returned} == set(recorded.values()) == {1}
        assert {payload["replay"]["outcome"] for payload in decisions} == {"confirmed"}
        assert not any(event.payload.get("findings") for event in ledger.events())
        ledger.anchor()
        assert ledger.audit()["verdict"] == "verified"
        assert rebuild.check(ledger.service.database)["equal"]


def test_the_http_gate_hears_of_a_revocation_and_ships_as_it_stops(live, tmp_path):
    port, environment = free_port(), os.environ | {"MEDLEDGER_TOKEN": live.token("host")}
    with Server(live.folder.path) as server:
        command = [MEDLEDGER, "runtime", "serve", "--port", str(port), "--log-dir", "log"]
        command += ["--passport", "passport.json", "--policy", "policy.json", "--share-envelopes"]
        command += [
            "--url",
            server.url,
            "--key",
            live.folder.verifier_key,
            "--status-max-age",
            "3s",
        ]
        command += ["--issuer-key", ISSUER["public_key_b64"]]
        answers = []

        def action():
            try:
                answers.append(httpx.post(f"http://127.0.0.1:{port}/decide", json=SURE).json())
            except httpx.ConnectError:
                return None
            return answers[-1]["action"]

        with subprocess.Popen(command, cwd=tmp_path, env=environment) as gate:
            try:
                wait_until(lambda: action() == "allow")
                live.govern("revoked", live.sha256)
                wait_until(lambda: action() == "reject")
                with httpx.Client(base_url=f"http://127.0.0.1:{port}") as client:
                    assert client.post("/decide", content=b"NaN").json()["action"] == "log_only"
                    assert (
                        client.post("/decide", json=SURE, headers={"Origin": "null"}).status_code
                        == 403
                    )
                    assert client.get("/healthz").json()["failures"] == 1
            finally:
                gate.terminate()
    shipped = [event.payload for event in live.events("decision.recorded")]
    assert [payload["decision"] for payload in shipped] == answers
    assert shipped[-1]["signature_valid"] is False
    assert live.events("host.reported")[-1].payload["line"]["clean"]


def test_the_scheduler_finds_a_host_that_was_killed(live):
    gate = live.gate(heartbeat="1s")
    gate.flush()
    with Server(live.folder.path, MEDLEDGER_EXPIRY__INTERVAL="0.2s"):
        (missed,) = wait_until(lambda: live.events("host.missed"))
    assert missed.payload["findings"][0]["code"] == "host_silent"


def test_the_hosts_commands(live, tmp_path, cli, monkeypatch):
    Path("envelope.json").write_text(json.dumps(SURE | {"confidence": 0.1}))
    given = [
        "--passport",
        "passport.json",
        "--policy",
        "policy.json",
        "--envelope",
        "envelope.json",
    ]
    assert cli("runtime", "evaluate", *given).json["rule_id"] == "passport-not-good"
    assert (
        cli("runtime", "evaluate", *given, "--signature-valid").json["rule_id"] == "low-confidence"
    )
    examples = sorted((ROOT / "examples/policies").iterdir())
    assert cli("runtime", "validate", *examples).out.count(": valid\n") == 3
    assert "not valid: schema_version" in cli("runtime", "validate", "passport.json", status=1).out

    with Gate("passport.json", "policy.json", log_dir="log", share_envelopes=True) as gate:
        for _ in range(3):
            gate.decide(SURE)
    assert cli("runtime", "verify-log", "--log", "log", "--json").json["lines"] == 5
    monkeypatch.setenv("MEDLEDGER_TOKEN", live.token("host", "ward"))
    with Server(live.folder.path) as server:
        remote = ["--url", server.url, "--key", live.folder.verifier_key]
        assert [
            cli("runtime", "ship", "--log-dir", "log", *remote, "--json").json["lines"]
            for _ in "12"
        ] == [5, 0]
        new_key = cli("runtime", "rotate-key", "log/host.key", *remote, "--json").json[
            "public_key_b64"
        ]
    local = ["--data", live.folder.path]
    assert new_key in cli("host", "list", *local).out
    assert "simulated-policy (example)" in cli("policy", "list", *local).out
    assert cli("decisions", "--replay", "confirmed", *local, "--json").json["count"] == 3
    cli(
        "host",
        "rekey",
        "ward",
        "--public-key",
        ISSUER["public_key_b64"],
        "--reason",
        "lost",
        *local,
    )
    cli("host", "retire", "ward", "--reason", "closed", *local)
    assert "retired" in cli("host", "list", *local).out
    assert "(none)" in cli("findings", *local).out
    cli("import", examples[-1], *local)
    assert (
        cli("passport", "list", "--policy", examples[-1], *local, "--json").json["passports"] == []
    )


def test_a_decision_log_is_verified_and_imported_as_unsigned(live, cli):
    with Gate("passport.json", "policy.json", log_dir="log", share_envelopes=False) as gate:
        for _ in range(3):
            gate.decide(SURE)
    (segment,) = Path("log").glob("*/*.jsonl")
    lines, local = segment.read_text().splitlines(), ["--data", live.folder.path]
    broken = {
        "line 3: the line was changed": [
            *lines[:2],
            lines[2].replace("reject", "allow"),
            *lines[3:],
        ],
        "line 2: lines were removed": lines[:1] + lines[2:],
        "line 1: lines were removed": lines[1:],
        "line 3: lines were removed or reordered": [*lines[:2], lines[3], lines[2]],
    }
    for cause, edited in broken.items():
        Path("broken.jsonl").write_text("\n".join(edited) + "\n")
        assert cause in cli("runtime", "verify-log", "--log", "broken.jsonl", status=1).err
        assert cause in cli("import", "broken.jsonl", *local, status=1).err
    assert live.events("decision.recorded") == []

    respelled = [json.dumps(json.loads(line), sort_keys=True) for line in lines]
    Path("windows.jsonl").write_bytes("\r\n".join([*respelled, "", ""]).encode("utf-8-sig"))
    cli("runtime", "verify-log", "--log", "windows.jsonl")
    assert cli("import", "windows.jsonl", *local, "--json").json["recorded"] == {"decision": 3}
    assert cli("import", "log", *local, "--json").json["known"] == 3
    (counted,) = cli("decisions", "--by", "signed", *local, "--json").json["groups"]
    assert (counted["signed"], counted["count"]) == (False, 3)


def test_an_imported_log_brings_its_envelopes_and_a_shipped_one_is_refused(lite, cli):
    shipping, alone = lite.gate(), lite.gate(folder="alone", ledger=None, status_max_age=None)
    for gate in shipping, alone:
        gate.decide(SURE)
        gate.close()
    local = ["--data", lite.folder.path]
    lite.clock.sleep(Clock().now() - lite.clock.now())
    lite.anchor()
    assert "its gate ships this log" in cli("import", "host", *local, status=1).err
    cli("import", "alone", *local)
    replays = [event.payload["replay"]["outcome"] for event in lite.events("decision.recorded")]
    assert replays == ["confirmed"] * 2


def test_a_log_that_its_gate_has_yet_to_ship_is_not_imported(lite, cli):
    lite.clock.sleep(Clock().now() - lite.clock.now())
    with lite.gate() as gate:
        gate.decide(SURE)
        refused = cli("import", "host", "--data", lite.folder.path, status=1)
    assert "its gate ships this log" in refused.err
    assert len(lite.events("decision.recorded")) == 1
