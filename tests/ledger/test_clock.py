from contextlib import closing

import pytest

from medledger.projections import passports, rebuild
from medledger.projections.view import Page
from medledger.schemas.refusals import UnavailableError
from medledger.service.anchoring import When
from medledger.service.clock import confirm_by_admin
from medledger.service.expiry import expire
from medledger.service.health import health
from medledger.standards.instants import DAY, HOUR, MINUTE, SECOND, format_instant
from tests.support.ledgers import ADMIN

TEN_YEARS = 3650 * DAY


def confirm(ledger):
    return ledger.do(confirm_by_admin(ledger.clock, {"reason": "checked"}))


def test_a_jump_holds_appends_and_expiry_until_the_clock_is_right_again(ledger):
    ledger.issue()
    ledger.clock.jump(TEN_YEARS)
    size = ledger.size
    for held in ledger.decide, lambda: expire(ledger.service, ADMIN):
        with pytest.raises(UnavailableError, match="jumped 3650 days ahead"):
            held()
    assert health(ledger.service)["status"] == "degraded"
    ledger.clock.jump(-TEN_YEARS)
    assert ledger.decide()["seq"] == size
    assert expire(ledger.service, ADMIN)["count"] == 0


def test_the_built_in_authority_cannot_vouch_for_the_clock_that_it_shares(lite):
    lite.clock.jump(HOUR)
    assert [result["outcome"] for result in lite.anchor(When.DUE)] == ["not needed"]
    assert [result["outcome"] for result in lite.anchor(When.FORCED)] == ["failed"]
    with pytest.raises(UnavailableError):
        lite.decide()


def test_a_small_step_back_never_dates_an_entry_before_the_last(ledger):
    ledger.decide()
    ledger.clock.jump(-30 * SECOND)
    ledger.decide()
    assert len({event.recorded for event in ledger.events()}) == 1


@pytest.mark.parametrize(
    ("gap", "objection"),
    [(29 * DAY, None), (31 * DAY, "31 days past the last entry"), (-HOUR, "60 minutes behind")],
)
def test_a_restart_judges_the_clock_by_the_last_entry(ledger, gap, objection):
    ledger.clock.jump(gap)
    ledger.restart()
    if objection:
        with pytest.raises(UnavailableError, match=objection):
            ledger.decide()
        confirm(ledger)
    assert ledger.decide()["new"]


def test_time_that_really_passes_is_no_jump(lite):
    lite.clock.sleep(90 * DAY)
    assert lite.decide()["new"]


def test_one_confirmation_frees_every_process_but_not_for_a_second_jump(ledger):
    with closing(ledger.another_process()) as other:
        other.decide()
        ledger.clock.jump(DAY)
        confirm(ledger)
        ledger.clock.sleep(HOUR)
        assert other.decide()["new"]
        ledger.clock.jump(DAY)
        for one in ledger, other:
            with pytest.raises(UnavailableError):
                one.decide()


def test_a_correction_names_the_bad_range_and_the_auditor_can_accept_it(ledger):
    ledger.issue()
    ledger.anchor()
    ledger.clock.jump(20 * DAY)
    ledger.restart()
    first = ledger.decide(3)["seq"]
    ledger.anchor()
    ledger.clock.jump(-20 * DAY + MINUTE)
    corrected = confirm(ledger)["seq"]
    payload = ledger.events("clock.corrected")[0].payload
    assert (payload["first_seq"], payload["last_seq"]) == (first, corrected - 1)
    ledger.clock.sleep(MINUTE)
    last = ledger.decide()["seq"]
    ledger.anchor()

    report = ledger.audit()
    assert report["verdict"] == "could not establish"
    (name,) = [problem["accept_as"] for problem in report["problems"]]
    assert name == f"clock:{first}-{corrected - 1}"
    assert ledger.audit(accepted=[name])["verdict"] == "verified"
    assert rebuild.check(ledger.service.database)["equal"]
    later = format_instant(ledger.clock.now() + 30 * DAY)
    listed = ledger.ask(passports.expiring, Page(), DAY, as_of=later)
    assert listed["as_of"]["seq"] == last + 1
