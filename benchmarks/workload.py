"""Simulated decisions under the ten-rule example policy, each with its own envelope."""

import base64
from collections.abc import Iterator
from hashlib import sha256
from itertools import islice
from random import Random
from typing import Any

import orjson
from nacl.signing import SigningKey

from medledger.ledger.clock import Clock
from medledger.schemas.canonical import Document, canonical_json, digest_of
from medledger.service import evidence, hosts
from medledger.service.callers import Caller
from medledger.service.demo.samples import inference_envelope
from medledger.standards.hostlog import NO_HASH, SignedRun
from medledger.standards.instants import DAY
from medledger.standards.passport import passport_id, passport_sha256
from medledger.standards.policy.evaluator import Rules, envelope_hash
from tests.support.ledgers import Ledger, a_passport
from tests.support.needs import ROOT

HOST = "benchmark"
RUN_LINES = 1000
POLICY = orjson.loads((ROOT / "examples/policies/imaging.json").read_bytes())
PASSPORT = a_passport(issued=(Clock().now() // DAY - 2) * DAY)  # the same in every process


class Model:
    """A passport under a policy. `fields` go into each of its envelopes."""

    def __init__(self, passport: Document, policy: Document, **fields: Any) -> None:
        self.passport, self.policy, self.fields = passport, policy, fields
        self._rules, self._id = Rules(policy, passport), passport_id(passport)
        self._grounds = {"passport_sha256": passport_sha256(passport), "signature_valid": True}
        self._grounds["policy_sha256"] = digest_of(policy)

    def envelopes(self, seed: int) -> Iterator[Document]:
        rng, now, name = Random(seed), Clock().now() - DAY, self.passport["subject"]["model_id"]
        while now := now + rng.randrange(1, 50_000):
            nonce = {"nonce": rng.randbytes(16).hex()}
            yield inference_envelope(name, now, rng) | nonce | self.fields

    def decided(self, envelope: Document) -> Document:
        given = self.passport, envelope, envelope["ts"], True, self._id, envelope_hash(envelope)
        return {"decision": self._rules.decide(*given), **self._grounds}

    def publish(self, ledger: Ledger) -> None:
        ledger.issue(self.passport)
        ledger.do(evidence.publish_policy(self.policy))


MODEL = Model(PASSPORT, POLICY)


def publish(ledger: Ledger, token: str) -> None:
    """With these on the ledger, every decision is replayed."""
    MODEL.publish(ledger)
    enrol(ledger, ledger.service.authenticate(token))


def enrol(ledger: Ledger, host: Caller) -> None:
    key = base64.b64encode(bytes(_key_of(host.name).verify_key)).decode()
    ledger.do(hosts.register_key({"public_key_b64": key}), host)


def _key_of(host: str) -> SigningKey:
    return SigningKey(sha256(host.encode()).digest())


def submissions(count: int, model: Model = MODEL) -> list[bytes]:
    envelopes = islice(model.envelopes(0), count)
    return [orjson.dumps(model.decided(one) | {"envelope": one}) for one in envelopes]


def signed_runs(chains: int, each: int) -> list[list[bytes]]:
    return [list(islice(runs(seed), each)) for seed in range(1, chains + 1)]


def runs(
    seed: int,
    host: str = HOST,
    lines_each: int = RUN_LINES,
    model: Model = MODEL,
    *,
    share: bool = True,
) -> Iterator[bytes]:
    about = {"host": host, "chain": f"{seed:016x}", "first": 0, "previous_run": NO_HASH}
    head, source, key = NO_HASH, model.envelopes(seed), _key_of(host)
    while batch := list(islice(source, lines_each)):
        lines = []
        for position, envelope in enumerate(batch, about["first"]):
            line = model.decided(envelope) | {
                "event": "decision",
                "position": position,
                "prev_hash": head,
            }
            lines.append(canonical_json(line | {"signature_grounds": "signed, and not withdrawn"}))
            head = sha256(lines[-1]).hexdigest()
        run = SignedRun.sign(key, about, lines, [canonical_json(one) * share for one in batch])
        about |= {"first": run.positions.stop, "previous_run": run.digest}
        yield run.encode()
