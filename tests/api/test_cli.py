import getpass
import json
import socket
import stat
import subprocess
import sys
from contextlib import closing
from importlib.metadata import version
from pathlib import Path

import pytest

from medledger.ledger.clock import Clock
from medledger.ledger.tables import payloads
from medledger.service.core import Service
from medledger.service.demo.samples import generation, heldout_result
from medledger.service.folder import Folder
from tests.support.cli import save
from tests.support.doctoring import unguarded
from tests.support.ledgers import ISSUER, Ledger, a_passport, a_record, a_submission
from tests.support.needs import ROOT
from tests.support.samples import CHEST

DATA = Path("medledger-data")
TRUST = ["--key", DATA / "log.vkey", "--tsa-root", DATA / "local-tsa/root.pem"]


def test_the_main_job_is_the_same_on_a_local_and_a_remote_ledger(run, cli):
    now = Clock().now()
    run("issuer", "add", "lab", "--public-key", ISSUER["public_key_b64"])
    save("in/results.json", [a_record("weak", skill=0.3), a_record("strong", skill=0.9)])
    save("in/task.json", CHEST.registration)
    save("in/passport.json", a_passport("strong", now))
    save("in/more/stale.JSON", a_passport("weak"))
    save("in/decision.json", a_submission()["decision"])
    imported = run("import", "in", "--json").json
    assert imported["recorded"] == {"decision": 1, "evaluation": 2, "passport": 2, "task": 1}
    assert run("import", "in").out == "Recorded nothing new; 6 recorded before; 0 refused.\n"

    board = run("leaderboard").out
    assert board.index("strong") < board.index("weak")
    (active,) = run("passport", "list", "--status", "active", "--json").json["passports"]
    run("passport", "suspend", active["sha256"][:8], "--reason", "drift")
    assert "is suspended" in run("passport", "show", active["sha256"]).out
    assert (
        run("passport", "expiring", "--days", "91", "--json").json["passports"][0]["seq"]
        == active["seq"]
    )
    assert (
        "is suspended"
        in run("passport", "suspend", active["sha256"], "--reason", "x", status=1).err
    )
    assert run("decisions", "--json").json["count"] == 1
    assert "allow" in run("decisions", "--list").out or "defer" in run("decisions", "--list").out

    run("expire")
    assert run("expire", "--dry-run").out == "No passport is due.\n"
    assert len(run("log", "--type", "passport.expired", "--json").json["entries"]) == 1
    assert "(self-issued)" in run("anchor", "--force").out
    assert "(self-issued)" in run("status").out
    run("rebuild")
    assert "equal" in run("rebuild", "--check").out
    run("token", "create", "ward", "--role", "host", "--expires", "30d")
    run("token", "revoke", "ward")
    assert "revoked" in run("token", "list").out
    assert ISSUER["public_key_b64"] in run("issuer", "list").out

    Path("receipt.json").write_text(run("entry", active["seq"]).out)
    assert "inclusion only" in cli("verify", "receipt.json", *TRUST).out
    for bundle in "out", "out.zip":
        run("export", bundle)
        report = cli("verify", bundle, *TRUST, "--since", "out/checkpoint", "--json").json
        assert report["anchors"]["entries_not_yet_timestamped"] == 0
    assert "never overwrites" in run("export", "out", status=1).err


def test_init_keeps_its_secrets_private_and_never_overwrites(cli):
    cli("init", "--origin", "ledger.example.org/evidence")
    for secret in "log.key", "medledger.toml", "ledger.db", "local-tsa/signer.key":
        assert stat.S_IMODE((DATA / secret).stat().st_mode) == 0o600
    key = (DATA / "log.key").read_text()
    assert (DATA / "log.vkey").read_text().startswith("ledger.example.org/evidence+")
    assert "holds a ledger already" in cli("init", status=1).err
    assert (DATA / "log.key").read_text() == key


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--origin", "my ledger"], "origin: "),
        (["--database", "mysql://x"], "database: "),
        (["--tsa", "freetsa"], "give the PEM file with --tsa-root"),
        (["--tsa", "digicret"], "nor one of local, offline, digicert"),
        (["--tsa", "local", "--tsa", "local"], "the same name"),
        (["--max-delay", "3d"], "24 hours"),
    ],
)
def test_a_refused_init_leaves_nothing(cli, options, cause):
    assert cause in cli("init", *options, status=1).err
    assert Folder(DATA).is_empty()


def test_two_ledgers_cannot_share_a_database(cli, cluster):
    url = cluster.new_database()
    cli("init", "--database", url)
    assert "holds a ledger already" in cli("init", "--database", url, "--data", "two", status=1).err
    assert Folder(Path("two")).is_empty()


def test_a_command_without_a_ledger_or_with_bad_settings_says_so(cli):
    assert "medledger init" in cli("leaderboard", "--json", status=1).json["detail"]
    cli("init")
    settings = DATA / "medledger.toml"
    clean = settings.read_text()
    settings.write_bytes(b"\xef\xbb\xbf" + clean.replace("\n", "\r\n").encode())
    cli("--data", DATA, "status")
    for typo, cause in (
        ('intervall = "1m"', "anchoring.intervall"),
        ('idle = "P1M"', "anchoring.idle"),
    ):
        settings.write_text(clean.replace("[anchoring]", f"[anchoring]\n{typo}"))
        assert cause in cli("status", status=1).err


def test_a_local_command_records_the_system_user_and_anchors_before_it_exits(cli, monkeypatch):
    cli("init")
    founder = getpass.getuser()
    monkeypatch.setenv("LOGNAME", "second-user")
    token = cli("token", "create", "ward", "--role", "host").out
    assert token.count("\n") == 1
    entries = cli("log", "--json").json["entries"]
    assert entries[0]["actor_name"] == founder
    assert [(e["type"], e["actor_name"]) for e in entries[-3:]] == [
        ("token.granted", "second-user"),
        ("operator.enrolled", "second-user"),
        ("anchor.recorded", "built-in scheduler"),
    ]


def test_an_isolated_ledger_anchors_through_files(cli, tsa):
    assert "asked through files" in cli("init", "--tsa", "offline", "--tsa-root", tsa.root).err
    cli("anchor", status=1)
    cli("anchor", "--write-request", "head.tsq")
    Path("head.tsr").write_bytes(tsa.reply_to(Path("head.tsq").read_bytes()))
    assert "stamped 3 entries" in cli("anchor", "--read-reply", "head.tsr").out
    assert "not an RFC 3161 reply" in cli("anchor", "--read-reply", "head.tsq", status=1).err
    cli("export", "out")
    assert "self-issued" not in cli("verify", "out", *TRUST[:3], tsa.root).out


def test_an_authority_can_be_added_later(cli, tsa):
    cli("init")
    cli("authority", "add", tsa.url, "--tsa-root", tsa.root)
    assert "already has" in cli("authority", "add", tsa.url, "--tsa-root", tsa.root, status=1).err
    assert [a["outcome"] for a in cli("anchor", "--json").json["anchors"]] == [
        "not needed",
        "anchored",
    ]
    tsa.behave = lambda out, _: out.answer(b"", 500)
    assert "HTTP 500" in cli("anchor", "--force", status=1).out
    cli("import", save("record.json", a_record()))
    assert "without a fresh anchor" in cli("export", "out").err


def test_verify_exits_0_1_or_2(cli):
    cli("init")
    cli("export", "out")
    key = (DATA / "log.vkey").read_text().strip()
    Path("windows.vkey").write_bytes(b"\xef\xbb\xbf" + key.encode() + b"\r\n")
    for given in key, "windows.vkey":
        cli("verify", "out", "--key", given, *TRUST[2:])
    for lacking in (
        TRUST[:2],
        TRUST[2:],
        ["--key", "absent", *TRUST[2:]],
        [*TRUST[:3], "out/checkpoint"],
    ):
        assert cli("verify", "out", *lacking, status=2).out.startswith("COULD NOT ESTABLISH")
    (lines,) = Path("out/payloads").glob("*/*")
    lines.write_bytes(lines.read_bytes().replace(b"86400", b"96400"))
    assert "entry 0 in payloads/000.p/6" in cli("verify", "out", *TRUST, status=1).out


def test_the_verifier_loads_no_server_http_client_or_other_command(cli):
    cli("init")
    cli("export", "out")
    script = (
        "import sys, atexit; from medledger.api.cli.main import main;"
        "heavy = {'medledger.service.core', 'fastapi', 'httpx', 'medledger.api.cli.serving'};"
        "atexit.register(lambda: print(heavy & set(sys.modules))); main()"
    )
    ran = subprocess.run(
        [sys.executable, "-c", script, "verify", "out", *TRUST], capture_output=True
    )
    assert (ran.returncode, ran.stdout.splitlines()[-1], ran.stderr) == (0, b"set()", b"")


def test_users_text_cannot_steer_the_terminal(cli):
    cli("init")
    cli("import", save("record.json", a_record("[bold]\x1b[2J[/x]\nforged")))
    assert "[bold]\\x1b[2J[/x]\\nforged" in cli("leaderboard").out


SAVED = {
    "json lines": lambda docs: "".join(json.dumps(d) + "\n" for d in docs).encode(),
    "windows lines": lambda docs: ("\ufeff\r\n" + "\r\n\r\n".join(map(json.dumps, docs))).encode(),
    "array": lambda docs: json.dumps(docs).encode(),
    "an item a line": lambda docs: ("[\n" + ",\n".join(map(json.dumps, docs)) + "\n]").encode(),
    "windows pretty": lambda docs: (
        json.dumps(docs, indent=2, ensure_ascii=False, sort_keys=True)
        .replace("\n", "\r\n")
        .encode("utf-8-sig")
    ),
}


def test_files_as_people_save_them_import_alike(cli):
    cli("init")
    cli("issuer", "add", "lab", "--public-key", ISSUER["public_key_b64"])
    twice = a_submission()
    documents = [heldout_result("m", "g", 0.5, Clock().now()), generation("g"), CHEST.registration]
    documents += [a_record("Röntgen"), a_passport(), twice, twice]
    for number, (name, spell) in enumerate(SAVED.items()):
        Path(name).write_bytes(spell(documents))
        summary = cli("import", name, "--json").json
        assert (sum(summary["recorded"].values()), summary["known"]) == (
            (0, 7) if number else (7, 0)
        )


def test_each_bad_file_or_line_is_named_and_the_rest_are_recorded(cli):
    cli("init")
    save("in/a.json", [a_record("a"), a_record("b") | {"seed": "one"}])
    Path("in/b.jsonl").write_text("\n".join(["{oops", *(json.dumps(a_record(m)) for m in "cd")]))
    Path("in/c.json").write_text(json.dumps(a_record("e")), encoding="utf-16")
    Path("in/d.json").write_text("\n")
    save(
        "in/e.json", a_record("f") | {"training_recipe": json.loads('{"a":' * 70 + "1" + "}" * 70)}
    )
    save("in/f.json", {"name": "package"})
    save("in/.hidden/g.json", {})
    outcome = cli("import", "in", "absent.json", "--json", status=1)
    assert outcome.json["recorded"] == {"evaluation": 3}
    refused = {found["place"]: found["detail"] for found in outcome.json["refused"]}
    expected = {
        "in/a.json, item 2": "seed: ",
        "in/b.jsonl, line 1": "not JSON",
        "in/c.json": "save it as UTF-8",
        "in/d.json": "holds no document",
        "in/e.json": "levels deep",
        "in/f.json": "not a result record, a passport, a policy or a decision",
        "absent.json": "No such file",
    }
    assert refused.keys() == expected.keys()
    assert all(expected[place] in refused[place] and place in outcome.err for place in expected)


def test_the_demo_builds_a_ledger_that_can_be_served(cli):
    shown = cli("demo", "--decisions", "500").out
    assert shown.index("VERIFIED") < shown.index("FAILED")
    assert all(
        word in shown for word in ("simulated", "self-issued", "expired", "superseded", "revoked")
    )
    assert shown.endswith("serve --data medledger-demo\n")
    assert "not empty" in cli("demo", "--data", "medledger-demo", status=1).err
    with closing(Ledger(Service.open(Folder(Path("medledger-demo"))))) as ledger:
        assert len(ledger.events("decision.recorded")) == 500
        assert ledger.events("passport.expired")
        assert ledger.decide()["new"]
    cli("rebuild", "--check", "--data", "medledger-demo")


def test_alembic_runs_by_hand(tmp_path):
    command = [sys.executable, "-m", "alembic", "-x", f"url=sqlite:///{tmp_path}/by-hand.db"]
    subprocess.run([*command, "upgrade", "head"], cwd=ROOT, check=True)
    current = subprocess.run([*command, "current"], cwd=ROOT, capture_output=True, text=True)
    from medledger.ledger.database import REVISION

    assert current.stdout.strip() == f"{REVISION} (head)"


@pytest.mark.parametrize("member", ["payload", "entry", "proof"])
def test_a_saved_answer_must_say_what_its_receipt_proves(cli, member):
    cli("init")
    answer, other = cli("entry", 1).json, cli("entry", 2).json
    cli("verify", save("honest.json", answer), *TRUST)
    forged = save("forged.json", answer | {member: other[member]})
    assert f"its `{member}` is not" in cli("verify", forged, *TRUST, status=1).out


def test_a_broken_authority_fails_no_command_and_shows_in_the_status(cli):
    cli("init")
    (DATA / "local-tsa/signer.key").unlink()
    assert "Not yet timestamped" in cli("token", "create", "ward", "--role", "host").err
    assert cli("status", "--json").json["status"] == "degraded"
    (DATA / "local-tsa/root.pem").unlink()
    cli("token", "create", "ward", "--role", "host")
    assert "without a fresh anchor" in cli("export", "out").err


def test_a_damaged_store_is_exported_for_the_verifier_to_name(cli, database):
    cli("init", "--database", database)
    seq = cli("token", "create", "ward", "--role", "host", "--json").json["seq"]
    with closing(Service.open(Folder(DATA))) as service, unguarded(service.database) as connection:
        connection.execute(
            payloads.update().where(payloads.c.first_seq == seq).values(lines=b"rot")
        )
        connection.exec_driver_sql("DROP TABLE anchors")
    assert "anchors" in cli("status", status=1).err
    cli("export", "out")
    (problem,) = cli("verify", "out", *TRUST, "--json", status=1).json["problems"]
    assert (problem["first_seq"], problem["last_seq"]) == (seq, seq)


def test_ordinary_faults_get_a_message(cli):
    cli("init")
    assert "out of range" in cli("status", "--url", "http://127.0.0.1:99999", status=1).err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "in use" in cli("serve", "--port", taken.getsockname()[1], status=1).err
    (DATA / "ledger.db").write_text("not a database" * 100)
    assert "the database is damaged" in cli("status", status=1).err
    (DATA / "ledger.db").unlink()
    assert "holds no ledger" in cli("status", status=1).err
    assert not (DATA / "ledger.db").exists()


def test_it_tells_its_version_and_names_a_missing_file_plainly(cli):
    assert cli("--version").out == f"medledger {version('medledger')}\n"
    missing = cli(
        "issuer", "add", "lab", "--public-key", "lab.pub", "--url", "http://[::1]:1", status=1
    )
    assert missing.err == "medledger: lab.pub: No such file or directory\n"
