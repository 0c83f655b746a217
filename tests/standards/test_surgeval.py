"""SurgEval's files against the tool's own answers, and each rule against a file that breaks it."""

import copy
import json

import pytest

from medledger.schemas.foreign import jcs_digest
from medledger.schemas.refusals import InvalidError
from medledger.service.demo import tool_samples
from medledger.standards.surgeval.boards import in_order, row_of
from medledger.standards.surgeval.conformance import read_conformance
from medledger.standards.surgeval.equivalence import digest_of_artefact, read_equivalence
from medledger.standards.surgeval.jobs import read_job, tree_digest
from medledger.standards.tool_files import read_files
from tests.support.results import codes
from tests.support.tools import edited, files_of, json_of, reheaded, sample

PENDULUM = "surgeval/complete-jobs/pendulum-random"


def jobs():
    return [f"surgeval/jobs/{path.name}" for path in sample("surgeval/jobs").iterdir()]


def test_every_sample_verifies_and_gives_the_tools_own_totals():
    for path in [*jobs(), PENDULUM]:
        row, said = row_of(read_job(files_of(path))), json_of(f"{path}/result.json")
        totals = (
            "head headline_true headline_false headline_unassessable any_gate_failed n gate_outcome"
        )
        assert {n: said.get(n, row[n]) for n in totals.split()} == {
            n: row[n] for n in totals.split()
        }
        assert (row["findings"], row["checks"]["trials"]) == ([], "verified"), path
        assert ("files not all checked" in row["labels"]) == (path != PENDULUM)


def test_each_tree_digest_holds_once_the_hashes_of_the_absent_files_are_added():
    from hashlib import sha256

    absent = json_of("surgeval/removed-py-files.json")
    for path in jobs():
        files, result = files_of(path), json_of(f"{path}/result.json")
        hashes = {name: sha256(data).hexdigest() for name, data in files.items()}
        hashes |= absent[path.rpartition("/")[2]]
        for kind in "task", "agent":
            own = {n.partition(f"{kind}/")[2]: h for n, h in hashes.items() if f"/{kind}/" in n}
            assert not own or tree_digest(own) == result[f"{kind}_digest"]


@pytest.mark.parametrize("source", [PENDULUM, None])
def test_a_change_to_any_one_hashed_file_is_refused_and_named(source):
    files = files_of(source) if source else tool_samples.job("a", [1.5, 2.5])
    hashed = [path for path in files if path.startswith(("bundle/", "trial-", "result"))]
    for path in hashed:
        if path.endswith(".json"):
            changed = edited(
                files, path, lambda d: (d[0] if isinstance(d, list) else d).update(x=1)
            )
        else:
            changed = files | {path: files[path] + b"\n"}
        with pytest.raises(InvalidError, match="changed") as refusal:
            read_files(changed)
        assert path.startswith(refusal.value.field)
    for change in {"task_digest": "0" * 64}, {"task_dir": "../elsewhere"}, {"task_dir": "/etc"}:
        with pytest.raises(InvalidError, match=r"config\.json"):
            read_files(edited(files, "config.json", lambda config, c=change: config.update(c)))
    assert len(hashed) > 9


def test_altered_weights_are_named_even_in_a_job_that_lacks_files():
    files, path = files_of("surgeval/jobs/video-nextstep"), "bundle/agent/predictions.json"
    with pytest.raises(InvalidError, match=path):
        read_job(files | {path: files[path] + b" "})


def test_caches_and_a_file_managers_litter_change_no_digest():
    litter = "bundle/task/.DS_Store", "bundle/task/__pycache__/v.pyc", "bundle/agent/.git/HEAD"
    files = tool_samples.job("a", [1.5])
    assert read_job(files | dict.fromkeys(litter, b"x")) == read_job(files)


def test_a_bare_result_has_its_head_verified_and_nothing_else():
    text = files_of(PENDULUM)["result.json"]
    _, job = read_files({"any name.json": b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n")})
    assert [name for name, held in job["checks"].items() if held == "verified"] == ["head"]
    assert job["gates"][0]["unit"] is None


def test_a_non_finite_reading_is_unassessable_and_never_zero():
    for errors, value in (
        ([2.0, "__nonfinite__:nan", None], 2),
        (["__nonfinite__:+inf"], None),
        ([1e30], 1e30),
    ):
        row = row_of(read_job(tool_samples.job("a", errors)))
        unassessable = sum(not isinstance(error, float) for error in errors)
        assert (row["headline_value"], row["headline_unassessable"]) == (value, unassessable)
        assert row["findings"] == []


def vector(result):
    return result["trials"][0]["vector"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        (lambda r: vector(r)["gates"][0].update(status="fail"), "count_mismatch"),
        (lambda r: r.update(n=30), "count_mismatch"),
        (lambda r: vector(r)["gates"].clear(), "vector_mismatch"),
        (lambda r: vector(r)["metrics"][0].update(value="fast"), "vector_mismatch"),
        (lambda r: vector(r).update(agent_identity="another"), "vector_mismatch"),
        (lambda r: r["trials"].append(r["trials"][0]), "vector_mismatch"),
        (
            lambda r: vector(r)["gates"][0]["evidence"][0].update(
                digest=jcs_digest("__nonfinite__:nan")
            ),
            "vector_mismatch",
        ),
        (lambda r: r.update(world_engine=None), "provenance_missing"),
        (lambda r: r["world_engine"].update(metrics_only=True), "label_mismatch"),
        (lambda r: r["world_engine"].update(world_pin="0.9"), "world_mismatch"),
    ],
)
def test_a_result_that_does_not_conform_has_a_finding(change, code):
    assert code in codes(read_job(reheaded(files_of(PENDULUM), change)))


def test_labels_and_safety_attestation():
    def shown(files):
        row = row_of(read_job(files))
        return (
            set(row["labels"]) - {"files not all checked"},
            row["safety_attested"],
            row["gate_summary"],
        )

    assert {name: shown(files_of(f"surgeval/jobs/{name}")) for name in EXPECTED} == EXPECTED
    unknown = reheaded(files_of(PENDULUM), lambda r: r["world_engine"].update(backend="unknown"))
    assert shown(unknown)[:2] == ({"unattested", "wildcard-bound"}, False)
    adapted = files_of("surgeval/jobs/counterfactual-agent-adapted")
    assert "agent-authored" in shown({"result.json": adapted["result.json"]})[0]


EXPECTED = {
    "broncho-stub-gate-passes": ({"stub", "wildcard-bound"}, False, "passed"),
    "orbit-stub-metrics-only": (
        {"stub", "metrics-only", "wildcard-bound"},
        False,
        "no hard gates declared",
    ),
    "counterfactual-agent-adapted": ({"agent-authored"}, True, "passed"),
    "video-nextstep": (set(), True, "failed in 1 of 3"),
}


def test_failed_gates_come_before_the_headline_and_an_unassessable_one_comes_after():
    made = {
        "best-but-unsafe": ([0.1], 1),
        "worse": ([2.0], 0),
        "better": ([1.0], 0),
        "blank": ([None], 0),
    }
    rows = [
        row_of(read_job(tool_samples.job(n, *made[n]))) | {"not_ranked_because": []} for n in made
    ]
    order = [row["agent_identity"][4:].partition("@")[0] for row in in_order(rows)]
    assert order == ["better", "worse", "blank", "best-but-unsafe"]


def tier_1():
    report = json_of("surgeval/derived/conformance-orbit-stub.json")
    return report | {"tier": 1, "metrics_only": False, "backend": "real"}


def test_the_tier_of_each_sample_is_the_tools():
    for name, cause in ("orbit-stub", "metrics-only"), ("video-nextstep", "license-audit failed"):
        found = read_conformance(json_of(f"surgeval/derived/conformance-{name}.json"))
        assert (found["tier"], found["findings"], cause in found["short_of_tier_1"][0]) == (
            0,
            [],
            True,
        )
    assert read_conformance(tier_1())["tier"] == 1


@pytest.mark.parametrize(
    "change",
    [
        *({"backend": "synthetic-stub"}, {"metrics_only": True}, {"adapter_pinned": False}),
        *(
            {"determinism_class": "unmeasured"},
            {"determinism_class": "tolerance"},
            {"tolerance": 5},
        ),
        *({"stepped_world": False}, {"world_pin_observed": ""}),
    ],
    ids=str,
)
def test_a_report_cannot_claim_a_tier_that_its_evidence_does_not_give(change):
    found = read_conformance(tier_1() | change)
    assert (found["tier"], found["stated_tier"], codes(found)) == (0, 1, ["tier_mismatch"])


def test_the_two_invalid_equivalences_are_refused_with_their_reasons():
    for name, reason in (
        ("unit", "'millinewton', and the gate's is 'indicator'"),
        ("referent", "referent, -1, is below 0.8"),
    ):
        with pytest.raises(InvalidError, match=reason):
            read_files(files_of(f"surgeval/derived/equivalence-invalid-{name}.json"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda a: a["task_equivalence"]["objective"].update(matched=False), "not matched"),
        (lambda a: a.update(world_pair=["corpus-a"] * 2), "one world twice"),
        (lambda a: a["gate_equivalence"].clear(), "one gate at least"),
        (lambda a: a["gate_equivalence"][0]["calibration"].pop(), "one calibration for each"),
        (
            lambda a: a["gate_equivalence"][0]["calibration"][0].update(
                bites_at_declared_event=False
            ),
            "does not bite",
        ),
        (lambda a: a["scenario_alignment"].update(mode="matched"), "strata"),
        (lambda a: a["external_referent"]["referent_ranking"].pop(), "own subjects"),
        (lambda a: a["external_referent"].update(rank_correlation=0.9), "stated as 0.9, and is 1"),
        (lambda a: a.update(extra=1), "not a known field"),
    ],
)
def test_each_rule_of_an_equivalence_is_held(change, reason):
    change(artefact := json_of("surgeval/derived/equivalence-valid.json"))
    with pytest.raises(InvalidError):
        read_equivalence(copy.deepcopy(artefact))
    artefact["published_as"]["digest"] = digest_of_artefact(artefact)
    with pytest.raises(InvalidError, match=reason):
        read_equivalence(artefact)


def test_an_equivalence_in_toml_reads_as_in_json():
    def toml(value):
        if isinstance(value, dict):
            return (
                "{" + ", ".join(f"{name} = {toml(member)}" for name, member in value.items()) + "}"
            )
        return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)

    artefact = json_of("surgeval/derived/equivalence-valid.json")
    text = "\r\n".join(f"{name} = {toml(value)}" for name, value in artefact.items())
    assert read_files({"e.toml": text.encode("utf-8-sig")})[1] == read_equivalence(artefact)
    with pytest.raises(InvalidError, match="digest is not"):
        read_equivalence(artefact | {"task_family": "another"})


def test_the_built_in_random_agent_is_wildcard_bound_with_no_config_to_say_so():
    files = files_of("surgeval/complete-jobs/pendulum-random")
    assert read_job({"result.json": files["result.json"]})["is_wildcard"]


def test_a_config_of_another_task_is_refused():
    files = files_of("surgeval/complete-jobs/pendulum-random")
    with pytest.raises(InvalidError, match=r"config\.json: was changed: its task_id"):
        read_job(edited(files, "config.json", lambda config: config.update(task_id="other")))
