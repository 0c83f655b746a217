import base64
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import pairwise

import pytest

from medledger.anchors.authority import Question
from medledger.anchors.exchange import ExchangeError
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.schemas.refusals import InvalidError, UnavailableError
from medledger.service import anchoring
from medledger.service.anchoring import When
from medledger.service.authorities import RootNeededError, choose
from medledger.service.exporting import begin_export
from medledger.service.health import health
from medledger.standards.instants import DAY, HOUR, MINUTE, SECOND
from tests.support.authority import OpenSslAuthority
from tests.support.ledgers import ADMIN, Ledger
from tests.support.server import wait_until


def outcomes(ledger, when=When.DUE):
    return [result["outcome"] for result in ledger.anchor(when)]


def seconds_until_anchored(ledger):
    """Looks as often as the scheduler does, or less often once the wait has grown long."""
    waited = 0
    while outcomes(ledger) != ["anchored"]:
        step = 5 if waited < 60 else 60 if waited < 3600 else 3600
        ledger.clock.sleep(step * SECOND)
        waited += step
    return waited


@pytest.fixture
def remote(tmp_path, tsa, monkeypatch):
    """A ledger whose one authority is OpenSSL, on a clock that starts at the real time."""
    monkeypatch.setenv("MEDLEDGER_ANCHORING__DEADLINE", "2s")
    plan = {"authorities": choose([tsa.url], [tsa.root])}
    with closing(Ledger.create(tmp_path / "data", SimulatedClock(Clock().now()), **plan)) as made:
        yield made


def test_the_schedule(ledger):
    assert seconds_until_anchored(ledger) == 0
    ledger.decide()
    assert seconds_until_anchored(ledger) == 15 * 60
    ledger.issue()
    assert seconds_until_anchored(ledger) <= 60
    assert seconds_until_anchored(ledger) == 24 * 3600
    assert ledger.audit()["verdict"] == "verified"


def test_the_schedule_is_settable(tmp_path, monkeypatch):
    monkeypatch.setenv("MEDLEDGER_ANCHORING__INTERVAL", "2m")
    monkeypatch.setenv("MEDLEDGER_ANCHORING__URGENT", "10s")
    monkeypatch.setenv("MEDLEDGER_ANCHORING__IDLE", "30m")
    with closing(Ledger.create(tmp_path / "data")) as ledger:
        ledger.anchor()
        ledger.decide()
        assert seconds_until_anchored(ledger) == 120
        ledger.issue()
        assert seconds_until_anchored(ledger) <= 10
        assert seconds_until_anchored(ledger) == 1800


def test_the_interval_never_breaks_the_promise(tmp_path):
    with closing(Ledger.create(tmp_path / "data", max_delay=4 * MINUTE)) as ledger:
        ledger.anchor()
        ledger.decide()
        assert seconds_until_anchored(ledger) == 120


def test_one_authoritys_anchor_is_no_news_to_another(tmp_path, tsa):
    plan = {"authorities": choose(["local", tsa.url], [tsa.root])}
    with closing(Ledger.create(tmp_path / "data", Clock(), **plan)) as ledger:
        assert outcomes(ledger, When.ASKED) == ["anchored"] * 2
        assert outcomes(ledger, When.ASKED) == ["not needed"] * 2
        anchors = ledger.audit()["anchors"]
    assert (anchors["trusted"], anchors["self_issued"]) == (2, 1)


def test_two_schedulers_ask_once(ledger):
    with closing(ledger.another_process()) as other, ThreadPoolExecutor(8) as pool:
        list(pool.map(outcomes, [ledger, other] * 4))
    assert len(ledger.events("anchor.recorded")) == 1


def test_a_public_authority_is_asked_no_more_than_every_15_seconds(lite, tmp_path):
    with closing(
        Ledger.create(tmp_path / "public", authorities=choose(["digicert"], []))
    ) as public:
        (described,) = public.service.authorities  # only read: nothing is sent to it
    (own,), asked = lite.service.authorities, []

    def send(request):
        asked.append(lite.clock.now())
        return own.send(request)

    lite.service.authorities = [replace(own, send=send, spacing=described.spacing)]
    lite.anchor()
    lite.decide()
    assert outcomes(lite, When.PARTING) == ["postponed"]
    assert outcomes(lite, When.FORCED) == ["anchored"]
    assert asked[1] - asked[0] == 15 * SECOND


def test_a_dead_authority_is_asked_ever_less_often_and_then_recovers(lite):
    (own,), asked = lite.service.authorities, []

    def dead(_):
        asked.append(lite.clock.now())
        raise ExchangeError("dead")

    lite.service.authorities = [replace(own, send=dead)]
    for _ in range(200):
        lite.anchor(When.DUE)
        lite.clock.sleep(15 * SECOND)
    gaps = [(later - earlier) // SECOND for earlier, later in pairwise(asked)]
    assert gaps == [15, 30, 60, 120, 240, 480, 900, 900]
    assert health(lite.service)["authorities"][0]["failures"] == 9
    lite.service.authorities = [own]
    assert seconds_until_anchored(lite) <= 900
    assert health(lite.service)["status"] == "ok"


def flip_last_byte(reply):
    return reply[:-1] + bytes([reply[-1] ^ 1])


MISDEEDS = {
    "answered HTTP 500": lambda tsa, out, _: out.answer(b"", 500),
    "answered HTTP 307": lambda tsa, out, _: out.answer(b"", 307, Location=tsa.url),
    "is over 65,536 bytes": lambda tsa, out, _: out.answer(bytes(10_000_000)),
    "no reply within 2 seconds": lambda tsa, out, asked: out.answer(tsa.reply_to(asked), pause=0.1),
    "not an RFC 3161 reply": lambda tsa, out, _: out.answer(b"<html>"),
    "could not be reached": lambda tsa, out, _: out.connection.close(),
    "signature does not verify": lambda tsa, out, asked: out.answer(
        flip_last_byte(tsa.reply_to(asked))
    ),
    "stamps another digest": lambda tsa, out, _: out.answer(
        tsa.reply_to(Question("x", 1).encode())
    ),
}


@pytest.mark.parametrize("symptom", MISDEEDS)
def test_a_bad_authority_leaves_nothing_on_the_log_and_shows_in_healthz(remote, tsa, symptom):
    tsa.behave = lambda out, asked: MISDEEDS[symptom](tsa, out, asked)
    assert outcomes(remote) == ["failed"]
    assert len(tsa.requests) == 1
    assert remote.events("anchor.recorded") == []
    answer = remote.http().get("/healthz")
    assert (answer.status_code, answer.json()["status"]) == (200, "degraded")
    assert symptom in answer.json()["authorities"][0]["error"]
    assert remote.decide()["new"]


def test_a_replayed_reply_and_a_strangers_reply_are_refused(remote, tsa, tmp_path):
    old = tsa.reply_to(Question(remote.checkpoint, 1).encode())
    tsa.behave = lambda out, _: out.answer(old)
    assert "the nonce differs" in remote.anchor()[0]["error"]
    stranger = OpenSslAuthority(tmp_path / "stranger")
    tsa.behave = lambda out, asked: out.answer(stranger.reply_to(asked))
    assert "no given root vouches" in remote.anchor()[0]["error"]


def test_an_authority_that_disagrees_with_the_clock_is_not_recorded(remote):
    remote.clock.sleep(HOUR)
    assert "from the ledger's clock" in remote.anchor()[0]["error"]


def test_appends_go_on_while_an_authority_hangs(tmp_path, tsa):
    release = threading.Event()
    tsa.behave = lambda out, asked: release.wait() and out.answer(tsa.reply_to(asked))
    plan = {"authorities": choose([tsa.url], [tsa.root])}
    with closing(Ledger.create(tmp_path / "data", Clock(), **plan)) as ledger:
        with ThreadPoolExecutor() as pool:
            anchoring = pool.submit(ledger.anchor)
            wait_until(lambda: tsa.requests)
            appended = ledger.decide()["seq"]
            with ThreadPoolExecutor(8) as crowd:  # only so many may wait on it
                exports = [crowd.submit(begin_export, ledger.service, ADMIN, {}) for _ in range(8)]
                wait_until(lambda: sum(export.done() for export in exports) == 5)
                release.set()
        (result,) = anchoring.result()
        assert result["size"] <= appended < result["seq"]
        assert ledger.audit()["verdict"] == "verified"


def test_an_independent_authority_confirms_a_right_clock_and_not_a_wrong_one(tmp_path, tsa):
    clock = SimulatedClock(Clock().now() - 40 * DAY)
    plan = {"authorities": choose([tsa.url], [tsa.root])}
    with closing(Ledger.create(tmp_path / "data", clock, **plan)) as ledger:
        clock.jump(400 * DAY)
        assert outcomes(ledger) == ["failed"]
        clock.jump(-360 * DAY)
        with pytest.raises(UnavailableError):
            ledger.decide()
        assert outcomes(ledger) == ["anchored"]
        assert ledger.events("clock.confirmed")[0].payload["by"] == "authority"
        assert ledger.decide()["new"]


def test_a_reply_from_a_file_must_answer_a_request_of_this_ledger(remote, tsa):
    def take(reply):
        body = {"reply_b64": base64.b64encode(reply).decode()}
        return remote.do(anchoring.take_reply(remote.service, body))

    request = base64.b64decode(anchoring.write_request(remote.service)["request_b64"])
    with pytest.raises(InvalidError, match="answers no request"):
        take(tsa.reply_to(Question("x", 1).encode()))
    with pytest.raises(InvalidError, match="nonce differs"):
        take(tsa.reply_to(Question(remote.checkpoint, 1).encode()))
    remote.decide(3)
    reply = tsa.reply_to(request)
    assert [take(reply)["new"], take(reply)["new"]] == [True, False]


def test_a_preset_without_a_known_root_asks_for_it_and_takes_no_other(tsa):
    assert [len(choice.roots) for choice in choose(["digicert", "Sectigo"], [])] == [1, 1]
    for name in "freetsa", "sigstore", "https://tsa.example.org/":
        with pytest.raises(RootNeededError, match="--tsa-root"):
            choose([name], [])
    with pytest.raises(InvalidError, match=r"does not hold the root www\.freetsa\.org"):
        choose(["freetsa"], [tsa.root])


def test_an_authoritys_public_name_holds_no_secret_of_its_url(tsa):
    (choice,) = choose(["https://user:secret@tsa.example.org:8443/?key=secret"], [tsa.root])
    assert choice.name == "tsa.example.org-8443"
