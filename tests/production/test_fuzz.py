"""Seeded runs of each fuzz target, and what tests/support/fuzz_campaign.py has found."""

import cProfile
import pstats
from itertools import cycle, islice
from random import Random

import pytest

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.note import Signer, VerifierKey
from medledger.service.demo.samples import POLICY
from medledger.standards.hostlog import NO_HASH, SignedRun
from medledger.standards.policy.validation import validate_policy
from tests.support.fuzz_mutator import mutated
from tests.support.fuzz_targets import TARGETS, opened
from tests.support.hosts import Host

INPUTS = {
    "notes": 5000,
    "proofs": 3000,
    "tiles": 5000,
    "receipts": 400,
    "bundle_files": 100,
    "bundle_zips": 300,
    "forged_payloads": 20,
    "host_logs": 1000,
    "runs": 1000,
    "signed_lines": 100,
    "policies": 600,
}


@pytest.mark.parametrize("name", TARGETS)
def test_a_parser_gives_a_result_or_its_own_error_and_accepts_no_forgery(name, tmp_path):
    rng, refused = Random(name), 0
    with opened(name, tmp_path) as target:
        seeds = rng.sample(list(target.seeds.items()), len(target.seeds))
        # An unchanged seed must pass, or its changes would be refused for some other reason.
        assert all(target.accepts(*seed) for seed in seeds[: INPUTS[name] // 10])
        for seed, data in islice(cycle(seeds), INPUTS[name]):
            changed = mutated(data, rng)
            try:
                refused += not target.accepts(seed, changed)
            except Exception as error:
                error.add_note(f"in place of {seed}: {changed!r}")
                raise
    assert refused > INPUTS[name] / 4


def test_a_key_whose_name_is_not_unicode_is_refused():
    key = str(Signer("log", bytes(32)).verifier)
    with pytest.raises(ProofError, match="a verifier key reads"):
        VerifierKey.parse(b"\xf0".decode(errors="surrogateescape") + key)


@pytest.mark.parametrize("size", [2**63 - 1, 2**63, 10**19 - 1])
def test_a_checkpoint_of_an_impossible_size_fails_the_audit(lite, size):
    bundle = lite.export()
    origin, _, rest = lite.checkpoint.split("\n", 2)
    (bundle / "checkpoint").write_text(f"{origin}\n{size}\n{rest}", "utf-8")
    assert lite.audit(bundle)["verdict"] == "failed"


@pytest.mark.parametrize(
    ("offer", "status"), [("moved lines", 409), ("from behind", 409), ("under the same head", 422)]
)
def test_no_host_can_make_the_ledger_record_a_fork_that_fails_its_audit(lite, offer, status):
    host = Host(lite)
    for _ in range(3):
        host.log({"event": "heartbeat", "ts": "now"})
    held = host.run()
    assert host.ship().status_code == 201
    first, previous_run, lines = {
        "moved lines": (1, NO_HASH, host.lines),
        "under the same head": (0, NO_HASH, [b"{}", *host.lines[1:]]),
        "from behind": (2, held.digest, [b"{}"]),
    }[offer]
    about = {"host": host.name, "chain": host.chain, "first": first, "previous_run": previous_run}
    run = SignedRun.sign(host.key, about, lines, [b""] * len(lines))
    answer = host.http.post("/v1/hosts/runs", content=run.encode())
    lite.anchor()
    assert lite.audit()["problems"] == []
    assert (answer.status_code, len(lite.events("host.forked"))) == (status, status == 409)


@pytest.mark.parametrize("op", ["<", "=="])
def test_validating_a_policy_twice_as_wide_is_not_four_times_the_work(op):
    def calls(width):
        when = {"any": [{"path": "inference.x", "op": op, "value": n} for n in range(width)]}
        rules = [{"id": name, "when": when, "then": "reject"} for name in "ab"]
        profile = cProfile.Profile(builtins=False)
        profile.runcall(validate_policy, POLICY | {"rules": rules[: 1 if op == "<" else 2]})
        return pstats.Stats(profile).total_calls

    assert calls(1600) < 2.5 * calls(800)
