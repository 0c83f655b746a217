"""A clock that jumps, and an authority that hangs, refuses or lies: what the auditor is told."""

import json
import threading
from contextlib import closing

import pytest

from medledger.anchors import builtin
from medledger.anchors.authority import Question
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.projections import passports, rebuild
from medledger.schemas.refusals import ConflictError, UnauthenticatedError, UnavailableError
from medledger.service import sessions
from medledger.service.anchoring import When
from medledger.service.authorities import choose
from medledger.service.clock import confirm_by_admin
from medledger.service.expiry import expire
from medledger.service.health import health
from medledger.standards.instants import DAY, HOUR, MINUTE, format_instant
from tests.support.authority import OpenSslAuthority
from tests.support.ledgers import ADMIN, Ledger

PROMISE = 2 * HOUR
TEN_YEARS = 3650 * DAY
# A TimeStampResp with the status "rejection" and the failure "systemFailure".
REJECTION = bytes.fromhex("300c300a02010203050600000040")


class World:
    """A ledger and an independent authority, each with its own clock, and an auditor."""

    def __init__(self, ledger, tsa, cli):
        self.ledger, self.tsa, self._cli = ledger, tsa, cli
        self.true_clock, self.receipts = SimulatedClock(ledger.clock.now()), []
        self.mend_the_authority()

    def stamp(self, request, off=0, signer=None):
        """OpenSSL knows only the real time, so its key signs here at the simulated one."""
        clock = SimulatedClock(self.true_clock.now() + off)
        return builtin.answer((signer or self.tsa).root.parent, clock, request)

    def mend_the_authority(self):
        self.tsa.behave = lambda out, asked: out.answer(self.stamp(asked))

    def wait(self, span):
        self.true_clock.sleep(span)
        self.ledger.clock.sleep(span)

    def decide(self):
        answer = self.ledger.decide()
        self.receipts.append(answer["receipt"])
        return answer["seq"]

    def anchor(self, when=When.DUE):
        return self.ledger.anchor(when)[0]["outcome"]

    def assert_held(self):
        size = self.ledger.size
        for write in self.ledger.decide, lambda: expire(self.ledger.service, ADMIN):
            with pytest.raises(UnavailableError, match="the clock"):
                write()
        assert (self.ledger.size, health(self.ledger.service)["status"]) == (size, "degraded")

    def verify(self, status, *options):
        """The problems that the command names, to an auditor who kept every receipt."""
        bundle, kept = self.ledger.export(), []
        for number, receipt in enumerate(self.receipts):
            (path := bundle.with_name(f"receipt-{number}.json")).write_text(json.dumps(receipt))
            kept += ["--since", path]
        trust = ["--key", self.ledger.folder.verifier_key, "--tsa-root", self.tsa.root]
        trust += ["--at", format_instant(self.true_clock.now())]
        report = self._cli("verify", bundle, *trust, *kept, *options, "--json", status=status).json
        assert report["verdict"] == {0: "verified", 2: "could not establish"}[status]
        assert len(self.ledger.events("decision.recorded")) == len(self.receipts)
        assert rebuild.check(self.ledger.service.database)["equal"]
        return report["problems"]

    def assert_verified_once_accepted(self, name):
        assert [problem["accept_as"] for problem in self.verify(2)] == [name]
        assert [problem["verdict"] for problem in self.verify(0, "--accept", name)] == ["accepted"]


@pytest.fixture
def world(tmp_path, tsa, cli):
    """It starts at the real time, when the authority's certificate does."""
    plan = {"authorities": choose([tsa.url], [tsa.root]), "max_delay": PROMISE}
    clock = SimulatedClock(Clock().now() + MINUTE)
    with closing(Ledger.create(tmp_path / "data", clock, **plan)) as ledger:
        made = World(ledger, tsa, cli)
        made.passport = ledger.issue()["sha256"]
        made.decide()
        assert made.anchor() == "anchored"
        made.wait(20 * MINUTE)
        yield made


@pytest.mark.parametrize("restarts", [False, True], ids=["running", "across a restart"])
@pytest.mark.parametrize("jump", [TEN_YEARS, -TEN_YEARS], ids=["ahead", "back"])
def test_a_far_jump_is_kept_off_the_log_which_then_verifies(world, jump, restarts):
    ledger = world.ledger
    ledger.clock.jump(jump)
    if restarts:
        ledger.restart()
    world.assert_held()
    assert world.anchor() == "failed"  # the authority will not vouch for it
    world.assert_held()
    world.wait(HOUR)
    ledger.clock.jump(-jump)
    world.decide()
    assert world.anchor() == "anchored"
    assert ledger.ask(passports.passport_state, world.passport)["status"] == "active"
    assert world.verify(0) == []


@pytest.mark.parametrize("jump", [MINUTE, -MINUTE], ids=["ahead", "back"])
def test_a_step_within_the_tolerance_holds_nothing_and_verifies(world, jump):
    world.decide()
    world.ledger.clock.jump(jump)
    world.decide()
    assert world.anchor() == "anchored"
    assert world.verify(0) == []


@pytest.mark.parametrize("how", ["a restart", "an admin's mistake"])
def test_entries_dated_ahead_are_named_by_a_correction_that_the_auditor_can_accept(world, how):
    ledger, first = world.ledger, world.ledger.size
    ledger.clock.jump(5 * DAY)
    if how == "a restart":  # which cannot tell five days from downtime
        ledger.restart()
    else:
        ledger.do(confirm_by_admin(ledger.clock, {"reason": "it looks right"}))
    world.decide()
    last = world.decide()
    assert world.anchor() == "failed"
    assert "dated in the future" in world.verify(2)[0]["detail"]
    world.wait(20 * MINUTE)
    ledger.clock.jump(-5 * DAY)
    world.assert_held()
    assert world.anchor() == "anchored"
    assert [event.payload["by"] for event in ledger.events("clock.corrected")] == ["authority"]
    world.decide()
    assert world.anchor(When.ASKED) == "anchored"
    world.assert_verified_once_accepted(f"clock:{first}-{last}")


@pytest.mark.parametrize("behind", [HOUR, 5 * HOUR], ids=["within the promise", "beyond it"])
def test_a_restart_on_a_slow_clock_that_is_still_past_the_last_entry(world, behind):
    """No guard can see it, so its entries are dated early, and look as if anchored late."""
    ledger = world.ledger
    world.wait(6 * HOUR)
    ledger.clock.jump(-behind)
    ledger.restart()
    first, last = world.decide(), world.decide()
    assert world.anchor() == "failed"
    world.wait(MINUTE)
    ledger.clock.jump(behind)
    world.assert_held()
    assert world.anchor() == "anchored"
    world.decide()
    if behind < PROMISE:
        assert world.verify(0) == []
    else:
        world.assert_verified_once_accepted(f"late:{first}-{last}")


def test_an_admin_cannot_confirm_a_time_that_an_anchor_disproves(world):
    """What followed would be backdated, which fails and cannot be accepted."""
    ledger = world.ledger
    world.wait(HOUR)
    world.decide()
    assert world.anchor() == "anchored"
    ledger.clock.jump(-HOUR)
    with pytest.raises(ConflictError, match="has already stamped"):
        ledger.do(confirm_by_admin(ledger.clock, {"reason": "it looks right"}))
    world.assert_held()
    ledger.clock.jump(HOUR)
    world.decide()
    assert world.verify(0) == []


def test_a_session_that_began_on_a_clock_far_ahead_does_not_last_until_then(lite):
    token = lite.token("board")
    lite.clock.jump(TEN_YEARS)
    secret = sessions.begin(lite.service, token)
    lite.clock.jump(-TEN_YEARS)
    lite.clock.sleep(sessions.LIFETIME + MINUTE)
    with pytest.raises(UnauthenticatedError):
        sessions.resume(lite.service, secret)


def test_a_session_outlasts_a_small_step_back(lite):
    secret = sessions.begin(lite.service, lite.token("board"))
    lite.clock.jump(-MINUTE)
    assert sessions.resume(lite.service, secret).role == "board"


def _by_a_stranger(world, asked):
    folder = world.tsa.root.parent.with_name(f"stranger-{len(world.tsa.requests)}")
    return world.stamp(asked, signer=OpenSslAuthority(folder))


def _flipped(reply):
    return reply[:-1] + bytes([reply[-1] ^ 1])


# What the ledger says of it, and what it answers. None is no answer at all.
MISDEEDS = {
    "hangs": ("no reply within", lambda *_: None),
    "refuses": ("refused: rejection", lambda *_: REJECTION),
    "stamps too early": ("from the ledger's clock", lambda w, asked: w.stamp(asked, -15 * MINUTE)),
    "stamps too late": ("from the ledger's clock", lambda w, asked: w.stamp(asked, DAY)),
    "stamps something else": ("another digest", lambda w, _: w.stamp(Question("x", 1).encode())),
    "signs falsely": ("does not verify", lambda w, asked: _flipped(w.stamp(asked))),
    "signs as another": ("no given root vouches", _by_a_stranger),
}


@pytest.fixture(params=MISDEEDS)
def outage(request, world, monkeypatch):
    """Runs one. Each half of it begins with a decision, and the positions are returned."""
    (symptom, reply_to), over = MISDEEDS[request.param], threading.Event()

    def misbehave(out, asked):
        reply = reply_to(world, asked)
        over.wait() if reply is None else out.answer(reply)

    def run(length):
        world.tsa.behave, seqs, anchors = misbehave, [], world.ledger.events("anchor.recorded")
        with monkeypatch.context() as patch:
            if request.param == "hangs":  # an authority that does answer is given all its time
                patch.setenv("MEDLEDGER_ANCHORING__DEADLINE", "0.2s")
            world.ledger.restart()
        for _ in range(2):
            seqs.append(world.decide())
            assert world.anchor() == "failed"
            assert symptom in health(world.ledger.service)["authorities"][0]["error"]
            world.wait(length // 2)
        world.ledger.restart()
        world.mend_the_authority()
        assert world.ledger.events("anchor.recorded") == anchors
        return seqs

    yield run
    over.set()


def test_a_short_outage_leaves_no_mark_and_a_long_one_is_named_and_can_be_accepted(world, outage):
    outage(PROMISE - 2 * MINUTE)
    assert (world.anchor(), health(world.ledger.service)["status"]) == ("anchored", "ok")
    assert world.verify(0) == []

    world.wait(20 * MINUTE)
    first, last = outage(2 * PROMISE + 2 * MINUTE)
    world.decide()  # recent enough to be on time
    (overdue,) = world.verify(2)
    assert (overdue["first_seq"], overdue["last_seq"], overdue["accept_as"]) == (first, last, None)
    assert (world.anchor(), health(world.ledger.service)["status"]) == ("anchored", "ok")
    world.assert_verified_once_accepted(f"late:{first}-{last}")


def test_accepting_one_outage_does_not_accept_the_next(world):
    names = []
    for _ in range(2):
        seq = world.decide()
        world.wait(PROMISE + MINUTE)
        assert world.anchor() == "anchored"
        world.decide()
        assert world.anchor(When.ASKED) == "anchored"
        names.append(f"--accept=late:{seq}-{seq}")
    verdicts = [problem["verdict"] for problem in world.verify(2, names[0])]
    assert verdicts == ["accepted", "could not establish"]
    world.verify(0, *names)


def test_a_lie_small_enough_to_be_recorded_never_fails_the_audit(world):
    for off in 5 * MINUTE, -5 * MINUTE, 5 * MINUTE:
        world.tsa.behave = lambda out, asked, off=off: out.answer(world.stamp(asked, off))
        world.decide()
        assert world.anchor(When.ASKED) == "anchored"
    world.decide()
    assert world.verify(0) == []
