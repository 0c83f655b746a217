"""A ledger, with short ways to put simulated evidence on it."""

import asyncio
import atexit
import itertools
import shutil
from contextlib import nullcontext
from functools import partial
from random import Random

import httpx
from nacl.signing import SigningKey

from medledger import runtime
from medledger.anchors.token import read_roots
from medledger.api.http.app import create_app
from medledger.api.http.inprocess import InProcess
from medledger.api.http.shortcuts import with_shortcuts
from medledger.audit.live import Live
from medledger.audit.trust import Trust
from medledger.audit.verify import verify
from medledger.ledger.clock import SimulatedClock
from medledger.ledger.proofs import encode_b64
from medledger.projections.replay import replay
from medledger.runtime.transport import stream
from medledger.service import access, erasure, evidence, reading
from medledger.service.anchoring import When, anchor
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.creation import Plan, create
from medledger.service.decisions import DecisionBatch
from medledger.service.demo.samples import POLICY
from medledger.service.export import write_bundle
from medledger.service.folder import Folder
from medledger.standards.instants import DAY, parse_instant
from tests.support import samples

START = parse_instant("2026-03-01T09:00:00Z")
ISSUER_KEY = SigningKey(bytes(range(32)))
ISSUER = {"name": "lab", "public_key_b64": encode_b64(bytes(ISSUER_KEY.verify_key))}
ADMIN = Caller.system_user()

_rng = Random(7)
_numbers = itertools.count()


def a_record(model="m", task=samples.CHEST, skill=0.7, when=START):
    return samples.result_record(model, task, skill, when, _rng)


def a_passport(model="m", issued=START, days=90, key=ISSUER_KEY):
    return samples.passport([a_record(model)], key, issued, issued + int(days * DAY))


PASSPORT = a_passport()


def a_submission(when=START, **changes):
    made = samples.submission(PASSPORT, when, _rng)
    return made | {"decision": made["decision"] | changes}


class Ledger:
    def __init__(self, service):
        self.service, self.clock, self.folder = service, service.clock, service.folder

    @classmethod
    def create(cls, path, clock=None, **plan):
        return cls(create(Folder(path), Plan(**plan), clock or SimulatedClock(START)))

    @classmethod
    def open(cls, path, clock=None):
        return cls(Service.open(Folder(path), clock))

    def another_process(self):
        return Ledger(Service.open(self.folder, self.clock))

    def copy_folder(self, name):
        """What another machine needs to serve a ledger on PostgreSQL."""
        own = shutil.ignore_patterns("*.json", "*.lock")
        return shutil.copytree(self.folder.path, self.folder.path.with_name(name), ignore=own)

    def another_machine(self, name):
        return Ledger.open(self.copy_folder(name), self.clock)

    def restart(self):
        self.close()
        self.service = Service.open(self.folder, self.clock)

    def close(self):
        self.service.close()

    def do(self, work, caller=ADMIN):
        return self.service.record(caller, work)

    def token(self, role, name=None, **more):
        return self.do(access.grant_token({"name": name or role, "role": role, **more}))["token"]

    def caller(self, role, name=None):
        return self.service.authenticate(self.token(role, name))

    def decide(self, body=1, key=None, caller=ADMIN):
        if isinstance(body, int):
            body = [a_submission(self.clock.now()) for _ in range(body)]
        return self.do(
            DecisionBatch(self.service.memory, body, key or f"key-{next(_numbers)}"), caller
        )

    def state(self, event_type, body, caller=ADMIN):
        return self.do(evidence.state(event_type, body), caller)

    def register(self, *tasks):
        for task in tasks or (samples.CHEST, samples.SKIN, samples.SEPSIS):
            self.state("task.registered", task.registration)

    def evaluate(self, record):
        return self.state("evaluation.recorded", record)

    def issue(self, passport=None, **terms):
        self.do(access.register_issuer(ISSUER))
        passport = passport or a_passport(**{"issued": self.clock.now(), **terms})
        return self.state("passport.issued", passport)

    def govern(self, verb, sha256, reason="a reason"):
        return self.state(f"passport.{verb}", {"sha256": sha256, "reason": reason})

    def anchor(self, when=When.ASKED):
        return anchor(self.service, ADMIN, when)["anchors"]

    def ask(self, query, *arguments, as_of=None):
        with self.service.view(None if as_of is None else str(as_of)) as view:
            return query(view, *arguments)

    @property
    def size(self):
        with self.service.read() as store:
            return store.size

    @property
    def checkpoint(self):
        with self.service.read() as store:
            return store.checkpoint

    def events(self, event_type=None):
        with self.service.read() as store:
            found = [event for tile in replay(store) for run in tile for event in run]
        return [event for event in found if event_type in (None, event.type)]

    def export(self, name=None, **options):
        out = self.folder.path.parent / (name or f"bundle-{next(_numbers)}")
        read = partial(reading.bundle_file, self.service)
        write_bundle(out, self.checkpoint, lambda: nullcontext(read), **options)
        return out

    def trust(self, **changes):
        roots = [self.folder.path / known.roots for known in self.service.settings.authorities]
        certificates = [certificate for path in roots for certificate in read_roots(path)]
        given = {"key": self.service.key, "roots": certificates, "at": self.clock.now()}
        return Trust(**given | changes)

    def audit(self, bundle=None, state=None, **trust):
        return verify(bundle or self.export(), self.trust(**trust), state=state).document()

    def live(self, **options):
        """Its API as the source of an audit."""
        headers = {"Authorization": f"Bearer {self.token('auditor')}"}
        client = httpx.Client(
            transport=InProcess(self.service), base_url="http://l", headers=headers
        )
        return Live(partial(stream, client, "GET"), **options)

    def erase(self, part, *spans, **more):
        one, another = self.caller("board", "chair"), self.caller("board", "counsel")
        asked = {"part": part, "reason": "pasted by mistake", **more}
        asked |= {"spans": [s if isinstance(s, list) else [s, s] for s in spans]} if spans else {}
        request = self.state("erasure.requested", asked, one)["seq"]
        return erasure.approve(self.service, another, {"request": request})

    def receipt(self, seq):
        with self.service.read() as store:
            return store.receipt(seq)

    def link(self, name="ward", transport=None):
        transport = transport or InProcess(self.service)
        token = self.token("host", name)
        return runtime.Ledger(
            "http://ledger", key=str(self.service.key), token=token, transport=transport
        )

    def gate(self, link=None, folder="host", policy=POLICY, **options):
        """One that uses the network only when told to, for a passport that this ledger holds."""
        self.issue(PASSPORT)
        given = {"share_envelopes": True, "issuer_keys": [ISSUER["public_key_b64"]]}
        given |= {"ledger": link or self.link(), "status_max_age": "1h", "background": False}
        log_dir = self.folder.path.parent / folder
        gate = runtime.Gate(PASSPORT, policy, log_dir=log_dir, clock=self.clock, **given | options)
        atexit.unregister(gate.close)
        return gate

    def http(self, token=None):
        return Http(with_shortcuts(create_app(self.service)), token)


class Http:
    """The server's whole application, without its socket."""

    def __init__(self, app, token):
        self.app = app
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.get, self.post = partial(self.request, "GET"), partial(self.request, "POST")

    def request(self, method, path, **options):
        async def send():
            transport = httpx.ASGITransport(self.app)
            async with httpx.AsyncClient(
                transport=transport, base_url="http://ledger", headers=self.headers
            ) as client:
                return await client.request(method, path, **options)

        return asyncio.run(send())
