"""Schemathesis, on the server's own OpenAPI document. For a longer campaign:

OPENAPI_EXAMPLES=200 OPENAPI_SEED=2 pytest tests/production/test_openapi.py -s
"""

import json
import os
import secrets
from collections import Counter, defaultdict
from contextlib import closing, suppress
from functools import cache
from random import Random
from urllib.parse import quote

import pytest
import requests
import schemathesis
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis.errors import Unsatisfiable
from nacl.signing import SigningKey
from schemathesis import GenerationMode

from medledger.ledger.clock import Clock, SimulatedClock
from medledger.ledger.proofs import encode_b64
from medledger.schemas.archives import pack
from medledger.service.demo import samples, tool_samples
from medledger.standards.instants import DAY, HOUR, format_instant
from tests.support.console import tell
from tests.support.hosts import Host
from tests.support.ledgers import ISSUER, Ledger, a_passport, a_record, a_submission
from tests.support.neighbours import listening
from tests.support.results import NINE
from tests.support.samples import CHEST, SEPSIS
from tests.support.server import Server

# Of valid data, for each operation. Half as many are invalid, since those cost far more to make.
EXAMPLES = int(os.environ.get("OPENAPI_EXAMPLES", "2"))
SEED = int(os.environ.get("OPENAPI_SEED", "1"))

# An admin may do everything else.
ROLE_FOR = dict.fromkeys(["POST /v1/erasures", "POST /v1/erasures/approve"], "board")
ROLE_FOR["POST /v1/hosts/runs"] = "host"
# Every other operation must succeed at least once. These are refused for what the history lacks.
LACKING = {
    "GET /predecessor/{path}": "a recovery",
    "POST /v1/tokens/confirm": "a recovery",
    "GET /v1/surgeval/ranking": "an equivalence",
    "POST /v1/anchors/reply": "an offline authority",
    "POST /v1/specs/publish": "a proposal whose time for comment is over",
    "POST /v1/specs/supersede": "a second version",
    "POST /v1/qualifications/review": "a qualification under review",
    "POST /v1/qualifications/bind": "a qualified model with a passport",
}

schemathesis.serializer.alias("application/zip", "application/octet-stream")


@pytest.fixture
def receiver():
    with listening(lambda *_: (204, "", "text/plain")) as url:
        yield url


@cache
def cases_of(document):
    """By operation and mode. To make them costs more than to send them, so databases share them."""
    config = schemathesis.Config.from_dict({"generation": {"with-security-parameters": False}})
    schema = schemathesis.openapi.from_dict(json.loads(document), config=config)
    operations = [result.ok() for result in schema.get_all_operations()]
    return {(o.label, mode): generate(o, mode) for o in operations for mode in GenerationMode}


def generate(operation, mode):
    cases, count = [], EXAMPLES if mode.is_positive else (EXAMPLES + 1) // 2

    @seed(SEED)
    @settings(max_examples=count, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(operation.as_strategy(mode))
    def collect(case):
        cases.append(case)

    # Where anything is valid, there is no invalid data.
    with suppress(Unsatisfiable, schemathesis.core.control.SkipTest):
        collect()
    return cases


def known_to(ledger, at):
    """What the history holds, by the start of a path and by a parameter's or a member's name."""
    result = ledger.events("evaluation.recorded")[0].payload["sha256"]
    everywhere = {"sha256": at.passport, "passport": at.passport, "seq": at.decision}
    everywhere |= dict.fromkeys(["qualification", "left", "right"], at.qualification)
    everywhere |= dict.fromkeys(["public_key_b64", "key"], ISSUER["public_key_b64"])
    everywhere |= {"model_id": "rival-1", "generation": "g", "task": SEPSIS.id}
    everywhere |= {"as_of": at.backtest, "since": "2026-01-01", "until": "2126-01-01", "from": 1}
    everywhere |= {"request": at.request, "target": at.boast, "code": "index_mismatch"}
    everywhere |= {"path": "000.p/1", "checkpoint": ledger.checkpoint, "name_or_id": "host"}
    everywhere |= {"reason": "a reason", "hold": "h", "spans": [[at.decision + 3] * 2]}
    return {
        "/": everywhere,
        "/tile": {"path": "0/000.p/1"},
        "/attachments": {"path": "envelopes/000.p/1"},
        "/v1/backtests": {"seq": at.backtest, "policy": samples.POLICY},
        "/v1/evaluations/": {"sha256": result},
        "/v1/files": {"sha256": at.job},
        "/v1/hosts/re": {"name": "ward"},
        "/v1/policies": {"sha256": at.policy},
        "/v1/qualifications/{": {"sha256": at.qualification},
        "/v1/qualifications/review": {"sha256": at.qualification},
        "/v1/schemas": {"name": "decision"},
        "/v1/surgeval": {"sha256": at.job},
    }


def working_examples(ledger, at, host):
    """Bodies and queries that chance would not find, in an order in which each succeeds."""
    now, model, reason = ledger.clock.now(), {"model_id": "rival-1"}, {"reason": "a reason"}
    key = {"public_key_b64": encode_b64(bytes(SigningKey(bytes(32)).verify_key))}
    version = {"version": "MedEval-1 v0.2"}
    proposal = version | {"weights": NINE, "comment_until_utc": format_instant(now + 90 * DAY)}
    host.decide(2)
    return {
        "GET /v1/exposure": {"passport": at.passport},
        "GET /v1/receipts": {"passport": at.passport},
        "GET /v1/passports/dossier": model | {"key": ISSUER["public_key_b64"]},
        "POST /v1/decisions": a_submission(now),
        "POST /v1/evaluations": a_record(when=now),
        "POST /v1/passports": a_passport(issued=now),
        "POST /v1/policies": samples.POLICY,
        "POST /v1/tasks": CHEST.registration | {"task": "another"},
        "POST /v1/generations": samples.generation("another"),
        "POST /v1/generations/results": samples.heldout_result("m", "another", 0.7, now),
        "POST /v1/files": pack(tool_samples.job("forceful", [0.6])),
        "POST /v1/hosts/runs": host.run().encode(),
        "POST /v1/issuers": key | {"name": "another"},
        "POST /v1/issuers/retire": key | reason,
        "POST /v1/issuers/compromise": key | reason | {"from_utc": format_instant(now)},
        "POST /v1/specs/propose": proposal,
        "POST /v1/erasures/approve": {"request": at.request},
        "POST /v1/holds": reason | {"hold": "another", "spans": [[1, 2]]},
        "POST /v1/holds/release": reason | {"hold": "another"},
        "POST /v1/webhooks": {"name": "hook", "url": "pinned"},
        "POST /v1/webhooks/remove": {"name": "hook"},
    }


def changed(case, **parts):
    own = {name: getattr(case, name) for name in ("path_parameters", "query", "headers", "body")}
    return case.operation.Case(media_type=case.media_type, **own | parts)


def grounded(case, known):
    """The same case about things that exist, since a made-up name gets no further than a 404."""
    values = {k: v for at in known if case.path.startswith(at) for k, v in known[at].items()}
    parts = {name: getattr(case, name) for name in ("path_parameters", "query", "body")}
    for name, part in parts.items():
        if isinstance(part, dict):
            parts[name] = {key: values.get(key, value) for key, value in part.items()}
    return changed(case, **parts)


def around(example, case, rng=None):
    """A working example. With `rng`, one of its members is the case's."""
    part = "query" if case.method.upper() == "GET" else "body"
    generated = getattr(case, part)
    if rng and generated and isinstance(generated, dict) and isinstance(example, dict):
        example = example | dict([rng.choice(list(generated.items()))])
    headers = {"Idempotency-Key": str(rng and rng.random())}
    return changed(case, headers=headers, **{part: example})


def calls_from(cases, known, examples):
    """First what should succeed. The rest are mixed, so that reads see what writes have left."""
    rng, rest = Random(SEED), []
    simplest = {name: cases[name, GenerationMode.POSITIVE][0] for name, _ in cases}
    first = [(name, around(example, simplest[name])) for name, example in examples.items()]
    first += [(n, grounded(simplest[n], known)) for n in sorted(simplest.keys() - examples.keys())]
    for (name, _), some in cases.items():
        rest += [(name, case) for case in some]
        rest += [(name, grounded(case, known)) for case in some[1::2]]
        rest += [(name, around(examples[name], c, rng)) for c in some[1:] if name in examples]
    return first + rng.sample(rest, len(rest))


def request_for(case, server, receiver):
    request = case.as_transport_kwargs(server.url)
    assert request["url"].startswith(f"{server.url}/")
    if case.path == "/v1/events":  # or it never ends
        request["params"] = dict(request["params"]) | {"follow": "false"}
    if case.path == "/v1/webhooks":  # the one way to make the server call out
        body = request.get("json")
        if request.get("data"):  # random bytes, which must not chance to be JSON
            request["data"] = b"!" + request["data"]
        if isinstance(body, dict) and isinstance(body.get("url"), str):
            path = quote(body["url"], safe="", errors="replace")
            request["json"] = body | {"url": f"{receiver}/{path}"}
    return request


def test_no_generated_request_gets_a_server_error(tmp_path, database, receiver):
    clock = SimulatedClock(Clock().now() - 9 * DAY - HOUR)
    with closing(Ledger.create(tmp_path / "data", clock, database=database)) as ledger:
        at = tell(ledger)
        # No generated call can revoke a name that it cannot guess.
        names = {role: secrets.token_hex() for role in ("admin", "board", "host")}
        tokens = {role: ledger.token(role, name) for role, name in names.items()}
        known = known_to(ledger, at)
        examples = working_examples(ledger, at, Host(ledger, names["host"]))
        statuses, faults = defaultdict(Counter), {}
        with Server(ledger.folder.path) as server, requests.Session() as session:
            session.trust_env = False
            document = session.get(f"{server.url}/openapi.json").text
            for name, case in calls_from(cases_of(document), known, examples):
                request = request_for(case, server, receiver)
                token = tokens[ROLE_FOR.get(name, "admin")]
                request["headers"] = {**request["headers"], "Authorization": f"Bearer {token}"}
                answer = session.request(**request, allow_redirects=False, timeout=60)
                statuses[name][answer.status_code] += 1
                if answer.status_code >= 500:
                    faults.setdefault(name, (answer.text, request))
        total = sum(statuses.values(), Counter())
        print(f"{len(statuses)} operations, {total.total():,} calls: {dict(total)}")
        log = server.log.read_text()
        assert not faults, f"{faults}\n{log[-5000:]}"
        assert "Traceback" not in log, log[-5000:]  # a stream can fail after its 200

        paths = json.loads(document)["paths"]
        assert set(statuses) == {f"{verb.upper()} {at}" for at in paths for verb in paths[at]}
        assert not [name for name, seen in statuses.items() if seen[401] or set(seen) == {403}]
        never = {name: seen for name, seen in statuses.items() if not (seen[200] or seen[201])}
        assert {name: seen for name, seen in never.items() if name not in LACKING} == {}
        assert {event.payload["host"] for event in ledger.events("webhook.added")} == {"127.0.0.1"}

        clock.sleep(Clock().now() - clock.now())
        ledger.restart()  # its key was rotated
        ledger.anchor()
        assert [one for one in ledger.audit()["problems"] if one["verdict"] == "failed"] == []
