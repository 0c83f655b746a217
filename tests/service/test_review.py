"""Replay, and the findings on a decision."""

import json
from contextlib import closing

import pytest

from medledger.projections import rebuild
from medledger.projections.decision_queries import list_decisions
from medledger.projections.findings import list_findings
from medledger.projections.kinds import DecisionFilter
from medledger.projections.view import Page
from medledger.runtime import evaluate
from medledger.schemas.canonical import digest_of
from medledger.service import access, evidence
from medledger.service.decisions import DecisionBatch
from medledger.service.demo.samples import POLICY
from medledger.service.imports import import_documents
from medledger.standards.instants import DAY, HOUR, format_instant
from medledger.standards.passport import passport_sha256
from tests.support import samples
from tests.support.ledgers import ADMIN, ISSUER, PASSPORT, START, a_passport
from tests.support.needs import ROOT

UNSURE = {"model_id": "m", "confidence": 0.5}


def submission(
    when=START, passport=PASSPORT, policy=POLICY, envelope=UNSURE, by_digest=True, **lies
):
    decision = evaluate(passport, envelope, policy, now=format_instant(when), signature_valid=True)
    digests = {"passport_sha256": passport_sha256(passport), "policy_sha256": digest_of(policy)}
    told = {"decision": decision | lies, "envelope": envelope, "signature_valid": True}
    return told | (digests if by_digest else {})


def without(told, *names):
    return {name: value for name, value in told.items() if name not in names}


def review(ledger, told):
    seq = ledger.decide(told)["seq"]
    with ledger.service.read() as store:
        payload = store.payload(seq)
    return payload["replay"], [found["code"] for found in payload["findings"]]


@pytest.fixture
def known(ledger):
    ledger.issue(PASSPORT)
    ledger.do(evidence.publish_policy(POLICY))
    return ledger


def test_an_honest_decision_is_confirmed_however_a_default_is_worded(known):
    sure = {"model_id": "m", "confidence": 0.9}
    for told in submission(), submission(envelope=sure, because="nothing matched"):
        assert review(known, told) == ({"outcome": "confirmed"}, [])


def test_a_host_that_logs_allow_where_its_policy_says_reject_is_found(known):
    lie = submission(envelope={"model_id": "m", "confidence": 0.9}) | {"signature_valid": False}
    assert lie["decision"]["action"] == "allow"
    replay, codes = review(known, lie)
    assert (replay["outcome"], replay["expected"]["action"]) == ("diverged", "reject")
    assert (replay["expected"]["rule_id"], codes) == ("passport-not-good", ["replay_diverged"])
    hidden = without(submission(action="allow"), "envelope")
    assert review(known, hidden)[1] == ["contradicts_policy"]
    listed = known.ask(list_decisions, Page(), DecisionFilter(replay="diverged"))["decisions"]
    assert [found["decision"] for found in listed] == [lie["decision"]]


@pytest.mark.parametrize(
    ("told", "why"),
    [
        (without(submission(), "envelope"), "it came without its envelope"),
        (without(submission(), "signature_valid"), "it came without signature_valid"),
        (submission(policy=POLICY | {"policy_version": "2"}), "its policy is not on the ledger"),
        (
            submission(passport=a_passport("other"), by_digest=False),
            "its passport is not on the ledger",
        ),
    ],
)
def test_what_cannot_be_replayed_says_why_and_is_no_finding(known, told, why):
    replay, codes = review(known, told)
    assert (replay["outcome"], replay["why"], codes) == ("not_replayable", why, [])


@pytest.mark.parametrize(
    ("told", "codes"),
    [
        (submission(envelope=UNSURE | {"model_id": "other"}), ["model_mismatch"]),
        (submission(effective_action="reject"), ["effective_action_mismatch", "replay_diverged"]),
        (submission() | {"envelope": UNSURE | {"confidence": 0.6}}, ["envelope_hash_mismatch"]),
        (submission(START + HOUR), ["clock_ahead"]),
        (submission(START - DAY), ["passport_not_active"]),
    ],
)
def test_findings(known, told, codes):
    known.decide(submission())  # so that the review is made from memory, too
    assert review(known, told)[1] == codes


def test_an_example_under_enforce_and_a_reused_version_are_found(known):
    enforcing = POLICY | {"mode": "enforce"}
    published = known.do(evidence.publish_policy(enforcing))
    assert [found["code"] for found in published["findings"]] == ["policy_version_reused"]
    assert known.do(evidence.publish_policy(enforcing)) == published | {"new": False}
    assert [e["seq"] for e in known.ask(list_findings, Page())["entries"]] == [published["seq"]]
    assert review(known, submission(policy=enforcing))[1] == ["example_policy_enforced"]


def test_a_passport_is_judged_as_it_stood_at_the_decisions_own_time(known):
    for verb in "suspended", "reinstated":
        known.clock.sleep(DAY)
        known.govern(verb, passport_sha256(PASSPORT))
    known.clock.sleep(100 * DAY)
    days = [0.5, 1.5, 2.5, 91]
    found = [review(known, submission(START + int(day * DAY)))[1] for day in days]
    assert found == [[], ["passport_not_active"], [], ["passport_not_active"]]


def test_names_are_resolved_when_they_are_unambiguous_at_the_decisions_time(known):
    known.clock.sleep(DAY)
    second, changed = a_passport(issued=START + DAY), POLICY | {"default_action": "reject"}
    known.issue(second)
    known.clock.sleep(DAY)
    known.do(evidence.publish_policy(changed))
    for when, passport in (START + HOUR, PASSPORT), (START + DAY + HOUR, second):
        replay, codes = review(known, submission(when, by_digest=False))
        resolved = {
            "passport_sha256": passport_sha256(passport),
            "policy_sha256": digest_of(POLICY),
        }
        assert (replay, codes) == ({"outcome": "confirmed", **resolved}, [])
    assert (
        review(known, submission(START + 2 * DAY, by_digest=False))[0]["why"]
        == "its policy is ambiguous"
    )
    wanted = DecisionFilter(passport=passport_sha256(second))
    assert len(known.ask(list_decisions, Page(), wanted)["decisions"]) == 2
    assert rebuild.check(known.service.database)["equal"]


def test_a_review_reflects_the_log_where_it_is_appended(known):
    known.decide(submission())
    prepared = DecisionBatch(known.service.memory, submission(), "early")
    with closing(known.another_process()) as other:
        other.govern("revoked", passport_sha256(PASSPORT))
    assert [found["code"] for found in known.do(prepared)["findings"]] == ["passport_not_active"]


def test_a_retry_gives_the_findings_of_the_original(known):
    first = known.decide(submission(), "key")
    known.govern("revoked", passport_sha256(PASSPORT))
    assert known.decide(submission(), "key")["findings"] == first["findings"] == []


def test_evidence_and_its_decisions_can_come_in_one_commit(ledger):
    ledger.do(access.register_issuer(ISSUER))
    body = [{"document": one} for one in (PASSPORT, POLICY, submission(), submission())]
    results = import_documents(ledger.service, ADMIN, body)["results"]
    assert [result["new"] for result in results] == [True, True, True, False]
    assert ledger.events("decision.recorded")[0].payload["replay"] == {"outcome": "confirmed"}


def test_passports_are_filtered_by_a_procurement_policy(known):
    from tests.support.ledgers import ISSUER_KEY, a_record

    issued = {
        name: known.issue(
            samples.passport([a_record(name, skill=skill)], ISSUER_KEY, START, START + days * DAY)
        )
        for name, skill, days in [
            ("good", 0.9, 9),
            ("weak", 0.5, 9),
            ("gone", 0.9, 9),
            ("old", 0.9, 1),
            ("fine", 0.9, 9),
        ]
    }
    known.govern("revoked", issued["gone"]["sha256"])
    known.clock.sleep(2 * DAY)
    policy = json.loads((ROOT / "examples/policies/procurement.json").read_text())
    http, sha256 = known.http(known.token("board")), digest_of(policy)
    assert http.get(f"/v1/passports?policy={sha256}").status_code == 404
    assert http.post("/v1/policies", json=policy).status_code == 201

    def allowed(**query):
        answer = http.get("/v1/passports", params={"policy": sha256, **query}).json()
        return [found["model_id"] for found in answer["passports"]], answer["next_cursor"]

    assert allowed() == (["good", "fine"], None)
    assert allowed(limit=1) == (["good"], issued["good"]["seq"])
    assert allowed(as_of=issued["fine"]["seq"])[0] == ["good", "gone", "old", "fine"]
    assert http.get(f"/v1/passports?policy={digest_of(POLICY)}").status_code == 422
