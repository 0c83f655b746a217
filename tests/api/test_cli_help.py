"""That a user who has only `--help` and the refusals gets on."""

import re
import socket

from medledger.api.meanings import FINDINGS
from medledger.schemas.catalogue import SCHEMAS
from tests.support import reference
from tests.support.needs import ROOT
from tests.support.scoring import task_file


def test_every_option_and_argument_has_help():
    parameters = [
        (name, one) for name, command in reference.commands().items() for one in command.params
    ]
    assert len(parameters) > 400
    assert [(name, one.name) for name, one in parameters if not (one.help or one.hidden)] == []


def test_no_list_of_commands_cuts_a_line_short(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for group in {tuple(name.split()[1:-1]) for name in reference.commands()}:
        listed = cli(*group, "--help").out.partition("Commands:")[2].strip().splitlines()
        assert listed
        assert [line for line in listed if line.endswith("...")] == []


def test_schemas_and_pages_are_listed(cli):
    assert cli("schema").out.split() == list(SCHEMAS)
    cli("init")
    assert "findings, report, passports" in cli("ask", "pasports", status=1).err


def test_every_findings_code_is_explained(cli):
    files = [
        path
        for folder in ("standards", "projections", "service")
        for path in (ROOT / folder).rglob("*.py")
        if path.parent.name != "policy"  # a policy's warnings, which `runtime validate` explains
    ]
    source = "".join(path.read_text() for path in files)
    raised = {
        *re.findall(r'\bfinding\(\s*"(\w+)"', source),
        *re.findall(r'"(\w+_mismatch)"', source),
    }
    explained = {code for codes in FINDINGS.values() for code in codes}
    assert raised - explained == set()
    assert [code for code in explained if f'"{code}"' not in source] == []
    assert re.search("host_forked +A host signed two", cli("findings", "--codes").out)


def test_a_refusal_speaks_of_the_commands_own_options(cli):
    assert "--action: must be one of allow, " in cli("decisions", "--action", "defer", status=1).err
    assert "--issuer-key" in cli("exposure", status=1).err
    assert "or --labels" in cli("task", "cases", task_file("t"), status=1).err


def test_a_port_in_use_is_named_with_the_way_out(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        refusal = cli("serve", "--port", port, status=1).err
    assert f"{port} is already in use: choose another --port" in refusal


def test_a_folder_of_policies_is_validated(cli):
    assert cli("runtime", "validate", ROOT / "examples/policies").out.count(": valid\n") == 3
    assert "not valid" in cli("runtime", "validate", ".", status=1).out
