"""The ledger's side of shipping."""

import base64
import json
import subprocess
from contextlib import closing
from hashlib import sha256
from pathlib import Path

import pytest
from nacl.signing import SigningKey

from medledger.ledger.clock import Clock
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import hosts, rebuild
from medledger.projections.view import Page
from medledger.schemas.events import EVENTS
from medledger.service import evidence
from medledger.service import hosts as lifecycle
from medledger.service.demo.samples import POLICY
from medledger.standards.hostlog import endorsement_text, entry_hash_of
from medledger.standards.instants import MINUTE
from tests.support.hosts import Host
from tests.support.ledgers import ADMIN, PASSPORT, START, Ledger, a_passport, a_submission
from tests.support.needs import need_program
from tests.support.server import Server


@pytest.fixture
def host(ledger):
    ledger.issue(PASSPORT)
    ledger.do(evidence.publish_policy(POLICY))
    yield Host(ledger)
    for event in ledger.events():
        EVENTS[event.type].check(event.payload)
    assert rebuild.check(ledger.service.database)["equal"]


def public(key):
    return base64.b64encode(bytes(key.verify_key)).decode()


def test_a_runs_receipt_is_for_its_statement_and_its_lines_follow_replayed(ledger, host):
    host.decide(3)
    answer = host.ship().json()
    entry, _ = check_receipt(answer["receipt"], ledger.service.key)
    assert (entry.type, answer["count"], answer["position"]) == ("host.shipped", 4, 3)
    lines = ledger.events()[entry.seq + 1 :]
    assert [event.payload["replay"]["outcome"] for event in lines] == ["confirmed"] * 3
    listed = host.http.get("/v1/decisions").json()["decisions"]
    assert [found["signed"] for found in listed] == [True] * 3


def test_overlap_is_harmless_and_a_gap_says_where_to_resume(ledger, host):
    host.decide(4)
    assert (host.ship(2).status_code, host.ship(2).json()["position"]) == (409, 0)
    host.ship(0, 2)
    host.ship()
    host.decide(4)
    size = ledger.size
    answers = [host.ship(*span) for span in [(0, 4), (1, 3), (3, 6), (6, 8)]]
    assert [(a.status_code, a.json()["outcome"]) for a in answers] == [(200, "held")] * 2 + [
        (409, "resume")
    ] * 2
    assert {(a.json()["position"], a.json()["previous_run"]) for a in answers} == {
        (4, host.previous_run)
    }
    assert ledger.size == size
    assert host.ship().status_code == 201
    assert len(ledger.events("decision.recorded")) == 8


def test_a_conflicting_history_is_recorded_once_with_both_signed_heads(ledger, host):
    host.decide(4)
    held = host.run()
    host.ship()
    del host.lines[2:], host.envelopes[2:]
    host.decide(3)
    for _ in range(2):
        answer = host.ship(1)
        assert (answer.status_code, answer.json()["outcome"], answer.json()["diverges_at"]) == (
            409,
            "forked",
            2,
        )
    (fork,) = ledger.events("host.forked")
    assert (fork.payload["held"], fork.payload["offered"]) == (
        held.as_recorded(),
        host.run(1).as_recorded(),
    )
    host.decide()
    host.previous_run = "f" * 64
    assert host.ship(4).json()["outcome"] == "forked"
    assert len(ledger.events("decision.recorded")) == 4


def test_a_long_run_ends_its_connection_so_that_the_next_can_reach_an_idle_worker(host):
    host.decide(251)
    assert [host.ship(*span).headers.get("connection") for span in [(0, 1), (1,)]] == [
        None,
        "close",
    ]


def test_a_run_that_is_falsely_signed_or_altered_is_refused(ledger, host):
    host.decide(2)
    data, size, stranger = host.run().encode(), ledger.size, Host(ledger, "stranger")
    for http, sent, field in [
        (host.http, data.replace(b"log_only", b"enforce", 1), "lines"),
        (host.http, data.rsplit(b"\n", 3)[0], "lines"),
        (host.http, data.replace(b'"first":0', b'"first": 0'), "signature"),
        (host.http, b"{}", "statement"),
        (stranger.http, data, "statement.host"),
    ]:
        answer = http.post("/v1/hosts/runs", content=sent)
        assert (answer.status_code, answer.json()["field"]) == (422, field)
    assert {event.type for event in ledger.events()[size:]} == {"token.granted", "host.registered"}


def test_no_well_signed_line_blocks_its_chain_and_each_can_be_rehashed_from_the_log(ledger, host):
    said = a_submission()["decision"]
    junk = [b"", b"-", b"\xff\x1e", b"[" * 5000, b"7", b'{"a":1,"a":2}', b'"%s"' % (b"x" * 900_000)]
    for line in junk:
        host.lines.append(line)
        host.envelopes.append(b"")
    host.log({"event": "decision", "decision": said | {"action": "secret"}})
    host.log({"event": "decision", "decision": said | {"ts": "soon"}})
    host.log({"event": "decision", "decision": said, "secret": []})
    host.log({"event": "decision", "decision": said, "prev_hash": "1" * 64})
    host.log({"event": "decision", "decision": said}, b'{"model_id":"m","x":NaN}')
    host.log(
        {"event": "gap", "count": 2, "first_ts": "a", "last_ts": "b", "cause": "full"},
        spell=lambda b: json.dumps(b).encode(),
    )
    host.decide(spell=lambda body: json.dumps(body).encode())
    host.decide()
    answer = host.ship().json()
    assert [found["code"] for found in answer["findings"]] == [
        *["invalid_line"] * (len(junk) + 3),
        *("line_unchained", "invalid_envelope", "decisions_unlogged"),
    ]
    payloads = [event.payload for event in ledger.events()[answer["seq"] + 1 :]]
    assert list(map(entry_hash_of, payloads)) == [sha256(line).hexdigest() for line in host.lines]
    assert "secret" not in json.dumps(payloads)
    with ledger.service.read() as store:
        assert base64.b64decode(json.loads(store.envelope(answer["seq"] + 3))) == junk[2]
    assert host.ship(0).json()["outcome"] == "held"
    ledger.anchor()
    report = ledger.audit(ledger.export(attachments=True))
    assert (report["verdict"], report["lacking"]) == ("verified", {"garbled lines": 1})  # too long


def test_a_new_key_needs_the_old_ones_signature_or_an_admin(ledger, host):
    old, new = host.key, SigningKey.generate()

    def offer(signer=None):
        body = {"public_key_b64": public(new)}
        if signer:
            signature = signer.sign(endorsement_text("ward", public(new))).signature
            body["endorsement"] = base64.b64encode(signature).decode()
        return host.http.post("/v1/hosts/keys", json=body).status_code

    assert [offer(), offer(new), offer(old), offer(old)] == [409, 422, 201, 200]
    host.decide()
    assert host.ship().status_code == 422
    host.key = new
    assert host.ship().status_code == 201
    host.key = SigningKey.generate()
    ledger.do(
        lifecycle.rekey({"name": "ward", "public_key_b64": public(host.key), "reason": "lost"})
    )
    host.decide()
    assert host.ship().status_code == 201


def test_a_silent_chain_is_found_once_for_each_silence_unless_closed_or_retired(ledger, host):
    def missed(minutes, listening_since=START):
        ledger.clock.sleep(minutes * MINUTE)
        return len(lifecycle.note_silence(ledger.service, ADMIN, listening_since)["missed"])

    def state():
        return ledger.ask(hosts.list_hosts, Page())["hosts"][0]["chains"][0]["state"]

    host.log(
        {"event": "opened", "chain": host.chain, "previous_chain": None, "heartbeat_seconds": 60}
    )
    host.ship()
    assert [missed(3), missed(1, START + 2 * MINUTE), missed(0), missed(60)] == [0, 0, 1, 0]
    assert state() == "silent"
    host.log({"event": "heartbeat", "ts": "now"})
    host.ship()
    assert (state(), missed(4)) == ("open", 1)
    host.log({"event": "closed", "clean": True})
    host.ship()
    assert (state(), missed(60)) == ("closed", 0)

    other = Host(ledger, "leaving")
    other.decide()
    other.ship()
    ledger.do(lifecycle.retire({"name": "leaving", "reason": "closed down"}))
    other.decide()
    assert (other.ship().status_code, missed(60)) == (401, 0)
    assert [found["retired"] for found in ledger.ask(hosts.list_hosts, Page())["hosts"]] == [
        False,
        True,
    ]


def test_a_host_in_javascript_ships_by_the_documented_protocol(tmp_path):
    node, passport = need_program("node"), a_passport(issued=Clock().now())
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        issued = ledger.issue(passport)
        ledger.do(evidence.publish_policy(POLICY))
        with Server(ledger.folder.path) as server:
            given = [server.url, ledger.token("host", "röntgen"), issued["passport_id"]]
            subprocess.run([node, Path(__file__).with_name("ship.mjs"), *given], check=True)
        shipped = ledger.events("decision.recorded")
        assert [(e.payload["replay"]["outcome"], e.payload["findings"]) for e in shipped] == [
            ("confirmed", [])
        ] * 2
        with ledger.service.read() as store:
            assert b'"confidence":0.00001' in store.envelope(shipped[0].seq)
        assert ledger.ask(hosts.list_hosts, Page())["hosts"][0]["chains"][0]["state"] == "closed"
