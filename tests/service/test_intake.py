"""Requests that are pooled must be recorded and answered exactly as if each had come alone."""

import asyncio
import itertools
import json

import orjson
import pytest

from medledger.ledger.proofs.entry import payload_of
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import rebuild
from medledger.schemas.canonical import canonical_json, digest_of, parse_json
from medledger.schemas.refusals import RefusalError
from medledger.service import access, evidence, intake
from medledger.service.decisions import DecisionBatch
from medledger.service.intake import Intake
from medledger.standards.instants import DAY, MINUTE
from medledger.standards.passport import passport_sha256
from tests.support.hosts import Host
from tests.support.ledgers import PASSPORT, START
from tests.support.routine import POLICY, rng, submission

_keys = map(str, itertools.count())


class Post:
    def __init__(self, body, key=None, caller=None):
        self.caller = caller
        self.body = body if isinstance(body, bytes) else orjson.dumps(body)
        self.key, self.outcomes = next(_keys) if key is None else key, []
        self.answer = self.outcomes.append


class Poster:
    def __init__(self, ledger, monkeypatch):
        ledger.issue(PASSPORT)
        ledger.do(evidence.publish_policy(POLICY))
        self.ledger, self.caller, self.alone = ledger, ledger.caller("host"), 0
        monkeypatch.setattr(intake, "DecisionBatch", self._counted)
        self.send(submission())
        self.send(submission() | {"envelope": None})

    def send(self, *bodies, meanwhile=None):
        """In one round of the loop. Afterwards, `alone` says how many were not pooled.

        `meanwhile` is called once they are checked, and before their commit.
        """
        posts = [one if isinstance(one, Post) else Post(one) for one in bodies]

        async def all_at_once():
            taker = Intake(self.ledger.service)
            for post in posts:
                post.caller = post.caller or self.caller
                taker.submit(post)
            while not all(post.outcomes for post in posts):
                await asyncio.sleep(0)

        self.alone, service = 0, self.ledger.service
        if meanwhile:
            service.dispatch = lambda: (meanwhile(), type(service).dispatch(service))
        asyncio.run(asyncio.wait_for(all_at_once(), 60))
        assert {len(post.outcomes) for post in posts} == {1}
        return [post.outcomes[0] for post in posts]

    def agrees_on(self, body, key=None):
        """With another host, which sends the same under the same key, the long way."""
        post = Post(body, key)
        (outcome,) = self.send(post)
        try:
            batch = DecisionBatch(self.ledger.service.memory, parse_json(post.body), post.key)
            due = self.ledger.do(batch)
        except RefusalError as refusal:
            due = refusal
        assert self._essence(outcome) == self._essence(due)
        return outcome

    def _essence(self, outcome):
        if isinstance(outcome, Exception):
            return outcome.problem()
        with self.ledger.service.read() as store:
            envelope = store.envelope(outcome["seq"])
        codes = [found["code"] for found in outcome["findings"]]
        return list(outcome), codes, outcome["receipt"]["payload_line"][33:], envelope

    def _counted(self, *arguments, **options):
        self.alone += 1
        return DecisionBatch(*arguments, **options)


@pytest.fixture
def poster(lite, monkeypatch):
    return Poster(lite, monkeypatch)


def test_each_pooled_request_gets_its_own_receipt_and_passes_an_audit(ledger, monkeypatch):
    poster = Poster(ledger, monkeypatch)
    bodies = [submission() for _ in range(300)]
    bodies[100:100] = [submission(said={"action": "reject"})]
    answers = poster.send(*bodies)
    assert poster.alone == 1
    for body, answer in zip(bodies, answers, strict=True):
        entry, _ = check_receipt(answer["receipt"], ledger.service.key)
        payload = payload_of(answer["receipt"]["payload_line"].encode())
        assert (entry.seq, payload["decision"]) == (answer["seq"], body["decision"])
        assert payload["attachment"] == digest_of(body["envelope"])
    assert [at for at, answer in enumerate(answers) if answer["findings"]] == [100]
    assert rebuild.check(ledger.service.database)["equal"]
    ledger.anchor()
    assert ledger.audit(ledger.export(attachments=True))["verdict"] == "verified"


@pytest.mark.parametrize(
    "spell",
    [
        orjson.dumps,
        canonical_json,
        lambda body: json.dumps(body, indent=1).encode(),
        lambda body: body | {"envelope": canonical_json(body["envelope"]).decode()},
        lambda body: body | {"envelope": None},
    ],
)
@pytest.mark.parametrize("key", ["plain", 'é"\\\x7f,"retry":'])
def test_a_routine_decision_is_pooled_however_it_is_spelled(poster, spell, key):
    assert poster.agrees_on(spell(submission(note="ü", small=1e-7, whole=3.0)), key)["new"]
    assert poster.alone == 0


@pytest.mark.parametrize(
    "body",
    [
        submission(when=START + 95 * DAY),
        submission(when=START - DAY),
        submission(model_id="other"),
        submission(confidence=1.5),
        submission(said={"envelope_hash": "sha256:" + "0" * 64}),
        submission(said={"ts": "2026-02-30T09:00:00Z"}),
        submission(confidence=0.1, said={"action": "allow", "rule_id": None}),
        *(submission() | {name: None} for name in ("unknown", "passport_sha256", "decision")),
        *(submission() | {name: []} for name in ("findings", "retry", "attachment", "envelope")),
        *(submission() | {"envelope": odd} for odd in ("", "{", "[]", {}, 0)),
        submission() | {"signature_valid": 1},
        orjson.dumps(submission()).replace(b"{", b'{"signature_valid":false,', 1),
        [submission()],
        b"null",
        b"\xff",
    ],
    ids=lambda _: "",
)
def test_what_only_looks_routine_is_answered_as_a_full_reading_would(poster, body):
    poster.agrees_on(body)
    before, _, after = poster.send(submission(), body, submission())
    assert (before["findings"], after["findings"], poster.alone <= 1) == ([], [], True)


@pytest.mark.parametrize("key", ["", "k" * 1000])
def test_a_routine_decision_still_needs_a_key(poster, key):
    assert poster.agrees_on(submission(), key).problem()["field"] == "Idempotency-Key"


def test_a_change_to_any_byte_of_a_body_is_answered_as_a_full_reading_would(poster):
    body = orjson.dumps(submission())
    for at in range(len(body)):
        poster.agrees_on(body[:at] + rng.choice([b"", b"0", b'"', b"\\", b" "]) + body[at + 1 :])


def test_a_key_is_used_once_within_a_round_and_across_rounds(poster):
    one, other = submission(note="one"), submission(note="other")
    first, again, clash = poster.send(Post(one, "k"), Post(one, "k"), Post(other, "k"))
    assert (again["seq"], again["new"], clash.problem()["status"]) == (first["seq"], False, 409)
    (pooled,) = poster.send(Post(other, "pooled"))
    assert poster.alone == 0
    fresh, retried = poster.send(one, Post(other, "pooled"))
    assert (fresh["new"], retried["new"], retried["seq"]) == (True, False, pooled["seq"])
    assert poster.ledger.size == pooled["seq"] + 2


def test_hosts_that_share_a_round_are_each_recorded_under_their_own_token(poster):
    ledger = poster.ledger
    one, other, revoked = (ledger.caller("host", name) for name in ("one", "other", "revoked"))
    ledger.do(access.revoke_tokens({"name_or_id": "revoked"}))
    callers = [one, other, revoked] * 2
    answers = poster.send(*(Post(submission(), f"{n // 3}", by) for n, by in enumerate(callers)))
    assert poster.alone == 0
    for caller, answer in zip(callers, answers, strict=True):
        if caller is revoked:
            assert answer.problem()["status"] == 401
        else:
            assert check_receipt(answer["receipt"], ledger.service.key)[0].actor == caller.actor
    assert rebuild.check(ledger.service.database)["equal"]


def test_a_suspension_between_checking_and_recording_is_not_missed(poster):
    ledger, later = poster.ledger, START + MINUTE
    bodies = submission(when=later), submission(when=later)
    answers = poster.send(
        *bodies, meanwhile=lambda: ledger.govern("suspended", passport_sha256(PASSPORT))
    )
    found = [[(one["seq"], one["code"]) for one in answer["findings"]] for answer in answers]
    assert found == [[(answer["seq"], "passport_not_active")] for answer in answers]


def test_a_mould_keeps_nothing_of_a_later_review_of_its_first_request(poster):
    ledger, bodies = poster.ledger, [submission(confidence=0.5) for _ in range(2)]
    teacher = DecisionBatch(ledger.service.memory, bodies[0], "first", teaches=True)
    teacher._reviewed.payloads[0]["findings"] = [{"code": "clock_ahead"}]
    assert (poster.send(bodies[1])[0]["findings"], poster.alone) == ([], 0)
    assert rebuild.check(ledger.service.database)["equal"]


def test_requests_that_wait_for_a_commit_are_counted_and_limited(poster):
    poster.ledger.service.settings.__dict__["queue_limit"] = 5
    poster.ledger.service._sequencer._queue_limit = 5
    posts = [Post(submission(), caller=poster.caller) for _ in range(16)]

    async def one_by_one():
        taker, counts = Intake(poster.ledger.service), []
        with poster.ledger.service.database.write():
            for post in posts:
                taker.submit(post)
                await asyncio.sleep(0.02)
                counts.append(taker.queued)
            refused = [post.outcomes[0].problem()["status"] for post in posts if post.outcomes]
        while not all(post.outcomes for post in posts):
            await asyncio.sleep(0.01)
        return counts, refused

    counts, refused = asyncio.run(one_by_one())
    assert (counts[4] >= 4, max(counts) <= 10, refused) == (True, True, [503] * 10)


def test_a_clock_far_ahead_is_found_in_a_routine_request(poster):
    (answer,) = poster.send(submission(when=START + DAY))
    assert [found["code"] for found in answer["findings"]] == ["clock_ahead"]


def test_no_shipped_line_fills_the_mould_of_a_request(poster):
    host, body = Host(poster.ledger, "shipper"), submission()
    envelope = canonical_json(body.pop("envelope"))
    host.lines.append(canonical_json(body)[:-1] + b',"position":0,"prev_hash":"%s"}' % (b"0" * 64))
    host.envelopes.append(envelope)
    assert [found["code"] for found in host.ship().json()["findings"]] == ["invalid_line"]
