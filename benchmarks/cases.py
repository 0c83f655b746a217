"""Simulated inputs of other shapes than the main workload's, each large in one way."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random

import orjson

from benchmarks.workload import MODEL, PASSPORT, POLICY, Model
from medledger.schemas.canonical import Document
from medledger.schemas.passport import PASSPORT as PASSPORT_SCHEMA
from medledger.standards.instants import DAY, parse_instant
from medledger.standards.passport import sign
from medledger.standards.passport_rules import envelope_id
from tests.support import samples
from tests.support.ledgers import ISSUER_KEY, a_passport, a_record
from tests.support.mutations import fullest
from tests.support.needs import ROOT

_ISSUED = parse_instant(PASSPORT["issued_utc"])
_BANDS = [f"feature_{number:02}" for number in range(38)]


@dataclass(frozen=True)
class Case:
    """Its hosts take its models in turn."""

    models: list[Model]
    hosts: int = 4
    run_lines: int = 250
    share: bool = True


def many_hosts() -> Case:
    models = [Model(a_passport(f"model-{number}", _ISSUED), POLICY) for number in range(100)]
    return Case(models, hosts=400, run_lines=25)


def long_policy() -> Case:
    """A rule for each of many sites and uses. Few fire, so nearly all are tried."""
    rules = [
        {
            "id": f"site-{number}",
            "when": {
                "all": [
                    {"path": "inference.site_profile", "op": "==", "value": f"site-{number}"},
                    {"path": "inference.device.vendor", "op": "in", "value": ["a", "b"]},
                    {"path": "inference.confidence", "op": "<", "value": 0.8 + number / 1000},
                ]
            },
            "then": "defer_to_human",
            "because": f"site {number} has a threshold of its own",
        }
        for number in range(190)
    ]
    policy = POLICY | {"rules": [*POLICY["rules"], *rules]}
    return Case([Model(PASSPORT, policy, device={"vendor": "a"})])


def fingerprints() -> Case:
    rng, block = Random(5), fullest(PASSPORT_SCHEMA.shape)["envelope"]
    band = {"stage": "optics", "unit": "", "point": 2.0, "ci_low": 1.0, "ci_high": 3.0}
    block |= {"parameters": [band | {"name": name} for name in _BANDS], "edge_tolerance": 0.25}
    block["envelope_id"] = envelope_id(block)
    passport = sign(PASSPORT | {"envelope": block}, ISSUER_KEY)

    def reading() -> Document:
        low, median, high = sorted(round(rng.uniform(1.1, 2.9), 6) for _ in range(3))
        return {"ci_low": low, "median": median, "ci_high": high}

    site = {"feature_vector_version": block["generator_version"]}
    site["features"] = {name: reading() for name in _BANDS}
    policy = orjson.loads((ROOT / "examples/policies/acquisition.json").read_bytes())
    return Case([Model(passport, policy, site_fingerprint=site)])


def large_passport() -> Case:
    records = [a_record("m", samples.CHEST._replace(id=f"task-{n}")) for n in range(300)]
    return Case([Model(samples.passport(records, ISSUER_KEY, _ISSUED, _ISSUED + 90 * DAY), POLICY)])


def other_scripts() -> Case:
    rules = [rule | {"because": "Vertrauen zu gering: 信頼度が低い"} for rule in POLICY["rules"]]
    policy = POLICY | {"policy": "règles-d'imagerie", "rules": rules}
    passport = a_passport("胸部X線モデル", _ISSUED)
    return Case([Model(passport, policy, indication="боль в груди", ward="Süd")])


CASES: dict[str, Callable[[], Case]] = {
    "The main workload": lambda: Case([MODEL]),
    "No envelopes": lambda: Case([MODEL], share=False),
    "400 hosts, runs of 25": many_hosts,
    "200 rules": long_policy,
    "38 bands": fingerprints,
    "300 tasks a passport": large_passport,
    "Not ASCII": other_scripts,
}
