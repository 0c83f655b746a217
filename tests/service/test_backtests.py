from collections import Counter
from random import Random

import orjson
import pytest

from medledger.runtime import evaluate
from medledger.schemas.canonical import canonical_json
from medledger.service import backtests, evidence
from medledger.service.demo import samples
from medledger.standards.instants import DAY, HOUR, format_instant
from tests.support.console import POLICY, submission
from tests.support.ledgers import PASSPORT, START, a_passport
from tests.support.needs import ROOT

DRAFT = orjson.loads((ROOT / "examples/policies/imaging.json").read_bytes())


def run(http, policy=DRAFT, **scope):
    seq = http.post("/v1/backtests", json={"policy": policy, "scope": scope}).json()["seq"]
    return http.get(f"/v1/backtests/{seq}").json()


@pytest.fixture
def known(lite):
    lite.issue(PASSPORT)
    lite.do(evidence.publish_policy(POLICY))
    return lite


def test_a_backtest_equals_evaluating_each_envelope_of_its_scope(ledger, monkeypatch):
    monkeypatch.setattr(backtests, "_STRETCH", 70)
    rng, made, passports = Random(1), [], [PASSPORT, a_passport("n", days=2)]
    for passport in passports:
        ledger.issue(passport)
    for _ in range(12):
        host, passport = rng.choice("ab"), rng.choice(passports)
        ledger.clock.sleep(8 * HOUR)
        some = [submission(passport, ledger.clock.now(), rng) for _ in range(rng.choice([9, 200]))]
        first = ledger.decide(some, caller=ledger.caller("host", host))["seq"]
        made += [(seq, host, passport, one) for seq, one in enumerate(some, first)]
    http, since, until = (
        ledger.http(ledger.token("board")),
        *map(format_instant, (START + DAY, START + 3 * DAY)),
    )
    for scope in {}, {"host": "a"}, {"since": since, "until": until}:
        changed, totals = {}, Counter()
        for seq, host, passport, one in made:
            said, envelope = one["decision"], one["envelope"]
            if scope.get("host", host) == host and scope.get("since", "") <= said["ts"] < scope.get(
                "until", "9"
            ):
                due = evaluate(passport, envelope, DRAFT, now=said["ts"], signature_valid=True)[
                    "action"
                ]
                changed |= {seq: due} if due != said["action"] else {}
                for group in host, envelope["subgroup"]:
                    totals[group, "replayed"] += 1
                    totals[group, "changed"] += due != said["action"]
                    totals[group, "newly_stopped"] += said["action"] == "allow" != due
                    totals[group, "newly_let_through"] += said["action"] != "allow" == due
        result = run(http, **scope)
        groups = {g.get("host") or g["subgroup"]: g for g in result["hosts"] + result["subgroups"]}
        assert {(group, figure): groups[group][figure] for group, figure in totals} == totals
        lines = map(
            orjson.loads, http.get(f"/v1/backtests/{result['seq']}/changes").text.splitlines()
        )
        assert {line["seq"]: line["draft_action"] for line in lines} == changed
        assert (
            result["changed"] == len(changed) == sum(move["count"] for move in result["moves"]) > 20
        )


def test_it_says_what_could_not_be_replayed_and_follows_an_erasure(known):
    rng, http = Random(2), known.http(known.token("board"))
    made = [submission(PASSPORT, START, rng) for _ in range(6)]
    del made[0]["envelope"], made[1]["signature_valid"]
    made[2]["envelope"] = {"model_id": "m"}
    made[5]["envelope"] = canonical_json(made[5]["envelope"]).decode()
    first = known.decide([*made, submission(a_passport("unknown"), START, rng)])["seq"]
    before = run(http)
    known.erase("attachment", first + 3)
    known.erase("payload", first + 4)
    known.decide(3)
    after = http.get(f"/v1/backtests/{before['seq']}").json()
    assert [(r["decisions"], r["replayed"], r["not_replayable"]) for r in (before, after)] == [
        (7, 3, 4),
        (7, 1, 6),
    ]
    assert [one["why"] for one in after["obstacles"]] == [
        "it came without its envelope",
        "it came without signature_valid, on which the draft turns",
        "it came with another envelope",
        "its envelope was erased",
        "the decision was erased",
        "its passport is not known",
    ]


def test_a_host_tests_only_its_own_decisions_and_each_request_is_on_the_log(known):
    for name, count in ("north", 2), ("south", 5):
        known.decide(count, caller=known.caller("host", name))
    north, board = known.http(known.token("host", "north")), known.http(known.token("board"))
    own, whole = run(north), run(board)
    assert (own["decisions"], run(north, host="south")["decisions"], whole["decisions"]) == (
        2,
        0,
        7,
    )
    assert north.get(f"/v1/backtests/{whole['seq']}").status_code == 403
    assert board.get(f"/v1/backtests/{own['seq']}").json() == own
    assert [event.payload["policy"] for event in known.events("backtest.requested")] == [DRAFT] * 3
    known.anchor()
    assert known.audit()["verdict"] == "verified"


def test_progress_comes_before_the_result(known, monkeypatch):
    monkeypatch.setattr(backtests, "_STRETCH", 4)
    known.decide(10)
    http = known.http(known.token("auditor"))
    seq = http.post("/v1/backtests", json={"policy": DRAFT}).json()["seq"]
    *steps, last = map(orjson.loads, http.get(f"/v1/backtests/{seq}/progress").text.splitlines())
    assert steps == [{"done": done, "total": 10} for done in (0, 4, 8, 10)]
    assert last["result"]["replayed"] == 10


def test_subgroups_that_are_a_cases_own_are_not_all_listed(known):
    rng = Random(3)
    known.decide([submission(PASSPORT, START, rng, subgroup=f"bed {n}") for n in range(230)])
    groups = run(known.http(known.token("board")))["subgroups"]
    assert (len(groups), groups[0]["subgroup"], groups[0]["decisions"]) == (
        201,
        "(further subgroups)",
        30,
    )


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"policy": DRAFT | {"default_action": "shrug"}}, "default_action"),
        ({"policy": samples.POLICY | {"binding_time": "procurement", "rules": []}}, "binding_time"),
        ({"policy": DRAFT, "scope": {"since": "soon"}}, "since"),
        ({"policy": DRAFT, "scope": {"since": "2026-02-02", "until": "2026-02-01"}}, "until"),
        ({"policy": DRAFT, "scope": {"actor": "0" * 12}}, "scope.actor"),
    ],
)
def test_a_bad_request_is_refused_by_name(lite, body, field):
    answer = lite.http(lite.token("board")).post("/v1/backtests", json=body)
    assert (answer.status_code, answer.json()["field"]) == (422, field)
