"""Importing SurgEval's and Etalon's files as people have them, and asking about them."""

import io
import json
import shutil
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest

from medledger.schemas import archives
from medledger.schemas.refusals import RefusalError
from medledger.service import tool_evidence
from medledger.service.demo import tool_samples
from tests.support.cli import save
from tests.support.mutations import mutations
from tests.support.tools import json_of, reheaded, sample

NOTE = "not a finding that any regulation is met"


def written(folder, files):
    for path, data in files.items():
        Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, path).write_bytes(data)
    return folder


def test_surgevals_samples_import_and_show(run):
    derived = [
        path
        for path in sample("surgeval/derived").iterdir()
        if "rank" not in path.name and "leader" not in path.name
    ]
    done = run(
        "import",
        sample("surgeval/jobs"),
        sample("surgeval/complete-jobs"),
        *derived,
        "--json",
        status=1,
    ).json
    assert done["recorded"] == {
        "SurgEval result": 13,
        "conformance report": 2,
        "equivalence artefact": 1,
        "shelf": 1,
    }
    assert sorted(Path(one["place"]).stem[12:] for one in done["refused"]) == [
        "invalid-referent",
        "invalid-unit",
    ]
    for command in (
        ["leaderboard"],
        ["list"],
        ["show", json_of("surgeval/jobs/orbit-stub-metrics-only/result.json")["head"][:8]],
    ):
        said = run("surgeval", *command).out
        assert "no hard gates declared" in said
        assert "stub; metrics-only; wildcard-bound" in said
    assert "1-adapted1" not in run("surgeval", "leaderboard").out
    assert "predictor-strong" in run("surgeval", "rank", "endovascular").out
    assert "refused" in run("surgeval", "rank", "another", status=1).err
    assert "license-audit failed" in run("surgeval", "conformance").out


def test_etalons_samples_import_and_check_with_the_tools_exits(run):
    run("qualification", "add-key", "Operator A", sample("etalon/keys/operator-a.public.json"))
    folders = [sample(f"etalon/{name}") for name in ("checked-in", "generated", "generated-packed")]
    assert "7 qualifications" in run("import", *folders).out
    listed = run("qualification", "list", "--json").json["qualifications"]
    signatures = {one["run_id"]: one["signed_by"] or one["signature"] for one in listed}
    for run_id, signer in signatures.items():
        due = (
            "Operator A"
            if run_id.endswith("-signed")
            else "unregistered key"
            if "other" in run_id
            else "unsigned"
        )
        assert signer == due
    for path in sorted(sample("etalon/check-outputs").iterdir()):
        run_id = json.loads(path.read_text())["run_id"]
        assert (
            NOTE
            in run(
                "qualification", "check", run_id, "--fingerprint", path, status=int(path.name[4])
            ).out
        )
    own = sample("etalon/generated/qualified-signed")
    assert (
        "must be requalified"
        in run("qualification", "check", "qualified-signed", "--fingerprint", own).out
    )
    run("qualification", "check", "qualified-signed", status=2)
    run("qualification", "check", "qualified-signed", "--fingerprint", "absent.json", status=3)
    for command in (
        ["list"],
        *(["show", one] for one in signatures),
        ["compare", *[*signatures][::6]],
    ):
        assert NOTE in run("qualification", *command).out


def test_a_passport_is_bound_and_suspended_from_the_command_line(cli):
    cli("demo", "--decisions", 0, "--data", "medledger-data")
    (held,) = cli("passport", "list", "--model", "centroids", "--json").json["passports"]
    assert (held["status"], NOTE in cli("passport", "show", held["sha256"]).out) == (
        "suspended",
        True,
    )
    cli("import", written("new", tool_samples.bundle("second", 97, 100, None)))
    cli("qualification", "bind", "second", held["sha256"][:8])
    cli("passport", "reinstate", held["sha256"], "--reason", "requalified")
    save("live.json", tool_samples.fingerprint("second", "2.0"))
    cli("qualification", "check", "second", "--fingerprint", "live.json", status=1)
    cli("qualification", "review", "second", "--reason", "tested")
    save("live.json", tool_samples.fingerprint("third"))
    cli("qualification", "check", "second", "--fingerprint", "live.json", status=2)
    assert "Suspended centroids" in cli("expire").out
    save("private.json", {"seed": "00" * 32, "public_key": "00" * 32})
    assert "never the private" in cli("qualification", "add-key", "x", "private.json", status=1).err


def test_a_folder_a_zip_and_a_tarball_import_alike_and_a_bad_one_fails_alone(cli):
    cli("init")
    job, bundle = tool_samples.job("a", [1.5]), tool_samples.bundle("run", 97, 100, None)
    written("all/côté/job", job | {"bundle/task/.DS_Store": b"x"})
    written("all/run", bundle | {"Thumbs.db": b"x"})
    written("all/run.inprogress", {"results.jsonl": b"{"})
    written("all/__MACOSX/run", {"._hashes.json": b"x"})
    written(
        "all/altered", tool_samples.bundle("other", 97, 100, None) | {"report.html": b"approved"}
    )
    save(
        "all/policy.json",
        json.loads((Path(__file__).parents[2] / "examples/policies/imaging.json").read_text()),
    )
    sources = [shutil.make_archive("ALL", kind, ".", "all") for kind in ("zip", "gztar")]
    for number, source in enumerate([*sources, "all"]):
        done = cli("import", source, "--json", status=1).json
        ((place, field),) = [(one["place"], one["field"]) for one in done["refused"]]
        assert (place.removeprefix(f"{source}/"), field) in [
            ("all/altered", "report.html"),
            ("altered", "report.html"),
        ]
        assert (sum(done["recorded"].values()), done["known"]) == ((0, 3) if number else (3, 0))
    assert cli("import", "all/côté/job/result.json", "--json").json["known"] == 1


def test_a_link_in_a_job_is_not_followed(cli):
    cli("init")
    Path(written("job", tool_samples.job("a", [1.5])), "notes").symlink_to(
        Path("medledger-data/log.key").absolute()
    )
    assert "notes: is a link" in cli("import", "job", status=1).err


def tarball(*members):
    with tarfile.open(fileobj=(made := io.BytesIO()), mode="w:gz") as archive:
        for name, data in members:
            member = tarfile.TarInfo(name)
            member.type, member.size = (
                (tarfile.SYMTYPE, 0) if data is None else (tarfile.REGTYPE, len(data))
            )
            archive.addfile(member, io.BytesIO(data or b""))
    return made.getvalue()


HOSTILE = {
    "climbs out": lambda: tarball(("../outside.json", b"{}")),
    "climbs out ": lambda: archives.pack({"a/../../outside.json": b"{}"}),
    "is a link": lambda: tarball(("result.json", None)),
    "there twice": lambda: tarball(("a.json", b"1"), ("./a.json", b"2")),
    "1 MiB at most": lambda: tarball(("big", bytes(2 << 20))),
    "1 MiB at most ": lambda: archives.pack({"big": bytes(2 << 20)}),
    "20 files at most": lambda: archives.pack({str(n): b"" for n in range(21)}),
    "not a whole": lambda: tarball(("a.json", b"{}"))[:-20],
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_a_hostile_archive_is_refused_by_the_command_and_by_the_server(
    cli, lite, monkeypatch, cause
):
    Path("in").mkdir()
    Path("in/a.zip").write_bytes(data := HOSTILE[cause]())
    monkeypatch.setattr(archives, "MAX_UNPACKED_BYTES", 1 << 20)
    monkeypatch.setattr(archives, "MAX_FILES", 20)
    assert cause.strip() in cli("import", "in/a.zip", "--data", lite.folder.path, status=1).err
    assert (
        cause.strip()
        in lite.http(lite.token("evaluator")).post("/v1/files", content=data).json()["detail"]
    )
    assert not list(Path().rglob("outside.json"))


def test_a_missing_or_retyped_member_is_refused_or_recorded_and_never_a_crash(lite):
    http, tried = lite.http(lite.token("evaluator")), 0
    for files, seal in (
        (
            tool_samples.job("a", [1.5]),
            lambda files: (
                reheaded(files, dict) if "head" in json.loads(files["result.json"]) else files
            ),
        ),
        (tool_samples.bundle("run", 31, 31, None), lambda files: tool_samples.sealed(files, None)),
    ):
        for name in (name for name in files if name.endswith(".json") and "/" not in name):
            for _, changed in mutations(json.loads(files[name]), [None, "x", -1, [], {}, 1e30]):
                with suppress(RefusalError):
                    tool_evidence.record_files(
                        archives.pack(seal(files | {name: json.dumps(changed).encode()}))
                    )
                tried += 1
    assert (tried > 1000, http.post("/v1/files", content=b"[]").status_code) == (True, 422)


def test_a_mistyped_check_does_not_exit_as_one_that_demands_requalification(cli):
    assert "--fingerprnt" in cli("qualification", "check", "run", "--fingerprnt", "x", status=3).err


def test_an_archive_is_known_without_its_suffix(run, tmp_path):
    (tmp_path / "download").write_bytes(archives.pack(tool_samples.job("a", [1.5])))
    assert "Recorded 1 SurgEval result" in run("import", tmp_path / "download").out
