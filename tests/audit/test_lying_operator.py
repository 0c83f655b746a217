"""Whoever holds the key can sign anything. These are the lies that keys, time and memory catch.

The second verifier must come to the same verdict on each that needs no memory.
"""

import pytest

from medledger.anchors.token import read_roots
from medledger.audit.held import Held
from medledger.ledger.proofs.keyring import hand_over
from medledger.ledger.proofs.note import Signer
from medledger.standards.instants import DAY, HOUR, MINUTE
from tests.support.forger import Forger
from tests.support.ledgers import START, Ledger
from tests.support.second_verifier import second_verdict


@pytest.fixture
def forger(lite):
    made = Forger(lite)
    made.copy(lite.events())
    return made


@pytest.fixture
def audit(lite, forger, tmp_path):
    def run(of=forger, **trust):
        trust.setdefault("at", START + 12 * HOUR)
        trust["since"] = [Held("kept", note) for note in trust.get("since", ())]
        bundle = of.bundle(tmp_path / f"forged-{len(list(tmp_path.iterdir()))}")
        report = lite.audit(bundle, **trust)
        if not (trust["since"] or "accepted" in trust):
            assert second_verdict(bundle, lite.trust(**trust)) == report["verdict"]
        problems = [p for p in report["problems"] if p["verdict"] != "accepted"]
        return report["verdict"], [
            (p["first_seq"], p["last_seq"], p["detail"].split(":")[0]) for p in problems
        ]

    return run


def note(forger, when, **overrides):
    forger.add("log.exported", {"attachments": False}, when, **overrides)


def test_the_forgers_own_honest_log_verifies(forger, audit):
    forger.anchor(START + HOUR)
    assert audit() == ("verified", [])


def test_history_rewritten_and_stamped_afresh_is_late(forger, audit):
    note(forger, START + 29 * DAY + HOUR)
    forger.anchor(START + 30 * DAY)
    assert audit() == ("could not establish", [(0, 2, "late")])
    assert audit(max_delay=31 * DAY) == audit(accepted=["late:0-2"]) == ("verified", [])
    assert audit(accepted=["late:0-1"])[0] == "could not establish"


def test_a_laxer_promise_in_entry_0_does_not_help_and_a_stricter_one_binds(lite, audit):
    created = lite.events()[0].payload
    for promised, stamped in (10**9, START + 2 * DAY), (60, START + HOUR):
        forger = Forger(lite)
        forger.add(
            "ledger.created", created | {"anchoring": {"max_delay_seconds": promised}}, START
        )
        forger.copy(lite.events()[1:])
        forger.anchor(stamped)
        assert audit(forger) == ("could not establish", [(0, 2, "late")])


def test_old_anchors_reused_over_a_rewritten_history_fail(lite, audit):
    lite.anchor()
    forger = Forger(lite)
    forger.copy(lite.events())  # the same events with new salts, so another tree
    assert audit(forger)[0] == "failed"
    assert (lite.size - 1, lite.size - 1, "the anchor is false") in audit(forger)[1]


def test_dropping_the_anchors_leaves_nothing_established(audit):
    assert audit()[0] == "could not establish"


def test_a_backdated_entry_fails(forger, audit):
    forger.anchor(START + HOUR, recorded=START)
    note(forger, START + 54 * MINUTE)
    note(forger, START + 56 * MINUTE)
    forger.anchor(START + 2 * HOUR)
    assert audit() == ("failed", [(3, 4, "backdated")])
    assert audit(tolerance=HOUR)[0] == "verified"


def test_an_entry_dated_after_its_own_anchor_fails(forger, audit):
    note(forger, START + HOUR)
    forger.anchor(START, recorded=START + HOUR)
    verdict, ((first, last, detail),) = audit()
    assert (verdict, first, last, detail[:22]) == ("failed", 3, 3, "dated after the anchor")


def test_authorities_that_answer_out_of_order_are_honest(forger, audit):
    early = forger.checkpoint()
    note(forger, START + MINUTE)
    forger.anchor(START + 20 * MINUTE)
    forger.anchor(START + 10, recorded=START + 21 * MINUTE, checkpoint=early)
    assert audit() == ("verified", [])


def test_the_tail_is_overdue_only_once_it_is_older_than_the_promise(forger, audit):
    forger.anchor(START)
    assert audit(at=START + 3650 * DAY) == ("verified", [])
    note(forger, START + HOUR)
    note(forger, START + 5 * HOUR)
    assert audit(at=START + DAY) == ("verified", [])
    assert audit(at=START + DAY + 2 * HOUR) == ("could not establish", [(4, 4, "overdue")])


@pytest.mark.parametrize(
    ("overrides", "verdict", "problem"),
    [
        ({"seq": 7}, "failed", (3, 6, "missing from the chain")),
        ({"seq": 1}, "failed", (1, 1, "stands again at position 3")),
        ({"prev_hash": "0" * 64}, "failed", (2, 3, "the later does not link to the earlier")),
        (
            {"recorded_utc": "2026-01-01T00:00:00.000000Z"},
            "failed",
            (3, 3, "dated before the entry that it follows"),
        ),
        ({"extra": 1}, "failed", (3, 3, "it is not an entry of format 1")),
        (
            {"type": "ledger.created"},
            "failed",
            (3, 3, "ledger.created must be entry 0, and only that"),
        ),
        ({"type": "anchor.recorded"}, "failed", (3, 3, "the payload does not fit anchor.recorded")),
        ({"v": 2}, "could not establish", (3, 3, "the format is newer than this verifier")),
        (
            {"type": "thing.invented"},
            "could not establish",
            (3, 3, "thing.invented is newer than this verifier"),
        ),
    ],
)
def test_a_well_signed_log_must_still_be_a_chain(forger, audit, overrides, verdict, problem):
    note(forger, START, **overrides)
    found, problems = audit()
    assert (found, problems[0]) == (verdict, problem)


def test_a_fork_and_a_cut_tail_are_caught_by_a_kept_checkpoint(lite, forger, audit):
    forger.anchor(START)
    kept = forger.checkpoint()
    note(forger, START)
    longer = forger.checkpoint()
    assert audit(since=[kept, longer]) == ("verified", [])
    forger.cut()
    contradiction = [(None, None, "the log contradicts your earlier checkpoint")]
    assert audit(since=[longer]) == ("failed", contradiction)
    note(forger, START)
    assert audit(since=[longer]) == ("failed", contradiction)


def test_its_own_authority_cannot_pass_for_a_public_one(lite, forger, tmp_path):
    forger.anchor(START)
    report = lite.audit(forger.bundle(tmp_path / "forged"))
    assert report["anchors"]["self_issued"] == 1
    assert "self-issued" in report["steps"][1]["summary"]


def test_an_entry_of_an_unknown_type_hides_neither_a_fork_nor_a_backdating(forger, audit):
    note(forger, START)
    kept = forger.checkpoint()
    forger.cut()
    forger.add("thing.invented", {}, START)
    assert audit(since=[kept])[0] == "failed"
    forger.anchor(START + HOUR, recorded=START)
    assert audit()[0] == "failed"


def test_a_tail_dated_in_the_future_is_not_established(forger, audit):
    forger.anchor(START)
    note(forger, START + 3650 * DAY)
    assert audit() == ("could not establish", [(4, 4, "dated in the future, and not timestamped")])


def test_one_outage_is_one_range_whatever_untrusted_anchors_stand_in_it(
    lite, forger, audit, tmp_path
):
    stranger = Ledger.create(tmp_path / "stranger")
    stranger.close()
    for day in range(3):
        note(forger, START + day * DAY)
        forger.anchor(START + day * DAY, authority=stranger.folder)
    forger.anchor(START + 9 * DAY)
    assert audit() == ("could not establish", [(0, 7, "late")])


def rotate(forger, old=None, position=None):
    new = Signer(forger.signer.verifier.name, bytes(32))
    place = position or len(forger.entries), forger.last_hash.hex()
    forger.add("key.rotated", {"handover": hand_over(old or forger.signer, new, *place)}, START)
    return new


def test_a_key_that_was_rotated_out_signs_no_later_head(forger, audit):
    old, forger.signer = forger.signer, rotate(forger)
    forger.anchor(START)
    assert audit() == ("verified", [])
    forger.signer = old
    verdict, ((*_, detail),) = audit()
    assert (verdict, detail[:27]) == ("failed", "it is not signed by the key")


def test_a_stranger_cannot_rotate_the_key_to_itself(forger, audit):
    forger.signer = rotate(forger, old=Signer(forger.signer.verifier.name, b"x" * 32))
    forger.anchor(START)
    assert audit()[0] == "failed"


def test_a_handover_cannot_be_moved_to_another_place(forger, audit):
    forger.signer = rotate(forger, position=1)
    assert audit()[1][0] == (3, 3, "the payload does not fit key.rotated")


def test_its_own_authority_does_not_count_under_a_public_ones_root(lite, forger, audit, tsa):
    forger.anchor(START)
    verdict, ((*_, detail),) = audit(roots=read_roots(tsa.root))
    assert (verdict, detail[:35]) == ("could not establish", "no anchor leads to a root that you ")


def test_a_log_that_stopped_long_ago_is_stale_if_the_auditor_says_how_fresh_it_must_be(
    lite, forger, tmp_path
):
    forger.anchor(START)
    bundle = forger.bundle(tmp_path / "cut")
    for days, verdict in (1, "verified"), (3, "could not establish"):
        assert lite.audit(bundle, at=START + days * DAY, max_age=2 * DAY)["verdict"] == verdict
