"""Four months of a ledger's life, on a simulated clock and through the real commands and jobs."""

from collections.abc import Callable
from contextlib import closing
from random import Random
from typing import TypeAlias

import httpx
from nacl.signing import SigningKey

from medledger.audit.dossier import proven_evidence
from medledger.audit.trust import Progress
from medledger.ledger.clock import Clock, SimulatedClock
from medledger.ledger.proofs import encode_b64
from medledger.runtime import Gate, Ledger
from medledger.schemas.archives import pack
from medledger.schemas.canonical import Document
from medledger.service import access, evidence, tool_evidence
from medledger.service.anchoring import When, anchor
from medledger.service.callers import SCHEDULER, Caller
from medledger.service.core import Service
from medledger.service.creation import Plan, create
from medledger.service.demo import samples, tool_samples
from medledger.service.demo.evaluations import runs, tasks
from medledger.service.dossier import dossier
from medledger.service.expiry import expire
from medledger.service.folder import Folder
from medledger.standards import issuing
from medledger.standards.instants import DAY, MINUTE, format_instant

DAYS = 120

# How a host's gate reaches the ledger's API.
Reach: TypeAlias = Callable[[Service], httpx.BaseTransport]

_GENERATION = "sim-generation-1"
_HOST_OF = {"net": "sim-north-clinic", "forest": "sim-south-clinic", "boosting": "sim-ward"}


def build(folder: Folder, decisions: int, progress: Progress, reach: Reach) -> None:
    """The history ends in the present, so that the ledger can be served afterwards."""
    clock = SimulatedClock(Clock().now() - DAYS * DAY - 20 * MINUTE)
    plan = Plan(origin="demo.medledger.local/simulated", simulated=True)
    with closing(create(folder, plan, clock)) as service:
        story = _Story(service, reach(service))
        for day in range(DAYS + 1):
            story.episodes.get(day, lambda: None)()
            story.infer(day, decisions * (day + 1) // (DAYS + 1) - decisions * day // (DAYS + 1))
            if day == DAYS:
                story.end()
            clock.sleep(15 * MINUTE)
            expire(service, SCHEDULER)
            anchor(service, SCHEDULER, When.DUE)
            clock.sleep(DAY - 15 * MINUTE)
            progress("Simulating days", day, DAYS)


class _Story:
    def __init__(self, service: Service, transport: httpx.BaseTransport) -> None:
        self._service = service
        self._rng = Random(1)
        self._key = SigningKey.generate()
        self._passports: dict[str, Document] = {}
        self._gates: dict[str, Gate] = {}
        self._qualification = ""
        issuer = {"name": samples.ISSUER, "public_key_b64": encode_b64(bytes(self._key.verify_key))}
        service.record(Caller.system_user(), access.register_issuer(issuer))
        self._lab = self._hire("sim-lab", "evaluator")
        self._issuer = self._hire("sim-lab", "issuer")
        self._board = self._hire("sim-board", "board")
        self._issuer_key = issuer["public_key_b64"]
        self._links = {
            host: Ledger(
                "http://ledger",
                key=str(service.key),
                token=self._token(host, "host"),
                transport=transport,
            )
            for host in _HOST_OF.values()
        }
        self.episodes: dict[int, Callable[[], None]] = {
            0: self._first_round,
            20: lambda: self._certify(runs("logistic"), days=40),
            35: self._bad_news,
            40: self._other_tools,
            50: lambda: self._govern("forest", "passport.suspended", "drift at one site"),
            57: lambda: self._govern("forest", "passport.reinstated", "a scanner was recalibrated"),
            70: lambda: self._certify(runs("net")[1:], days=180),
            80: lambda: self._certify(runs("tree"), days=90),
            95: lambda: self._govern("tree", "passport.revoked", "its vendor withdrew it"),
            105: self._swap_weights,
            115: self._retire_generation,
        }

    def infer(self, day: int, count: int) -> None:
        now = self._service.clock.now()
        for turn, (model, gate) in enumerate(self._gates.items()):
            gate.refresh()
            for _ in range((turn + day) % len(self._gates), count, len(self._gates)):
                envelope = samples.inference_envelope(model, now, self._rng)
                if envelope["site_profile"].endswith("b") and self._rng.random() < 0.05:
                    del envelope["ood_score"]
                gate.decide(envelope)
            gate.flush()

    def end(self) -> None:
        for gate in self._gates.values():
            gate.close()

    def _deploy(self, host: str, model: str, passport: Document) -> None:
        if is_reissued := model in self._gates:
            self._gates[model].close()
        self._gates[model] = Gate(
            passport,
            samples.REVISED_POLICY if is_reissued else samples.POLICY,
            log_dir=self._service.folder.path / "hosts" / host,
            share_envelopes=True,
            issuer_keys=[self._issuer_key],
            ledger=self._links[host],
            status_max_age="2d",
            heartbeat="24h",
            durable=False,
            background=False,
            clock=self._service.clock,
        )

    def _first_round(self) -> None:
        for task in tasks():
            self._state(self._lab, "task.registered", task)
        self._state(self._lab, "generation.sealed", samples.generation(_GENERATION))
        own = {"party": "sim-operator", "is_operator": True, "models": ["logistic"]}
        self._state(
            self._board, "interest.declared", own | {"statement": "simulated: its baseline"}
        )
        self._certify(runs("net")[:1], days=90)
        self._certify(runs("forest"), days=140)
        self._certify(runs("boosting"), days=365)

    def _bad_news(self) -> None:
        boast: Document = runs("tree")[0] | {"model_id": "sim-boastful", "simulated": True}
        boast["composite"]["index"] = 93.5
        self._record([boast, *runs("neighbours")])

    def _other_tools(self) -> None:
        key = SigningKey.generate()
        signer = {"name": "sim-operator", "public_key": bytes(key.verify_key).hex()}
        self._state(Caller.system_user(), "qualifier.registered", signer)
        for files in (
            tool_samples.job("steady", [1.4, 1.1, 1.6]),
            tool_samples.job("forceful", [0.6, 0.9, "__nonfinite__:nan"], failures=1),
            tool_samples.bundle("sim-triage-int4", 140, 200, None),
            tool_samples.bundle("sim-triage", 194, 200, key),
        ):
            last = self._service.record(self._lab, tool_evidence.record_files(pack(files)))
        self._qualification = last["sha256"]
        self._certify(runs("centroids"), days=365)
        binding = {
            "sha256": self._passports["centroids"]["sha256"],
            "qualification": last["sha256"],
        }
        self._state(self._board, "passport.bound", binding)

    def _swap_weights(self) -> None:
        live = tool_samples.fingerprint("sim-triage-retrained")
        self._service.record(
            self._lab, tool_evidence.check_qualification(self._qualification, live)
        )

    def _certify(self, records: list[Document], *, days: int) -> None:
        model, now = records[0]["model_id"], self._service.clock.now()
        self._record(records)
        if model == "boosting":
            attempt = samples.heldout_result(model, _GENERATION, 0.69, now)
            self._state(self._lab, "heldout.scored", attempt)
        proofs = dossier(self._service, model, self._issuer_key, (), None)
        declared = samples.DECLARATION if model == "net" else None
        terms = issuing.Terms(samples.ISSUER, now, now + days * DAY, declared)
        signed = issuing.issue(proven_evidence(proofs, model, self._service.key), terms, self._key)
        self._passports[model] = self._state(self._issuer, "passport.issued", signed)
        if model in _HOST_OF:
            self._deploy(_HOST_OF[model], model, signed)

    def _govern(self, model: str, event_type: str, reason: str) -> None:
        word = {"sha256": self._passports[model]["sha256"], "reason": f"simulated: {reason}"}
        self._state(self._board, event_type, word)

    def _retire_generation(self) -> None:
        retirement = {"generation": _GENERATION, "reason": "simulated: its labels leaked"}
        self._state(self._board, "generation.retired", retirement)

    def _state(self, caller: Caller, event_type: str, body: Document) -> Document:
        return self._service.record(caller, evidence.state(event_type, body))

    def _record(self, records: list[Document]) -> None:
        """As they were measured, but dated on the simulated clock."""
        dated = {"timestamp": format_instant(self._service.clock.now())}
        for record in records:
            self._state(self._lab, "evaluation.recorded", record | dated)

    def _hire(self, name: str, role: str) -> Caller:
        return self._service.authenticate(self._token(name, role))

    def _token(self, name: str, role: str) -> str:
        work = access.grant_token({"name": name, "role": role})
        return str(self._service.record(Caller.system_user(), work)["token"])
