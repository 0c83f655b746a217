"""SurgEval's and Etalon's evidence on a ledger: boards, states, passports, erasure, audit."""

import json
from random import Random
from unittest.mock import Mock

import pytest
from nacl.signing import SigningKey

from medledger.projections import passports, qualifications, rebuild, surgeval
from medledger.projections.view import EVERYTHING, Page
from medledger.schemas.archives import unpack
from medledger.schemas.refusals import ConflictError, GoneError, InvalidError
from medledger.service import erasure, tool_evidence
from medledger.service.callers import SCHEDULER
from medledger.service.demo import tool_samples
from medledger.service.demo.tool_samples import fingerprint, sealed
from medledger.service.expiry import expire
from medledger.standards.instants import DAY, HOUR
from medledger.standards.passport import passport_sha256
from medledger.standards.surgeval import boards
from medledger.standards.surgeval.equivalence import digest_of_artefact
from tests.support.forger import Forger
from tests.support.ledgers import ADMIN, PASSPORT
from tests.support.results import codes
from tests.support.second_verifier import second_verdict
from tests.support.tools import edited, files_of, json_of, record, sample

KEY = SigningKey(b"k" * 32)
SHELF_JOBS = [
    f"surgeval/jobs/shelf-{name}" for name in ("a-weak", "a-strong", "b-strong", "b-weak")
]
VALID = "surgeval/derived/equivalence-valid.json"


def rows(ledger, as_of=None):
    found = ledger.ask(surgeval.list_boards, EVERYTHING, as_of=as_of)["leaderboards"]
    return [row for board in sorted(found, key=lambda b: b["task_id"]) for row in board["rows"]]


def alike(ours, theirs):
    return {name: ours[name] for name in theirs} == theirs


def test_the_boards_are_the_tools_leaderboard_and_the_audit_rederives_them(ledger):
    for path in [*sample("surgeval/jobs").iterdir(), *sample("surgeval/complete-jobs").iterdir()]:
        record(ledger, files_of(path.relative_to(sample(""))))
    ours = [row for row in rows(ledger) if row["head"][:6] != "a07880"]  # the older release's
    heads = {row["head"] for row in ours}
    theirs = [
        row for row in json_of("surgeval/derived/leaderboard.json")["rows"] if row["head"] in heads
    ]
    assert (len(ours), len(theirs), all(map(alike, ours, theirs))) == (11, 11, True)
    listed = ledger.ask(surgeval.list_results, EVERYTHING, None)["results"]
    assert [row["task_version"] for row in listed if "agent-authored" in row["labels"]] == [
        "1-adapted1"
    ]
    ledger.anchor()
    bundle = ledger.export(attachments=True)
    assert (
        ledger.audit(bundle, complete=True)["verdict"]
        == "verified"
        == second_verdict(bundle, ledger.trust())
    )
    assert "re-derived from their files: 13" in json.dumps(ledger.audit(bundle))
    assert ledger.audit(ledger.live())["lacking"] == {"evidence files left out": 13}
    assert rebuild.check(ledger.service.database)["equal"]


@pytest.mark.parametrize("with_shelf", [False, True])
def test_ranking_across_worlds_waits_for_an_equivalence_and_is_then_the_tools(lite, with_shelf):
    def ranking():
        return lite.ask(surgeval.ranking, "endovascular", None)

    for path in SHELF_JOBS:
        record(lite, path)
    with pytest.raises(ConflictError, match="no valid equivalence"):
        ranking()
    record(lite, VALID)
    if with_shelf:
        record(lite, "surgeval/derived/shelf.json")
        with pytest.raises(ConflictError, match="real-data bench"):
            ranking()
        record(lite, "surgeval/jobs/shelf-bench-strong")
    ours, theirs = ranking(), json_of("surgeval/derived/shelf-ranking-cross-world.json")
    assert (
        list(map(alike, ours["cross_world"]["order"], theirs["cross_world"]["order"])) == [True] * 2
    )
    assert (
        ours["cross_world"]["equivalence_artifact"] == theirs["cross_world"]["equivalence_artifact"]
    )
    for kind in ["per_world", "benches"][: 1 + with_shelf]:
        heads = [
            [[(r["rank"], r["head"]) for r in w["order"]] for w in one[kind]]
            for one in (ours, theirs)
        ]
        assert heads[0] == heads[1]


@pytest.mark.parametrize("change", [{"gate_id": "another"}, {"unit": "N"}], ids=str)
def test_a_valid_equivalence_must_cover_the_gates_exactly(lite, change):
    def recast(artefact):
        (gate,) = artefact["gate_equivalence"]
        for one in gate, *(gate["calibration"] if "unit" in change else ()):
            one.update(change)
        artefact["published_as"]["digest"] = digest_of_artefact(artefact)

    for files in *SHELF_JOBS, edited(files_of(VALID), "equivalence-valid.json", recast):
        record(lite, files)
    with pytest.raises(ConflictError, match=r"corpus-a declares unsafe_prediction \[indicator\]"):
        lite.ask(surgeval.ranking, "endovascular", None)


def test_a_job_is_recorded_again_only_with_more_of_its_files_and_has_one_row(lite):
    whole = edited(
        tool_samples.job("a", [1.5]), "config.json", lambda c: c.update(binding_mode="wildcard")
    )
    bare, partial = (
        {name: whole[name] for name in names}
        for names in (["result.json"], ["result.json", "config.json"])
    )
    cleansed = edited(whole, "config.json", lambda config: config.pop("binding_mode"))
    assert [record(lite, f)["new"] for f in (bare, bare, partial, cleansed, whole, bare)] == [
        True,
        False,
        True,
        True,
        False,
        False,
    ]
    ((row),) = rows(lite)
    assert row["labels"] == ["stub", "wildcard-bound"]
    lite.state("evaluation.retracted", {"sha256": row["head"], "reason": "wrong seed"})
    assert [rows(lite, as_of)[0]["rank"] for as_of in (row["last_seq"], None)] == [1, None]


def test_a_task_that_cannot_be_verified_does_not_shut_out_the_genuine_one(lite):
    files, path = files_of(SHELF_JOBS[0]), "bundle/task/task.toml"

    def changed(old, new):
        assert old in files[path]
        return files | {path: files[path].replace(old, new)}

    other_version = changed(b'task_version = "0"', b'task_version = "9"')
    assert codes(record(lite, other_version)) == ["world_mismatch"]
    assert [record(lite, one)["new"] for one in (files, other_version)] == [True, False]
    assert [row["rank"] for row in rows(lite)] == [1]
    with pytest.raises(ConflictError, match=r"another task\.toml"):
        record(lite, changed(b'"indicator"', b'"N"'))


@pytest.mark.parametrize(("weights", "state"), [("run", "current"), ("swapped", "never_current")])
def test_a_signed_bundle_outranks_an_unsigned_copy_unless_a_trigger_fired(lite, weights, state):
    files = tool_samples.bundle("run", 97, 100, KEY)
    resaved = files | {"fingerprint.json": files["fingerprint.json"] + b"\n"}
    check(lite, record(lite, sealed(resaved, None)), fingerprint(weights))
    assert shown(lite, record(lite, files))["state"] == state


def test_each_result_lists_its_claims_with_who_checked_them_and_their_limits(lite):
    record(lite, "surgeval/derived/conformance-orbit-stub.json")

    def claims(files):
        found = lite.ask(surgeval.result_state, record(lite, files)["sha256"])["claims"]
        assert all(claim["limit"] for claim in found)
        return {claim["claim"]: claim["checked_by"] for claim in found}

    orbit, whole = (
        claims("surgeval/jobs/orbit-stub-metrics-only"),
        claims("surgeval/complete-jobs/pendulum-random"),
    )
    assert orbit["It is not safety-attested (no hard gates declared)"] == "this ledger"
    assert orbit["Its task is Tier 0, with determinism bitwise"] == "this ledger"
    assert [by for one in (orbit, whole) for claim, by in one.items() if "produced" in claim] == [
        "only the tool",
        "this ledger",
    ]
    assert whole["Its vectors replay from its trajectories"] == "only the tool"


def shown(ledger, recorded):
    return ledger.ask(qualifications.qualification_state, recorded["sha256"])


def check(ledger, recorded, live):
    answer = ledger.do(tool_evidence.check_qualification(recorded["sha256"], live))
    return answer["exit_code"], answer["state"]


def test_a_bundle_is_labelled_by_who_signed_it(lite):
    files = tool_samples.bundle("run", 97, 100, KEY)
    recorded = record(lite, sealed(files, None))
    labels = [shown(lite, recorded)["signature"]]
    assert [record(lite, one)["new"] for one in (files, files, sealed(files, None))] == [
        True,
        False,
        False,
    ]
    labels.append(shown(lite, recorded)["signature"])
    lite.state("qualifier.registered", {"name": "ops", "public_key": bytes(KEY.verify_key).hex()})
    assert not record(lite, sealed(files, SigningKey.generate()))["new"]
    assert [*labels, shown(lite, recorded)["signed_by"]] == ["unsigned", "unregistered key", "ops"]


def test_only_a_fired_trigger_moves_a_qualification_and_only_a_new_bundle_clears_requalify(ledger):
    files = tool_samples.bundle("run", 97, 100, KEY)
    one, word = record(ledger, files), {"reason": "a patch release"}
    word["sha256"] = one["sha256"]
    ledger.clock.sleep(20 * DAY)
    assert check(ledger, one, fingerprint("run")) == (0, "current")
    assert check(ledger, one, {}) == (2, "current")
    assert check(ledger, one, fingerprint("run", "1.1")) == (1, "review_required")
    assert check(ledger, one, fingerprint("run")) == (0, "review_required")
    ledger.state("qualification.reviewed", word)
    assert check(ledger, one, fingerprint("run", "1.1")) == (1, "current")
    assert check(ledger, one, fingerprint("run", "1.2")) == (1, "review_required")
    assert check(ledger, one, fingerprint("swapped")) == (2, "requalify")
    assert check(ledger, one, fingerprint("run")) == (0, "requalify")
    with pytest.raises(ConflictError, match="only a new bundle"):
        ledger.state("qualification.reviewed", word | {"reason": "please"})
    assert (record(ledger, files)["new"], len(ledger.events("qualification.checked"))) == (False, 8)
    reissued = record(ledger, sealed(files | {"report.html": b"new"}, KEY))
    assert codes(reissued) == ["run_repeated"]
    others = [
        tool_samples.bundle(name, correct, 100, KEY)
        for name, correct in [("a", 60), ("b", 88), ("c", 97)]
    ]
    states = [
        shown(ledger, q)["state"] for q in (one, reissued, *(record(ledger, f) for f in others))
    ]
    assert states == ["requalify", "never_current", "never_current", "never_current", "current"]
    assert [
        p for p in ledger.audit(ledger.export(attachments=True))["problems"] if p["step"] != 2
    ] == []


def test_a_bound_passport_is_suspended_once_by_the_expiry_job_and_its_host_sees_it(ledger):
    gate, sha256 = ledger.gate(), passport_sha256(PASSPORT)
    old, failed, new = (
        record(ledger, tool_samples.bundle(n, c, 100, KEY))
        for n, c in [("a", 97), ("b", 60), ("c", 97)]
    )

    def bind(to):
        ledger.state("passport.bound", {"sha256": sha256, "qualification": to["sha256"]})

    def rule():
        gate.refresh()
        return gate.decide({"model_id": "m", "confidence": 1})["rule_id"]

    with pytest.raises(ConflictError, match="must be current"):
        bind(failed)
    bind(old)
    check(ledger, old, fingerprint("a", "1.1"))
    assert (expire(ledger.service, SCHEDULER)["suspended"], rule()) == ([], None)
    check(ledger, old, fingerprint("swapped"))
    assert [len(expire(ledger.service, SCHEDULER)["suspended"]) for _ in range(2)] == [1, 0]
    assert (ledger.ask(passports.passport_state, sha256)["status"], rule()) == (
        "suspended",
        "passport-not-good",
    )
    with pytest.raises(ConflictError, match="bind it to a new one"):
        ledger.govern("reinstated", sha256)
    bind(new)
    ledger.govern("reinstated", sha256)
    assert rule() is None
    ledger.clock.sleep(HOUR)
    reissue = ledger.issue()
    check(ledger, new, fingerprint("swapped"))
    assert [one["sha256"] for one in expire(ledger.service, SCHEDULER)["suspended"]] == [
        reissue["sha256"]
    ]
    ledger.anchor()
    assert ledger.audit(ledger.live())["verdict"] == "verified"
    assert rebuild.check(ledger.service.database)["equal"]


def test_a_suspension_that_is_suppressed_fails_the_audit(lite):
    issued, one = lite.issue(), record(lite, tool_samples.bundle("a", 97, 100, KEY))
    lite.state("passport.bound", {"sha256": issued["sha256"], "qualification": one["sha256"]})
    check(lite, one, fingerprint("swapped"))
    lite.anchor()
    lite.clock.sleep(2 * DAY)
    lite.decide()
    (found,) = lite.audit()["problems"]
    assert (found["step"], found["first_seq"], "no entry suspended" in found["detail"]) == (
        5,
        issued["seq"],
        True,
    )


@pytest.mark.parametrize(
    ("event_type", "lie", "detail"),
    [
        ("surgeval.recorded", {"any_gate_failed": 0}, "any_gate_failed is 0, and is 1"),
        (
            "qualification.recorded",
            {"status": "QUALIFIED"},
            "status is 'QUALIFIED', and is 'NOT_QUALIFIED'",
        ),
        ("qualification.recorded", {"spans": [[0, 1]]}, "not the entries that store its files"),
        ("qualification.checked", {"fired": [], "exit_code": 0}, "exit_code is 0, and is 2"),
    ],
)
def test_the_audit_catches_a_payload_that_its_files_do_not_give(
    lite, tmp_path, event_type, lie, detail
):
    record(lite, tool_samples.job("a", [1.5], failures=1))
    record(lite, tool_samples.bundle("a", 60, 100, KEY))
    check(lite, record(lite, tool_samples.bundle("b", 97, 100, KEY)), fingerprint("swapped"))
    forger, target = Forger(lite), lite.events(event_type)[0].seq
    with lite.service.read() as store:
        for e in lite.events():
            forger.add(
                e.type,
                e.payload | (lie if e.seq == target else {}),
                e.recorded,
                e.actor,
                store.envelope(e.seq),
            )
    forger.anchor(lite.clock.now())
    (found,) = lite.audit(forger.bundle(tmp_path / "forged", attachments=True))["problems"]
    assert (found["step"], found["first_seq"], detail in found["detail"]) == (
        5,
        target,
        True,
    ), found


def test_the_payload_holds_none_of_the_files_text_and_the_files_can_be_read_and_erased(lite):
    files = files_of("etalon/generated/qualified-signed")
    files = sealed(files | {"inputs.jsonl": Random(1).randbytes(300_000)}, None)
    one = record(lite, files)
    record(lite, "surgeval/jobs/counterfactual-recovery")
    logged = json.dumps([event.payload for event in lite.events()])
    assert not [
        text
        for text in ("Demo Operator", "127.0.0.1", "ticket was", "ranking assessed")
        if text in logged
    ]
    assert unpack(tool_evidence.read_back(lite.service, ADMIN, one["sha256"])) == files
    (span,) = shown(lite, one)["spans"]
    for part in one["seq"], span[0]:
        with pytest.raises(InvalidError, match=f"entries {span[0]}-{span[1]}: name them all"):
            lite.erase("attachment", part)
    lite.erase("attachment", span)
    with pytest.raises(GoneError):
        tool_evidence.read_back(lite.service, ADMIN, one["sha256"])
    assert check(lite, one, json.loads(files["fingerprint.json"])) == (0, "current")
    lite.erase("retention", days=1)
    lite.anchor()
    lite.clock.sleep(3 * DAY)
    assert erasure.enforce_retention(lite.service, SCHEDULER)["erased"]
    report = lite.audit(lite.export(attachments=True))
    assert (report["verdict"], report["lacking"]) == ("verified", {"erased evidence files": 2})


@pytest.mark.parametrize(
    ("name", "right"),
    [
        ("quantized", "not-qualified-quantized-unsigned"),
        ("sampling", "qualified-sampling-other-key"),
    ],
)
def test_a_comparison_is_the_tools(lite, name, right):
    pair = "etalon/generated/qualified-signed", f"etalon/generated-packed/{right}.tar.gz"
    ours = lite.ask(qualifications.compare, *(record(lite, path)["sha256"] for path in pair))
    theirs = json_of(f"etalon/derived/compare-qualified-vs-{name}.json")
    assert ours["trigger_classes"] == {
        level: sorted(names) for level, names in theirs["trigger_classes"].items()
    }
    assert ours["qualification_evidence_changed"] == theirs["qualification_evidence_changed"]
    assert ours["status"]["changed"] == theirs["decision_changed"]
    assert [(m["id"], m["changed"]) for m in ours["metrics"]] == [
        (m["id"], m["changed"]) for m in theirs["metrics"]
    ]


def test_a_page_of_boards_ranks_only_its_own_jobs(lite, monkeypatch):
    for name in SHELF_JOBS:
        record(lite, files_of(name))
    first, second = lite.ask(surgeval.list_boards, EVERYTHING)["leaderboards"]
    monkeypatch.setattr(boards, "row_of", row_of := Mock(wraps=boards.row_of))
    page = lite.ask(surgeval.list_boards, Page(limit=1))
    rest = lite.ask(surgeval.list_boards, Page(page["next_cursor"]))
    assert (page["leaderboards"], rest["leaderboards"]) == ([first], [second])
    assert row_of.call_count == len(SHELF_JOBS)
