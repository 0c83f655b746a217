"""From a task to a passport and its end, as users type it."""

import json
import stat
import time
from pathlib import Path

import jsonschema
import pytest

from medledger.api.cli.declarations import read_declaration
from medledger.ledger.clock import Clock
from medledger.schemas.refusals import InvalidError
from medledger.service.demo.samples import heldout_result
from medledger.standards.instants import DAY
from tests.support.cli import save
from tests.support.ledgers import ISSUER, a_passport, a_record
from tests.support.needs import need_shared
from tests.support.samples import CHEST, SKIN

DECLARATION = """\
vendor: Simulated vendor
training_cutoff: 2025-06-01
approved_uses: [triage]
not_approved_uses:
  - no
regulatory:
  - {authority: none, type: simulated, id: 0123, url: null}
attestation: {signed_by: the vendor, role: owner, date: 2026-01-05}
"""
TASK = [
    "--source",
    "simulated",
    "--licence",
    "none",
    "--modality-class",
    "Imaging",
    "--split",
    "minted",
]


def test_from_a_task_to_a_passport_and_its_end(run, cli):
    now = Clock().now()
    run(
        "task",
        "add",
        CHEST.id,
        *TASK,
        "--classes",
        2,
        "--access",
        "private",
        "--contamination",
        "clean",
    )
    Path("sealed.npz").write_text("simulated")
    run(
        "heldout",
        "seal",
        "g",
        "--file",
        "sealed.npz",
        "--classes",
        2,
        "--class-counts",
        "1500, 500",
    )
    run(
        "import",
        save("in.json", [heldout_result("m", "g", 0.5, now), a_record("m"), a_record("own")]),
    )
    run("interest", "declare", "us", "--statement", "our baseline", "--model", "own", "--operator")
    assert "the operator's own model" in run("leaderboard", "--class", "imaging").out
    assert "UNOFFICIAL" in run("leaderboard", "--rank-by", "accuracy").out
    assert "Rank now" in run("leaderboard", "--since", "0").out
    assert "robust skill" in run("report-card", "m").out
    assert "50.000000" in run("heldout", "list").out
    assert "our baseline" in run("interest", "list").out
    assert "private" in run("task", "list").out

    key = cli("issuer", "keygen").out.strip()
    assert stat.S_IMODE(Path("issuer.key").stat().st_mode) == 0o600
    assert "never overwritten" in cli("issuer", "keygen", status=1).err
    issue = ["passport", "issue", "m", "--key", "issuer.key"]
    assert "--expires" in run(*issue, status=2).err
    assert "365d" in run(*issue, "--expires", "12m", status=1).err  # months, or minutes?
    assert "not a registered" in run(*issue, "--expires", "90d", status=1).err
    run("issuer", "add", "lab", "--public-key", key)
    Path("vendor.yaml").write_text(DECLARATION)
    issued = run(*issue, "--expires", "90d", "--declaration", "vendor.yaml", "--json").json
    assert "exists already" in run(*issue, "--expires", "90d", status=1).err
    passport = json.loads(Path("passport.json").read_text())
    assert (issued["findings"], passport["declared"]["vendor"]) == ([], "Simulated vendor")
    secret = Path("issuer.key").read_text().strip()
    run("export", "out")
    assert not any(
        secret.encode() in path.read_bytes() for path in Path("out").rglob("*") if path.is_file()
    )

    verify = ["passport", "verify", "passport.json", "--issuer-key", key]
    with_ledger = [*verify, "--data", "medledger-data"]
    assert "2 confirmed. Its ledger head: confirmed" in run(*with_ledger).out
    assert "BEGIN:VEVENT" in run("passport", "expiring", "--days", 91, "--ics").out
    retire = ["heldout", "retire", "g", "--reason", "spent"]
    assert issued["sha256"][:12] in run(*retire, "--dry-run").out
    run(*with_ledger)
    run(*retire)
    assert "the ledger has it as expired" in run(*with_ledger, status=1).out
    assert "nothing shows whether it was withdrawn" in cli(*verify).out
    assert "was retired: spent" in run("expire").out

    first = run("evaluation", "list", "--model", "m").out.splitlines()[-1][:8]
    assert "Finding: passport" in run("evaluation", "retract", first, "--reason", "a bug").out
    assert run("evaluation", "show", first).json["status"] == "retracted"
    assert issued["sha256"][:12] in run("exposure", "--evaluation", first).out
    run("issuer", "retire", key, "--reason", "rotation")
    run("issuer", "compromise", key, "--reason", "stolen", "--from", "2020-01-01")
    assert "compromised" in run("issuer", "list").out
    assert "revoked" in run("exposure", "--issuer-key", key).out

    run(
        "spec", "propose", "v1.0", "--weights", "accuracy=3, calibration=1", "--comment-until", "2s"
    )
    time.sleep(2)
    run("spec", "publish", "v1.0", "--effective", "2026-01-01")
    run("spec", "supersede", "v0.1", "--by", "v1.0", "--reason", "final")
    assert all(part in run("spec", "list").out for part in ("superseded by v1.0", "2026-01-01"))
    run("rebuild", "--check")

    published = json.loads(need_shared("spec/published/passport-v0.2.schema.json").read_text())
    jsonschema.validate(passport, published)


def test_a_holder_attests_offline(cli):
    cli("init")
    key = cli("issuer", "keygen", "holder.key").out.strip()
    cli(
        "task",
        "add",
        SKIN.id,
        *TASK,
        "--classes",
        7,
        "--access",
        "restricted",
        "--holder",
        "h",
        "--holder-key",
        key,
    )
    save("score.json", a_record("m", SKIN) | {"contamination_status": "at-risk"})
    assert "task attest" in cli("import", "score.json", status=1).err
    terms = ["--key", "holder.key", "--authority", "agreement 5", "--processed-at", "our site"]
    cli("import", save("attested.json", cli("task", "attest", "score.json", *terms).json))
    assert "attested by the data's holder" in cli("leaderboard").out


def test_passport_verify_gives_the_three_verdicts(cli):
    key, passport = ["--issuer-key", ISSUER["public_key_b64"]], a_passport(issued=Clock().now())
    Path("saved.json").write_bytes(
        json.dumps(passport, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    )
    assert cli("passport", "verify", "saved.json", *key).out.startswith("VERIFIED")
    other = ["--issuer-key", cli("issuer", "keygen").out.strip()]
    cli("passport", "verify", "saved.json", *other, *key)
    for status, cause, document, options in [
        (1, "does not verify", passport | {"expiry_utc": "2099-01-01T00:00:00Z"}, key),
        (1, "another key", passport, other),
        (1, "it expired", passport, [*key, "--at", "2099-01-01"]),
        (1, "observed", passport | {"observed": {}}, key),
        (2, "give --issuer-key", passport, []),
        (2, "32-byte", passport, ["--issuer-key", "short"]),
        (2, "not a passport of version 0.1", passport | {"passport_version": "2.0"}, key),
        (2, "there is no ledger", passport, [*key, "--data", "nowhere"]),
    ]:
        found = cli(
            "passport", "verify", save("p.json", document), *options, "--json", status=status
        )
        assert cause in found.json["problems"][0]["detail"]
    cli("passport", "verify", "absent.json", *key, status=2)


def test_passport_verify_asks_a_ledger_of_the_moment_that_it_judges(lite, cli):
    sha256 = lite.issue(passport := a_passport())["sha256"]
    lite.clock.sleep(DAY)
    lite.govern("revoked", sha256)  # at 09:00 on 2 March
    verify = ["passport", "verify", save("p.json", passport), "--data", lite.folder.path]
    verify += ["--issuer-key", ISSUER["public_key_b64"], "--at"]
    for at, status in ("2026-03-02", 0), ("2026-03-02T00:00:00Z", 0), ("2026-03-03", 1):
        cli(*verify, at, status=status)


def test_a_declaration_reads_alike_however_it_was_saved(tmp_path):
    (clean := tmp_path / "clean.yaml").write_text(DECLARATION)
    declared = read_declaration(clean)
    assert (declared["not_approved_uses"], declared["training_cutoff"]) == (["no"], "2025-06-01")
    assert declared["regulatory"] == [
        {"authority": "none", "type": "simulated", "id": "0123", "url": None}
    ]
    for name, data in {
        "windows.YML": f"# A title\n---\n{DECLARATION}\n".replace("\n", "\r\n").encode("utf-8-sig"),
        "tabs.json": json.dumps(declared, indent="\t").encode("utf-8-sig"),
    }.items():
        (tmp_path / name).write_bytes(data)
        assert read_declaration(tmp_path / name) == declared


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (DECLARATION.replace(", url: null", ""), r"regulatory\[0\].url: is required"),
        (DECLARATION + "vendor: another\n", "appears twice"),
        ("a: &a [x, x]\nb: [*a, *a]\n", "alias"),
        ("vendor: [", "not YAML"),
        ("", "empty"),
        ("- a list", "object"),
    ],
)
def test_nothing_is_filled_in_or_guessed_for_a_vendor(tmp_path, text, cause):
    (tmp_path / "d.yaml").write_text(text)
    with pytest.raises(InvalidError, match=cause):
        read_declaration(tmp_path / "d.yaml")
