import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from medledger.ledger.clock import Clock
from medledger.schemas.refusals import InvalidError
from medledger.service import webhooks
from medledger.service.expiry import expire
from medledger.service.health import health
from medledger.standards.instants import DAY, SECOND
from tests.support.ledgers import ADMIN, ISSUER, Ledger, a_record, a_submission
from tests.support.server import Server, wait_until


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.heard.append(
            (self.rfile.read(int(self.headers["Content-Length"])), dict(self.headers))
        )
        self.send_response(self.server.status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.heard, server.status = [], 204
        server.hook = {"name": "pager", "url": f"http://127.0.0.1:{server.server_port}/a-secret"}
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def types(receiver):
    return [json.loads(body)["type"] for body, _ in receiver.heard]


def test_a_server_sends_a_revocation_that_the_standards_own_library_verifies(tmp_path, receiver):
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        sha256, admin = ledger.issue()["sha256"], ledger.token("admin")
    with (
        Server(ledger.folder.path, MEDLEDGER_WEBHOOKS__INTERVAL="0.1s") as server,
        server.client(admin) as client,
    ):
        secret = client.post("/v1/webhooks", json=receiver.hook).json()["secret"]
        seq = client.post(f"/v1/passports/{sha256}/revoke", json={"reason": "leaked"}).json()["seq"]
        ((body, headers),) = wait_until(lambda: receiver.heard)
        assert (
            "a-secret"
            not in client.get("/v1/webhooks").text
            + client.get("/v1/events?after=0&follow=false").text
        )
    notice = Webhook(secret).verify(body, headers)
    assert notice["type"] == "passport.revoked"
    assert {"seq": seq, "sha256": sha256, "reason": "leaked"}.items() < notice["data"].items()
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body.replace(b"leaked", b"mended"), headers)


def test_each_expiry_revocation_and_finding_is_told_once_in_order_by_whatever_cause(
    ledger, receiver
):
    ledger.govern("revoked", ledger.issue(model="before")["sha256"])
    ledger.do(webhooks.add(receiver.hook))
    ledger.issue(model="short", days=1)
    held = ledger.issue(model="long")["sha256"]
    ledger.govern("suspended", held)
    ledger.govern("reinstated", held)
    ledger.clock.sleep(2 * DAY)
    expire(ledger.service, ADMIN)
    record = a_record()
    ledger.evaluate(record | {"composite": record["composite"] | {"index": 99}})
    ledger.decide([a_submission(effective_action="reject"), a_submission()] * 3)
    key = {"public_key_b64": ISSUER["public_key_b64"], "from_utc": "2026-01-01T00:00:00Z"}
    ledger.state("issuer.compromised", key | {"reason": "stolen"})
    with closing(ledger.another_process()) as other, ThreadPoolExecutor(4) as pool:
        list(pool.map(webhooks.deliver, [ledger.service, other.service] * 2))
    assert webhooks.deliver(ledger.service) == {"delivered": 0}
    assert types(receiver) == [
        *("passport.suspended", "passport.reinstated", "passport.expired"),
        *("finding.recorded", "finding.recorded", "passport.revoked", "passport.revoked"),
    ]
    data = json.loads(receiver.heard[4][0])["data"]
    assert (data["codes"], data["count"], data["last_seq"] - data["seq"]) == (
        ["effective_action_mismatch"],
        3,
        4,
    )


@pytest.mark.parametrize("status", [500, 404, 307])
def test_a_failure_is_retried_ever_later_across_a_restart_and_loses_nothing(lite, receiver, status):
    lite.do(webhooks.add(receiver.hook))
    lite.govern("suspended", sha256 := lite.issue()["sha256"])
    receiver.status, attempts = status, []
    for second in range(40):
        webhooks.deliver(lite.service)
        attempts += [second] * (len(receiver.heard) - len(attempts))
        lite.clock.sleep(SECOND)
    assert attempts == [0, 5, 15, 35]
    assert "the webhook pager is failing" in health(lite.service)["problems"]
    lite.govern("revoked", sha256)
    lite.restart()
    lite.clock.sleep(40 * SECOND)
    receiver.status = 200
    assert [webhooks.deliver(lite.service)["delivered"] for _ in range(3)] == [1, 1, 0]
    assert types(receiver) == [*["passport.suspended"] * 5, "passport.revoked"]
    assert len({headers["webhook-id"] for _, headers in receiver.heard}) == 2
    assert "webhook" not in str(health(lite.service)["problems"])


def test_a_removed_webhook_hears_no_more(lite, receiver):
    lite.do(webhooks.add(receiver.hook))
    lite.govern("revoked", lite.issue()["sha256"])
    lite.do(webhooks.remove({"name": "pager"}))
    assert (webhooks.deliver(lite.service), receiver.heard) == ({"delivered": 0}, [])


@pytest.mark.parametrize(
    "url",
    ["http://example.org/", "file:///etc/hosts", "https://", "https://a:99999/", "https://a\n/"],
)
def test_an_address_must_be_private_and_whole(url):
    with pytest.raises(InvalidError, match="url"):
        webhooks.add({"name": "pager", "url": url})
