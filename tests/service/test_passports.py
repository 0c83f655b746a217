from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from nacl.signing import SigningKey

from medledger.projections import passports
from medledger.projections.passports import PassportFilter
from medledger.projections.view import Page
from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service.expiry import expire
from medledger.standards import passport as rules
from medledger.standards.instants import DAY, HOUR, format_instant
from tests.support.ledgers import ADMIN, ISSUER_KEY, START, a_passport
from tests.support.mutations import fullest


def status(ledger, issued, as_of=None):
    return ledger.ask(passports.passport_state, issued["sha256"], as_of=as_of)["status"]


def test_a_v0_2_passport_with_every_member_is_recorded(lite):
    base, full = a_passport(), fullest(PASSPORT.shape)
    extras = {name: full[name] for name in ("envelope", "graded_artefact", "declared")}
    extras["envelope"]["off_generator"]["condition"] = "another"
    extras["subject"] = base["subject"] | {"behaviour_version": "1.0.0"}
    issued = lite.issue(rules.sign(base | extras, ISSUER_KEY))
    assert (issued["passport_id"], issued["status"]) == ("m@bv:1.0.0", "active")
    assert [found["code"] for found in issued["findings"]] == [
        "graded_artefact_mismatch",
        "envelope_id_mismatch",
    ]


@pytest.mark.parametrize(
    ("passport", "cause"),
    [
        (a_passport() | {"expiry_utc": "2099-01-01T00:00:00Z"}, "signature: does not verify"),
        (a_passport() | {"signature": "c2hvcnQ="}, "signature: does not verify"),
        (a_passport(key=SigningKey(bytes(32))), "issuer.public_key_b64: is not a registered"),
        (rules.sign(a_passport(), SigningKey(bytes(32))), "signature: does not verify"),
        (a_passport() | {"observed": {}}, "observed: "),
        (a_passport(model="m" * 300), "subject.model_id: "),
    ],
)
def test_a_false_passport_is_refused_by_field(lite, passport, cause):
    with pytest.raises(InvalidError) as refused:
        lite.issue(passport)
    assert str(refused.value).startswith(cause)
    assert lite.events("passport.issued") == []


def test_the_board_suspends_reinstates_and_revokes_and_history_keeps_each(ledger):
    issued = ledger.issue()
    seqs = [
        ledger.govern(verb, issued["sha256"])["seq"]
        for verb in ("suspended", "reinstated", "revoked")
    ]
    assert [status(ledger, issued, seq) for seq in [issued["seq"], *seqs]] == [
        *("active", "suspended", "active", "revoked")
    ]
    assert ledger.govern("revoked", issued["sha256"])["new"] is False
    for verb in "suspended", "reinstated":
        with pytest.raises(ConflictError, match="is revoked"):
            ledger.govern(verb, issued["sha256"])
    history = ledger.ask(passports.passport_state, issued["sha256"])["history"]
    assert [(change["seq"], change["by"]) for change in history[1:]] == [
        (s, ADMIN.name) for s in seqs
    ]


def test_the_later_issue_supersedes_in_whichever_order_they_come(ledger):
    second = ledger.issue(issued=START + HOUR)
    first = ledger.issue(issued=START)
    assert (status(ledger, first), status(ledger, second)) == ("superseded", "active")
    third = ledger.issue(issued=START + 2 * HOUR)
    assert (status(ledger, second), status(ledger, third)) == ("superseded", "active")
    assert status(ledger, ledger.issue(model="another")) == status(ledger, third) == "active"


@pytest.mark.parametrize("verb", ["suspended", "revoked"])
def test_neither_a_resubmission_nor_a_reissue_gets_round_the_board(ledger, verb):
    passport = a_passport()
    first = ledger.issue(passport)
    ledger.govern(verb, first["sha256"])
    again = ledger.issue(passport)
    assert (again["new"], again["seq"], again["status"]) == (False, first["seq"], verb)
    ledger.clock.sleep(100 * DAY)
    assert ledger.issue()["status"] == "suspended"
    third = ledger.issue(issued=ledger.clock.now() + 1)
    assert third["status"] == "suspended"
    ledger.govern("reinstated", third["sha256"])
    assert ledger.issue(issued=ledger.clock.now() + 2)["status"] == "active"


def test_a_passport_reads_as_expired_from_its_date_while_no_job_runs(ledger):
    issued = ledger.issue(days=10)
    ledger.govern("suspended", issued["sha256"])
    ledger.clock.sleep(10 * DAY - 1)
    assert status(ledger, issued) == "suspended"
    ledger.clock.sleep(1)
    assert status(ledger, issued) == "expired"
    assert status(ledger, issued, format_instant(START + 9 * DAY)) == "suspended"
    with pytest.raises(ConflictError, match="is expired"):
        ledger.govern("reinstated", issued["sha256"])
    listed = ledger.ask(passports.list_passports, Page(), PassportFilter(rules.Status.EXPIRED))
    assert [found["sha256"] for found in listed["passports"]] == [issued["sha256"]]


def test_expiry_is_recorded_once_with_two_schedulers_after_downtime(ledger):
    due = [ledger.issue(model=f"m{n}", days=n + 1)["sha256"] for n in range(5)]
    ledger.govern("revoked", due.pop())
    ledger.issue(model="lasting", days=400)
    ledger.clock.sleep(20 * DAY)
    ledger.restart()
    ledger.issue(model="m0")  # too late to supersede the first: its date came before
    size, dry = ledger.size, expire(ledger.service, ADMIN, dry_run=True)
    assert ([found["sha256"] for found in dry["passports"]], ledger.size) == (due, size)
    with closing(ledger.another_process()) as other, ThreadPoolExecutor(8) as pool:
        runs = list(pool.map(lambda one: expire(one.service, ADMIN), [ledger, other] * 4))
    assert sum(run["count"] for run in runs) == len(due)
    assert expire(ledger.service, ADMIN)["count"] == 0
    expired = [event.payload for event in ledger.events("passport.expired")]
    assert [payload["sha256"] for payload in expired] == due
    assert expired[0]["effective_utc"] == format_instant(START + DAY)


def test_expiring_lists_the_soonest_first_across_pages(ledger):
    for days in 20, 5, 40, 5, 12:
        ledger.issue(model=f"m{ledger.size}", days=days)
    dates, cursor = [], -1
    while cursor is not None:
        page = ledger.ask(passports.expiring, Page(cursor, 1), 30 * DAY)
        dates += [found["expiry_utc"] for found in page["passports"]]
        cursor = page["next_cursor"]
    assert dates == [format_instant(START + days * DAY) for days in (5, 5, 12, 20)]


def test_a_passport_dated_years_ahead_is_found_and_can_be_replaced(ledger):
    typo = ledger.issue(issued=START + 3650 * DAY)
    assert [found["code"] for found in typo["findings"]] == ["issued_in_the_future"]
    ledger.clock.sleep(HOUR)
    assert (ledger.issue()["status"], status(ledger, typo)) == ("active", "superseded")
