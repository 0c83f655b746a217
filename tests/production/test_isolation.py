"""Every route, against another host's data."""

import re
from random import Random
from types import SimpleNamespace

import pytest

from medledger.ledger.proofs import encode_b64
from medledger.service import evidence
from medledger.service.demo import samples
from medledger.service.demo.samples import POLICY
from tests.support.console import submission
from tests.support.hosts import Host
from tests.support.ledgers import PASSPORT, START, a_submission
from tests.support.routes import CONSOLE, OWN_SITE, WHO_MAY, address_of, forms_of, with_query

MARKER = "zebra"
KEY = {"Idempotency-Key": "the same for both"}
PRIVATE_POLICY = POLICY | {"policy": f"policy-{MARKER}"}
# Everyone may know how long the log is.
OF_THE_HEAD = {"GET /checkpoint", "GET /healthz", "GET /v1/consistency"}


class Neighbours:
    """Two hosts that use one passport and one policy. All that is north's own bears the marker."""

    def __init__(self, ledger):
        self.ledger, rng = ledger, Random(5)
        self.passport = ledger.issue(PASSPORT)["sha256"]
        self.policy = ledger.do(evidence.publish_policy(POLICY))["sha256"]
        self.north, self.south = Host(ledger, f"north-{MARKER}"), Host(ledger, "south")
        self.key_entry = ledger.events("host.registered")[0]
        marked = {"subgroup": MARKER, "site_profile": MARKER, "confidence": 0.123456}
        self.sent = [
            submission(PASSPORT, START, rng, p, **marked) for p in (POLICY, PRIVATE_POLICY)
        ]
        self.sent.append(a_submission(rule_id=MARKER, because=MARKER, passport_id=MARKER))
        self.hash = self.sent[0]["decision"]["envelope_hash"]
        self.own = self.south.http.post("/v1/decisions", json=a_submission(), headers=KEY).json()

    def north_acts(self):
        """Returns the positions of all its entries."""
        north, start = self.north, self.ledger.size
        answer = north.http.post("/v1/decisions", json=self.sent, headers=KEY)
        assert answer.status_code == 201  # although south has used this key
        marked = {"Idempotency-Key": MARKER}
        assert north.http.post("/v1/decisions", json=a_submission(), headers=marked).is_success
        north.log({"event": "opened", "chain": north.chain, "previous_chain": None})
        north.log({"event": "decision", "decision": self.sent[0]["decision"]})
        north.log({"event": "invalid_envelope", "ts": "now", "field": MARKER})
        north.log({"event": MARKER})
        assert north.ship().status_code == 201
        assert north.http.post("/v1/backtests", json={"policy": PRIVATE_POLICY}).is_success
        return [self.key_entry.seq, *range(start, self.ledger.size)]

    def addresses(self, backtest):
        """Whatever south can ask without a position of north's, also by north's names."""
        at = SimpleNamespace(passport=self.passport, policy=self.policy, backtest=backtest)
        vars(at).update(dict.fromkeys(["decision", "result", "boast", "request"], self.own["seq"]))
        vars(at).update(dict.fromkeys(["record", "job", "qualification"], "0" * 64))
        names = {"host": self.north.name, "actor": self.key_entry.actor}
        for route in (route for route in WHO_MAY | CONSOLE if route.startswith("GET")):
            yield route, (address := address_of(route, at))
            if re.fullmatch(r"GET /\w+/decisions(/list|/counts|/fhir)?", route):
                yield from ((route, with_query(address, **{k: v})) for k, v in names.items())
        for text in "north", MARKER[:-1], self.hash:
            yield "GET /console/search", with_query("/console/search", q=text)
        for path in "/v1/decisions", "/v1/decisions/fhir":
            yield f"GET {path}", with_query(path, envelope_hash=self.hash)
        for by in "host", "passport,policy", "rule_id":
            yield "GET /v1/decisions/counts", with_query("/v1/decisions/counts", by=by)

    def secrets_in(self, answer):
        """An answer may repeat what was asked."""
        key = encode_b64(bytes(self.north.key.verify_key))
        secrets = MARKER, "0.123456", self.key_entry.actor, self.hash[-64:], key
        return [one for one in secrets if one in answer.text and one not in str(answer.url)]


@pytest.fixture
def hosts(ledger):
    return Neighbours(ledger)


def without_the_head(answer):
    """What is left once the log's length, and the proofs that depend on it, are taken out."""
    text = re.sub(r'"as_of":{[^}]*}', "", answer.text)
    return answer.status_code, re.sub(r'"c2sp.org/tlog-proof[^"]*"', "", text)


def test_nothing_that_a_host_reads_shows_another_or_changes_when_that_acts(hosts):
    south = hosts.south.http

    def backtest():
        return south.post("/v1/backtests", json={"policy": samples.REVISED_POLICY}).json()["seq"]

    asked = list(hosts.addresses(backtest()))
    twins = [
        with_query(address, format="json") if route in CONSOLE else address
        for route, address in asked
        if route not in OF_THE_HEAD
    ]
    before = [without_the_head(south.get(address)) for address in twins]
    first = hosts.north_acts()[1]
    for address, was in zip(twins, before, strict=True):
        assert without_the_head(south.get(address)) == was, address

    hosts.ledger.anchor()
    auditor, shown = hosts.ledger.http(hosts.ledger.token("auditor")), set()
    for route, address in hosts.addresses(backtest()):
        for form in forms_of(south, address) if route in CONSOLE else [address]:
            assert (answer := south.get(form)).status_code < 500
            assert not hosts.secrets_in(answer), form
        shown.update(hosts.secrets_in(auditor.get(address)) if len(shown) < 5 else ())
    shown.update(hosts.secrets_in(auditor.get(f"/v1/decisions/{first}/envelope")))
    assert len(shown) == 5  # so each could have been found


def test_a_host_is_refused_each_of_anothers_entries_by_every_route(lite):
    hosts = Neighbours(lite)
    positions, read = hosts.north_acts(), set()
    routes = [route for route in WHO_MAY | CONSOLE if "{seq" in route]
    size = hosts.ledger.size
    asked = [(r, *re.sub("{seq.*?}", str(seq), r).split()) for r in routes for seq in positions]
    for route, verb, address in asked:
        queries = (
            [{}, {"values": True}] if re.search("decisions/[0-9]+($|/expl)", address) else [{}]
        )
        queries += [{"format": "json"}, {"format": "csv"}] * (route in CONSOLE)
        for query in queries:
            answer = hosts.south.http.request(verb, address, params=query, headers=OWN_SITE)
            assert answer.status_code == 403, (address, query)
            assert not hosts.secrets_in(answer), (address, query)
    assert hosts.ledger.size == size
    for route, verb, address in asked:
        if route not in read and hosts.north.http.request(verb, address).is_success:
            read.add(route)
    assert read == {route for route in routes if "retract" not in route}


def test_a_hosts_backtest_replays_none_of_anothers_decisions(hosts):
    hosts.north_acts()

    def replayed(host, /, **scope):
        asked = host.http.post("/v1/backtests", json={"policy": POLICY, "scope": scope})
        return host.http.get(f"/v1/backtests/{asked.json()['seq']}").json()["decisions"]

    assert (replayed(hosts.north), replayed(hosts.south)) == (5, 1)
    assert replayed(hosts.south, host=hosts.north.name) == 0
    body = {"policy": POLICY, "scope": {"actor": hosts.key_entry.actor}}
    assert hosts.south.http.post("/v1/backtests", json=body).status_code == 422


def test_nothing_that_a_host_writes_affects_anothers_decisions_keys_or_chain(hosts):
    north, south, imported = hosts.north, hosts.south, [{"document": hosts.sent[0]}]
    first = hosts.north_acts()[1]
    (own_import,) = north.http.post("/v1/imports", json=imported).json()["results"]
    views = "/v1/decisions", "/v1/decisions/counts", "/v1/decisions/fhir"
    before = [without_the_head(north.http.get(view)) for view in views]

    # North's retry key and content, its import, its signed run, its chain's id, and its key.
    assert south.http.post("/v1/decisions", json=hosts.sent, headers=KEY).status_code == 409
    (result,) = south.http.post("/v1/imports", json=imported).json()["results"]
    assert result["new"]
    assert result["seq"] > own_import["seq"]
    north.decide()
    assert south.http.post("/v1/hosts/runs", content=north.run().encode()).status_code == 422
    south.decide(6)
    assert (south.chain, south.ship().json()["outcome"]) == (north.chain, "recorded")
    key = {"public_key_b64": hosts.key_entry.payload["public_key_b64"]}
    assert south.http.post("/v1/hosts/keys", json=key).status_code == 409
    mimic = Host(hosts.ledger, north.name + " ")
    assert mimic.http.get("/v1/decisions").json()["decisions"] == []

    assert [without_the_head(north.http.get(view)) for view in views] == before
    again = north.http.post("/v1/decisions", json=hosts.sent, headers=KEY)
    assert (again.status_code, again.json()["seq"]) == (200, first)
    assert north.ship().json()["outcome"] == "recorded"
