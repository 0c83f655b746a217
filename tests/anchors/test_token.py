import asyncio
import json
from hashlib import sha256
from random import Random

import pytest

from medledger.anchors.authority import Question
from medledger.anchors.presets import PRESETS
from medledger.anchors.token import TokenError, UntrustedTokenError, read_roots, verify_reply
from medledger.standards.instants import parse_instant
from tests.support.needs import need_shared


def test_every_sample_gets_its_manifests_verdict(cli):
    manifests = sorted(need_shared("data/timestamps").glob("*/*/manifest.json"))
    assert len(manifests) == 28
    for path in manifests:
        sample, said = path.parent, json.loads(path.read_text())
        options = ["--digest", said["imprint_digest"], "--tsa-root", sample / "root.pem", "--json"]
        options += ["--nonce", said["nonce"]] if said["nonce"] else []
        for extra in sample.glob("untrusted.pem"):
            options += ["--untrusted", extra]
        outcome = cli("timestamp", "verify", sample / "response.tsr", *options, status=None)
        assert (outcome.status == 0) == (said["expected_verdict"] == "OK"), (sample.name, outcome)
        if outcome.status == 0:
            assert parse_instant(outcome.json["time"]) == parse_instant(said["gen_time"])
            assert not outcome.json["self_issued"]


@pytest.mark.parametrize(
    ("preset", "sample"),
    [
        ("digicert", "digicert-2025"),
        ("sectigo", "sectigo-2026"),
        ("freetsa", "freetsa-ecdsa-2026"),
        ("sigstore", "sigstore-prod-nocert-2025"),
    ],
)
def test_each_preset_pins_the_root_that_its_real_replies_lead_to(preset, sample):
    roots = read_roots(need_shared(f"data/timestamps/real/{sample}/root.pem"))
    assert PRESETS[preset].root_among(roots) is not None


def test_no_roots_means_no_trust_and_never_the_systems_store():
    sample = need_shared("data/timestamps/real/digicert-2025")
    digest = bytes.fromhex(json.loads((sample / "manifest.json").read_text())["imprint_digest"])
    with pytest.raises(UntrustedTokenError):
        verify_reply((sample / "response.tsr").read_bytes(), digest, [])


def test_a_refusal_gives_the_authoritys_reason(tsa):
    import rfc3161ng

    unsupported = rfc3161ng.make_timestamp_request(digest=bytes(64), hashname="sha512")
    reply = tsa.reply_to(rfc3161ng.encode_timestamp_request(unsupported))
    with pytest.raises(TokenError, match="refused: rejection, bad_alg"):
        verify_reply(reply, bytes(64), read_roots(tsa.root))


def test_a_mangled_reply_is_refused_cleanly_or_says_just_the_same(lite):
    (authority,) = lite.service.authorities
    question, rng = Question.about("text"), Random(3)
    reply, digest = authority.send(question.encode()), sha256(b"text").digest()
    honest = verify_reply(reply, digest, authority.roots)
    assert honest.self_issued
    refused = 0
    for at in range(len(reply)):
        mangled = reply[:at] + bytes([reply[at] ^ 1 << rng.randrange(8)]) + reply[at + 1 :]
        try:
            assert verify_reply(mangled, digest, authority.roots) == honest
        except TokenError:
            refused += 1
    assert refused > 0.95 * len(reply)


def test_an_audit_inside_a_running_event_loop_judges_anchors_as_it_does_outside(lite, tsa):
    lite.anchor()
    bundle = lite.export()

    async def audit(**trust):
        return lite.audit(bundle, **trust)

    assert asyncio.run(audit()) == lite.audit(bundle)
    assert asyncio.run(audit())["verdict"] == "verified"
    assert asyncio.run(audit(roots=read_roots(tsa.root)))["verdict"] == "could not establish"
