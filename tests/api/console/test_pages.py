import csv
import io
import json
import re
from collections import Counter

import httpx
import pytest

from medledger.api.console.catalogue import MENU, PAGES
from medledger.audit.verify import verify
from medledger.projections import facts
from medledger.schemas.events import ROLES
from medledger.service import recovery
from medledger.service.hosts import note_silence
from medledger.standards.instants import DAY, HOUR, format_instant
from tests.support import samples
from tests.support.backups import back_up, restore
from tests.support.console import NASTY, addresses, links, rows, twin
from tests.support.ledgers import ADMIN, START, a_record
from tests.support.results import boards, ranks

# Each page, by the route of the API that says who may open it.
LIKE = {
    "GET /v1/whoami": [""],
    "GET /v1/passports": [
        *("/passports", "/passports/{sha256}", "/calendar", "/search", "/panel"),
        *("/policies", "/policies/compare", "/policies/{sha256}"),
    ],
    "GET /v1/leaderboards": [
        *("/leaderboards", "/leaderboards/compare", "/results", "/model", "/heldout"),
        *("/surgeval", "/surgeval/{sha256}", "/qualifications", "/qualifications/{sha256}"),
        *("/versions", "/interests", "/entries/{seq:position}", "/entries/{seq:position}/receipt"),
    ],
    "GET /v1/decisions": ["/decisions", "/decisions/list", "/decisions/fhir", "/backtests"],
    "GET /v1/entries": [
        *("/entries", "/findings", "/report", "/hosts", "/anchors", "/roles", "/erasures"),
        *("/decisions/{seq:position}", "/backtests/{seq:position}"),  # another's
        "/backtests/{seq:position}/decisions",
    ],
    "POST /v1/tasks": ["/entries/{seq:position}/retract"],
    "POST /v1/holds": [
        *("/passports/{sha256}/{verb}", "/heldout/retire", "/findings/acknowledge"),
        *(f"/erasures/{step}" for step in ("request", "approve", "hold", "release")),
    ],
}


def crawl(http, start="/", each=2):
    """Every page that links lead to, with a few of each shape."""
    waiting, shapes, pages = [start], Counter(), {}
    while waiting:
        answer = http.get(address := waiting.pop(0))
        assert answer.status_code == 200, (address, answer.text[-600:])
        pages[address] = answer
        for href, _ in links(answer.text) if "html" in answer.headers["content-type"] else ():
            url = httpx.URL(href)
            shape = re.sub("[0-9a-f]{64}|[0-9]+", "", url.path), url.params.get("table")
            shape += (url.params.get("format"), "as_of" in url.params)
            if (
                href not in pages
                and href not in waiting
                and shapes[shape] < (1 if any(shape[1:]) else each)
            ):
                shapes[shape] += 1
                waiting.append(href)
    return pages


def test_each_role_opens_the_pages_whose_like_the_api_lets_it_ask(story):
    where = addresses(story.at)
    assert sorted(path for paths in LIKE.values() for path in paths) == sorted(PAGES)
    for role in ROLES:
        http = story.http(story.token(role))
        for route, paths in LIKE.items():
            expected = 403 if http.request(*route.split()).status_code == 403 else 200
            assert {p: http.get(where[p]).status_code for p in paths} == dict.fromkeys(
                paths, expected
            ), role


@pytest.mark.parametrize("role", [role for role in ROLES if role != "admin"])
def test_no_link_leads_a_role_to_an_error_and_users_text_stays_text(story, role):
    pages = crawl(story.http(story.token(role)))
    if role == "host":
        pages |= crawl(story.http(story.token(role)), f"/console/passports/{story.at.passport}", 9)
    for address, answer in pages.items():
        if "html" in answer.headers["content-type"]:
            assert "<img src=x" not in answer.text, address
        elif "csv" in answer.headers["content-type"]:
            cells = [c for row in csv.reader(io.StringIO(answer.text)) for c in row]
            assert not [cell for cell in cells if cell.startswith("=")], address
    if role == "board":
        assert {
            f"/console{path}" for group in MENU.values() for path in group.values() if path
        } < set(pages)
        assert sum("&lt;img src=x" in answer.text for answer in pages.values()) > 20
        assert sum("'=1+1" in answer.text for answer in pages.values()) > 10


def test_every_page_answers_as_html_and_json_at_any_moment_on_both_databases(told):
    http = told.http(told.token("admin"))
    for address in addresses(told.at).values():
        for as_of in "", "2020-01-01", "0", format_instant(START + 4 * DAY), "9999-12-31":
            url = httpx.URL(address).copy_merge_params({"as_of": as_of})
            statuses = {
                http.get(url.copy_merge_params({"format": f})).status_code for f in ("html", "json")
            }
            assert statuses == {200} or (as_of and statuses == {404}), url


def test_a_page_of_the_past_is_what_it_was_then(story):
    http, where = story.http(story.token("board")), addresses(story.at)
    pages = [
        where[p] for p in PAGES if PAGES[p].submit is None and not p.endswith(("fhir", "receipt"))
    ]
    as_of = story.size - 1
    then = [twin(http, address, as_of=as_of)["tables"] for address in pages]
    story.clock.sleep(15 * DAY)
    story.govern("revoked", story.at.passport)
    story.evaluate(a_record("late", samples.SEPSIS, 0.99, story.clock.now()))
    story.state(
        "finding.acknowledged",
        {"target": story.at.boast, "code": "index_mismatch", "reason": "seen"},
    )
    story.decide(40, caller=story.caller("host", "new"))
    story.anchor()
    assert [twin(http, address, as_of=as_of)["tables"] for address in pages] == then
    assert "/revoke" not in http.get(f"{where['/passports/{sha256}']}?as_of={as_of}").text


def test_every_count_leads_to_just_that_many_decisions(told):
    http, followed = told.http(told.token("board")), Counter()
    where = addresses(told.at)
    pages = [
        "/",
        "/console/findings",
        "/console/decisions?host=host&start=2026-03-03",
        "/console/decisions",
    ]
    pages += ["/console/report?start=2026-03-02&end=2026-03-06", where["/passports/{sha256}"]]
    for address in [*pages, where["/backtests/{seq:position}"]]:
        for href, shown in dict(links(http.get(address).text)).items():
            if re.search(r"/decisions(/list\?|/list$|\?figure)", href) and shown.isdigit():
                assert len(rows(http, href, "decisions", limit=1000)) == int(shown), href
                followed[address] += 1
    assert len(followed) == 7
    assert followed.total() > 100


def test_a_tables_pages_and_files_hold_the_same_rows_as_a_scan(told):
    http = told.http(told.token("auditor"))
    logged, address = told.events(), "/console/entries?routine=yes"
    listed = rows(http, address, "entries", limit=37)
    assert [(row["entry"], row["event"]) for row in listed] == [
        (e.seq, e.type) for e in reversed(logged)
    ]
    assert list(map(json.loads, http.get(f"{address}&format=jsonl").text.splitlines())) == listed
    table = list(
        csv.DictReader(io.StringIO(http.get(f"{address}&format=csv").content.decode("utf-8-sig")))
    )
    assert [int(row["Entry"]) for row in table] == [row["entry"] for row in listed]
    assert {row["Reason"] for row in table if row["Event"] == "passport.suspended"} == {f"'{NASTY}"}
    chosen = rows(
        http, address, "entries", actor=NASTY, start="2026-03-03", end="2026-03-05", limit=5
    )
    assert (
        chosen
        == [r for r in listed if r["by"] == NASTY and "2026-03-03" <= r["recorded"] < "2026-03-06"]
        != []
    )


@pytest.mark.parametrize(
    ("text", "written"),
    [
        *((f"{sign}1", f"'{sign}1") for sign in "=+-@\uff1d"),
        (" \t=1", "' \t'=1"),
        ("a;=1", "a;'=1"),
        ("a\n=1", "a\n'=1"),
        ("a-b=c", "a-b=c"),
    ],
)
def test_no_text_in_a_csv_begins_a_formula(lite, text, written):
    lite.state("interest.declared", {"party": "p", "statement": text})
    answer = lite.http(lite.token("board")).get("/console/interests?format=csv")
    assert list(csv.reader(io.StringIO(answer.text, newline="")))[1][-1] == written


def test_a_host_sees_its_own_decisions_alone(story):
    http = story.http(story.token("host"))
    other = next(e for e in story.events() if e.seq == story.at.decision)
    assert {row["host"] for row in rows(http, "/console/decisions/list", "decisions")} == {"host"}
    assert rows(http, "/console/decisions/list", "decisions", actor=other.actor) == []
    assert (
        rows(http, "/console/search", "matches", q=other.payload["decision"]["envelope_hash"]) == []
    )
    assert rows(http, "/console/backtests", "backtests") == []
    assert "1+1" not in http.get("/console/decisions").text


def test_only_a_reader_of_envelopes_sees_their_values_and_that_is_an_event(story):
    address = f"/console/decisions/{story.at.decision}"
    board, auditor = (story.http(story.token(role)) for role in ("board", "auditor"))
    leaves = rows(board, address, "leaves")
    assert [(row["condition"], row["holds"], row["so"]) for row in leaves] == [
        ("runtime.signature_valid is not true", False, None),
        ("not", True, "defer_to_human"),
        ("inference.confidence is at least 0.75", False, None),
    ]
    assert not any("0.4321" in http.get(address).text for http in (board, auditor))
    assert board.get(f"{address}?values=yes").status_code == 403
    assert (
        auditor.get(f"{address}?values=yes", headers={"Sec-Fetch-Site": "cross-site"}).status_code
        == 403
    )
    assert story.events("attachment.read") == []
    assert "inference.confidence is 0.4321" in auditor.get(f"{address}?values=yes").text
    assert [e.payload["spans"] for e in story.events("attachment.read")] == [
        [[story.at.decision] * 2]
    ]


def test_a_passport_keeps_the_declared_apart_and_says_what_was_not_measured(story):
    text = story.http(story.token("board")).get(f"/console/passports/{story.at.passport}").text
    _, computed, declared, observed = re.split('class="group (?:computed|declared|observed)"', text)
    assert re.search(
        r"Acquisition \(retention\)</span></td>\s*<td[^>]*>\s*<span>not measured", computed
    )
    assert "Simulated agency" in declared
    assert "Simulated agency" not in computed
    assert "meter" not in declared
    assert "not measured" in observed
    address = f"/console/passports/{story.at.passport}?format=shown"
    tables = story.http(story.token("host")).get(address).json()["tables"]
    assert [tables[name]["title"].partition(":")[0] for name in ("computed_1", "declared")] == [
        "Computed",
        "Declared by the vendor",
    ]
    assert tables["observed"]["rows"][0]["value"] == "not measured"


def test_the_overview_counts_what_needs_attention(story):
    http = story.http(story.token("board"))

    def figures():
        return [(row["value"], row["remark"]) for row in rows(http, "/", "attention")]

    assert [value for value, _ in figures()[:4]] == [37, 1, 1, 0]
    assert figures()[4][1].startswith("Self-issued")
    story.clock.sleep(HOUR)
    note_silence(story.service, ADMIN, START)
    story.govern("revoked", story.at.passport)
    assert [value for value, _ in figures()[:4]] == [38, 1, 0, 1]


def test_pages_read_only_the_requests_for_erasure_that_they_show(ledger, monkeypatch):
    first, chair = ledger.decide(12)["seq"], ledger.caller("board", "chair")
    asked = [
        ledger.state(
            "erasure.requested", {"part": "attachment", "spans": [[at, at]], "reason": "r"}, chair
        )["seq"]
        for at in range(first, first + 12)
    ]
    counsel, before = ledger.caller("board", "counsel"), ledger.size - 1
    for request in asked[2:]:
        ledger.state("erasure.approved", {"request": request}, counsel)
    http, read, own = ledger.http(ledger.token("board")), set(), facts.Fact

    def entries(address, **query):
        return [row["entry"] for row in rows(http, address, "erasures", **query)]

    assert entries("/", limit=1) == asked[1::-1]
    assert entries("/", as_of=before) == entries("/console/erasures") == asked[::-1]
    assert http.get(f"/console/erasures/approve?request={asked[0] - 1}").status_code == 404
    monkeypatch.setattr(facts, "Fact", lambda *row: read.add(row[0]) or own(*row))
    for address, query, due in [
        ("/", {}, asked[:2]),
        ("/console/erasures", {"limit": 1}, asked[-2:]),  # the second says that there are more
        ("/console/erasures/approve", {"request": asked[0]}, asked[:2]),
    ]:
        read.clear()
        twin(http, address, **query)
        assert read & set(asked) == set(due)
    read.clear()
    ledger.state("erasure.approved", {"request": asked[0]}, counsel)
    assert read & set(asked) == {asked[0]}


def test_an_empty_ledger_shows_the_next_steps_and_every_page_opens(lite):
    http = lite.http(lite.token("board"))
    assert "medledger import" in str(rows(http, "/", "steps"))
    assert len(crawl(http)) > len([path for group in MENU.values() for path in group])


def test_search_finds_by_position_name_and_digest(told):
    http, at = told.http(told.token("board")), told.at
    events = {event.seq: event for event in told.events()}

    def found(text):
        return {
            (row["entry"], row["event"]) for row in rows(http, "/console/search", "matches", q=text)
        }

    assert (at.boast, "evaluation.recorded") in found(f"#{at.boast}") & found("OASTF")
    assert [kind for _, kind in found(at.passport[:8].upper())] == ["passport.issued"]
    assert [kind for _, kind in found(f" {at.qualification} ")] == ["qualification.recorded"]
    for seq in min(s for s, e in events.items() if e.type == "decision.recorded"), at.decision:
        assert found(events[seq].payload["decision"]["envelope_hash"]) == {
            (seq, "decision.recorded")
        }
    assert found("%") == found("\0") == set()


def test_a_receipt_from_the_console_verifies_with_its_anchor(story, tmp_path):
    answer = story.http(story.token("board")).get(f"/console/entries/{story.at.backtest}/receipt")
    (tmp_path / "receipt.json").write_bytes(answer.content)
    assert "anchor" in answer.json()
    assert verify(tmp_path / "receipt.json", story.trust()).document()["verdict"] == "verified"


def test_the_panel_opens_on_a_deferral_follows_its_controls_and_records_nothing(story):
    http, size = story.http(story.token("host")), story.size

    def action(**controls):
        given = {f"inference.{name}": value for name, value in controls.items()}
        return rows(http, "/console/panel", "verdict", **given)[0]["value"]

    assert action() == "defer_to_human"
    assert action(model_id="m", confidence=".9", ood_score=0.1) == "allow"
    assert action(model_id="m", confidence=0.9) == "route_to_fallback"
    refused = twin(http, "/console/panel?inference.model_id=m&inference.confidence=7")
    assert "confidence" in refused["notices"][-1]
    assert story.size == size


def test_no_parameter_gets_a_server_error_and_a_mistyped_one_is_refused(told):
    http = told.http(told.token("admin"))
    shared = ["as_of", "limit", "table", "page.decisions", "page.entries"]
    chosen = [
        "start",
        "end",
        "since",
        "host",
        "actor",
        "after",
        "weight.accuracy",
        "inference.confidence",
    ]
    for path, address in addresses(told.at).items():
        make = PAGES[path].make.__code__
        own = [n for n in make.co_varnames[1 : make.co_argcount] if "{" + n not in path]
        names = (
            own
            + chosen * (make.co_flags & 8 > 0)
            + shared * (path in ("/decisions/list", "/entries"))
        )
        for name in names:
            for odd in "\0", "9" * 30, "-1", "0001-01-01", "1970-01-01", "9998-12-31", "task:\0":
                url = httpx.URL(address).copy_merge_params({name: odd})
                assert http.get(url).status_code < 500, url
        mistyped = http.get(httpx.URL(address).copy_merge_params({"asof": 3, "format": "json"}))
        assert (mistyped.status_code, mistyped.json()["field"]) == (422, "asof"), address


def test_a_recovered_ledger_shows_its_earlier_log_and_keeps_its_acknowledgements(story):
    story.state(
        "finding.acknowledged",
        {"target": story.at.boast, "code": "index_mismatch", "reason": "seen"},
    )
    backup = back_up(story)
    story.decide()
    restore(story, backup)
    recovery.recover(story.service, ADMIN, None, "the disk failed", None)
    http = story.http(story.token("board", "new"))
    assert any("/entries/-" in address for address in crawl(http, each=3))
    assert rows(http, "/console/findings", "on_entries") == []


def test_a_permanent_link_of_today_stops_at_this_moment(story):
    http, today = story.http(story.token("board")), format_instant(story.clock.now())[:10]
    (permanent,) = [h for h, text in links(http.get(f"/?as_of={today}").text) if "Perm" in text]
    before = twin(http, permanent)
    story.clock.sleep(HOUR)
    story.govern("revoked", story.at.passport)
    assert twin(http, permanent) == before


def test_a_refusal_keeps_the_menu_and_names_the_date(story):
    answer = story.http(story.token("board")).get(f"/console/passports/{story.at.passport}?as_of=1")
    assert (answer.status_code, "at that date" in answer.text, "<nav" in answer.text) == (
        404,
        True,
        True,
    )


def test_two_dates_side_by_side_are_the_boards_of_those_dates(lite):
    lite.evaluate(a_record("early"))  # it is assessed anew once its task is registered
    moments = [lite.size - 1]
    lite.register()
    for model in "a", "b", "a":
        moments.append(lite.evaluate(a_record(model, skill=0.9 - lite.size / 50))["seq"])
    lite.state(
        "evaluation.retracted", {"sha256": lite.events()[-1].payload["sha256"], "reason": "r"}
    )
    http = lite.http(lite.token("board"))
    for since in moments:
        for side, as_of in ("then", since), ("now", lite.size - 1):
            shown = rows(http, "/console/leaderboards/compare", side, since=since)
            assert [tuple(row.values())[:3] for row in shown] == ranks(boards(lite, as_of)[0])
