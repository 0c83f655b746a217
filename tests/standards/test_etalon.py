"""Etalon's bundles and checks against the tool's own answers, and lies that it would not see."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.schemas.etalon import HASHED
from medledger.schemas.refusals import InvalidError
from medledger.service.demo.tool_samples import sealed
from medledger.standards.etalon import triggers
from medledger.standards.etalon.bundles import read_bundle
from medledger.standards.etalon.decision import verdict_of, wilson
from tests.support.results import codes
from tests.support.tools import edited, files_of, json_of, resealed, sample

QUALIFIED = "etalon/generated/qualified-signed"
CRITICAL = "etalon/generated/not-qualified-critical-signed"
JUDGED = "etalon/generated-packed/judge-indeterminate-uncertain-signed.tar.gz"


def test_every_sample_gives_the_tools_own_answer_and_no_finding():
    paths = [path for folder in sample("etalon").glob("[cg]*[dn]") for path in folder.iterdir()]
    for path in paths:
        files = files_of(path.relative_to(sample("")))
        found, said = read_bundle(files), json.loads(files["decision.json"])
        conditions = sorted(one["condition"] for one in said["indeterminate_conditions"])
        assert (found["status"], found["conditions"], found["findings"]) == (
            said["status"],
            conditions,
            [],
        ), path
        assert (found["public_key"] is None) == ("signature.json" not in files)
    assert len(paths) == 7


def test_a_change_to_any_one_hashed_file_is_refused_and_named():
    files = files_of(QUALIFIED)
    for name in (*HASHED, "hashes.json"):
        for changed in (
            files | {name: files[name] + b" "},
            {k: v for k, v in files.items() if k != name},
        ):
            with pytest.raises(InvalidError) as refusal:
                read_bundle(changed)
            assert refusal.value.field == name
    with pytest.raises(InvalidError, match=r"notes\.txt"):
        read_bundle(files | {"notes.txt": b""})
    with pytest.raises(InvalidError, match="CRLF"):
        read_bundle(files | {"report.html": files["report.html"].replace(b"\n", b"\r\n")})


def test_hashes_that_were_rewritten_under_their_signature_are_refused():
    files = files_of(QUALIFIED)
    forged = sealed(files | {"report.html": b"approved"}, None) | {
        "signature.json": files["signature.json"]
    }
    with pytest.raises(InvalidError, match="changed after it was signed"):
        read_bundle(forged)
    digest = "sha256:" + read_bundle(sealed(forged, None))["sha256"]
    with pytest.raises(InvalidError, match="does not verify"):
        read_bundle(edited(forged, "signature.json", lambda s: s.update(payload_sha256=digest)))


@given(st.integers(1, 10**6), st.floats(0, 1))
def test_wilsons_bounds_solve_the_score_equation(n, share):
    events = round(n * share)
    for bound, side in zip(wilson(events, n), (-1, 1), strict=True):

        def excess(p, side=side):
            return side * (p - events / n) - 1.959963984540054 * math.sqrt(max(p * (1 - p), 0) / n)

        assert excess(bound + side * 1e-6) > 0
        assert bound in (0, 1) or excess(bound - side * 1e-6) < 0


@pytest.mark.parametrize(
    ("operator", "verdicts"),
    [
        ("gte", "met met straddle straddle missed"),
        ("gt", "met straddle straddle missed missed"),
        ("lte", "missed straddle straddle met met"),
        ("lt", "missed missed straddle straddle met"),
        ("eq", "missed straddle straddle straddle missed"),
    ],
)
def test_each_operator_takes_the_interval_and_not_the_estimate(operator, verdicts):
    assert [
        verdict_of(operator, t, [0.4, 0.6]) for t in (0.3, 0.4, 0.5, 0.6, 0.7)
    ] == verdicts.split()


def fail(count, test="label_accuracy", run_index=0, corpus="qualification"):
    def change(rows):
        own = [
            r
            for r in rows
            if (r["test_id"], r["run_index"], r["corpus"]) == (test, run_index, corpus)
        ]
        for row in [row for row in own if row["applicable"]][:count]:
            row["passed"] = False

    return {"results.jsonl": change}


def called_qualified(decision):
    decision.update(status="QUALIFIED", indeterminate_conditions=[])


CLEANSED = {
    "decision.json": called_qualified,
    "manifest.json": lambda m: m["decision"].update(status="QUALIFIED"),
}
CERTAIN = {
    "decision.json": lambda d: (called_qualified(d), d["judge"].update(uncertainty_maximum=0.95))
}
CHALLENGE = {"mode": "critical_gate", "metric": "schema_compliance", "maximum": 0}
LIES = {
    "failures in the rows": (QUALIFIED, fail(30), "NOT_QUALIFIED", "count_mismatch"),
    "a straddle": (QUALIFIED, fail(4), "INDETERMINATE", "interval_mismatch"),
    "one critical event": (
        QUALIFIED,
        fail(1, "critical_misroute"),
        "NOT_QUALIFIED",
        "verdict_mismatch",
    ),
    "unsteady repeats": (QUALIFIED, fail(99, run_index=1), "INDETERMINATE", "status_mismatch"),
    "a status alone": (CRITICAL, CLEANSED, "NOT_QUALIFIED", "status_mismatch"),
    "an uncertain judge": (JUDGED, CLEANSED, "INDETERMINATE", "status_mismatch"),
    "a judge that disagrees with its referees": (
        JUDGED,
        CLEANSED
        | CERTAIN
        | {
            "metrics.json": lambda m: m["judge"].update(
                calibration_agreed=6, uncertainty_maximum=0.95
            )
        },
        "INDETERMINATE",
        "status_mismatch",
    ),
    "a failed judge beside a hard miss": (
        CRITICAL,
        {"decision.json": lambda d: d.update(evaluator_errors=[{"error_type": "JudgeFailure"}])},
        "INDETERMINATE",
        "status_mismatch",
    ),
    "an endpoint error": (
        QUALIFIED,
        {"outputs.jsonl": lambda rows: rows[0].update(error="HTTP 500")},
        "INDETERMINATE",
        "status_mismatch",
    ),
    "values that never came": (
        QUALIFIED,
        {"coverage.json": lambda c: c["dimensions"]["severity"].update(counts={})},
        "INDETERMINATE",
        "coverage_mismatch",
    ),
    "a challenge gate with too few cases": (
        QUALIFIED,
        {"decision.json": lambda d: d.update(challenge_gate=CHALLENGE)},
        "INDETERMINATE",
        "status_mismatch",
    ),
    "a dropped requirement": (
        QUALIFIED,
        {"decision.json": lambda d: d["requirements"].pop()},
        "QUALIFIED",
        "threshold_mismatch",
    ),
    "dropped rows": (
        QUALIFIED,
        {
            "results.jsonl": lambda rows: rows.remove(
                next(r for r in rows if r["corpus"] == "qualification")
            )
        },
        "QUALIFIED",
        "results_incomplete",
    ),
    "a date of expiry": (
        QUALIFIED,
        {"decision.json": lambda d: d.update(valid_until="2030")},
        "QUALIFIED",
        "validity_mismatch",
    ),
    "weights without a value": (
        QUALIFIED,
        {"fingerprint.json": lambda f: f["model"]["weights"].pop("file_hashes")},
        "QUALIFIED",
        "fingerprint_ambiguous",
    ),
}


@pytest.mark.parametrize(("source", "changes", "status", "code"), LIES.values(), ids=LIES)
def test_the_status_is_rederived_and_a_difference_is_a_finding(source, changes, status, code):
    found = read_bundle(resealed(files_of(source), changes))
    assert (found["status"], code in codes(found)) == (status, True), found["findings"]


def checked(bundle, live):
    return triggers.check(bundle["triggers"], bundle["fingerprint"], triggers.observe(live))


def as_fingerprint(stored, rows):
    """The live fingerprint that the tool must have seen, less what it did not observe."""
    live = {}
    for row in (row for row in rows if row["state"] != "not_observed"):
        for field in (fields := triggers.FIELDS[row["name"]]):
            *parents, leaf = field.split(".")
            own, old = (
                (live.setdefault(parents[0], {}), stored[parents[0]]) if parents else (live, stored)
            )
            value = row["live"][leaf] if len(fields) > 1 else row["live"]
            if isinstance(value, dict) and "state" in value:
                value = value | {"source": "s", "supplied_by": "b", "supplied_at": "t"}
            own[leaf] = value if row["fired"] else old[leaf]
    return live


def test_every_check_gives_the_tools_own_rows_and_exit():
    paths = list(sample("etalon/check-outputs").iterdir())
    for path in paths:
        said = json.loads(path.read_text())
        source = f"etalon/generated/{said['run_id']}"
        bundle, stored = read_bundle(files_of(source)), json_of(f"{source}/fingerprint.json")
        for live in said, as_fingerprint(stored, said["rows"]):
            found = checked(bundle, live)
            assert found["exit_code"] == said["exit_code"] == int(path.name[4])
            for kind in "fired", "unobserved", "unverified", "ambiguous":
                assert sorted(found[kind]) == sorted(row["name"] for row in said[kind]), (
                    path,
                    kind,
                )
    assert len(paths) == 9


@pytest.mark.parametrize(
    ("change", "exit_code", "fired"),
    [
        (lambda f: f.clear(), 2, []),
        (
            lambda f: f["model"].update(weights={"state": "unavailable", "reason": "no index"}),
            2,
            [],
        ),
        (lambda f: f["retrieval"].update(reason="other words"), 0, []),
        (lambda f: f["model"]["weights"].update(supplied_by="another"), 0, []),
        (lambda f: f["model"]["weights"].update(state="known"), 2, ["model_weights"]),
        (lambda f: f["sampling"].update(temperature=0), 1, ["sampling_parameters"]),
        (lambda f: f.update(sampling={"seed": 7}), 1, ["sampling_parameters"]),
    ],
)
def test_what_fires_a_trigger_and_what_does_not(change, exit_code, fired):
    change(live := json_of(f"{QUALIFIED}/fingerprint.json"))
    found = checked(read_bundle(files_of(QUALIFIED)), live)
    assert (found["exit_code"], found["fired"]) == (exit_code, fired)


def test_an_ambiguous_stored_field_prevents_exit_0_and_a_live_one_is_refused():
    blank = {"fingerprint.json": lambda f: f["operator"].update(value=" ")}
    bundle, live = (
        read_bundle(resealed(files_of(QUALIFIED), blank)),
        json_of(f"{QUALIFIED}/fingerprint.json"),
    )
    assert [checked(bundle, live)[name] for name in ("exit_code", "ambiguous")] == [1, ["operator"]]
    for wrong, cause in (
        ({"model": {"weights": "v2"}}, "model.weights"),
        ({"weights": 1}, "no field"),
    ):
        with pytest.raises(InvalidError, match=cause):
            checked(bundle, wrong)
