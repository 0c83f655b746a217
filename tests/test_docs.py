import os
import re
import subprocess
from pathlib import Path

from medledger.schemas.events import EVENTS
from tests.support.needs import ROOT, need_program
from tests.support.server import MEDLEDGER, Server


def shell(script, folder):
    path = f"{Path(MEDLEDGER).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"PATH": path}
    ran = subprocess.run(["bash", "-ec", script], cwd=folder, env=environment, capture_output=True)
    assert ran.returncode == 0, ran
    return ran.stdout.decode()


def test_the_readmes_commands_run(tmp_path):
    need_program("curl")
    _, tour, append = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    shown = shell(tour, tmp_path)
    assert "Recorded 5 decisions, 2 evaluations, 1 passport, 1 policy, 2 tasks" in shown
    assert "VERIFIED" in shown
    for page, word in (
        ("results", "UNOFFICIAL"),
        ("passports", "1 confirmed"),
        ("console", "By subgroup"),
    ):
        (commands,) = re.findall(
            r"```sh\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL
        )
        assert word in shell(commands, tmp_path)
    with Server(tmp_path / "my-ledger") as server:
        script = append.replace("http://127.0.0.1:8000", server.url)
        assert '"receipt"' in shell(script, tmp_path)
        (gate,) = re.findall(
            r"```python\n(.*?)```", (ROOT / "docs/hosts.md").read_text(), re.DOTALL
        )
        (tmp_path / "host.py").write_text(gate.replace("http://127.0.0.1:8000", server.url))
        token = "MEDLEDGER_TOKEN=$(medledger token create ward --role host --data my-ledger)"
        assert shell(f"{token} python host.py", tmp_path).endswith(" log_only\n")
    counted = shell("medledger decisions --host ward --by signed,replay --data my-ledger", tmp_path)
    assert re.search(r"True +confirmed +1", counted)


def test_the_format_page_names_every_event():
    page = (ROOT / "docs/format.md").read_text()
    assert [
        name for name in EVENTS if name not in page and f"`.{name.split('.')[1]}`" not in page
    ] == []


def test_every_link_between_pages_leads_somewhere():
    for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for target, heading in re.findall(r"\]\((?!http)([^)#]+)#?([^)]*)\)", page.read_text()):
            text = (page.parent / target).read_text(errors="replace")  # or a picture
            headings = re.findall("^#+ (.*)", text, re.MULTILINE)
            assert heading in ["", *(found.lower().replace(" ", "-") for found in headings)], page


def test_the_scoring_tutorial_runs_from_a_model_to_an_audit(tmp_path):
    page = (ROOT / "docs/scoring.md").read_text()
    issuing, script, auditing = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "infer.py").write_text(script)
    assert re.search(r"logistic on breast-cancer: index \d\d", shell(issuing, tmp_path))
    shown = shell(auditing, tmp_path)
    assert shown.startswith("allow\n")
    assert "VERIFIED" in shown
    counted = shell("medledger decisions --by replay --data lab", tmp_path)
    assert re.search(r"confirmed +1", counted)
