"""An audit that passes routine lines by their moulds must say what a full reading says."""

from contextlib import closing
from types import SimpleNamespace

import pytest

from medledger.audit import sweep
from medledger.audit.runs import Runs
from medledger.service import evidence
from medledger.standards.decision import Reviewer
from medledger.standards.instants import DAY
from tests.support.hosts import Host
from tests.support.ledgers import PASSPORT, START, Ledger
from tests.support.retelling import ALLOW, Retelling
from tests.support.routine import POLICY, decide, routine

# What a host may sign, and an operator then record as confirmed. The last two need the envelope.
COLLUSIONS = [
    {"when": START - DAY},
    {"when": START + DAY},
    {"said": {"envelope_hash": "sha256:" + "0" * 64}},
    {"said": {"effective_action": "allow"}},
    {"confidence": 0.1, "said": {"action": "allow", "rule_id": None, "unresolved": []}},
    {"model_id": "other", "said": ALLOW},
]


def confirm_anything(_, payload, *__):
    payload |= {"findings": [], "replay": {"outcome": "confirmed"}}


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    """An honest run, then one in which every other line is a lie."""
    with closing(Ledger.create(tmp_path_factory.mktemp("story") / "data")) as ledger:
        ledger.issue(PASSPORT)
        ledger.do(evidence.publish_policy(POLICY))
        host, ledger.at = Host(ledger), SimpleNamespace()
        for _ in range(2):
            for _ in range(3):
                routine(host)
            ledger.at.honest = host.ship().json()["seq"] + 1
        ledger.anchor()
        ledger.at.honest_size = ledger.size
        for change in COLLUSIONS * 2:
            decide(host)
            decide(host, **change)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Reviewer, "review", confirm_anything)
            ledger.at.lying = host.ship().json()["seq"] + 1
        ledger.anchor()
        yield ledger


@pytest.fixture(params=[True, False], ids=["with envelopes", "without"])
def log(request, story):
    retold = Retelling(story)
    retold.attachments = request.param
    return retold


@pytest.fixture
def both_ways(log, tmp_path, monkeypatch):
    def audit():
        cast, take = [], Runs.take_chained
        monkeypatch.setattr(Runs, "take_chained", lambda *a: (cast.extend(a[1]), take(*a)))
        quick = log.audit(tmp_path / "quick")
        monkeypatch.setattr(sweep, "_WORTH_CASTING", 10**6)
        full = log.audit(tmp_path / "full")
        of_this_telling = dict.fromkeys(["root", "checkpoint"])  # each has its own salts
        assert quick | of_this_telling == full | of_this_telling
        return quick, len(cast)

    return audit


def test_honest_lines_are_cast_and_counted_alike(log, both_ways):
    del log.entries[log.at.honest_size :]
    report, cast = both_ways()
    assert (report["verdict"], cast >= 24) == ("verified", True)


def test_a_lie_that_the_host_signed_is_named_though_it_fills_a_mould(log, both_ways):
    report, _ = both_ways()
    named = {seq for p in report["problems"] for seq in range(p["first_seq"], p["last_seq"] + 1)}
    lies = [at for at in range(12) if log.attachments or at % 6 < 4]
    assert named == {log.at.lying + 2 * at + 1 for at in lies}


@pytest.mark.parametrize(
    "change",
    [
        {"replay": {"outcome": "confirmed", "passport_sha256": "0" * 64}},
        {"position": 7},
        {"prev_hash": "0" * 64},
        {"event": "decision", "unknown": 1},
    ],
    ids=lambda change: [*change][-1],
)
def test_a_change_by_the_operator_alone_is_named_alike(log, both_ways, change):
    del log.entries[log.at.honest_size :]
    log[log.at.honest + 16].payload |= change
    report, _ = both_ways()
    is_seen = log.attachments or "replay" not in change
    assert report["verdict"] == ("failed" if is_seen else "verified")
