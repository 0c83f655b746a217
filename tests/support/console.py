"""A small ledger with something for every page, and ways to read those pages."""

import html
import re
from random import Random
from types import SimpleNamespace

import httpx

from medledger.api.console.catalogue import PAGES
from medledger.runtime import evaluate
from medledger.schemas.archives import pack
from medledger.service import backtests, evidence, tool_evidence
from medledger.service.demo import samples, tool_samples
from medledger.standards import issuing
from medledger.standards.instants import DAY, HOUR, format_instant
from tests.support.hosts import Host
from tests.support.ledgers import ISSUER_KEY, a_record
from tests.support.samples import SEPSIS

# As a model's name, a `because`, a reason and more.
NASTY = "=1+1<img src=x onerror=alert(1)>\"'</textarea>{{7*7}}"
POLICY = samples.REVISED_POLICY | {
    "rules": [rule | {"because": NASTY} for rule in samples.REVISED_POLICY["rules"]]
}


def submission(passport, when, rng, policy=POLICY, **fields):
    envelope = samples.inference_envelope(passport["subject"]["model_id"], when, rng) | fields
    envelope = {name: value for name, value in envelope.items() if value is not None}
    decision = evaluate(passport, envelope, policy, now=format_instant(when), signature_valid=True)
    return {"decision": decision, "envelope": envelope, "signature_valid": True}


def tell(ledger):
    """It takes nine days of the ledger's clock."""
    rng, now, at = Random(4), ledger.clock.now, SimpleNamespace()
    ledger.register()
    ledger.do(evidence.publish_policy(samples.POLICY))
    at.policy = ledger.do(evidence.publish_policy(POLICY))["sha256"]
    ledger.state("generation.sealed", samples.generation("g"))
    ledger.state("heldout.scored", samples.heldout_result(NASTY, "g", 0.7, now()))
    ledger.state("interest.declared", {"party": NASTY, "statement": NASTY, "models": [NASTY]})
    record = a_record(NASTY, SEPSIS, when=now())
    at.result = ledger.evaluate(record)["seq"]
    terms = issuing.Terms("lab", now(), now() + 20 * DAY, samples.DECLARATION | {"vendor": NASTY})
    at.signed = issuing.issue(issuing.Evidence([record]), terms, ISSUER_KEY)
    at.passport = ledger.issue(at.signed)["sha256"]
    boast = a_record("boastful", SEPSIS, when=now())
    at.boast = ledger.evaluate(boast | {"composite": boast["composite"] | {"index": 99}})["seq"]
    hosts = [ledger.caller("host", name) for name in ("host", NASTY)]
    for day in range(9):
        ledger.evaluate(a_record(f"rival-{day % 3}", SEPSIS, rng.random(), now()))
        if day in (3, 5):
            ledger.govern("suspended" if day == 3 else "reinstated", at.passport, NASTY)
        for host in hosts:
            ledger.clock.sleep(12 * HOUR)
            odd = [{}, {}, {"ood_score": None}, {"confidence": 0.4321, "subgroup": NASTY}]
            made = [submission(at.signed, now(), rng, **rng.choice(odd)) for _ in range(8)]
            at.decision = ledger.decide(
                [submission(at.signed, now(), rng, **odd[3]), *made], caller=host
            )["seq"]
            ledger.anchor()
    ledger.erase("payload", at.decision + 1)
    at.request = ledger.state(
        "erasure.requested",
        {"part": "attachment", "spans": [[at.decision + 2] * 2], "reason": NASTY},
        ledger.caller("board", "chair"),
    )["seq"]
    ledger.state("hold.placed", {"hold": NASTY, "reason": NASTY, "spans": [[at.result] * 2]})
    gate = Host(ledger)
    gate.log({"event": "heartbeat", "ts": "now"})
    gate.ship()
    at.job = ledger.do(tool_evidence.record_files(pack(tool_samples.job("steady", [1.4]))))[
        "sha256"
    ]
    bundle = pack(tool_samples.bundle("triage", 194, 200, None))
    at.qualification = ledger.do(tool_evidence.record_files(bundle))["sha256"]
    at.backtest = ledger.do(backtests.request({"policy": samples.POLICY}))["seq"]
    ledger.anchor()
    return at


def addresses(at):
    """One for each page of the console, by the path under which it is listed."""
    own = {
        "/passports/{sha256}": f"/passports/{at.passport}",
        "/passports/{sha256}/{verb}": f"/passports/{at.passport}/revoke",
        "/policies/{sha256}": f"/policies/{at.policy}",
        "/surgeval/{sha256}": f"/surgeval/{at.job}",
        "/qualifications/{sha256}": f"/qualifications/{at.qualification}",
        "/decisions/{seq:position}": f"/decisions/{at.decision}",
        "/backtests/{seq:position}": f"/backtests/{at.backtest}",
        "/backtests/{seq:position}/decisions": f"/backtests/{at.backtest}/decisions",
        **{
            f"/entries/{{seq:position}}{rest}": f"/entries/{at.result}{rest}"
            for rest in ("", "/receipt", "/retract")
        },
        "/model": "/model?id=rival-1",
        "/search": "/search?q=%3D1",
        "/heldout/retire": "/heldout/retire?generation=g",
        "/findings/acknowledge": f"/findings/acknowledge?target={at.boast}&code=index_mismatch",
        "/erasures/approve": f"/erasures/approve?request={at.request}",
        "/erasures/release": "/erasures/release?hold=h",
    }
    return {path: f"/console{own.get(path, path)}" for path in PAGES}


def twin(http, address, **query):
    answer = http.get(httpx.URL(address).copy_merge_params(query | {"format": "json"}))
    assert answer.is_success, answer.text
    return answer.json()


def rows(http, address, table, **query):
    """All of a table, a page at a time."""
    page = twin(http, address, **query)["tables"][table]
    return page["rows"] + (rows(http, page["next"], table) if page["next"] else [])


def links(text):
    """Each link of a page within the console: its address, and its text."""
    found = re.findall(r'<a [^>]*?href="(/[^"#]*)[^>]*>([^<]*)', text)
    return [(html.unescape(h), html.unescape(shown)) for h, shown in found if h != "/docs"]
