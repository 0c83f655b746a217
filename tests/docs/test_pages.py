"""That the manual names only what exists, and all that it should."""

import re

from medledger.schemas.events import EVENTS
from tests.support import reference
from tests.support.needs import ROOT, need_shared

PAGES = [ROOT / "README.md", *ROOT.glob("docs/*.md")]


def test_the_format_page_names_every_event():
    page = (ROOT / "docs/format.md").read_text()
    assert [
        name for name in EVENTS if name not in page and f"`.{name.split('.')[1]}`" not in page
    ] == []


def test_every_link_between_pages_leads_somewhere():
    for page in PAGES:
        for target, heading in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            text = (page.parent / (target or page)).read_text(errors="replace")  # or a picture
            headings = re.findall("^#+ (.*)", text.lower().replace("'", ""), re.MULTILINE)
            assert heading in ["", *(found.replace(" ", "-") for found in headings)], page


def test_the_readme_leads_to_every_page_and_no_file_names_one_that_is_gone():
    pages = {f"docs/{page.name}" for page in PAGES[1:]}
    assert set(re.findall(r"docs/[a-z-]+\.md", PAGES[0].read_text())) == pages
    for path in [*ROOT.glob("[a-z]*/**/*.py"), *ROOT.glob("deploy/*"), ROOT / "CHANGELOG.md"]:
        assert set(re.findall(r"docs/[a-z-]+\.md", path.read_text())) <= pages, path


def test_the_reference_is_current():
    assert reference.PAGE.read_text() == reference.text(), "run `make reference`"


def test_every_command_that_a_page_names_exists_with_its_options():
    commands = reference.commands()
    text = "".join(page.read_text() for page in PAGES)
    named = re.findall("`(medledger (?!built-in authority)[a-z][^`]*)`", text)
    assert len(named) > 50
    for mention in named:
        words = mention.removesuffix("…").split()
        meant = [one for name, one in commands.items() if name.split()[: len(words)] == words]
        meant += [
            one for name, one in commands.items() if words[: name.count(" ") + 1] == name.split()
        ]
        assert meant, mention
        known = {flag for one in meant[0].params for flag in one.opts + one.secondary_opts}
        assert set(re.findall("--[a-z-]+", mention)) <= known, mention


def rows_of_the_map():
    lines = (ROOT / "docs/specifications.md").read_text().splitlines()
    return [[cell.strip() for cell in line.split("|")[1:4]] for line in lines if line[:2] == "| "]


def test_the_map_of_the_specifications_names_code_and_tests_that_exist():
    for section, code, tests in rows_of_the_map():
        assert all((ROOT / path).is_file() for path in re.findall("`(.*?)`", code)), section
        if cited := re.match(r"`(\S+\.py)` ((?:`\w+`,? ?)+)", tests):
            source = (ROOT / "tests" / cited[1]).read_text()
            assert all(f"def test_{name}(" in source for name in re.findall(r"\w+", cited[2])), (
                section
            )
        else:
            assert ".py" not in tests, section


def test_the_map_has_every_numbered_section():
    text = need_shared("spec/medeval-passport-runtime.txt").read_text()
    _, *specifications = re.split("(?m)^(?:MedEval-1|Trust Runtime) — [Ss]pecification", text)
    _, medeval, _, runtime, *_ = re.split(
        r"\*\*.*\*\*", "\n".join(row[0] for row in rows_of_the_map())
    )
    for specification, rows in zip(specifications, [medeval, runtime], strict=True):
        due = set(re.findall(r"(?m)^(\d+(?:\.\d+)*)\.? [A-Za-z]", specification))
        mapped = re.findall(r"\d+(?:\.\d+)*", rows)
        assert len(due) > 15
        assert due <= {*mapped, *(number.partition(".")[0] for number in mapped)}
