"""Versions, interests, tasks and held-out generations."""

import pytest
from nacl.signing import SigningKey

from medledger.ledger.proofs import encode_b64
from medledger.projections import (
    governance,
    heldout,
    leaderboards,
    rebuild,
    report_cards,
)
from medledger.projections.findings import list_findings
from medledger.projections.leaderboards import BoardFilter
from medledger.projections.view import EVERYTHING, Page
from medledger.schemas.refusals import ConflictError, InvalidError, NotFoundError
from medledger.service.demo.samples import generation, heldout_result
from medledger.standards.instants import DAY, HOUR, format_instant
from medledger.standards.medeval.tasks import attest
from medledger.standards.medeval.weights import V0_1
from tests.support.ledgers import START, a_record
from tests.support.results import NINE, boards, codes, failure, propose, publish, ranks, scoring
from tests.support.samples import CHEST

TWO = {"accuracy": 0.5, "calibration": 0.5}


def version(ledger, name, as_of=None):
    listed = ledger.ask(governance.list_versions, as_of=as_of)["versions"]
    return next(one for one in listed if one["version"] == name)


def test_a_version_is_published_only_after_its_comment_period(lite):
    with pytest.raises(ConflictError, match="has not been proposed"):
        lite.state("spec.published", {"version": "v1.0"})
    propose(lite, "MedEval-1 v1.0", TWO, days=30)
    lite.clock.sleep(29 * DAY)
    assert version(lite, "1.0")["status"] == "open for comment"
    with pytest.raises(ConflictError, match="open for comment until 2026-03-31"):
        lite.state("spec.published", {"version": "v1.0"})
    with pytest.raises(ConflictError, match="cannot be cut short"):
        propose(lite, "1.0", TWO, days=0.5)
    lite.clock.sleep(DAY)
    with pytest.raises(ConflictError, match="with these weights"):
        lite.state("spec.published", {"version": "v1.0", "weights": {"accuracy": 1}})
    published = lite.state("spec.published", {"version": "v1.0"})
    assert (published["weights"], published["findings"]) == (TWO, [])
    assert lite.state("spec.published", {"version": "1.0"})["seq"] == published["seq"]
    assert version(lite, "1.0", published["seq"] - 1)["weightings"] == []


def test_published_weights_are_frozen_within_a_major_version(lite):
    publish(lite, "1.0", TWO)
    with pytest.raises(ConflictError, match="its weights are frozen"):
        publish(lite, "1.0", NINE, weighting="medeval-1-v1.0")
    assert codes(publish(lite, "1.1", TWO)) == codes(publish(lite, "2.0", NINE)) == []
    assert set(codes(publish(lite, "1.2", NINE))) == {"version_reweighted"}


def test_weights_that_rank_on_retention_alone_are_refused(lite):
    with pytest.raises(InvalidError, match="retention alone"):
        propose(lite, "1.0", {"acquisition": 1, "corruption": 1})


def test_nine_weights_and_seven_under_one_name_are_two_boards_and_a_finding(ledger):
    ledger.register()
    seven = {name: 60 + 5 * at for at, name in enumerate(V0_1.weights)}
    nine = seven | {"spec_sensitivity": 20, "cost": 100}
    ledger.evaluate(scoring("a", seven))
    early = ledger.evaluate(scoring("b", nine, weights=NINE))
    assert "dimension_unweighted" in codes(early)
    assert [row["rank"] for (board,) in [boards(ledger)] for row in board["rows"]] == [1, None]

    published = publish(ledger, "MedEval-1 v0.1", NINE, effective_utc="2026-02-01T00:00:00Z")
    ledger.evaluate(scoring("a", nine | {"cost": 0}, weights=NINE))
    ledger.evaluate(failure("c"))
    old, new = boards(ledger)
    assert [[row["model_id"] for row in board["rows"]] for board in (old, new)] == [
        ["a", "c"],
        ["b", "a", "c"],
    ]
    assert [(row["rank"], row["recorded_before_weights"]) for row in new["rows"][:2]] == [
        (1, True),
        (2, False),
    ]
    assert (codes(published), codes(new), codes(old)) == (["version_reweighted"],) * 2 + ([],)
    dates = new["weights_effective_utc"][:10], new["weights_recorded_utc"][:10]
    assert (dates, new["weights_simulated"]) == (("2026-02-01", "2026-03-02"), True)
    assert published["seq"] in [e["seq"] for e in ledger.ask(list_findings, Page())["entries"]]
    assert len(boards(ledger, early["seq"])) == 1
    assert rebuild.check(ledger.service.database)["equal"]


def test_a_version_is_superseded_only_by_a_later_one_that_is_published(lite):
    end = {"version": "0.1", "by": "1.0", "reason": "final"}
    with pytest.raises(ConflictError, match=r"by: v1\.0 is not published"):
        lite.state("spec.superseded", end)
    publish(lite, "1.0", TWO)
    with pytest.raises(InvalidError, match="later version"):
        lite.state("spec.superseded", end | {"version": "1.0", "by": "0.1"})
    assert [lite.state("spec.superseded", end)["new"] for _ in range(2)] == [True, False]
    lite.evaluate(a_record())
    assert boards(lite)[0]["superseded_by"] == version(lite, "0.1")["superseded_by"] == "1.0"
    with pytest.raises(ConflictError, match="was superseded"):
        propose(lite, "0.1", TWO)


def test_the_operators_own_models_are_labelled_on_every_board(lite):
    lite.register()
    lite.state("generation.sealed", generation("g"))
    for model in "ours", "theirs":
        lite.evaluate(scoring(model, 70))
        lite.state("heldout.scored", heldout_result(model, "g", 0.5, START))
    own = {
        "party": "operator",
        "statement": "its baseline",
        "models": ["ours"],
        "is_operator": True,
    }
    assert [lite.state("interest.declared", own)["new"] for _ in range(2)] == [True, False]
    lite.state(
        "interest.declared", {"party": "member", "statement": "shares", "models": ["theirs"]}
    )
    for (board,) in (
        boards(lite),
        boards(lite, weights={"accuracy": 1}),
        lite.ask(leaderboards.class_leaderboards, BoardFilter())["leaderboards"],
        lite.ask(heldout.list_generations, Page())["generations"],
    ):
        labels = [(row["operators_own"], row["interests"]) for row in board["rows"]]
        assert labels == [(True, ["operator"]), (False, ["member"])]


def test_a_public_task_is_never_clean(lite):
    with pytest.raises(InvalidError, match="contamination_status: a public task is never clean"):
        lite.state("task.registered", CHEST.registration | {"access": "public"})


def test_a_task_can_only_get_more_contaminated_and_its_boards_say_so(lite):
    lite.register()
    lite.evaluate(scoring("a", 70))
    leaked = CHEST.registration | {"access": "public", "contamination_status": "at-risk"}
    with pytest.raises(ConflictError, match="reason"):
        lite.state("task.registered", leaked)
    lite.state("task.registered", leaked | {"reason": "it was published"})
    for field, value in ("n_classes", 3), ("modality_class", "text"), ("access", "private"):
        with pytest.raises(ConflictError, match=f"^{field}: "):
            lite.state("task.registered", leaked | {"reason": "why not", field: value})
    assert lite.state("task.registered", CHEST.registration)["new"] is False
    (row,) = boards(lite)[0]["rows"]
    assert (row["rank"], row["contamination_status"]) == (1, "at-risk")
    assert codes(lite.evaluate(scoring("b", 70))) == ["contamination_understated"]
    lite.state(
        "task.registered", leaked | {"contamination_status": "known-contaminated", "reason": "seen"}
    )
    with pytest.raises(ConflictError, match="can only get worse"):
        lite.state("task.registered", leaked | {"reason": "second thoughts"})


def test_a_result_that_came_before_its_task_is_held_to_it_then(lite):
    lite.evaluate(scoring("a", 70))
    wrong = lite.evaluate(scoring("b", 70, n_classes=3))
    assert ranks(boards(lite)[0]) == [(None, "a", 70), (None, "b", 70)]
    (found,) = lite.state("task.registered", CHEST.registration)["findings"]
    assert found["detail"].startswith(f"entry {wrong['seq']}: it has 3 classes")
    assert ranks(boards(lite)[0]) == [(1, "a", 70), (None, "b", 70)]


def test_restricted_data_enters_as_a_score_with_its_holders_attestation_never_as_records(lite):
    key, terms = (
        SigningKey.generate(),
        {"authority": "agreement 5", "processed_at": "the holder's site"},
    )
    task = CHEST.registration | {"access": "restricted"}
    with pytest.raises(InvalidError, match="holder: is required"):
        lite.state("task.registered", task)
    lite.state(
        "task.registered",
        task | {"holder": "h", "holder_key_b64": encode_b64(bytes(key.verify_key))},
    )
    record = a_record()

    def holding(**members):
        accuracy = record["dimensions"]["accuracy"] | members
        return attest(
            record | {"dimensions": record["dimensions"] | {"accuracy": accuracy}}, terms, key
        )

    for field, refused in {
        "attestation: is required": record,
        "attestation.signature": attest(record, terms, SigningKey.generate()),
        "attestation.signature: is not": attest(record, terms, key) | {"seed": 1},
        "dimensions.accuracy.per_case": holding(per_case=[0, 1, 1]),
        "training_recipe.cases": attest(record | {"training_recipe": {"cases": [{}]}}, terms, key),
    }.items():
        with pytest.raises(InvalidError, match=f"^{field}"):
            lite.evaluate(refused)
    assert lite.events("evaluation.recorded") == []
    lite.evaluate(holding())
    (row,) = boards(lite)[0]["rows"]
    assert (row["rank"], row["attested"]) == (1, True)


def held_out(ledger):
    return ledger.ask(heldout.list_generations, Page())["generations"][0]


def test_a_generation_is_sealed_once_and_before_any_submission(lite):
    with pytest.raises(NotFoundError, match="no such generation is sealed"):
        lite.state("heldout.scored", heldout_result("m", "g", 0.5, START))
    assert [lite.state("generation.sealed", generation("g"))["new"] for _ in range(2)] == [
        True,
        False,
    ]
    for changed in {"sha256": "0" * 64}, {"class_counts": [1, 1]}, {"generation": "again"}:
        with pytest.raises(ConflictError):
            lite.state("generation.sealed", generation("g") | changed)
    with pytest.raises(InvalidError, match="class_counts"):
        lite.state("generation.sealed", generation("h") | {"n_classes": 3})
    early = lite.state("heldout.scored", heldout_result("m", "g", 0.5, START - HOUR))
    assert (codes(early), held_out(lite)["rows"][0]["rank"]) == (["run_before_sealing"], None)


@pytest.mark.parametrize(
    ("changes", "code"),
    [
        ({"score_micro": 50_000_001}, "score_mismatch"),
        ({"correct": [3, 3], "total": [4, 4]}, "shape_mismatch"),
        ({"generation_sha256": "0" * 64}, "sealed_set_mismatch"),
    ],
)
def test_a_held_out_score_is_recomputed_from_its_counts(lite, changes, code):
    lite.state("generation.sealed", generation("g"))
    result = heldout_result("m", "g", 0.5, START)
    assert codes(lite.state("heldout.scored", result | {"score_micro": 50_000_000})) == []
    wrong = lite.state("heldout.scored", result | changes)
    assert (wrong["score_micro"], codes(wrong)) == (50_000_000, [code])
    with pytest.raises(InvalidError, match=r"correct\[1\]"):
        lite.state("heldout.scored", result | {"correct": [0, 501]})


def test_attempts_are_counted_and_the_latest_stands_not_the_best(ledger):
    ledger.state("generation.sealed", generation("g"))
    for model, skill in ("keen", 0.9), ("keen", 0.9), ("once", 0.6), ("keen", 0.4):
        ledger.state("heldout.scored", heldout_result(model, "g", skill, START))
    crash = {
        "generation": "g",
        "model_id": "crash",
        "timestamp": format_instant(START),
        "error": "oom",
    }
    ledger.state("heldout.scored", crash)
    rows = [
        (r["rank"], r["model_id"], r["score_micro"], r["attempts"])
        for r in held_out(ledger)["rows"]
    ]
    assert rows == [
        (1, "once", 60_000_000, 1),
        (2, "keen", 40_000_000, 2),
        (None, "crash", None, 1),
    ]


def test_a_retired_generation_takes_no_more_results(lite):
    lite.state("generation.sealed", generation("g"))
    first = lite.state("heldout.scored", heldout_result("m", "g", 0.5, START))
    lite.state("generation.retired", {"generation": "g", "reason": "spent"})
    with pytest.raises(ConflictError, match="takes no more results"):
        lite.state("heldout.scored", heldout_result("m", "g", 0.6, START))
    assert lite.state("heldout.scored", heldout_result("m", "g", 0.5, START))["seq"] == first["seq"]
    assert held_out(lite)["status"] == "retired"


def test_a_record_that_came_before_its_task_was_restricted_shows_only_its_scores(lite):
    record = a_record()
    record["dimensions"]["accuracy"]["cases"] = ["a patient's record"]
    sha256 = lite.evaluate(record)["sha256"]
    holder = {"holder": "h", "holder_key_b64": encode_b64(bytes(SigningKey.generate().verify_key))}
    lite.state("task.registered", CHEST.registration | holder | {"access": "restricted"})
    shown = lite.ask(report_cards.report_card, "m"), lite.ask(report_cards.evaluation_state, sha256)
    assert "patient" not in str(shown)


def test_a_finding_that_later_weights_explain_is_listed_as_resolved(lite):
    lite.register()
    lite.evaluate(scoring("a", 70, weights={"accuracy": 1}, spec_version="v1.0"))
    before = lite.size - 1
    publish(lite, "1.0", {"accuracy": 1})
    for as_of, is_resolved in (before, False), (None, True):
        (entry,) = lite.ask(list_findings, EVERYTHING, as_of=as_of)["entries"]
        assert [found["resolved"] for found in entry["findings"]] == [is_resolved]
