"""An operator who lies as it goes: every hash, signature and timestamp of its log is in order.

One honest history is told again with one lie, and the audit must name the step and the entry.
"""

from contextlib import closing
from itertools import islice

import pytest

from medledger.audit.held import held_in
from medledger.audit.trust import NamedKey
from medledger.ledger.proofs import encode_b64
from tests.support.forger import Forger
from tests.support.ledgers import (
    ISSUER,
    Ledger,
)
from tests.support.lies import LIES, THIEFS
from tests.support.mutations import mutations
from tests.support.retelling import Retelling, live_through

ODD = [None, "text", 7, [], {}]


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    with closing(Ledger.create(tmp_path_factory.mktemp("story") / "data")) as ledger:
        live_through(ledger)
        yield ledger


@pytest.mark.parametrize(("tell", "step", "detail", "verdict"), LIES.values(), ids=LIES)
def test_a_lie_is_caught_at_its_step_and_its_place(story, tmp_path, tell, step, detail, verdict):
    log = Retelling(story)
    seq = tell(log, story.at)
    report = log.audit(tmp_path / "bundle")
    caught = [(p["step"], p["first_seq"]) for p in report["problems"] if detail in p["detail"]]
    assert (report["verdict"], (step, seq) in caught) == (verdict, True), report["problems"]


@pytest.mark.parametrize("attachments", [True, False])
def test_the_story_told_truly_verifies_and_its_own_findings_are_no_failure(
    story, tmp_path, attachments
):
    log = Retelling(story)
    log.attachments = attachments
    report = log.audit(tmp_path / "bundle")
    assert (report["verdict"], report["problems"]) == ("verified", [])
    assert report["recorded_findings"]["counts"] == {
        "replay_diverged": 2,
        "index_mismatch": 1,
        "passport_not_active": 1,
    }
    assert report["asserted_by_operator"] == {
        "passports": 2,
        "signed lines": 9,
        "unsigned decisions": 3,
    }


def test_what_rests_on_the_auditors_own_keys_is_not_the_operators_word(story):
    keys = {"issuer_keys": [NamedKey("lab", ISSUER["public_key_b64"])]}
    keys["host_keys"] = [NamedKey(None, encode_b64(bytes(story.host.key.verify_key)))]
    report = story.audit(**keys)
    assert (report["verdict"], list(report["asserted_by_operator"].values())) == (
        "verified",
        [0, 0, 3],
    )


def test_an_erasure_that_hides_bad_news_is_caught_by_whoever_kept_the_receipt(story, tmp_path):
    since = [held_in("receipt.json", story.receipt_kept)]
    assert story.audit(since=since)["verdict"] == "verified"
    forger, erasure = Forger(story), story.at.approval + 1
    with story.service.read() as store:
        receipts = [store.receipt(seq) for seq in range(erasure)]
    forger.entries = [one["entry"].encode() for one in receipts]
    forger.lines = [one["payload_line"].encode() for one in receipts]
    event = story.events()[erasure]
    cleansed = event.payload | {"kept": event.payload["kept"] | {"findings": []}}
    forger.add(event.type, cleansed, event.recorded, event.actor)
    forger.anchor(event.recorded)
    (found,) = story.audit(forger.bundle(tmp_path / "bundle"), since=since)["problems"]
    assert (found["verdict"], found["step"], found["first_seq"]) == ("failed", 3, story.at.pasted)


def test_a_missing_or_retyped_field_gives_a_verdict_and_never_a_crash(story, tmp_path):
    log, tried = Retelling(story), 0
    for entry in {one.type: one for one in log.entries if one.type != "anchor.recorded"}.values():
        whole = entry.payload
        count = sum(1 for _ in mutations(whole, ODD))
        for _, entry.payload in islice(mutations(whole, ODD), 3, None, max(count // 4, 1)):
            report = log.audit(tmp_path / str(tried := tried + 1))
            assert report["verdict"] in ("failed", "verified"), (entry, report["problems"])
        entry.payload = whole
    assert tried > 50


def test_a_key_in_a_name_that_the_log_lacks_is_not_passed_over(story):
    (found,) = story.audit(host_keys=[NamedKey("wrad", THIEFS)])["problems"]
    assert "no host of that name" in found["detail"]
