from random import Random

from medledger.ledger.proofs import encode_b64
from medledger.ledger.proofs.note import Checkpoint
from medledger.service import recovery
from medledger.service.expiry import expire
from medledger.standards.instants import DAY, format_instant
from tests.support.backups import back_up, restore
from tests.support.console import rows, submission, twin
from tests.support.ledgers import ADMIN, START, a_submission
from tests.support.results import publish


def report(http, start, end):
    return twin(http, "/console/report", start=start, end=end)


def test_a_report_reads_the_same_later_and_the_next_one_names_what_came_late(story):
    http, days = story.http(story.token("board")), ("2026-03-01", "2026-03-09")
    first = report(http, *days)
    story.clock.sleep(2 * DAY)
    story.decide([submission(story.at.signed, START + DAY, Random(1)) for _ in range(3)])
    assert report(http, *days) == first
    (notice,) = report(http, "2026-03-10", "2026-03-31")["notices"]
    assert "3 decisions of earlier days" in notice
    assert first["tables"]["hosts"]["title"] == "Decisions: By host"


def test_an_early_expiry_is_listed_once(lite):
    lite.issue()
    retirement = {"version": "0.1", "by": "1.0", "reason": "replaced"}
    publish(lite, "1.0", {"accuracy": 1})
    lite.state("spec.superseded", retirement)
    assert expire(lite.service, ADMIN)["count"] == 1
    listed = rows(lite.http(lite.token("board")), "/console/report", "passport_changes")
    assert [row["state"] for row in listed] == ["expired", "active"]


def test_after_a_recovery_earlier_pages_name_their_own_log_and_todays_positions(story):
    signed, backup = Checkpoint.unverified(story.checkpoint), back_up(story)
    day = format_instant(story.clock.now())[:10]
    story.clock.sleep(DAY)
    story.decide()
    restore(story, backup)
    recovery.recover(story.service, ADMIN, None, "the disk failed", None)
    http = story.http(story.token("board", "new"))
    head = [row["value"] for row in report(http, "2026-03-01", day)["tables"]["head"]["rows"]]
    assert head == [signed.origin, signed.size, encode_b64(signed.root)]
    said = rows(http, f"/console/entries/{story.at.request - signed.size}", "says")
    assert {"fact": "Entries", "value": str(story.at.decision + 2 - signed.size)} in said


def test_one_wrong_clock_does_not_spoil_the_chart(lite):
    lite.decide([a_submission(), a_submission(ts="9999-12-31T00:00:00Z")])
    chart = twin(lite.http(lite.token("board")), "/console/decisions")["tables"]["over_time"]
    assert "(but for 1 dated ahead), by day" in chart["title"]
    assert [row["from"] for row in chart["rows"]] == ["2026-03-01"]
