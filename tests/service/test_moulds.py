"""A line that fills a mould must be recorded exactly as if it had been read in full."""

from hashlib import sha256

import orjson
import pytest

from medledger.projections import rebuild
from medledger.service import evidence
from medledger.service.lines import Lines
from medledger.service.runs import Shipment
from medledger.standards.instants import DAY, MINUTE, format_instant
from medledger.standards.moulds import Castings, Moulds
from medledger.standards.passport import passport_sha256
from tests.support.hosts import Host
from tests.support.ledgers import ADMIN, PASSPORT, START
from tests.support.routine import POLICY, decide, rng, routine


@pytest.fixture
def host(lite):
    lite.issue(PASSPORT)
    lite.do(evidence.publish_policy(POLICY))
    made = Host(lite)
    routine(made)
    made.ship()
    return made


def both_ways(ledger, host):
    """The payloads with the moulds and without, and how many of the first were cast."""
    memory, run = ledger.service.memory, host.run()
    link = sha256(host.lines[host.shipped - 1]).hexdigest()

    def texts(writer):
        events = Lines(run, link, memory).events()
        drafts = [one.drafts(writer) if hasattr(one, "drafts") else one for one in events]
        cast = sum(len(one.lines) for one in drafts if isinstance(one.payloads, Castings))
        rows = [zip(one.lines, one.envelopes, strict=True) for one in drafts]
        return [(line[33:], envelope) for some in rows for line, envelope in some], cast

    learnt = memory.known.moulds
    memory.known.moulds = Forgetful()
    read, none = ledger.service.run(ADMIN, texts)
    memory.known.moulds = learnt
    made, cast = ledger.service.run(ADMIN, texts)
    assert (made, none) == (read, 0)
    return [orjson.loads(text) for text, _ in made], cast


class Forgetful(Moulds):
    def learn(self, *_):
        pass


def test_routine_lines_are_cast_and_projected_as_a_rebuild_has_them(lite, host):
    routine(host)
    host.log({"event": "heartbeat", "ts": "now"})
    routine(host)
    assert both_ways(lite, host)[1] == 16
    assert host.ship().json()["findings"] == []
    assert rebuild.check(lite.service.database)["equal"]


def test_a_long_run_is_recorded_alike_across_its_lots(lite, host):
    for at in range(600):
        if at in (255, 512):
            host.log({"event": "heartbeat", "ts": "now"})
        else:
            decide(host, share=at % 7 > 0, confidence=1.5 if at == 256 else 0.99)
    first = lite.size + 1
    assert both_ways(lite, host)[1] == 597
    assert [found["seq"] for found in host.ship().json()["findings"]] == [first + 256]
    assert rebuild.check(lite.service.database)["equal"]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"model_id": "other", "said": {"action": "allow", "rule_id": None}}, "model_mismatch"),
        ({"when": START + 95 * DAY, "share": False}, "passport_not_active"),
        ({"when": START - DAY}, "passport_not_active"),
        ({"said": {"envelope_hash": "sha256:" + "0" * 64}}, "envelope_hash_mismatch"),
        ({"said": {"envelope_hash": "sha256:" + "g" * 64}, "share": False}, "invalid_line"),
        ({"said": {"ts": "2026-02-30T09:00:00Z"}}, "invalid_line"),
        ({"confidence": 1.5}, "invalid_envelope"),
    ],
)
def test_what_is_wrong_is_found_though_it_looks_like_routine(lite, host, change, code):
    decide(host, **change)
    (payload,), cast = both_ways(lite, host)
    assert (code in [found["code"] for found in payload["findings"]], cast) == (True, 0)


def test_the_words_of_a_sound_decision_do_not_pass_for_another_envelope(lite, host):
    allowed = orjson.loads(host.lines[0])["decision"]
    words = {name: allowed[name] for name in ("action", "rule_id", "because", "unresolved")}
    decide(host, confidence=0.1, said=words)
    decide(host, subgroup=None, said=words)  # the same rule, but a path is unresolved
    payloads, _ = both_ways(lite, host)
    assert [payload["replay"]["outcome"] for payload in payloads] == ["diverged"] * 2


@pytest.mark.parametrize("share", [True, False])
def test_a_change_to_any_byte_of_a_line_is_recorded_as_a_full_reading_would(lite, host, share):
    decide(host, share=share)  # the next is first held against this one's mould
    decide(host, share=share)
    line = host.lines[-1]
    for at in range(len(line)):
        host.lines[-1] = line[:at] + rng.choice([b"", b"0", b'"', b"\\", b" "]) + line[at + 1 :]
        both_ways(lite, host)


def test_a_suspension_between_casting_and_recording_is_not_missed(lite, host):
    caller = lite.caller("host", host.name)
    decide(host, when=lite.clock.now() + MINUTE)
    shipment = Shipment(lite.service.memory, host.run().encode())
    lite.govern("suspended", passport_sha256(PASSPORT))
    assert [found["code"] for found in lite.do(shipment, caller)["findings"]] == [
        "passport_not_active"
    ]


def test_a_clock_far_ahead_is_found_in_a_routine_line(lite, host):
    decide(host, when=lite.clock.now() + DAY)
    assert [found["code"] for found in host.ship().json()["findings"]] == ["clock_ahead"]


def test_a_time_too_long_for_the_schema_fills_no_mould(lite, host):
    decide(host, said={"ts": format_instant(START).replace("Z", "0" * 300 + "Z")})
    assert both_ways(lite, host)[1] == 0


@pytest.mark.parametrize("parting", ['"', "\\", "é", " "])
def test_a_time_that_is_oddly_parted_leaves_no_mould_for_broken_json(lite, host, parting):
    odd = format_instant(START).replace("T", parting)
    decide(host, said={"ts": odd})
    assert host.ship().json()["findings"] == []
    decide(host, said={"ts": odd})
    host.lines[-1] = host.lines[-1].replace(b'"ts":"2026-03-01\\"', b'"ts":"2026-03-01T09:00:00Z"')
    (payload,), cast = both_ways(lite, host)
    assert ("decision" in payload, cast) == (parting != '"', 0)
