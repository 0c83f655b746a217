"""The main journeys in Chromium, against a real server."""

import json
import re
import subprocess
from contextlib import closing

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from medledger.api.console.catalogue import MENU
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.service.demo import samples
from medledger.standards.hostlog import NO_HASH, follow_chain
from medledger.standards.instants import DAY, MINUTE, format_instant
from tests.support.console import NASTY, addresses, tell
from tests.support.ledgers import Ledger
from tests.support.needs import need_program
from tests.support.server import MEDLEDGER, Server


@pytest.fixture(scope="module")
def chromium():
    program = need_program("chromium")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=program)) as browser,
    ):
        yield browser


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    clock = SimulatedClock(Clock().now() - 9 * DAY - MINUTE)
    with closing(Ledger.create(tmp_path_factory.mktemp("console") / "data", clock)) as ledger:
        at, token = tell(ledger), ledger.token("board")
    with Server(ledger.folder.path) as server:
        server.at, server.token, server.folder = at, token, ledger.folder
        yield server


@pytest.fixture
def visit(chromium):
    """Opens a signed-in tab. Any error, dialog or request to another host fails the test."""
    faults, contexts = [], []

    def sign_in(server, **options):
        contexts.append(context := chromium.new_context(base_url=server.url, **options))
        page = context.new_page()
        page.on("console", lambda said: said.type == "error" and faults.append(said.text))
        page.on("pageerror", faults.append)
        page.on("dialog", lambda dialog: faults.append(dialog.message))
        page.on(
            "request",
            lambda sent: sent.url.startswith((server.url, "data:")) or faults.append(sent.url),
        )
        page.goto("/")
        page.get_by_label("Your token").fill(server.token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("Overview")
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert faults == []


def check(page):
    violations = Axe().run(page).response["violations"]
    grave = [one for one in violations if one["impact"] in ("serious", "critical")]
    assert [(one["id"], one["nodes"][0]["html"]) for one in grave] == [], page.url
    assert page.locator("img[onerror], main script").count() == 0, page.url
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), page.url


@pytest.mark.parametrize(("scheme", "width"), [("light", 1360), ("dark", 768)])
def test_every_page_is_accessible_and_fits_in_light_dark_and_on_a_tablet(
    served, visit, scheme, width
):
    page = visit(served, color_scheme=scheme, viewport={"width": width, "height": 900})
    for path, address in addresses(served.at).items():
        if not path.endswith(("receipt", "fhir")):
            page.goto(address)
            check(page)
    page.get_by_role("button", name="Sign out").click()
    check(page)


def test_an_empty_ledger_is_accessible_too(visit, tmp_path):
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        token = ledger.token("board")
    with Server(ledger.folder.path) as server:
        server.token = token
        page = visit(server)
        expect(page.get_by_role("heading", name="Next steps")).to_be_visible()
        for name in (name for group in MENU.values() for name in group):
            page.get_by_role("navigation").get_by_role("link", name=name, exact=True).click()
            page.wait_for_load_state()
            check(page)


def test_from_a_finding_to_its_decision_and_a_receipt_that_verifies(served, visit, tmp_path):
    page = visit(served)
    page.locator("#in_use").get_by_role("link", name="18").first.click()
    page.get_by_label("Action").select_option("defer_to_human")
    page.get_by_role("button", name="Apply").click()
    expect(page).to_have_url(re.compile("action=defer"))
    page.locator("#decisions tbody a").first.click()
    expect(page.locator(".verdict")).to_contain_text(f"Defer to a human {NASTY}")
    expect(page.locator("#findings")).to_contain_text("the passport was suspended then")
    page.get_by_role("link", name="Its entry and proof").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download its receipt").click()
    download.value.save_as(tmp_path / "receipt.json")
    trust = "--key", served.folder.verifier_key, "--tsa-root", served.folder.builtin_root
    command = [MEDLEDGER, "verify", tmp_path / "receipt.json", *trust]
    assert subprocess.check_output(command).startswith(b"VERIFIED")


def test_suspending_by_keyboard_alone_and_looking_back(served, visit):
    page = visit(served)

    def tab_to(text):
        for _ in range(80):
            page.keyboard.press("Tab")
            if (
                page.evaluate("(document.activeElement.name || document.activeElement.innerText)")
                == text
            ):
                return
        pytest.fail(f"the keyboard does not reach {text}")

    page.goto(address := f"/console/passports/{served.at.passport}")
    for verb, state in ("Suspend", "Suspended"), ("Reinstate", "Active"):
        tab_to(verb)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_contain_text(f"{verb} passport {NASTY}")
        tab_to("reason")
        page.keyboard.type(NASTY)
        for key in "Tab", "Space", "Tab", "Enter":
            page.keyboard.press(key)
        expect(page.locator("#says")).to_contain_text(NASTY)
        page.goto(address)
        expect(page.locator(".notice").first).to_contain_text(
            re.compile(f"{state} since .*{re.escape(NASTY)}")
        )
    page.get_by_label("As of").fill(format_instant(Clock().now() - 5 * DAY - 20 * MINUTE)[:10])
    page.get_by_role("button", name="Show").click()
    expect(page.locator(".notice.past")).to_be_visible()
    expect(page.locator("#timeline tbody tr")).not_to_have_count(5)
    page.get_by_role("link", name="Decisions", exact=True).first.click()
    expect(page.locator(".notice.past")).to_be_visible()


def test_the_panel_decides_as_a_control_moves_and_records_nothing(served, visit):
    page, client = visit(served), served.client(served.token)
    page.goto("/console/panel")
    last = client.get("/v1/entries?limit=1").json()["as_of"]["seq"]
    verdict, add = (
        page.locator(".verdict .figure"),
        page.get_by_role("button", name="Add this decision"),
    )
    expect(verdict).to_have_text("Defer to a human")
    add.click()
    page.get_by_label("Slider for Confidence").fill("0.9")
    expect(verdict).to_have_text("Allow")
    page.get_by_label("The passport's signature").select_option("null")
    expect(verdict).to_have_text("Reject")
    add.click()
    expect(page.locator(".chain li")).to_have_count(2)
    lines = [
        ("", json.loads(one.get_attribute("data-line"))) for one in page.locator(".chain li").all()
    ]
    assert [body["decision"]["action"] for body in follow_chain(lines, NO_HASH)] == [
        "defer_to_human",
        "reject",
    ]
    page.reload()
    expect(verdict).to_have_text("Reject")
    later = client.get(f"/v1/entries?cursor={last}").json()["entries"]
    assert [entry for entry in later if entry["actor_name"] == "board"] == []


def test_a_backtest_of_a_draft_from_a_file(served, visit, tmp_path):
    page = visit(served)
    page.get_by_role("link", name="Backtest", exact=True).click()
    draft = samples.POLICY | {"default_action": "reject", "rules": []}
    (tmp_path / "draft.json").write_text(json.dumps(draft), "utf-8-sig")
    page.get_by_label("Read it from a file").set_input_files(tmp_path / "draft.json")
    expect(page.get_by_label("Or a draft")).to_have_value(re.compile("reject"))
    page.get_by_role("button", name="Run the backtest").click()
    expect(page.locator("#totals .figure")).to_have_text(
        ["162", "161", "161", re.compile("."), "0", "1"]
    )
    expect(page.locator("#subgroups")).to_contain_text(NASTY)
    expect(page.locator(".progress:visible")).to_have_count(0)


def test_a_what_if_the_theme_and_the_printed_report(served, visit):
    page = visit(served, color_scheme="light")
    page.goto("/console/leaderboards")
    page.get_by_label("Calibration").fill("5")
    page.get_by_role("button", name="Rank with these").click()
    expect(page.locator("#unofficial_what_if")).to_contain_text("calibration 5")
    page.get_by_role("button", name="Light or dark").click()
    page.goto("/console/report")
    expect(page.locator("body")).to_have_css("background-color", "rgb(15, 21, 27)")
    page.emulate_media(media="print")
    expect(page.locator("body")).to_have_css("color", "rgb(22, 34, 44)")
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.locator("#acts")).to_contain_text(NASTY)
