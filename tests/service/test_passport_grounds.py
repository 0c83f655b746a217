"""A passport against the ledger's results, what ends it early, and who relied on it."""

import base64
import copy

import pytest
from icalendar import Calendar
from nacl.signing import SigningKey

from medledger.audit.dossier import proven_evidence
from medledger.ledger.proofs import ProofError, encode_b64
from medledger.ledger.proofs.tree import leaf_hash
from medledger.projections import exposure, passports, rebuild
from medledger.schemas.refusals import ConflictError, InvalidError
from medledger.service import access, evidence
from medledger.service.demo.samples import generation, heldout_result
from medledger.service.dossier import dossier
from medledger.service.expiry import expire
from medledger.standards import issuing
from medledger.standards.instants import DAY, HOUR, format_instant, to_datetime
from medledger.standards.passport import sign
from tests.support import samples
from tests.support.ledgers import (
    ADMIN,
    ISSUER,
    ISSUER_KEY,
    START,
    a_passport,
    a_record,
    a_submission,
)
from tests.support.results import codes, failure, publish
from tests.support.samples import SKIN

KEY = ISSUER["public_key_b64"]


def prepared(ledger):
    ledger.register()
    ledger.do(access.register_issuer(ISSUER))
    ledger.state("generation.sealed", generation("g"))
    ledger.result = ledger.evaluate(a_record())
    ledger.attempt = ledger.state("heldout.scored", heldout_result("m", "g", 0.5, START))
    return ledger


@pytest.fixture
def ledger(ledger):
    return prepared(ledger)


@pytest.fixture
def lite(lite):
    return prepared(lite)


def built(ledger, model="m", tasks=()):
    proven = proven_evidence(
        dossier(ledger.service, model, KEY, tasks, None), model, ledger.service.key
    )
    now = ledger.clock.now()
    return copy.deepcopy(
        issuing.issue(proven, issuing.Terms("lab", now, now + 90 * DAY), ISSUER_KEY)
    )


def state(ledger, issued, as_of=None):
    return ledger.ask(passports.passport_state, issued["sha256"], as_of=as_of)


def outcomes(found):
    return [check["outcome"] for check in found["evidence"]] + [found["ledger_head"]]


def decide(ledger, issued, host, count, **changes):
    made = [a_submission(ledger.clock.now(), **changes) for _ in range(count)]
    named = {"passport_sha256": issued["sha256"]} if issued else {}
    ledger.decide([one | named for one in made], caller=ledger.caller("host", host))


def test_a_passport_is_built_from_the_ledgers_results_and_its_real_head(ledger):
    ledger.evaluate(failure("m", task=SKIN))
    ledger.decide()
    passport, size = built(ledger), ledger.size
    with ledger.service.read() as store:
        head = leaf_hash(store.receipt(size - 1)["entry"].encode()).hex()
    computed = passport["computed"]
    assert (computed["audit"]["ledger_entries"], computed["audit"]["ledger_head"]) == (size, head)
    assert (computed["audit"]["bundles"], computed["audit"]["rederived"]) == (3, 2)
    assert computed["heldout"]["entries"][0]["score_micro"] == 50_000_000
    assert f"results/{SKIN.id} (failed)" in [source["path"] for source in computed["sources"]]
    found = state(ledger, ledger.issue(passport))
    assert (outcomes(found), found["findings"], passport["declared"]) == (
        ["confirmed"] * 3,
        [],
        None,
    )


def test_an_issuer_signs_nothing_that_the_server_does_not_prove(lite):
    lite.evaluate(a_record("better"))
    given = dossier(lite.service, "m", KEY, (), None)
    assert given["head"]["payload_line"] == "-"
    swapped = given | {"results": dossier(lite.service, "better", KEY, (), None)["results"]}
    doctored = copy.deepcopy(given)
    receipt = doctored["results"][0]["receipt"]
    receipt["payload_line"] = receipt["payload_line"].replace('"n_test":2000', '"n_test":9000')
    for lie in swapped, doctored, given | {"head": given["results"][0]["receipt"]}:
        with pytest.raises(ProofError):
            proven_evidence(lie, "m", lite.service.key)


def test_no_passport_is_built_on_a_result_that_is_not_ranked(lite):
    lite.evaluate(a_record("m", SKIN) | {"protocol": None})
    with pytest.raises(ConflictError, match=f"{SKIN.id} is not ranked: the cross-site protocol"):
        built(lite)
    assert len(built(lite, tasks=[samples.CHEST.id])["computed"]["evaluations"]) == 1


@pytest.mark.parametrize(
    ("change", "expected", "code"),
    [
        (
            lambda c: c["evaluations"][0]["composite"].update(index=99),
            "differs confirmed confirmed",
            "evidence_mismatch",
        ),
        (
            lambda c: c["heldout"]["entries"][0].update(score_micro=9),
            "confirmed differs confirmed",
            "evidence_mismatch",
        ),
        (
            lambda c: c["heldout"]["entries"][0].update(score=99.0),
            "confirmed differs confirmed",
            "evidence_mismatch",
        ),
        (
            lambda c: c["heldout"]["entries"][0].update(attempts=0),
            "confirmed differs confirmed",
            "evidence_mismatch",
        ),
        (
            lambda c: c["evaluations"][0]["limitations"].update(notes="cross-site protocol A"),
            "differs confirmed confirmed",
            "evidence_mismatch",
        ),
        (
            lambda c: c["evaluations"][0].update(task="a-harder-task"),
            "not_checked confirmed differs confirmed",
            "evidence_mismatch",
        ),
        (
            lambda c: c["audit"].update(ledger_head="0" * 64),
            "confirmed confirmed differs",
            "ledger_head_mismatch",
        ),
        (
            lambda c: c["audit"].update(ledger_entries=999, audit_command=""),
            "confirmed confirmed differs",
            "ledger_head_mismatch",
        ),
    ],
)
def test_a_difference_from_the_ledger_is_a_finding(lite, change, expected, code):
    passport = built(lite)
    change(passport["computed"])
    found = state(lite, lite.issue(sign(passport, ISSUER_KEY)))
    assert (outcomes(found), codes(found)) == (expected.split(), [code])


def test_another_models_result_cannot_be_cited(lite):
    passport = built(lite)
    passport["subject"]["model_id"] = "impostor"
    (found,) = lite.issue(sign(passport, ISSUER_KEY))["findings"]
    assert "model_id is 'impostor' in the passport, and 'm' on the ledger" in found["detail"]


def test_evidence_that_this_ledger_never_held_is_not_checked_until_it_comes(lite):
    record = a_record("foreign")
    passport = copy.deepcopy(samples.passport([record], ISSUER_KEY, START, START + DAY))
    passport["computed"]["audit"] = built(lite)["computed"]["audit"] | {
        "ledger_head": "f" * 64,
        "audit_command": "make audit",
    }
    passport["computed"]["evaluations"][0]["n_test"] = 9000
    issued = lite.issue(sign(passport, ISSUER_KEY))
    assert (outcomes(state(lite, issued)), issued["findings"]) == (["not_checked"] * 2, [])
    assert codes(lite.evaluate(record)) == codes(state(lite, issued)) == ["evidence_mismatch"]
    assert state(lite, issued, issued["seq"])["findings"] == []


@pytest.mark.parametrize("which", ["result", "attempt"])
def test_a_later_retraction_of_its_evidence_is_a_finding_on_the_passport(ledger, which):
    issued, sha256 = ledger.issue(built(ledger)), getattr(ledger, which)["sha256"]
    decide(ledger, issued, "north", 2)
    ledger.clock.sleep(HOUR)
    retraction = ledger.state("evaluation.retracted", {"sha256": sha256, "reason": "leaked"})
    decide(ledger, issued, "north", 3)
    assert codes(retraction) == codes(state(ledger, issued)) == ["evidence_retracted"]
    assert state(ledger, issued, retraction["seq"] - 1)["findings"] == []
    exposed = ledger.ask(exposure.of_evaluation, sha256)
    assert (exposed["decisions"], exposed["after_withdrawal"]) == (5, 3)
    assert rebuild.check(ledger.service.database)["equal"]


ENDINGS = {
    "generation.retired": {"generation": "g", "reason": "spent"},
    "spec.superseded": {"version": "0.1", "by": "1.0", "reason": "final"},
}


@pytest.mark.parametrize("event_type", ENDINGS)
def test_a_passport_expires_with_its_generation_or_version_and_the_job_records_it_once(
    ledger, event_type
):
    publish(ledger, "1.0", {"accuracy": 1})
    old = ledger.issue(built(ledger))
    ledger.clock.sleep(HOUR)
    issued, late = ledger.issue(built(ledger)), built(ledger) | {"observed_note": "sent late"}
    record = a_record("other") | {"spec_version": "v1.0"}
    unrelated = ledger.issue(samples.passport([record], ISSUER_KEY, START, START + 90 * DAY))
    decide(ledger, issued, "north", 2)
    decide(ledger, unrelated, "south", 1)

    size = ledger.size
    dry = evidence.end_ground(ledger.service, ADMIN, event_type, ENDINGS[event_type], True)[
        "affected"
    ]
    assert [(host["host"], host["decisions"]) for host in dry["hosts"]] == [("north", 2)]
    assert ([found["seq"] for found in dry["passports"]], ledger.size) == (
        [old["seq"], issued["seq"]],
        size,
    )

    ledger.clock.sleep(HOUR)
    ledger.state(event_type, ENDINGS[event_type], ledger.caller("board", "the board"))
    effective = format_instant(ledger.clock.now())
    ledger.clock.sleep(HOUR)
    born_late = ledger.issue(sign(late, ISSUER_KEY))
    for one in old, issued, born_late:
        assert (state(ledger, one)["status"], state(ledger, one)["withdrawn"]) == ("expired", True)
    assert [expire(ledger.service, ADMIN)["count"] for _ in range(2)] == [3, 0]
    *_, ended, recorded = state(ledger, issued)["history"]
    assert (ended["by"], recorded["event"]) == ("the board", "passport.expired")
    assert ended["effective_utc"] == recorded["effective_utc"] == effective
    assert recorded["reason"].endswith(ENDINGS[event_type]["reason"])
    assert state(ledger, unrelated)["status"] == "active"


def test_a_gate_hears_that_its_passports_version_has_ended(lite):
    gate = lite.gate()
    publish(lite, "1.0", {"accuracy": 1})
    lite.state("spec.superseded", ENDINGS["spec.superseded"])
    gate.refresh()
    assert gate.decide({"model_id": "m", "confidence": 1})["rule_id"] == "passport-not-good"


def test_a_retired_key_signs_no_more_and_its_earlier_passports_stand(lite):
    issued = lite.issue()
    lite.clock.sleep(HOUR)
    word = {"public_key_b64": KEY, "reason": "rotation"}
    lite.state("issuer.retired", word)
    lite.clock.sleep(HOUR)
    assert (lite.state("issuer.retired", word)["new"], state(lite, issued)["status"]) == (
        False,
        "active",
    )
    with pytest.raises(InvalidError, match="was retired"):
        lite.issue(issued=START)


def test_a_compromised_key_loses_what_it_signed_since_even_if_that_is_backdated(ledger):
    before = ledger.issue(model="before")
    ledger.clock.sleep(2 * HOUR)
    since, backdated = ledger.issue(model="since"), ledger.issue(model="forged", issued=START)
    decide(ledger, before, "north", 1)
    decide(ledger, backdated, "south", 4)
    word = {"public_key_b64": KEY, "reason": "stolen"}
    for wrong in {}, {"from_utc": format_instant(START + DAY)}:
        with pytest.raises(InvalidError, match="from_utc"):
            ledger.state("issuer.compromised", word | wrong)
    ledger.state("issuer.compromised", word | {"from_utc": format_instant(START + HOUR)})
    assert [state(ledger, one)["status"] for one in (before, since, backdated)] == [
        "active",
        "revoked",
        "revoked",
    ]
    hosts = ledger.ask(exposure.of_issuer_key, KEY)["hosts"]
    assert [(h["host"], h["decisions"], h["after_withdrawal"]) for h in hosts] == [
        ("north", 1, 0),
        ("south", 4, 4),
    ]
    with pytest.raises(ConflictError, match="declared compromised"):
        ledger.state("issuer.retired", word)
    ledger.state("issuer.compromised", word | {"from_utc": format_instant(START)})
    assert state(ledger, before)["status"] == "revoked"

    fresh = SigningKey.generate()
    ledger.do(
        access.register_issuer(ISSUER | {"public_key_b64": encode_b64(bytes(fresh.verify_key))})
    )
    assert ledger.issue(model="since", key=fresh)["status"] == "suspended"


def test_exposure_counts_what_came_while_it_was_withdrawn_and_doubtful_decisions_apart(lite):
    passport = a_passport()
    decide(lite, None, "early", 7)  # by its id, before the ledger could resolve that
    issued = lite.issue(passport)
    for verb, count in (None, 1), ("suspended", 2), ("reinstated", 4), ("revoked", 8):
        lite.clock.sleep(DAY)
        if verb:
            lite.govern(verb, issued["sha256"])
        decide(lite, issued, "north", count)
    early, north = lite.ask(exposure.of_passport, issued["sha256"])["hosts"]
    assert (early["decisions"], early["by_id_only"]) == (0, 7)
    assert list(north.values()) == ["north", 15, 10, 0, "2026-03-02", "2026-03-05"]


def test_the_calendar_feed_takes_a_token_as_its_password_and_keeps_text_as_text(lite):
    lite.issue(model="a,b;\r\nEND:VEVENT", days=10)
    lite.issue(model="later", days=40)
    path, basic = (
        "/v1/passports/expiring.ics",
        base64.b64encode(f"x:{lite.token('board')}".encode()),
    )
    assert lite.http().get(path).headers["www-authenticate"].startswith("Basic")
    assert lite.http().get(path, headers={"Authorization": "Basic ?"}).status_code == 401
    feed = lite.http().get(path, headers={"Authorization": b"Basic " + basic})
    (event,) = Calendar.from_ical(feed.content).walk("VEVENT")
    assert (event["dtstart"].dt, "a,b;" in event["summary"]) == (
        to_datetime(START + 10 * DAY),
        True,
    )
    assert feed.headers["content-type"].startswith("text/calendar")


def test_a_mistyped_dry_run_records_nothing(lite):
    http, size = lite.http(lite.token("board")), lite.size
    assert (
        http.post(
            "/v1/generations/retire?dryrun=true", json=ENDINGS["generation.retired"]
        ).status_code
        == 422
    )
    assert http.post("/v1/generations?dry_run=true", json=generation("h")).status_code == 422
    assert lite.size == size


def test_a_passport_states_the_contamination_that_the_board_shows(lite):
    leaked = {"access": "public", "contamination_status": "at-risk", "reason": "published"}
    lite.clock.sleep(HOUR)
    lite.state("task.registered", samples.CHEST.registration | leaked)
    (item,) = built(lite)["computed"]["evaluations"]
    assert "contamination status at-risk" in item["limitations"]["notes"]
    assert codes(lite.evaluate(a_record("run-before", when=START))) == []
    late = lite.evaluate(a_record("run-since", when=lite.clock.now()))
    assert codes(late) == ["contamination_understated"]


def test_a_choice_of_tasks_neither_dodges_a_revocation_nor_hides_a_failure(lite):
    lite.evaluate(a_record("m", SKIN) | {"code_fingerprint": "0123456789ab"})
    lite.evaluate(failure("m", task=samples.SEPSIS))
    whole = lite.issue(built(lite))
    lite.govern("revoked", whole["sha256"])
    passport = built(lite, tasks=[SKIN.id])
    part = lite.issue(passport)
    assert (part["passport_id"] != whole["passport_id"], part["status"]) == (True, "suspended")
    assert any("failed" in source["path"] for source in passport["computed"]["sources"])


def test_a_revoked_passport_that_is_dated_ahead_does_not_keep_out_its_replacement(lite):
    lite.govern("revoked", lite.issue(issued=START + 20 * HOUR)["sha256"])
    assert lite.issue(issued=START)["status"] == "suspended"


def test_of_two_issues_with_one_date_the_later_entry_stands(lite):
    first, second = lite.issue(issued=START), lite.issue(issued=START, days=30)
    assert [state(lite, one)["status"] for one in (first, second)] == ["superseded", "active"]


def test_the_latest_attempt_goes_by_its_date_and_not_by_its_import(lite):
    lite.clock.sleep(DAY)
    for skill, hours in (0.2, 5), (0.9, 1):
        lite.state("heldout.scored", heldout_result("m", "g", skill, START + hours * HOUR))
    assert built(lite)["computed"]["heldout"]["entries"][0]["score_micro"] == 20_000_000
