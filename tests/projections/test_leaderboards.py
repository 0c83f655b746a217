import pytest

from medledger.projections import evaluations, leaderboards, rebuild, report_cards
from medledger.projections.leaderboards import BoardFilter
from medledger.projections.view import Page
from medledger.schemas.refusals import ConflictError, ForbiddenError, InvalidError
from medledger.standards.instants import DAY, HOUR
from tests.support.ledgers import START, a_record
from tests.support.results import boards, failure, publish, ranks, scoring
from tests.support.samples import CHEST, SEPSIS, SKIN


@pytest.fixture
def ledger(ledger):
    ledger.register()
    return ledger


@pytest.fixture
def lite(lite):
    lite.register()
    return lite


def standing(ledger, as_of=None):
    return ranks(boards(ledger, as_of, task=CHEST.id)[0])


def test_a_board_ranks_sound_rows_shares_ties_and_names_the_rest(ledger):
    boast = scoring("boast", 50)
    boast["composite"]["index"] = 99
    for record in scoring("b", 80), scoring("zero", 0), scoring("a", 80.0), boast, failure("crash"):
        ledger.evaluate(record)
    ledger.evaluate(a_record("elsewhere", SKIN))
    assert standing(ledger) == [
        *((1, "a", 80), (1, "b", 80), (3, "zero", 0), (None, "boast", 50), (None, "crash", None))
    ]
    assert rebuild.check(ledger.service.database)["equal"]


def test_the_newest_run_stands_and_as_of_shows_the_older(ledger):
    first = ledger.evaluate(scoring("a", 60, START - DAY))["seq"]
    ledger.evaluate(scoring("a", 70, START))
    ledger.evaluate(scoring("a", 90, START - 2 * DAY))
    assert (standing(ledger), standing(ledger, first)) == ([(1, "a", 70)], [(1, "a", 60)])
    ledger.evaluate(scoring("a", 99, START + 900 * DAY))
    ledger.clock.sleep(HOUR)
    ledger.evaluate(scoring("a", 40, START + HOUR))
    assert standing(ledger) == [(1, "a", 40)]


def test_a_retraction_needs_a_reason_and_all_runs_stay_in_history(lite):
    lab, rival = lite.caller("evaluator", "lab"), lite.caller("evaluator", "rival")
    runs = [
        lite.state("evaluation.recorded", scoring("a", 60 + n, START - n), lab) for n in (2, 1, 0)
    ]
    word = {"sha256": runs[2]["sha256"], "reason": "a wrong split"}
    with pytest.raises(InvalidError, match="reason"):
        lite.state("evaluation.retracted", word | {"reason": " "}, lab)
    with pytest.raises(ForbiddenError):
        lite.state("evaluation.retracted", word, rival)
    assert [lite.state("evaluation.retracted", word, lab)["new"] for _ in range(2)] == [True, False]
    with pytest.raises(ConflictError):
        lite.state("evaluation.retracted", word | {"reason": "another"}, lab)
    listed = lite.ask(evaluations.list_evaluations, Page(), None, "a")["evaluations"]
    assert [(run["status"], run["superseded_by"]) for run in listed] == [
        *(("superseded", runs[1]["seq"]), ("standing", None), ("retracted", None))
    ]
    (row,) = boards(lite)[0]["rows"]
    assert (row["rank"], row["index"], row["runs"], row["runs_retracted"]) == (1, 61, 3, 1)
    for run in runs[:2]:
        lite.state("evaluation.retracted", word | {"sha256": run["sha256"]}, lite.caller("board"))
    (row,) = boards(lite)[0]["rows"]
    assert (row["rank"], row["not_ranked_because"]) == (None, ["retracted: a wrong split"])


def test_results_under_unknown_weights_never_share_a_board(lite):
    lite.evaluate(scoring("a", 60))
    lite.evaluate(scoring("b", 70, spec_version="MedEval-1 v1.0"))
    assert [(b["weighting"], [r["rank"] for r in b["rows"]]) for b in boards(lite)] == [
        ("medeval-1-v0.1", [1]),
        (None, [None]),
    ]


def test_less_coverage_is_never_compared_silently(lite):
    lite.evaluate(scoring("narrow", 90))
    lite.evaluate(a_record("full"))
    rows = boards(lite)[0]["rows"]
    assert [(row["coverage"], row["less_coverage"]) for row in rows] == [(0.25, True), (1, False)]


def test_a_class_board_never_crosses_versions_or_classes_nor_averages_over_a_gap(lite):
    publish(lite, "1.0", {"accuracy": 1})
    for model, task, score in [
        *(("a", CHEST, 60), ("a", SKIN, 80), ("a", SEPSIS, 10)),
        *(("b", CHEST, 70), ("b", SKIN, 70), ("partial", CHEST, 99), ("crash", CHEST, 99)),
    ]:
        lite.evaluate(scoring(model, score, task=task))
    lite.evaluate(failure("crash", task=SKIN))
    lite.evaluate(scoring("a", 5, weights={"accuracy": 1}, spec_version="MedEval-1 v1.0"))
    found = lite.ask(leaderboards.class_leaderboards, BoardFilter())["leaderboards"]
    assert [(b["modality_class"], b["version"], ranks(b)) for b in found] == [
        (
            "imaging",
            "0.1",
            [(1, "a", 70), (1, "b", 70), (None, "crash", None), (None, "partial", None)],
        ),
        ("imaging", "1.0", [(1, "a", 5)]),
        ("tabular", "0.1", [(1, "a", 10)]),
    ]
    assert [row["not_ranked_because"] for row in found[0]["rows"][2:]] == [
        [f"{SKIN.id}: failed: out of memory"],
        [f"no result on {SKIN.id}"],
    ]


def test_a_what_if_is_unofficial_and_ranking_on_retention_alone_is_refused(lite):
    lite.evaluate(scoring("weak", {"accuracy": 10, "corruption": 99, "subgroup": 90}))
    lite.evaluate(scoring("strong", {"accuracy": 90, "corruption": 70, "subgroup": 50}))
    lite.evaluate(scoring("lacking", {"accuracy": 50, "corruption": 100}))
    (what_if,) = boards(lite, weights={"subgroup": 3, "corruption": 1})
    assert ranks(what_if) == [(1, "weak", 92.25), (2, "strong", 55), (None, "lacking", 100)]
    assert (what_if["official"], boards(lite)[0]["official"]) == (False, True)
    http = lite.http(lite.token("board"))
    for path in "/v1/leaderboards", "/v1/leaderboards/classes":
        for query, cause in {
            "rank_by=acquisition": "retention alone",
            "weights=corruption=1,limited_data=2,accuracy=0": "retention alone",
            "weights=acuracy=1": "'acuracy' is not one of",
            "weights=accuracy=-1": "must name each dimension once",
            "weights=accuracy=0": "weights: ",
        }.items():
            assert cause in http.get(f"{path}?{query}").json()["detail"]


def test_the_difference_between_two_dates_names_who_moved(lite):
    lite.evaluate(scoring("a", 60))
    lite.evaluate(scoring("top", 90))
    lite.clock.sleep(2 * DAY)
    lite.evaluate(scoring("new", 70))
    http = lite.http(lite.token("board"))
    board, of_class = http.get("/v1/leaderboards/changes?since=2026-03-01").json()["leaderboards"]
    for found in board, of_class:
        moves = [
            (c["model_id"], c["before"] and c["before"]["rank"], c["after"]["rank"])
            for c in found["changes"]
        ]
        assert moves == [("new", None, 2), ("a", 2, 3)]
    assert (
        http.get("/v1/leaderboards/changes?since=2026-03-01&as_of=2026-03-02").json()[
            "leaderboards"
        ]
        == []
    )
    assert http.get("/v1/leaderboards/changes?since=soon").json()["field"] == "since"


def test_a_report_card_gives_dimensions_intervals_and_the_failure_profile(lite):
    record = a_record("m")
    lite.evaluate(record)
    lite.evaluate(failure("m", task=SKIN))
    chest, skin = lite.ask(report_cards.report_card, "m")["tasks"]
    assert chest["dimensions"]["accuracy"]["ci95"] == record["dimensions"]["accuracy"]["ci95"]
    assert all(dimension["rederived"] for dimension in chest["dimensions"].values())
    measured = [
        c["retention"] for raw in record["dimensions"].values() for c in raw.get("conditions", ())
    ]
    profile = chest["failure_profile"]["perturbations"]
    assert [one["retention"] for one in profile] == pytest.approx(
        [100 * r for r in sorted(measured)]
    )
    assert all(0 < one["robust_skill"] < one["retention"] for one in profile)
    assert (skin["error"], skin["index"]) == ("out of memory", None)


def test_boards_are_paged_by_task(lite):
    for task in CHEST, SKIN, SEPSIS:
        lite.evaluate(scoring("a", 60, task=task))
    first = lite.ask(leaderboards.leaderboards, Page(limit=2), BoardFilter())
    rest = lite.ask(leaderboards.leaderboards, Page(first["next_cursor"], 2), BoardFilter())
    assert [b["task"] for b in first["leaderboards"] + rest["leaderboards"]] == [
        CHEST.id,
        SKIN.id,
        SEPSIS.id,
    ]
    assert rest["next_cursor"] is None


def test_a_class_board_keeps_its_rows_labels_and_drops_a_task_that_is_all_retracted(lite):
    lite.evaluate(scoring("a", 70))
    mistake = lite.evaluate(scoring("b", 70, task=SKIN))
    lite.state("evaluation.retracted", {"sha256": mistake["sha256"], "reason": "wrong task"})
    (board,) = lite.ask(leaderboards.class_leaderboards, BoardFilter())["leaderboards"]
    assert (ranks(board), board["rows"][0]["stated_only"]) == ([(1, "a", 70)], ["accuracy"])


def test_a_token_weight_does_not_excuse_a_ranking_on_retention(lite):
    with pytest.raises(InvalidError, match="retention alone"):
        boards(lite, weights={"corruption": 1, "accuracy": 0.001})


@pytest.mark.parametrize("split", ["not minted", "unminted", "non-minted"])
def test_a_split_is_not_matched_by_its_negation(lite, split):
    (found,) = lite.evaluate(scoring("a", 70, split_origin=split))["findings"]
    assert found["code"] == "split_mismatch"
