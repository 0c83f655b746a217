"""The files in deploy/. Their commands are run bare, with no container engine and no systemd."""

import configparser
import json
import os
import re
import shlex
import subprocess
from pathlib import Path

import yaml

from tests.support.load import append
from tests.support.needs import ROOT, need_program
from tests.support.server import MEDLEDGER, Server, certificate

DEPLOY = ROOT / "deploy"


def test_systemd_accepts_the_unit_and_its_command_serves_and_stops_cleanly(tmp_path):
    text = (DEPLOY / "medledger.service").read_text()
    text = text.replace("/opt/medledger/bin/medledger", MEDLEDGER)
    (unit := tmp_path / "medledger.service").write_text(text)
    checked = subprocess.run([need_program("systemd-analyze"), "verify", unit], capture_output=True)
    assert (checked.returncode, b"medledger.service" in checked.stderr) == (0, False), checked
    (parsed := configparser.ConfigParser()).read_string(text)
    _, verb, flag, data, *options = shlex.split(parsed["Service"]["ExecStart"])
    assert (verb, flag, data) == (
        "serve",
        "--data",
        f"/var/lib/{parsed['Service']['StateDirectory']}",
    )
    with Server(tmp_path / "state", *options) as server:
        assert server.is_ready()
    assert server.process.returncode == 0


def test_the_compose_files_setup_replica_and_health_check_run(tmp_path, with_roles):
    cert, _ = certificate(tmp_path)
    text = re.sub(r"\$\{\w+(:\?)?\}", "secret", (DEPLOY / "compose.yaml").read_text())
    text = text.replace("@postgres/", f"@127.0.0.1:{with_roles.port}/").replace("$$", "$")
    services = yaml.safe_load(text.replace(" /tls/", f" {tmp_path}/"))["services"]
    path = f"{Path(MEDLEDGER).parent}{os.pathsep}{os.environ['PATH']}"
    image = {"PATH": path, "MEDLEDGER_DATA": str(tmp_path / "data")}
    setup, replica = services["setup"], services["one"]
    for _ in range(2):  # as on every `up`
        subprocess.run(
            setup["entrypoint"] + setup["command"], env=image | setup["environment"], check=True
        )
    grant = ["medledger", "token", "create", "ward", "--role", "admin"]
    token = subprocess.check_output(grant, env=image, text=True).strip()
    (command,) = re.findall("^CMD (.*)", (DEPLOY / "Dockerfile").read_text(), re.MULTILINE)
    _, *options = json.loads(command.replace("0.0.0.0", "127.0.0.1"))
    with Server(tmp_path / "data", *options, trusted=cert, **replica["environment"]) as server:
        check = [word.replace("8000", str(server.port)) for word in replica["healthcheck"]["test"]]
        subprocess.run(check[1:], env=image, check=True)
        assert append(server.client(token), "key").status_code == 201
        assert "cannot alter history" in server.client(token).get("/v1/doctor").text
