import html
from random import Random

import pytest

from medledger.projections import rebuild
from medledger.standards.instants import DAY
from tests.support.console import NASTY, addresses, rows, submission

WHY = {"reason": f"{NASTY}\r\nand more", "confirmed": "yes"}


@pytest.mark.parametrize(
    ("path", "fields", "event_type"),
    [
        ("/passports/{at.passport}/suspend", {}, "passport.suspended"),
        ("/passports/{at.passport}/revoke", {}, "passport.revoked"),
        ("/entries/{at.result}/retract", {}, "evaluation.retracted"),
        ("/heldout/retire?generation=g", {}, "generation.retired"),
        ("/findings/acknowledge?target={at.boast}&code=index_mismatch", {}, "finding.acknowledged"),
        ("/erasures/request", {"part": "payload", "entries": "{at.decision}"}, "erasure.requested"),
        ("/erasures/hold", {"hold": "inquest", "entries": "#1 to #5, 9"}, "hold.placed"),
        (
            "/erasures/release",
            {"hold": NASTY.replace("{", "{{").replace("}", "}}")},
            "hold.released",
        ),
    ],
)
def test_an_action_takes_the_board_a_confirmation_and_a_reason(story, path, fields, event_type):
    board, auditor = (story.http(story.token(role)) for role in ("board", "auditor"))
    address, size = f"/console{path}".format(at=story.at), story.size
    fields = {name: value.format(at=story.at) for name, value in fields.items()}
    address += "?hold=h" * path.endswith("release")
    assert auditor.post(address, data=fields | WHY).status_code == 403
    assert board.post(address, data=fields | WHY | {"reason": " "}).status_code == 422
    unconfirmed = board.post(address, data=fields | {"reason": NASTY})
    assert (unconfirmed.status_code, story.size) == (422, size)
    assert f"{NASTY}</textarea>" in html.unescape(unconfirmed.text)
    done = board.post(address, data=fields | WHY)
    event = story.events()[size]
    assert (event.type, event.payload["reason"]) == (event_type, f"{NASTY}\nand more")
    assert "This is now on the log" in board.get(done.headers["location"]).text
    assert (
        "done already" in board.get(board.post(address, data=fields | WHY).headers["location"]).text
    )


def test_only_a_second_member_approves_an_erasure(story):
    address = addresses(story.at)["/erasures/approve"]
    asker, second = (story.http(story.token("board", name)) for name in ("chair", "counsel"))
    auditor, envelope = (
        story.http(story.token("auditor")),
        f"/v1/decisions/{story.at.decision + 2}/envelope",
    )
    assert "second board member" in asker.post(address, data={"confirmed": "yes"}).text
    assert [row["entry"] for row in rows(second, address, "entries")] == [story.at.decision + 2]
    assert [
        "Approve" in http.get("/console/erasures").text.replace("Approved", "")
        for http in (asker, second)
    ] == [False, True]
    assert auditor.get(envelope).status_code == 200
    assert second.post(address, data={"confirmed": "yes"}).status_code == 303
    assert auditor.get(envelope).status_code == 410


def test_an_acknowledgement_covers_a_hosts_findings_so_far_and_no_later_ones(told):
    http = told.http(told.token("board"))
    flawed = [e for e in told.events("decision.recorded") if e.payload["findings"]]
    own = [event.seq for event in flawed if event.actor == flawed[0].actor]

    def counts():
        found = rows(http, "/console/findings", "on_decisions", settled="yes")
        return sorted((row["in_all"], row["open"]) for row in found)

    def acknowledge(seq, code="passport_not_active"):
        body = {"target": seq, "code": code, "reason": "seen"}
        return http.post("/v1/findings/acknowledge", json=body).status_code

    assert counts() == [(18, 18), (18, 18)]
    assert (acknowledge(own[0], "clock_ahead"), acknowledge(told.size), acknowledge(3)) == (
        404,
    ) * 3
    for seq, still in (own[4], 13), (own[-1], 0), (own[1], 0):
        assert acknowledge(seq) == 201
        assert counts() == [(18, still), (18, 18)]
    first = told.events("finding.acknowledged")[0].seq
    assert f'/entries/{first}" class="state' in http.get(f"/console/decisions/{own[2]}").text
    told.clock.sleep(20 * DAY)
    host = told.caller("host", rows(http, f"/console/decisions/{own[0]}", "about")[0]["value"])
    told.decide([submission(told.at.signed, told.clock.now(), Random(1))], caller=host)
    assert counts() == [(18, 18), (19, 1)]
    assert rebuild.check(told.service.database)["equal"]
    assert [p for p in told.audit(grace=99 * DAY)["problems"] if p["step"] != 2] == []


def test_the_overview_shows_a_second_member_the_erasure_that_waits(story):
    second = story.http(story.token("board", "counsel"))
    assert [row["entry"] for row in rows(second, "/", "erasures")] == [story.at.request]
    assert "/erasures/approve" in second.get("/").text
    second.post(addresses(story.at)["/erasures/approve"], data={"confirmed": "yes"})
    assert "wait for a second member" not in second.get("/").text
