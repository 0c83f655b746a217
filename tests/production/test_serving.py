"""What an operator sees of a real server: metrics, logs, probes, its stop, and TLS."""

import json
import re
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from medledger import runtime
from medledger.schemas.refusals import InvalidError
from tests.support.hosts import Host
from tests.support.ledgers import Ledger, a_submission
from tests.support.load import append
from tests.support.needs import ROOT, need_program
from tests.support.postgres import Cluster
from tests.support.server import Server, certificate, wait_until

FAR = {"X-Forwarded-For": "192.0.2.7"}


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    return {(one.name, *one.labels.values()): one.value for f in families for one in f.samples}


def test_metrics_count_all_workers_and_the_example_alerts_use_them(real, tmp_path):
    promtool, host = need_program("promtool"), Host(real, 'ward "7"\\n')
    host.decide()
    host.ship()
    with Server(real.folder.path, "--workers", "2") as server:
        client, scraper = server.client(real.token("host")), server.client(real.token("metrics"))
        client.headers["Connection"] = "close"  # so that both workers get some
        for key in range(20):
            append(client, key, mode="log_only", effective_action="reject").raise_for_status()
        assert [one.get("/metrics").status_code for one in (client, server.client())] == [403, 401]
        assert scraper.get("/v1/passports").status_code == 403
        with ThreadPoolExecutor(6) as pool, real.service.database.write():
            waiting = pool.map(
                lambda key: time.sleep(key / 10) or append(client, -1 - key), range(6)
            )
            wait_until(lambda: scrape(scraper)["medledger_queue_entries",])
        assert all(answer.is_success for answer in waiting)
        found, text = scrape(scraper), scraper.get("/metrics").content
    assert found["medledger_append_seconds_count", "/v1/decisions"] == 26
    assert found["medledger_requests_total", "403"] == 2
    assert 20 in [value for name, value in found.items() if name[0] == "medledger_open_findings"]
    assert 0 < found["medledger_host_lag_seconds", host.name] < 600
    assert 0 <= found["medledger_anchor_age_seconds", "local"] < 600
    subprocess.run([promtool, "check", "metrics"], input=text, check=True)

    alerts = ROOT / "deploy/alerts.yml"
    assert set(re.findall(r"medledger_\w+", alerts.read_text())) <= {name[0] for name in found}
    series = {"series": "medledger_halted", "values": "0 0 1"}
    (rule,) = [
        r for r in yaml.safe_load(alerts.read_text())["groups"][0]["rules"] if "halted" in r["expr"]
    ]
    fired = [{"exp_annotations": rule["annotations"]}]
    expected = [
        {"eval_time": when, "alertname": rule["alert"], "exp_alerts": due}
        for when, due in (("1m", []), ("2m", fired))
    ]
    case = {"interval": "1m", "input_series": [series], "alert_rule_test": expected}
    (tmp_path / "case.yml").write_text(
        yaml.safe_dump({"rule_files": [str(alerts)], "tests": [case]})
    )
    subprocess.run([promtool, "test", "rules", tmp_path / "case.yml"], check=True)


def test_every_line_of_the_log_is_json_and_holds_no_token_key_or_payload(tmp_path, cluster):
    marker, url = "PATIENT-7f3a", cluster.new_database().replace("postgres@", "postgres:hunter2@")
    settings = {"MEDLEDGER_DATABASE": url, "MEDLEDGER_SERVER__LOG_REQUESTS": "true"}
    with Server(tmp_path / "new", **settings) as server:
        with closing(Ledger.open(tmp_path / "new")) as ledger:
            token = ledger.token("admin")
        client = server.client(token)
        granted = client.post("/v1/tokens", json={"name": "a", "role": "host"}).json()["token"]
        assert append(client, marker, policy=marker).status_code == 201
        assert append(client, "bad", action=marker).status_code == 422
        client.get(f"/v1/schemas/{marker}", params={"token": token})
        client.get(f"/{marker}")
        client.post("/console/sign-in", data={"token": token}, headers={"Origin": server.url})
        server.client(f"{token}x").get("/v1/decisions", params={"policy": marker})
        # A fault that nothing expects, and whose message quotes what was sent.
        cluster.execute(
            "CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
            " RAISE division_by_zero USING MESSAGE = encode(NEW.traits, 'escape'); END $$;"
            "CREATE TRIGGER tell BEFORE INSERT ON decision_kinds FOR EACH ROW EXECUTE"
            " FUNCTION tell()",
            url.rpartition("/")[2],
        )
        assert append(client, "broken", policy=f"{marker}-2").status_code == 500
    text = server.log.read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    seed = ledger.folder.key.read_text().split()[1]
    secrets = marker, token, granted, seed, "hunter2", *client.cookies.values()
    assert [secret for secret in secrets if secret in text] == []
    assert {201, 303, 401, 404, 422, 500} <= {line.get("status") for line in lines}
    assert "/v1/schemas/{name}" in {line.get("route") for line in lines}
    assert any(line.get("error") == "DivisionByZero" and line["frames"] for line in lines)


def test_it_stays_alive_and_is_not_ready_while_its_database_is_down(tmp_path):
    with Cluster() as cluster, Server(tmp_path / "new", MEDLEDGER_DATABASE=cluster.url()) as server:
        assert server.is_ready()
        cluster.control("stop")
        wait_until(lambda: not server.is_ready())
        assert server.client().get("/livez").is_success
        cluster.control("start")
        wait_until(server.is_ready)
    assert '"message":"not ready"' in server.log.read_text()


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_stop_says_so_first_then_answers_what_is_open_and_anchors(real, workers):
    token, body = real.token("host"), json.dumps(a_submission()).encode()
    head = f"POST /v1/decisions HTTP/1.1\r\nAuthorization: Bearer {token}\r\nIdempotency-Key: open"
    with (
        Server(real.folder.path, "--workers", workers, MEDLEDGER_SERVER__DRAIN="2s") as server,
        socket.create_connection(("127.0.0.1", server.port)) as open_request,
    ):
        open_request.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode())
        server.process.terminate()
        wait_until(lambda: not server.is_ready())
        assert append(server.client(token), "draining").status_code == 201
        if workers == "1":  # else the first process holds the port to the end
            wait_until(lambda: socket.socket().connect_ex(("127.0.0.1", server.port)))
        open_request.sendall(body)
        assert open_request.recv(100).startswith(b"HTTP/1.1 201")
        assert server.process.wait(60) == 0
    assert real.audit()["anchors"]["entries_not_yet_timestamped"] == 0


def test_it_speaks_https_and_hosts_and_commands_check_its_certificate(real, cli, monkeypatch):
    cert, key = certificate(real.folder.path.parent)
    monkeypatch.setenv("MEDLEDGER_TOKEN", real.token("admin"))
    with Server(real.folder.path, "--tls-cert", cert, "--tls-key", key, trusted=cert) as server:
        assert "CERTIFICATE_VERIFY_FAILED" in cli("doctor", "--url", server.url, status=1).err
        monkeypatch.setenv("SSL_CERT_FILE", str(cert))
        assert "cert.pem is valid until" in cli("doctor", "--url", server.url).out
        link = runtime.Ledger(server.url, key=real.folder.verifier_key)
        assert link.get("/v1/whoami")["role"] == "admin"
    with pytest.raises(AssertionError, match="no certificate"):
        Server(real.folder.path, "--tls-cert", key).__enter__()


def test_a_server_takes_no_token_in_the_clear_from_another_machine_unless_told_to(real):
    token = real.token("host")
    with pytest.raises(AssertionError, match="in the clear"):
        Server(real.folder.path, "--host", "0.0.0.0").__enter__()

    def statuses(*options):
        with Server(real.folder.path, "--proxy", "127.0.0.0/8", *options) as server:
            client, anyone = server.client(token), server.client()
            return [
                client.get("/v1/whoami", headers=FAR).status_code,
                client.get("/v1/whoami", headers=FAR | {"X-Forwarded-Proto": "https"}).status_code,
                anyone.get("/", headers=FAR | {"Cookie": "medledger_session=x"}).status_code,
                anyone.get("/checkpoint", headers=FAR).status_code,
            ]

    assert statuses() == [403, 200, 403, 200]
    assert statuses("--allow-plain-http") == [200, 200, 303, 200]


def test_a_client_sends_no_token_in_the_clear_to_another_machine_unless_told_to(
    real, cli, monkeypatch
):
    far, key = "http://ledger.invalid", real.folder.verifier_key
    monkeypatch.setenv("MEDLEDGER_TOKEN", "mlt_secret")
    assert "in the clear" in cli("status", "--url", far, status=1).err
    with pytest.raises(InvalidError, match="in the clear"):
        runtime.Ledger(far, key=key)
    monkeypatch.setenv("MEDLEDGER_ALLOW_PLAIN_HTTP", "true")
    assert runtime.Ledger(far, key=key).key == real.service.key


def test_doctor_names_what_is_wrong(cli):
    cli("init")
    assert "self-issued" in cli("doctor").out
    key = Path("medledger-data/log.key")
    key.chmod(0o644)
    (failure,) = [
        c for c in cli("doctor", "--json", status=1).json["checks"] if c["outcome"] == "failure"
    ]
    assert "any user can read" in failure["detail"]
