"""Keys, passports and cases go by the names and files that their users have at hand."""

from pathlib import Path

import pytest

from tests.support.cli import save
from tests.support.ledgers import a_submission
from tests.support.needs import ROOT
from tests.support.scoring import task_file, write

SAMPLES = ROOT / "examples/simulated"
TRUST = "--key", "medledger-data/log.vkey", "--tsa-root", "medledger-data/local-tsa/root.pem"


@pytest.fixture
def loaded(cli):
    cli("init")
    cli("issuer", "add", "lab", "--public-key", SAMPLES / "issuer.pub")
    cli("import", SAMPLES)
    return cli


def test_a_public_key_is_read_from_its_file(loaded):
    cli, key = loaded, SAMPLES / "issuer.pub"
    assert cli("issuer", "keygen", "other").out == Path("other.pub").read_text()
    cli("passport", "verify", SAMPLES / "passport.json", "--issuer-key", key)
    cli("passport", "verify", SAMPLES / "passport.json", "--issuer-key", "other.pub", status=1)
    assert cli("exposure", "--issuer-key", key, "--json").json["hosts"]
    cli("export", "bundle")
    cli("verify", "bundle", *TRUST, "--issuer-key", f"lab={key}")
    cli("verify", "bundle", *TRUST, "--issuer-key", "lab=other.pub", status=2)


def test_a_secret_key_is_never_read_as_a_public_one(cli):
    cli("init")
    Path("lab.key.pub").write_text("kept")
    assert "left as it is" in cli("issuer", "keygen", "lab.key").err
    assert Path("lab.key.pub").read_text() == "kept"
    cli("issuer", "add", "lab", "--public-key", "lab.key", status=1)
    assert cli("issuer", "list", "--json").json["issuers"] == []


def test_an_audit_says_what_it_lacks_and_how_to_get_it(loaded):
    loaded("export", "bundle")
    assert "give --attachments" in loaded("verify", "bundle", *TRUST).out
    loaded("export", "whole", "--attachments")
    assert "--attachments" not in loaded("verify", "whole", *TRUST).out
    missing = loaded("verify", "whole", "--key", "log.vkey", status=2).out
    assert " log.vkey: No such file or directory\n" in missing


def test_a_passport_goes_by_its_id_unless_that_was_issued_twice(loaded):
    cli = loaded
    (held,) = cli("passport", "list", "--json").json["passports"]
    assert cli("passport", "show", held["passport_id"], "--json").json["sha256"] == held["sha256"]
    assert "see `passport list`" in cli("passport", "show", "sim-vit", status=1).err
    cli("issuer", "keygen")
    cli("issuer", "add", "second", "--public-key", "issuer.key.pub")
    issue = "passport", "issue", "sim-cnn", "--key", "issuer.key", "--expires", "9d", "--json"
    first, second = (cli(*issue, "--out", name).json for name in ("a.json", "b.json"))
    refusal = cli("passport", "revoke", first["passport_id"], "--reason", "r", status=1).err
    assert f"{first['sha256'][:12]} (superseded), {second['sha256'][:12]} (active)" in refusal


def test_findings_count_those_on_decisions_too(cli):
    cli("init")
    assert "On decisions" not in cli("findings").out
    cli("import", save("odd.json", a_submission(effective_action="reject")))
    assert "effective_action_mismatch   1" in cli("findings").out
    assert cli("findings", "--as-of", 0, "--json").json["on_decisions"] == []


def test_a_vendor_who_answers_the_listed_cases_is_scored(cli):
    rows = [[f"c{at}", at // 25, at] for at in reversed(range(50))]
    task = task_file("t", data={"file": write("t.csv", ["case_id", "label", "x"], *rows)})
    head, *test = cli("task", "cases", task).out.splitlines()
    assert (head, len(test)) == ("case_id", 10)
    assert test == sorted(test, key=lambda case: int(case[1:]))
    train, val = (
        cli("task", "cases", task, "--split", name, "--json").json["case_ids"]
        for name in ("train", "val")
    )
    assert sorted(train + val + test) == sorted(row[0] for row in rows)
    write("p.csv", ["case_id", "p0", "p1"], *([case, 0.4, 0.6] for case in test))
    assert cli("score", "p.csv", "--task", task, "--json").json["n_test"] == 10
    secret = task_file("r", data={"file": "t.csv"}, access="restricted")
    assert "restricted-use" in cli("task", "cases", secret, status=1).err


def test_a_sealed_set_is_counted_and_its_cases_listed(cli):
    cli("init")
    sealed = write("s.csv", ["case_id", "label"], ["b", "ill"], ["a", "ill"], ["c", "well"])
    task = task_file("t", 3, {"file": "t.csv", "classes": ["well", "ill", "rare"]})
    seal = "heldout", "seal", "g"
    assert "or give --class-counts" in cli(*seal, "--file", sealed, "--classes", 3, status=1).err
    assert "--class-counts" in cli(*seal, "--sha256", "0" * 64, "--classes", 3, status=1).err
    assert "--classes or --task" in cli(*seal, "--file", sealed, status=1).err
    cli(*seal, "--file", sealed, "--task", task)
    assert cli("heldout", "list", "--json").json["generations"][0]["class_counts"] == [1, 2, 0]
    assert cli("task", "cases", task, "--labels", sealed).out == "case_id\na\nb\nc\n"
