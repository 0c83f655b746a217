"""Over random histories, every `as_of` answer equals a plain replay of the log up to that point."""

from collections import Counter
from contextlib import suppress
from random import Random

import pytest
from nacl.signing import SigningKey

from medledger.ledger.proofs import encode_b64
from medledger.projections import rebuild
from medledger.projections.rank_history import rank_history
from medledger.schemas.events import EVENTS
from medledger.schemas.refusals import ConflictError, InvalidError, NotFoundError
from medledger.service import access
from medledger.service.demo.samples import generation, heldout_result
from medledger.service.expiry import expire
from medledger.standards import issuing
from medledger.standards.instants import DAY, HOUR, format_instant
from medledger.standards.medeval.weights import V0_1
from tests.projections.plain_replay import Replay, ranks_of
from tests.support.ledgers import ADMIN, a_submission
from tests.support.results import boards, failure, propose, scoring
from tests.support.samples import CHEST, SEPSIS, SKIN

WEIGHTS = {"0.1": V0_1.weights, "1.0": {"accuracy": 0.3, "calibration": 0.7}}
LISTS = "specs interests tasks evaluations leaderboards leaderboards/classes generations issuers"
LISTS += " passports passports/expiring findings decisions/counts leaderboards/changes?since=0"


class History:
    def __init__(self, ledger, seed):
        self.ledger, self.rng = ledger, Random(seed)
        self.keys = [SigningKey(bytes([n]) * 32) for n in range(3)]
        self.records, self.attempts, self.results, self.passports = [], [], [], []
        self.host = ledger.caller("host")
        for key in self.keys:
            ledger.do(access.register_issuer({"name": "lab", "public_key_b64": self.public(key)}))

    def step(self, lateness):
        self.ledger.clock.sleep(self.rng.randrange(1, 12 * HOUR))
        odds = {self.evaluate: 9, self.issue: 5, self.govern: 4, self.decide: 5, self.attempt: 3}
        odds |= {
            self.register: 2,
            self.seal: 1,
            self.retract: 2,
            self.publish: 1,
            self.declare: 0.5,
        }
        odds |= {self.expire: 1, self.end: 2 * lateness}
        (action,) = self.rng.choices(list(odds), list(odds.values()))
        with suppress(ConflictError, InvalidError, NotFoundError, IndexError):
            action(self.rng.choice, self.ledger.state, self.ledger.clock.now())

    def public(self, key):
        return encode_b64(bytes(key.verify_key))

    def register(self, pick, state, now):
        state("task.registered", pick([CHEST, SKIN, SEPSIS]).registration)

    def seal(self, pick, state, now):
        state("generation.sealed", generation(pick("gh")))

    def declare(self, pick, state, now):
        own = {"party": "operator", "statement": "ours", "is_operator": True}
        state("interest.declared", own | {"models": [pick("abcd")]})

    def publish(self, pick, state, now):
        with suppress(ConflictError):
            return state("spec.published", {"version": "1.0"})
        return propose(self.ledger, "1.0", WEIGHTS["1.0"], days=0.1)

    def evaluate(self, pick, state, now):
        version, model, task = (
            pick(["0.1", "0.1", "1.0"]),
            pick("abcd"),
            pick([CHEST, SKIN, SEPSIS]),
        )
        when, scores = now - pick([0, 0, 5 * DAY]), {"accuracy": pick([0, 50, 75])}
        scores |= pick([{}, {"calibration": 50}])
        record = scoring(model, scores, when, task, WEIGHTS[version])
        if (fate := pick(range(8))) == 0:
            record["composite"]["index"] += 5
        record = failure(model, when, task) if fate == 1 else record
        record |= {"spec_version": version, "weighting": f"medeval-1-v{version}"}
        self.results.append(state("evaluation.recorded", record)["sha256"])
        self.records += [] if fate == 1 else [record]

    def attempt(self, pick, state, now):
        result = heldout_result(pick("abcd"), pick("gh"), pick([0.2, 0.4, 0.6]), now)
        self.attempts.append(state("heldout.scored", result) | {"result": result, "attempts": 1})
        self.results.append(self.attempts[-1]["sha256"])

    def retract(self, pick, state, now):
        state("evaluation.retracted", {"sha256": pick(self.results), "reason": "wrong"})

    def issue(self, pick, state, now):
        record = pick(self.records)
        own = [one for one in self.attempts if one["result"]["model_id"] == record["model_id"]]
        issued = now - pick([0, 0, 0, 3 * DAY])
        terms = issuing.Terms("lab", issued, issued + pick([2, 10, 60]) * DAY)
        signed = issuing.issue(issuing.Evidence([record], own[-1:]), terms, pick(self.keys))
        self.passports.append(state("passport.issued", signed)["sha256"])

    def govern(self, pick, state, now):
        verb = pick(["suspended", "suspended", "reinstated", "reinstated", "revoked"])
        for sha256 in self.rng.sample(self.passports[-4:], min(4, len(self.passports))):
            with suppress(ConflictError):
                return self.ledger.govern(verb, sha256)
        return None

    def decide(self, pick, state, now):
        made = [
            a_submission(now) | {"passport_sha256": pick(self.passports[-6:])} for _ in range(3)
        ]
        self.ledger.decide(made, caller=self.host)

    def expire(self, pick, state, now):
        expire(self.ledger.service, ADMIN)

    def end(self, pick, state, now):
        stolen = {"public_key_b64": self.public(pick(self.keys[1:]))}
        event_type, word = pick(
            [
                ("generation.retired", {"generation": pick("gh")}),
                ("spec.superseded", {"version": "0.1", "by": "1.0"}),
                ("issuer.compromised", stolen | {"from_utc": format_instant(now - 6 * DAY)}),
            ]
        )
        state(event_type, word | {"reason": "it is time"})


def ranked(rows):
    return {
        row["model_id"]: row["rank"] is not None and (row["rank"], row["index"]) for row in rows
    }


def compare(ask, due, seen):
    boards = ask("leaderboards")["leaderboards"]
    assert {(b["task"], b["weighting"]): ranked(b["rows"]) for b in boards} == {
        key: ranks_of(indices) for key, indices in due.task_boards().items()
    }
    classes = ask("leaderboards/classes")["leaderboards"]
    assert {(b["modality_class"], b["weighting"]): ranked(b["rows"]) for b in classes} == {
        key: ranks_of(indices) for key, indices in due.class_boards().items()
    }
    rows = [row for board in boards + classes for row in board["rows"]]
    assert all(row["operators_own"] == (row["model_id"] in due.own) for row in rows)
    # Both classes are hit alike, so the hits of 2,000 cases give the score.
    assert {
        (board["generation"], row["model_id"]): (
            row["attempts"],
            row["rank"] and 1000 + row["score_micro"] // 10**5,
        )
        for board in ask("generations")["generations"]
        for row in board["rows"]
    } == due.heldout()
    listed = ask("passports")["passports"]
    assert {found["sha256"]: found["status"] for found in listed} == due.statuses()
    flagged = {
        p["sha256"] for p in listed if any(f["code"] == "evidence_retracted" for f in p["findings"])
    }
    assert flagged == due.on_retracted_evidence()
    soon = ask("passports/expiring?days=9")["passports"]
    assert [found["sha256"] for found in soon] == due.expiring(9 * DAY)
    for found in listed[-5:]:
        exposed = ask(f"exposure?passport={found['sha256']}")
        assert (exposed["decisions"], exposed["after_withdrawal"]) == due.exposure(found["sha256"])
        seen["exposed"] += exposed["after_withdrawal"]
    seen.update([*due.statuses().values(), *["flagged"] * len(flagged), *["soon"] * len(soon)])
    seen["ranked"] += sum(row["rank"] is not None for board in classes for row in board["rows"])


@pytest.mark.parametrize("seed", [1, 2])
def test_every_as_of_answer_equals_a_plain_replay(ledger, seed):
    history, http = History(ledger, seed), ledger.http(ledger.token("auditor"))

    def asker(as_of):
        def ask(path):
            answer = http.get(f"/v1/{path}{'&' if '?' in path else '?'}as_of={as_of}")
            assert answer.is_success, answer.text
            return answer.json()

        return ask

    as_it_was = {}
    for step in range(180):
        history.step(step / 180)
        if step % 30 == 20:
            as_it_was[ledger.size - 1] = list(map(asker(ledger.size - 1), LISTS.split()))
    for seq, answers in as_it_was.items():
        assert list(map(asker(seq), LISTS.split())) == answers

    events, seen = ledger.events(), Counter()
    for event in [*history.rng.sample(events, 14), events[-1]]:
        compare(asker(event.seq), Replay(events[: event.seq + 1], event.recorded), seen)
        time = event.recorded + history.rng.randrange(3 * DAY)
        so_far = [one for one in events if one.recorded <= time]
        compare(asker(format_instant(time)), Replay(so_far, time), seen)
    assert set(+seen) == {
        *("active", "suspended", "superseded", "expired", "revoked"),
        *("exposed", "flagged", "soon", "ranked"),
    }
    for board in boards(ledger):
        for moment in ledger.ask(rank_history, board, "abcd"):
            wanted = {"task": board["task"], "weighting": board["weighting"]}
            then = [
                b
                for b in boards(ledger, moment["seq"], **wanted)
                if b["version"] == board["version"]
            ]
            ranks = {row["model_id"]: row["rank"] for one in then for row in one["rows"]}
            assert moment["ranks"] == dict.fromkeys("abcd") | ranks
    for event in events:
        EVENTS[event.type].check(event.payload)
    assert rebuild.check(ledger.service.database)["equal"]
    live = ledger.live(attachments=True)
    assert [p for p in ledger.audit(live, grace=365 * DAY)["problems"] if p["step"] != 2] == []
