"""Auditing a URL, doing so incrementally, and following it."""

import json
import subprocess
from contextlib import closing

import pytest

from medledger.audit.held import Held
from medledger.audit.live import Live
from medledger.ledger.clock import Clock
from medledger.projections import tables
from medledger.standards.instants import DAY, HOUR
from tests.support.backups import back_up, restore
from tests.support.hosts import Host
from tests.support.ledgers import Ledger, a_record, a_submission
from tests.support.results import scoring
from tests.support.server import MEDLEDGER, Server

PER_RUN = "steps", "audited_before", "not_established"


@pytest.fixture
def lite(lite):
    lite.register()
    lite.result = lite.evaluate(scoring("weak", 40))
    lite.evaluate(scoring("strong", 80))
    lite.passport = lite.issue()
    lite.source = lite.live()
    lite.anchor()
    return lite


def change(ledger, statement):
    with ledger.service.database.write() as connection:
        connection.execute(statement)


def problems(report):
    return [(p["verdict"], p["step"], p["file"]) for p in report["problems"]]


def test_an_honest_server_verifies_and_the_audit_appends_nothing(lite):
    size = lite.size
    assert (lite.audit(lite.source)["verdict"], lite.size) == ("verified", size)


def test_a_doctored_leaderboard_table_is_caught(lite):
    with lite.service.database.read() as connection:
        row = connection.execute(
            tables.assessments.select().filter_by(seq=lite.result["seq"])
        ).one()
    raised = tables.assessments.update().values(assessment=row.assessment | {"index": 99})
    change(lite, raised.filter_by(seq=row.seq))
    report = lite.audit(lite.source)
    assert problems(report) == [
        ("failed", 5, f"/v1/leaderboards{kind}") for kind in ("", "/classes")
    ]
    assert (
        "rows[0].model_id is 'weak', and is 'strong' by the log" in report["problems"][0]["detail"]
    )
    assert lite.audit()["verdict"] == "verified"


def test_a_revoked_passport_that_is_shown_as_active_is_caught(lite):
    seq = lite.govern("revoked", lite.passport["sha256"])["seq"]
    change(lite, tables.passport_changes.delete().filter_by(seq=seq))
    assert problems(lite.audit(lite.source)) == [("failed", 5, "/v1/passports")]


def test_a_server_that_answers_as_of_the_past_is_caught(lite):
    before = lite.size - 1
    lite.govern("revoked", lite.passport["sha256"])

    def stale(path):
        return lite.source.fetch(path + f"&as_of={before}" * ("passports" in path))

    assert problems(lite.audit(Live(stale))) == [("failed", 5, "/v1/passports")]
    for off in HOUR, -HOUR:
        found = lite.audit(lite.source, at=lite.clock.now() + off)["problems"]
        assert "not the present" in found[-1]["detail"]


def test_an_erasure_during_the_audit_is_not_taken_for_a_lie(lite):
    pending = [lite.decide()["seq"]]

    def racing(path):
        if path.startswith("payloads/") and pending:
            lite.erase("payload", pending.pop())
        return lite.source.fetch(path)

    assert (lite.audit(Live(racing))["verdict"], pending) == ("verified", [])


@pytest.mark.parametrize("answer", [b"<html>", b"[]", b'{"as_of":1}', None])
def test_a_server_that_answers_nonsense_or_without_end_establishes_nothing(lite, answer):
    def odd(path):
        if "leaderboards" not in path:
            yield from lite.source.fetch(path)
        while "leaderboards" in path and (yield answer or bytes(1 << 20)) is answer:
            pass

    assert lite.audit(Live(odd))["verdict"] == "could not establish"


def test_an_incremental_audit_says_what_a_whole_one_does_and_reads_only_what_is_new(lite, tmp_path):
    host, fetched, state = Host(lite), [], tmp_path / "audit.state"
    counting = Live(lambda path: fetched.append(path) or lite.source.fetch(path))
    trust = {"accepted": []}

    def ship(count):
        host.decide(count)
        host.ship()

    def outage():
        seq = lite.decide()["seq"]
        lite.clock.sleep(2 * DAY)
        trust["accepted"].append(f"late:{seq}-{seq}")

    pasted = lite.decide([a_submission(effective_action="reject")])["seq"]
    changes = [
        lambda: ship(700),
        lambda: None,
        lambda: lite.decide(255 - lite.size % 256),
        lambda: ship(3),
        outage,
        outage,
        lambda: lite.govern("revoked", lite.passport["sha256"]),
        lambda: ship(300),
        lambda: lite.evaluate(a_record()),
    ]
    for number, one in enumerate(changes):
        size = lite.size
        one()
        lite.anchor()
        fetched.clear()
        quick, whole = lite.audit(counting, state, **trust), lite.audit(lite.source, **trust)
        assert (quick["verdict"], quick["audited_before"]) == ("verified", size if number else 0)
        assert quick | dict.fromkeys(PER_RUN) == whole | dict.fromkeys(PER_RUN)
        assert ("payloads/000" in fetched) == (number == 0)
    for seq, is_whole in (None, False), (pasted, True), (lite.result["seq"], True):
        lite.erase("payload", seq or lite.decide()["seq"])
        report = lite.audit(counting, state, **trust)
        assert (report["verdict"], report["audited_before"] == 0) == ("verified", is_whole)
    assert lite.audit(counting, state)["verdict"] == "could not establish"
    assert lite.audit(counting, state, tolerance=HOUR, **trust)["audited_before"] == 0


@pytest.mark.parametrize("roots", [{}, {"roots": []}], ids=["verified", "never established"])
@pytest.mark.parametrize("regrown", [0, 600])
def test_the_state_catches_a_cut_tail_and_a_fork_and_is_left_as_it_was(
    lite, tmp_path, roots, regrown
):
    backup, state = back_up(lite), tmp_path / "audit.state"
    lite.decide(300)
    lite.audit(lite.source, state, **roots)
    kept = state.read_bytes()
    restore(lite, backup, with_guard=True)
    if regrown:
        lite.decide(regrown)
    assert ("failed", 3, "audit.state") in problems(lite.audit(lite.source, state, **roots))
    assert state.read_bytes() == kept


def test_an_old_tile_that_an_incremental_audit_goes_back_to_is_proven_first(lite, tmp_path):
    early, state = Held("early", lite.checkpoint), tmp_path / "audit.state"
    lite.decide(600)
    lite.anchor()
    lite.audit(None, state)
    tile = (bundle := lite.export()) / "tile/0/000"
    tile.write_bytes(tile.read_bytes()[:-32] + bytes(32))  # past the checkpoint, so that still fits
    assert lite.audit(bundle, state)["verdict"] == "verified"
    assert lite.audit(bundle, state, since=[early])["verdict"] == "failed"


def test_a_file_that_is_not_this_ledgers_state_is_never_overwritten(lite, tmp_path):
    (notes := tmp_path / "notes.txt").write_text("an auditor's notes")
    with closing(Ledger.create(tmp_path / "other")) as other:
        other.audit(None, foreign := tmp_path / "other.state")
    for path in notes, foreign:
        kept = path.read_bytes()
        assert (lite.audit(None, path)["verdict"], path.read_bytes()) == (
            "could not establish",
            kept,
        )


def test_a_monitor_follows_a_real_server_and_exits_1_when_it_lies(tmp_path, monkeypatch):
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        monkeypatch.setenv("MEDLEDGER_TOKEN", ledger.token("auditor"))
        ledger.anchor()
        trust = ["--key", ledger.folder.verifier_key, "--tsa-root", ledger.folder.builtin_root]
        options = [*trust, "--state", tmp_path / "state", "--interval", "0.2s", "--json"]
        with Server(ledger.folder.path) as server:
            command = [MEDLEDGER, "monitor", server.url, *options]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as monitor:
                try:
                    reports = map(json.loads, monitor.stdout)
                    assert next(reports)["verdict"] == "verified"
                    seq = ledger.issue()["seq"]
                    news = next(one for one in reports if one["size"] > seq)
                    assert (news["verdict"], news["audited_before"] > 0) == ("verified", True)
                    change(ledger, tables.passport_changes.update().values(status="revoked"))
                    assert ([*reports][-1]["verdict"], monitor.wait()) == ("failed", 1)
                finally:
                    monitor.kill()
