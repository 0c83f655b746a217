"""The gate on its own: deciding, and logging through every kind of trouble."""

import asyncio
import json
import os
import resource
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from fractions import Fraction

import pytest

from medledger.runtime import Gate, GateError, RefusalError, chain
from medledger.runtime.verify import chains_in, read_chain
from medledger.service.demo.samples import POLICY
from tests.support.ledgers import ISSUER, PASSPORT

SURE = {"model_id": "m", "confidence": 0.9}
ENFORCING = POLICY | {"mode": "enforce"}
PINNED = [ISSUER["public_key_b64"]]


@pytest.fixture
def make(tmp_path):
    made = []

    def gate(policy=POLICY, passport=PASSPORT, **options):
        options = {"share_envelopes": True, "issuer_keys": PINNED} | options
        made.append(Gate(passport, policy, log_dir=tmp_path, **options))
        return made[-1]

    yield gate
    for one in made:
        one.close()


def logged(log_dir, event=None):
    lines = [line for files in chains_in(log_dir) for line in read_chain(files)]
    return [line for line in lines if event in (None, line["event"])]


@contextmanager
def disk_full(log_dir):
    """A real limit on file size, which lets a few more bytes through and then fails the write."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    size = max(path.stat().st_size for path in log_dir.glob("*/*.jsonl"))
    resource.setrlimit(resource.RLIMIT_FSIZE, (size + 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_decision_is_synced_to_the_log_before_it_is_returned(make, tmp_path, monkeypatch):
    gate, synced = make(), []
    monkeypatch.setattr(chain, "_sync", lambda fd: synced.append(os.fstat(fd).st_size))
    decision = gate.decide(SURE)
    (line,) = logged(tmp_path, "decision")
    assert (line["decision"], line["signature_valid"], decision["action"]) == (
        decision,
        True,
        "allow",
    )
    assert synced[-1] == next(tmp_path.glob("*/*.jsonl")).stat().st_size
    assert gate.decide(SURE)["envelope_hash"] != decision["envelope_hash"]
    assert "nonce" not in SURE


def test_envelopes_that_are_not_shared_touch_no_disk(make, tmp_path):
    make(share_envelopes=False).decide(SURE | {"indication": "patient data"})
    assert not any(b"patient data" in p.read_bytes() for p in tmp_path.rglob("*") if p.is_file())


@pytest.mark.parametrize("lacking", ["log_dir", "share_envelopes"])
def test_the_log_folder_and_sharing_have_no_default(tmp_path, lacking):
    options = {"log_dir": tmp_path, "share_envelopes": True}
    del options[lacking]
    with pytest.raises(TypeError, match=lacking):
        Gate(PASSPORT, POLICY, **options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"share_envelopes": "false"}, "share_envelopes: "),
        ({"status_max_age": "1h"}, "status_max_age: "),
        ({"policy": POLICY | {"default_action": "permit"}}, "default_action: "),
        ({"policy": POLICY | {"description": float("nan")}}, "description: NaN"),
        ({"policy": POLICY | {"description": "x" * 10**6}}, "a policy may hold"),
        (
            {"policy": POLICY | {"rules": [POLICY["rules"][0] | {"because": "x" * 4001}]}},
            "rules[0].because",
        ),
        ({"passport": {"subject": {}}}, "passport."),
        ({"issuer_keys": ["short"]}, "issuer_keys: "),
    ],
)
def test_a_gate_that_is_set_up_wrongly_is_refused_at_once(make, options, cause):
    with pytest.raises(RefusalError) as refused:
        make(**options)
    assert str(refused.value).startswith(cause)


@pytest.mark.parametrize(
    ("options", "valid"),
    [
        ({}, True),
        ({"issuer_keys": []}, None),
        ({"passport": PASSPORT | {"expiry_basis": "x"}}, False),
    ],
)
def test_the_signature_is_checked_against_pinned_keys_only(make, tmp_path, options, valid):
    make(**options).decide(SURE)
    assert logged(tmp_path, "decision")[0]["signature_valid"] is valid


def test_any_real_number_is_decided_as_the_ledger_will_replay_it(make):
    assert make().decide(SURE | {"confidence": Fraction(1, 2)})["rule_id"] == "low-confidence"


INVALID = [
    SURE | {"by_patient": {"secret": float("nan")}},
    SURE | {"confidence": float("nan")},
    SURE | {"confidence": "secret"},
    {},
    None,
    b"{",
    SURE | {"x": object()},
]


@pytest.mark.parametrize("envelope", INVALID, ids=range(len(INVALID)))
def test_an_invalid_envelope_is_logged_and_never_allowed(make, tmp_path, envelope, caplog):
    observer = make()
    decision = observer.decide(envelope)
    assert (decision["action"], decision["effective_action"], observer.failures) == (
        "log_only",
        "log_only",
        1,
    )
    assert "not valid" in caplog.text
    with pytest.raises(GateError, match="not valid"):
        make(ENFORCING).decide(envelope)
    assert len(logged(tmp_path, "invalid_envelope")) == 2
    assert "secret" not in json.dumps(logged(tmp_path)) + caplog.text


def test_on_a_full_disk_enforce_raises(make, tmp_path):
    gate = make(ENFORCING)
    with disk_full(tmp_path), pytest.raises(GateError, match="could not be logged"):
        gate.decide(SURE)
    assert gate.decide(SURE)["effective_action"] == "allow"
    assert [line["event"] for line in logged(tmp_path)] == ["opened", "gap", "decision"]


def test_on_a_full_disk_log_only_goes_on_and_logs_the_gap_once_it_can(make, tmp_path):
    gate = make()
    gate.decide(SURE)
    with disk_full(tmp_path):
        lost = [gate.decide(SURE) for _ in range(3)]
    assert ([decision["action"] for decision in lost], gate.failures) == (["allow"] * 3, 3)
    gate.close()
    _, _, gap, closed = logged(tmp_path)
    assert (gap["count"], gap["first_ts"], gap["last_ts"]) == (3, lost[0]["ts"], lost[2]["ts"])
    assert closed["clean"]


def test_threads_tasks_and_forked_workers_share_one_gate(make, tmp_path, monkeypatch):
    monkeypatch.setattr(chain, "SEGMENT_BYTES", 20_000)
    gate, children = make(), []

    async def tasks():
        return await asyncio.gather(*[gate.decide_async(SURE) for _ in range(100)])

    with ThreadPoolExecutor(8) as pool:
        threads = pool.map(gate.decide, [SURE] * 400)
        for _ in range(3):  # while those threads hold the gate's lock
            if (pid := os.fork()) == 0:
                try:
                    for _ in range(50):
                        gate.decide(SURE)
                finally:
                    os._exit(gate.failures)
            children.append(pid)
        returned = [*threads, *asyncio.run(tasks())]
    assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 3
    hashes = [line["decision"]["envelope_hash"] for line in logged(tmp_path, "decision")]
    assert len(set(hashes)) == len(hashes) == 650
    assert {decision["envelope_hash"] for decision in returned} < set(hashes)
    assert sorted(map(len, chains_in(tmp_path)))[-1] > 10
    assert len(chains_in(tmp_path)) == 4


def test_a_host_imports_no_server_code():
    script = "import sys, medledger.runtime; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stdout.split()
    assert "medledger.runtime.gate" in loaded
    assert not {"sqlalchemy", "fastapi", "pydantic", "httpx", "asyncio", "jsonschema"} & set(loaded)


def test_a_deleted_log_is_a_failure_and_not_a_place_to_write(make, tmp_path):
    gate = make(ENFORCING)
    shutil.rmtree(tmp_path)
    with pytest.raises(GateError, match="was deleted"):
        gate.decide(SURE)
    gate.decide(SURE)
    assert [line["event"] for line in logged(tmp_path)] == ["opened", "gap", "decision"]


def test_a_signal_handler_that_closes_and_exits_in_the_middle_of_a_write(
    make, tmp_path, monkeypatch
):
    gate = make()

    def handler(_):
        assert gate.close() is False
        sys.exit()

    with monkeypatch.context() as patch, pytest.raises(SystemExit):  # noqa: PT012
        patch.setattr(chain, "_sync", handler)
        gate.decide(SURE)
    assert gate.close()
    assert [line["event"] for line in logged(tmp_path)] == ["opened", "closed"]
