"""A host's everyday lines under the example policy, which leave moulds."""

from random import Random

import orjson

from medledger.runtime import evaluate
from medledger.schemas.canonical import canonical_json, digest_of
from medledger.service.demo.samples import inference_envelope
from medledger.standards.instants import format_instant
from medledger.standards.passport import passport_sha256
from tests.support.ledgers import PASSPORT, START
from tests.support.needs import ROOT

POLICY = orjson.loads((ROOT / "examples/policies/imaging.json").read_bytes())
GROUNDS = {"passport_sha256": passport_sha256(PASSPORT), "policy_sha256": digest_of(POLICY)}
rng = Random(3)


def submission(*, when=START, said=None, **fields):
    envelope = inference_envelope("m", when, rng) | {"confidence": 0.99, "ood_score": 0.1} | fields
    envelope = {name: value for name, value in envelope.items() if value is not None}
    decision = evaluate(PASSPORT, envelope, POLICY, now=format_instant(when), signature_valid=True)
    body = {"decision": decision | (said or {}), "signature_valid": True, "envelope": envelope}
    return body | GROUNDS


def decide(host, *, share=True, **changes):
    body = submission(**changes)
    envelope = canonical_json(body.pop("envelope"))
    host.log({"event": "decision"} | body, envelope if share else b"")


def routine(host):
    for share in True, False:
        for fields in {}, {"confidence": 0.5}, {"confidence": None}, {"ood_score": 0.9}:
            decide(host, share=share, **fields)
