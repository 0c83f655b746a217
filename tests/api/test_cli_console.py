import csv
import io
import json

from tests.support.cli import save
from tests.support.ledgers import a_submission
from tests.support.needs import ROOT

SAMPLES = ROOT / "examples/simulated"


def load(run):
    run("issuer", "add", "lab", "--public-key", (SAMPLES / "issuer.pub").read_text())
    run("import", SAMPLES)


def test_ask_answers_a_page_as_tables_and_one_table_as_a_file(run):
    assert "medledger import FOLDER" in run("ask").out
    load(run)
    assert "sim-vit" in run("ask", "leaderboards").out
    pasted = run("ask", "https://ledger.example.org/console/decisions?action=allow", "--json").json
    named = run("ask", "decisions", "action=allow", "--table", "totals", "--json").json
    allowed = run("decisions", "--action", "allow", "--json").json["count"]
    assert pasted["tables"]["totals"] == named["tables"]["totals"]
    assert named["tables"]["totals"]["rows"][0]["value"] == allowed > 0
    assert (
        len(list(csv.reader(io.StringIO(run("ask", "decisions/list", "--format", "csv").out)))) == 6
    )
    assert "one of totals" in run("ask", "decisions", "--format", "csv", status=1).err
    assert "hots: is not a parameter" in run("ask", "decisions", "hots=a", status=1).err
    lines = run("decisions", "--fhir", "--action", "allow").out.splitlines()
    assert [json.loads(line)["subtype"][0]["code"] for line in lines] == ["allow"] * allowed


def test_a_backtest_an_acknowledgement_and_a_webhook(run):
    load(run)
    draft = json.loads((SAMPLES / "policy.json").read_text()) | {
        "default_action": "reject",
        "rules": [],
    }
    assert (
        "5 of 5 replayed decisions would change" in run("backtest", save("draft.json", draft)).out
    )
    assert run("backtest", "draft.json", "--until", "2001-01-01", "--json").json["decisions"] == 0
    run("import", save("odd.json", a_submission(effective_action="reject")))
    (flawed,) = run("decisions", "--list", "--finding", "effective_action_mismatch", "--json").json[
        "decisions"
    ]
    assert (
        "Acknowledged"
        in run("acknowledge", flawed["seq"], "effective_action_mismatch", "--reason", "seen").out
    )
    assert run("webhook", "add", "pager", "http://127.0.0.1:9/secret").out.startswith("whsec_")
    assert "pager   127.0.0.1" in run("webhook", "list").out
    assert run("webhook", "deliver").out == "Delivered 0.\n"
    run("webhook", "remove", "pager")
    assert run("webhook", "list", "--json").json == {"webhooks": []}
