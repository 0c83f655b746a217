"""A simulated year of a hospital network: many hosts, each going through many passports."""

import base64
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from random import Random

from nacl.signing import SigningKey

from benchmarks.workload import POLICY
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.schemas.canonical import Document, canonical_json, digest_of
from medledger.service import evidence, hosts
from medledger.service.demo.samples import inference_envelope
from medledger.service.expiry import expire
from medledger.service.runs import Shipment
from medledger.standards.hostlog import NO_HASH, SignedRun
from medledger.standards.instants import DAY, format_instant
from medledger.standards.passport import passport_id, passport_sha256
from medledger.standards.policy.evaluator import Rules
from tests.support import samples
from tests.support.ledgers import ADMIN, ISSUER_KEY, Ledger

HOSTS, DAYS, RUN_LINES = 50, 365, 250
TASKS = [
    samples.Task(f"sim-task-{n}", f"Simulated task {n}", "X-ray", "imaging", 2) for n in range(5)
]
POLICIES = [POLICY | {"policy_version": str(version)} for version in range(1, 6)]


class _Host:
    def __init__(self, ledger: Ledger, number: int) -> None:
        self._ledger, self._key, self._head = ledger, SigningKey.generate(), NO_HASH
        self._caller = ledger.caller("host", name := f"sim-host-{number}")
        self._about = {"host": name, "chain": f"{number:016x}", "first": 0, "previous_run": NO_HASH}
        key = base64.b64encode(bytes(self._key.verify_key)).decode()
        ledger.do(hosts.register_key({"public_key_b64": key}), self._caller)

    def deploy(self, passport: Document, policy: Document) -> None:
        self.passport, self._rules = passport, Rules(policy, passport)
        self._line = {"event": "decision", "signature_valid": True}
        self._line |= {
            "passport_sha256": passport_sha256(passport),
            "policy_sha256": digest_of(policy),
        }

    def ship(self, rng: Random) -> None:
        lines, envelopes, model = [], [], self.passport["subject"]["model_id"]
        for at in range(RUN_LINES):
            fields = inference_envelope(
                model, now := self._ledger.clock.now() - RUN_LINES + at, rng
            )
            if rng.random() < 0.01:
                del fields["ood_score"]
            envelopes.append(canonical_json(fields | {"nonce": rng.randbytes(16).hex()}))
            named = passport_id(self.passport), f"sha256:{sha256(envelopes[-1]).hexdigest()}"
            decision = self._rules.decide(self.passport, fields, format_instant(now), True, *named)
            link = {"position": self._about["first"] + at, "prev_hash": self._head}
            lines.append(canonical_json(self._line | link | {"decision": decision}))
            self._head = sha256(lines[-1]).hexdigest()
        run = SignedRun.sign(self._key, self._about, lines, envelopes)
        self._ledger.do(Shipment(self._ledger.service.memory, run.encode()), self._caller)
        self._about |= {"first": run.positions.stop, "previous_run": run.digest}


def build(folder: Path, database: str, decisions: int, passports: int) -> None:
    """Every passport has a result, and is used. One in fifty is suspended while in use."""
    rng, rounds = Random(3), decisions // RUN_LINES // HOSTS
    clock = SimulatedClock(Clock().now() - DAYS * DAY - DAY // 100)
    with closing(Ledger.create(folder, clock, database=database, simulated=True)) as ledger:
        ledger.register(*TASKS)
        for policy in POLICIES:
            ledger.do(evidence.publish_policy(policy))
        network, issued = [_Host(ledger, number) for number in range(HOSTS)], 0
        for turn in range(rounds):
            for host in network if issued <= passports * turn // rounds else ():
                host.deploy(_certify(ledger, issued, rng), POLICIES[turn * len(POLICIES) // rounds])
                if rng.random() < 0.02:
                    ledger.govern("suspended", passport_sha256(host.passport), "simulated")
                issued += 1
            for host in network:
                clock.sleep(DAYS * DAY // rounds // HOSTS)
                host.ship(rng)
            expire(ledger.service, ADMIN)
            ledger.anchor()


def _certify(ledger: Ledger, number: int, rng: Random) -> Document:
    now, skill = ledger.clock.now(), rng.uniform(0.4, 0.9)
    record = samples.result_record(f"sim-model-{number}", rng.choice(TASKS), skill, now, rng)
    ledger.evaluate(record)
    passport = samples.passport([record], ISSUER_KEY, now, now + rng.randrange(30, 500) * DAY)
    ledger.issue(passport)
    return passport
