"""A gate and its ledger, through outages, crashes, restores and a ledger that lies."""

import json
import os
import shutil
from contextlib import closing, suppress
from random import Random

import httpx
import pytest

from medledger.api.http.inprocess import InProcess
from medledger.ledger.proofs import ProofError
from medledger.ledger.restore_guard import RestoreGuard
from medledger.projections import hosts
from medledger.projections.view import Page
from medledger.runtime import RefusalError, chain, shipper
from medledger.runtime.verify import chains_in, read_chain
from medledger.service.core import Service
from medledger.service.folder import Folder
from medledger.standards.instants import DAY, HOUR, MINUTE
from medledger.standards.passport import passport_sha256
from tests.support.ledgers import PASSPORT, Ledger, a_passport

SURE = {"model_id": "m", "confidence": 0.9}
SHA256 = passport_sha256(PASSPORT)


class Wire(httpx.BaseTransport):
    """A network that a test can cut, before a request or after it, or can rewrite."""

    def __init__(self, ledger):
        self.to = InProcess(ledger.service)
        self.loses = lambda: None
        self.edit = lambda path, answer: answer

    def handle_request(self, request):
        if (lost := self.loses()) != "request":
            response = self.to.handle_request(request)
        if lost:
            raise httpx.ConnectError(f"the {lost} was lost")
        body = json.dumps(self.edit(request.url.path, response.json()))
        kind = {"content-type": response.headers["content-type"]}
        return httpx.Response(response.status_code, headers=kind, content=body)


@pytest.fixture
def wire(lite):
    return Wire(lite)


@pytest.fixture
def link(lite, wire):
    return lite.link(transport=wire)


def decide(gate, count=1):
    return [gate.decide(SURE)["envelope_hash"] for _ in range(count)]


def on(ledger):
    return [
        event.payload["decision"]["envelope_hash"] for event in ledger.events("decision.recorded")
    ]


def states(ledger):
    return [one["state"] for one in ledger.ask(hosts.list_hosts, Page())["hosts"][0]["chains"]]


def crash(gate):
    gate._journal.abandon()


def test_shipped_decisions_are_confirmed_and_a_scale_down_is_no_silence(ledger):
    link = ledger.link()
    replicas = [ledger.gate(link), ledger.gate(link, share_envelopes=False)]
    made = [one for gate in replicas for one in decide(gate, 3)]
    assert [gate.close() for gate in replicas] == [True, True]
    assert (on(ledger), states(ledger)) == (made, ["closed", "closed"])
    outcomes = [event.payload["replay"]["outcome"] for event in ledger.events("decision.recorded")]
    assert outcomes == ["confirmed"] * 3 + ["not_replayable"] * 3
    assert not any(event.payload.get("findings") for event in ledger.events())
    first, second = (
        e.payload["line"] for e in ledger.events("host.reported") if "chain" in e.payload["line"]
    )
    assert (first["previous_chain"], second["previous_chain"]) == (None, first["chain"])


def test_lost_requests_lost_answers_and_crashes_lose_and_repeat_nothing(
    lite, wire, link, monkeypatch
):
    monkeypatch.setattr(chain, "SEGMENT_BYTES", 6000)
    monkeypatch.setattr(shipper, "RUN_LINES", 7)
    rng, gate, made = Random(6), lite.gate(link), []
    wire.loses = lambda: rng.choice([None] * 6 + ["request", "answer"])
    for _ in range(80):
        made += decide(gate, rng.randrange(8))
        with suppress(RefusalError):
            gate.flush()
        if rng.random() < 0.15:
            crash(gate)
            gate = lite.gate(link)
    wire.loses = lambda: None
    assert gate.close()
    assert sorted(on(lite)) == sorted(made)
    assert set(states(lite)) == {"closed"}
    assert {e.payload["replay"]["outcome"] for e in lite.events("decision.recorded")} == {
        "confirmed"
    }
    assert not any(event.payload.get("findings") for event in lite.events())


def test_a_torn_last_line_is_cut_off_and_the_rest_is_shipped(lite, link, tmp_path):
    gate = lite.gate(link)
    made = decide(gate, 3)
    crash(gate)
    (segment,) = tmp_path.glob("host/*/*.jsonl")
    segment.write_bytes(segment.read_bytes() + b'{"decision":{"act')
    with pytest.raises(RefusalError, match="line 5: the last line is torn"):
        list(read_chain([segment]))
    assert lite.gate(link).close()
    assert on(lite) == made
    assert list(read_chain([segment]))[-1] | {"prev_hash": ""} == {
        "event": "closed",
        "clean": False,
        "position": 4,
        "prev_hash": "",
    }


def test_a_line_that_was_changed_on_disk_is_found_and_blocks_nothing(lite, link, tmp_path):
    gate = lite.gate(link)
    made = decide(gate, 3)
    (segment,) = tmp_path.glob("host/*/*.jsonl")
    segment.write_bytes(segment.read_bytes().replace(b'"reject"', b'"allow "', 1))
    assert gate.close()
    assert (on(lite), len(lite.events("host.garbled"))) == (made[1:], 1)


def test_only_lines_that_are_on_disk_are_shipped(lite, link, monkeypatch):
    gate = lite.gate(link, durable=False)
    made = decide(gate, 2)
    with monkeypatch.context() as patch:
        patch.setattr(chain, "_sync", lambda _: open("/"))  # noqa: PTH123, SIM115
        with pytest.raises(IsADirectoryError):
            gate.flush()
    assert on(lite) == []
    gate.flush()
    assert on(lite) == made


def test_shipped_lines_are_kept_for_their_time_and_unshipped_ones_for_good(
    lite, wire, link, tmp_path, monkeypatch
):
    monkeypatch.setattr(chain, "SEGMENT_BYTES", 2000)
    log_dir, keeping = tmp_path / "host", lite.gate(link)
    decide(keeping, 10)
    keeping.flush()
    keeping.flush()
    assert len(chains_in(log_dir)[0]) == 4
    keeping.close()
    brief = lite.gate(link, keep="0s")
    decide(brief, 10)
    wire.loses = lambda: "request"
    with pytest.raises(RefusalError):
        brief.flush()
    assert [len(files) for files in chains_in(log_dir)] == [4, 4]
    wire.loses = lambda: None
    brief.flush()
    brief.flush()
    (files,) = chains_in(log_dir)
    assert [line["position"] for line in read_chain(files)] == [9, 10]
    assert brief.close()
    assert len(on(lite)) == 20


def test_a_restored_host_starts_a_new_chain_and_keeps_its_unshipped_decisions(lite, link, tmp_path):
    gate = lite.gate(link)
    made = decide(gate, 2)
    gate.flush()
    made += decide(gate, 3)
    for copy in "overtaken", "alone":
        shutil.copytree(tmp_path / "host", tmp_path / copy)
    crash(gate)
    alone = lite.gate(link, "alone")  # the original never shipped again
    made += decide(alone, 2)
    assert alone.close()
    assert sorted(on(lite)) == sorted(made)
    overtaken = lite.gate(link, "overtaken")  # the ledger has gone past this backup
    made += decide(overtaken, 2)
    assert overtaken.close()
    assert (sorted(on(lite)), lite.events("host.forked")) == (sorted(made), [])


def test_a_running_host_whose_chain_was_taken_by_a_copy_carries_its_decisions_over(
    lite, link, tmp_path
):
    gate = lite.gate(link)
    made = decide(gate, 2)
    shutil.copytree(tmp_path / "host", tmp_path / "copy")
    assert lite.gate(link, "copy").close()
    made += decide(gate, 3)
    gate.flush()
    made += decide(gate, 1)
    assert gate.close()
    assert sorted(on(lite)) == sorted(made)
    assert (len(lite.events("host.forked")), set(states(lite))) == (1, {"closed"})
    assert {e.payload["replay"]["outcome"] for e in lite.events("decision.recorded")} == {
        "confirmed"
    }


def test_an_idle_gate_sends_heartbeats(lite, link):
    gate = lite.gate(link)
    for _ in range(4):
        lite.clock.sleep(3 * MINUTE)
        gate.flush()
    assert [e.payload["line"]["event"] for e in lite.events("host.reported")] == [
        "opened",
        "heartbeat",
        "heartbeat",
    ]


def test_a_running_gate_follows_a_rotation_that_was_cut_off_once(lite, wire, link, tmp_path):
    gate, key_file = lite.gate(link), tmp_path / "host/host.key"
    gate.flush()
    old, losses = key_file.read_bytes(), iter([None, "answer"])
    wire.loses = lambda: next(losses, None)
    with pytest.raises(RefusalError):
        link.rotate_key(key_file)
    link.rotate_key(key_file)
    made = decide(gate)
    gate.flush()
    assert (on(lite), len(lite.events("host.rotated"))) == (made, 1)
    assert key_file.read_bytes() != old


def test_a_replica_with_another_key_is_told_what_to_do(lite, link, tmp_path):
    lite.gate(link).flush()
    with pytest.raises(RefusalError, match="replicas share one key file"):
        lite.gate(link, "elsewhere").flush()
    lite.gate(link, "beside", key_file=tmp_path / "host/host.key").flush()
    assert len(states(lite)) == 2


def test_an_answer_without_a_true_receipt_counts_for_nothing(lite, wire, link):
    gate, answers = lite.gate(link), []
    wire.edit = lambda path, answer: answers.append(answer) or answer
    gate.flush()
    stale = answers[-1]
    made = decide(gate, 2)
    for forged in (
        {"outcome": "recorded"},
        stale,
        stale | {"receipt": stale["receipt"] | {"entry": "{}"}},
    ):
        wire.edit = lambda path, answer, forged=forged: forged if path.endswith("runs") else answer
        with pytest.raises(ProofError):
            gate.flush()
    wire.edit = lambda path, answer: answer
    assert gate.close()
    assert on(lite) == made


def test_a_ledger_that_forgets_is_caught_and_lifts_no_withdrawal(
    lite, wire, link, tmp_path, monkeypatch
):
    monkeypatch.setattr(RestoreGuard, "show", lambda *_: None)  # its operator will not be told
    gate = lite.gate(link)
    gate.flush()
    shutil.copytree(lite.folder.path, tmp_path / "backup")
    lite.govern("revoked", SHA256)
    gate.refresh()
    decide(gate, 5)
    gate.flush()
    with closing(Ledger(Service.open(Folder(tmp_path / "backup"), lite.clock))) as restored:
        wire.to = InProcess(restored.service)
        with pytest.raises(ProofError, match="shows no reinstatement"):
            gate.refresh()
        assert gate.decide(SURE)["rule_id"] == "passport-not-good"
        for _ in range(2):  # shorter than before, and then longer but different
            with pytest.raises(ProofError, match="contradicts what it signed before"):
                gate.flush()
            restored.decide(30)
    assert set(json.loads((tmp_path / "host/ledger-fork.state").read_text())) == {
        "seen_before",
        "seen_now",
    }


def valid(gate):
    gate.decide(SURE)
    return list(read_chain(chain.segments(gate._journal.folder)))[-1]["signature_valid"]


def test_signature_valid_follows_the_ledger(lite, wire, link):
    gate = lite.gate(link)
    assert valid(gate) is None
    gate.refresh()
    assert valid(gate) is True
    lite.clock.sleep(HOUR + 1)
    assert valid(gate) is None
    lite.govern("suspended", SHA256)
    gate.refresh()
    assert valid(gate) is False

    wire.loses = lambda: "request"
    lite.clock.sleep(9 * DAY)
    crash(gate)
    gate = lite.gate(link)
    assert valid(gate) is False
    wire.loses = lambda: None
    lite.govern("reinstated", SHA256)
    gate.refresh()
    assert valid(gate) is True


@pytest.mark.parametrize("withdrawn", [True, False])
@pytest.mark.parametrize("lapse", ["superseded", "expired"])
def test_a_lapse_is_no_withdrawal_and_lifts_none(lite, link, withdrawn, lapse):
    gate = lite.gate(link)
    if withdrawn:
        lite.govern("suspended", SHA256)
    lite.clock.sleep(91 * DAY if lapse == "expired" else DAY)
    lite.issue(a_passport(issued=lite.clock.now()))
    gate.refresh()
    assert valid(gate) is not withdrawn


def test_a_backup_with_nothing_unshipped_is_restored_without_a_fork(lite, link, tmp_path):
    gate = lite.gate(link)
    made = decide(gate, 3)
    gate.flush()
    shutil.copytree(tmp_path / "host", tmp_path / "backup")
    made += decide(gate, 3)
    assert gate.close()
    assert lite.gate(link, "backup").close()
    assert (on(lite), lite.events("host.forked")) == (made, [])


def test_a_damaged_line_does_not_stop_a_carry_over(lite, link, tmp_path):
    gate = lite.gate(link)
    shutil.copytree(tmp_path / "host", tmp_path / "copy")
    assert lite.gate(link, "copy").close()
    made = decide(gate, 3)
    (segment,) = tmp_path.glob("host/*/*.jsonl")
    lines = segment.read_bytes().split(b"\n")
    segment.write_bytes(b"\n".join([*lines[:2], bytes(len(lines[2])), *lines[3:]]))
    assert gate.close()
    assert on(lite) == [made[0], made[2]]
    assert "gap" in [event.payload["line"]["event"] for event in lite.events("host.reported")]


@pytest.mark.parametrize("verb", [None, "suspended"])
def test_a_worker_that_was_forked_long_ago_starts_from_the_latest_status(lite, link, verb):
    gate = lite.gate(link)
    gate.refresh()
    wait, go = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            lite.clock.sleep(int(os.read(wait, 99)))
            os._exit(gate.decide(SURE)["action"] == "allow")
        finally:
            os._exit(2)
    passed = MINUTE if verb else 2 * HOUR
    lite.clock.sleep(passed)
    if verb:
        lite.govern(verb, SHA256)
    gate.refresh()
    os.write(go, b"%d" % passed)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == (verb is None)
