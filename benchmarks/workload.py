"""Simulated decisions under the ten-rule example policy, each with its own envelope."""

import base64
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from random import Random

import orjson
from nacl.signing import SigningKey

from medledger.ledger.clock import Clock
from medledger.runtime import evaluate
from medledger.schemas.canonical import Document, canonical_json, digest_of
from medledger.service import evidence, hosts
from medledger.service.callers import Caller
from medledger.service.demo.samples import inference_envelope
from medledger.standards.hostlog import NO_HASH, SignedRun
from medledger.standards.instants import DAY
from medledger.standards.passport import passport_sha256
from tests.support.ledgers import Ledger, a_passport
from tests.support.needs import ROOT

HOST = "benchmark"
RUN_LINES = 1000
POLICY = orjson.loads((ROOT / "examples/policies/imaging.json").read_bytes())
PASSPORT = a_passport(issued=(Clock().now() // DAY - 2) * DAY)  # the same in every process

_GROUNDS = {"passport_sha256": passport_sha256(PASSPORT), "policy_sha256": digest_of(POLICY)}


def publish(ledger: Ledger, token: str) -> None:
    """With these on the ledger, every decision is replayed."""
    ledger.issue(PASSPORT)
    ledger.do(evidence.publish_policy(POLICY))
    enrol(ledger, ledger.service.authenticate(token))


def enrol(ledger: Ledger, host: Caller) -> None:
    key = base64.b64encode(bytes(_key_of(host.name).verify_key)).decode()
    ledger.do(hosts.register_key({"public_key_b64": key}), host)


def _key_of(host: str) -> SigningKey:
    return SigningKey(sha256(host.encode()).digest())


def envelopes(seed: int) -> Iterator[Document]:
    rng, now = Random(seed), Clock().now() - DAY
    while now := now + rng.randrange(1, 50_000):
        yield inference_envelope("m", now, rng) | {"nonce": rng.randbytes(16).hex()}


def decided(envelope: Document) -> Document:
    decision = evaluate(PASSPORT, envelope, POLICY, now=envelope["ts"], signature_valid=True)
    return {"decision": decision, "signature_valid": True, **_GROUNDS}


def submissions(count: int) -> list[bytes]:
    return [orjson.dumps(decided(one) | {"envelope": one}) for one in islice(envelopes(0), count)]


def signed_runs(chains: int, each: int) -> list[list[bytes]]:
    return [list(islice(runs(seed), each)) for seed in range(1, chains + 1)]


def runs(seed: int, host: str = HOST, lines_each: int = RUN_LINES) -> Iterator[bytes]:
    about = {"host": host, "chain": f"{seed:016x}", "first": 0, "previous_run": NO_HASH}
    head, source, key = NO_HASH, envelopes(seed), _key_of(host)
    while batch := list(islice(source, lines_each)):
        lines = []
        for position, envelope in enumerate(batch, about["first"]):
            line = decided(envelope) | {
                "event": "decision",
                "position": position,
                "prev_hash": head,
            }
            lines.append(canonical_json(line | {"signature_grounds": "signed, and not withdrawn"}))
            head = sha256(lines[-1]).hexdigest()
        run = SignedRun.sign(key, about, lines, [canonical_json(one) for one in batch])
        about |= {"first": run.positions.stop, "previous_run": run.digest}
        yield run.encode()
