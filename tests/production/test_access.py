"""Every route, against every role, no token, and another host's data."""

import re
from contextlib import closing
from random import Random
from types import SimpleNamespace

import httpx
import pytest
from starlette.routing import Mount

from medledger.api.console.signin import COOKIE
from medledger.api.http.app import create_app
from medledger.ledger.proofs import encode_b64
from medledger.schemas.events import ROLES
from medledger.service import evidence, sessions
from medledger.service.demo import samples
from medledger.service.demo.samples import POLICY
from tests.support.console import addresses, submission, tell
from tests.support.hosts import Host
from tests.support.ledgers import ISSUER, PASSPORT, START, Ledger, a_submission

READERS = "evaluator issuer host board auditor"
OF_RESULTS = "evaluator issuer board auditor"
# Besides the admin, who may do everything. None means that no token is needed.
WHO_MAY = {
    "GET /checkpoint": None,
    **dict.fromkeys(["GET /healthz", "GET /livez", "GET /readyz"], None),
    "GET /metrics": "metrics",
    "GET /v1/doctor": "",
    "GET /v1/schemas/{name}": None,
    "POST /v1/decisions": "host",
    "GET /v1/decisions": "host board auditor",
    "GET /v1/decisions/counts": "host board auditor",
    "GET /v1/decisions/{seq}/envelope": "auditor",  # another host's
    "GET /v1/decisions/fhir": "host board auditor",
    "GET /v1/decisions/{seq}/explanation": "board auditor",  # another host's
    "POST /v1/backtests": "host board auditor",
    **{
        f"GET /v1/backtests/{{seq}}{rest}": "board auditor"
        for rest in ("", "/progress", "/changes")
    },
    "GET /v1/events": "board auditor",
    "POST /v1/findings/acknowledge": "board",
    **dict.fromkeys(["GET /v1/webhooks", "POST /v1/webhooks", "POST /v1/webhooks/remove"], ""),
    "POST /v1/jobs/webhooks": "",
    "POST /v1/evaluations": "evaluator",
    "GET /v1/evaluations": OF_RESULTS,
    "GET /v1/leaderboards": OF_RESULTS,
    "GET /v1/evaluations/{sha256}": OF_RESULTS,
    "POST /v1/evaluations/{sha256}/retract": "evaluator board",
    "GET /v1/leaderboards/classes": OF_RESULTS,
    "GET /v1/leaderboards/changes": OF_RESULTS,
    "GET /v1/report-card": OF_RESULTS,
    "GET /v1/generations": OF_RESULTS,
    "POST /v1/generations": "evaluator board",
    "POST /v1/generations/results": "evaluator",
    "POST /v1/generations/retire": "board",
    "GET /v1/specs": OF_RESULTS,
    "POST /v1/specs/propose": "board",
    "POST /v1/specs/publish": "board",
    "POST /v1/specs/supersede": "board",
    "GET /v1/interests": OF_RESULTS,
    "POST /v1/interests": "board",
    "GET /v1/tasks": OF_RESULTS,
    "POST /v1/tasks": "evaluator board",
    "POST /v1/issuers/retire": "board",
    "POST /v1/issuers/compromise": "board",
    "GET /v1/exposure": "board auditor",
    "GET /v1/passports/dossier": "issuer",
    "GET /v1/passports/expiring.ics": READERS,
    "POST /v1/passports": "issuer",
    "GET /v1/passports": READERS,
    "GET /v1/passports/expiring": READERS,
    "GET /v1/passports/{sha256}": READERS,
    "POST /v1/passports/{sha256}/{change}": "board",
    "POST /v1/imports": "evaluator issuer host board",
    "POST /v1/policies": "host board",
    "GET /v1/policies": READERS,
    "GET /v1/policies/{sha256}": READERS,
    "POST /v1/hosts/runs": "host",
    "POST /v1/hosts/keys": "host",
    "POST /v1/hosts/rekey": "",
    "POST /v1/hosts/retire": "",
    "GET /v1/hosts": "board auditor",
    "GET /v1/findings": "board auditor",
    "GET /v1/whoami": f"{READERS} scheduler metrics",
    "GET /v1/entries": "board auditor",
    "GET /v1/entries/{seq}": "board auditor",  # another host's
    "GET /v1/consistency": READERS,
    "GET /v1/anchors": "board auditor",
    "POST /v1/exports": "auditor",
    "GET /tile/{path}": "auditor",
    "GET /payloads/{path}": "auditor",
    "GET /attachments/{path}": "auditor",
    "GET /predecessor/{path}": "auditor",
    "GET /v1/receipts": "auditor",
    "GET /v1/checkpoints/witnessed": None,
    "POST /v1/checkpoints/seen": READERS,
    "GET /v1/erasures": "board auditor",
    "POST /v1/erasures": "board",
    "POST /v1/erasures/approve": "board",
    "POST /v1/holds": "board",
    "POST /v1/holds/release": "board",
    "POST /v1/key/rotate": "",
    "POST /v1/jobs/scrub": "",
    "POST /v1/tokens/confirm": "",
    "POST /v1/files": "evaluator",
    "GET /v1/files/{sha256}": "auditor",
    **dict.fromkeys(
        [
            f"GET /v1/surgeval/{path}"
            for path in ("results", "results/{sha256}", "leaderboards", "ranking", "conformance")
        ]
        + [f"GET /v1/qualifications{path}" for path in ("", "/keys", "/compare", "/{sha256}")],
        OF_RESULTS,
    ),
    "POST /v1/qualifications/keys": "",
    "POST /v1/qualifications/review": "board",
    "POST /v1/qualifications/bind": "board",
    "POST /v1/qualifications/{sha256}/checks": "evaluator board",
    "POST /v1/tokens": "",
    "POST /v1/tokens/revoke": "",
    "GET /v1/tokens": "board auditor",
    "POST /v1/issuers": "",
    "GET /v1/issuers": OF_RESULTS,
    "POST /v1/clock/confirm": "",
    "POST /v1/jobs/anchor": "scheduler",
    "POST /v1/anchors/request": "scheduler",
    "POST /v1/anchors/reply": "scheduler",
    "POST /v1/jobs/expire": "scheduler",
    "POST /v1/jobs/rebuild": "",
}
# Under /console, by the same rule. A page's twins and files go with it.
PAGES = {
    "": f"{READERS} scheduler metrics",
    **dict.fromkeys(["/passports", "/passports/{sha256}", "/calendar", "/search"], READERS),
    **dict.fromkeys(["/policies", "/policies/{sha256}", "/policies/compare", "/panel"], READERS),
    **dict.fromkeys(["/leaderboards", "/leaderboards/compare", "/results", "/model"], OF_RESULTS),
    **dict.fromkeys(["/heldout", "/versions", "/interests"], OF_RESULTS),
    **dict.fromkeys(["/surgeval", "/surgeval/{sha256}"], OF_RESULTS),
    **dict.fromkeys(["/qualifications", "/qualifications/{sha256}"], OF_RESULTS),
    **dict.fromkeys(["/decisions", "/decisions/list", "/decisions/fhir"], "host board auditor"),
    **dict.fromkeys(["/entries", "/findings", "/report", "/hosts"], "board auditor"),
    **dict.fromkeys(["/anchors", "/roles", "/erasures"], "board auditor"),
    # Of a result.
    **dict.fromkeys(["/entries/{seq:position}", "/entries/{seq:position}/receipt"], OF_RESULTS),
    # Another host's.
    "/decisions/{seq:position}": "board auditor",
    "/backtests/{seq:position}": "board auditor",
    "/backtests/{seq:position}/decisions": "board auditor",
}
# Pages whose form can also be posted.
ACTIONS = {
    "/backtests": "host board auditor",
    "/entries/{seq:position}/retract": "evaluator board",
    "/passports/{sha256}/{verb}": "board",
    "/heldout/retire": "board",
    "/findings/acknowledge": "board",
    **{f"/erasures/{verb}": "board" for verb in ("request", "approve", "hold", "release")},
}
# These show nothing of the ledger, and need no token. Each has the status that it answers.
OPEN = {
    "GET /openapi.json": 200,
    "GET /docs": 200,
    "GET /docs/oauth2-redirect": 200,
    "GET /static-offline-docs/{path}": 404,
    "GET /console/static/{path}": 404,
    "GET /console/sign-in": 200,
    "POST /console/sign-in": 401,
    "POST /console/sign-out": 303,
    "GET /console/{rest:path}": 404,
}
CONSOLE = {
    "GET /": PAGES[""],
    **{f"GET /console{path}": who for path, who in (PAGES | ACTIONS).items()},
    **{f"POST /console{path}": who for path, who in ACTIONS.items()},
}

# As a browser sends with a form of the console's own.
OWN_SITE = {"Sec-Fetch-Site": "same-origin", "Origin": "http://127.0.0.1"}


def routes_in(routes, prefix=""):
    """Also those that the OpenAPI document leaves out."""
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from routes_in(included.routes, route.include_context.prefix)
        elif isinstance(route, Mount):
            yield f"GET {route.path}/{{path}}"
        else:
            path = prefix + route.path.replace("{path:path}", "{path}")
            yield from (f"{verb} {path}" for verb in route.methods - {"HEAD"})


def test_every_route_has_a_row(lite):
    assert set(routes_in(create_app(lite.service).routes)) == {*WHO_MAY, *CONSOLE, *OPEN}


def address_of(route, at):
    """With what the route needs to answer 200, if the history holds that."""
    path = route.split()[1]
    if route in CONSOLE:
        return addresses(at).get(path.removeprefix("/console"), path)
    values = {"seq": at.backtest if "backtests" in path else at.decision, "name": "decision"}
    digests = {"evaluations": at.record, "policies": at.policy, "qualifications": at.qualification}
    digests |= {"files": at.job, "surgeval": at.job}
    values["sha256"] = next((one for noun, one in digests.items() if noun in path), at.passport)
    folders = {"/tile/{path}": "0/", "/attachments/{path}": "envelopes/"}
    values |= {"change": "revoke", "path": folders.get(path, "") + "000.p/1"}
    query = {
        "/v1/consistency": {"from": 1},
        "/v1/events": {"follow": False},
        "/v1/exposure": {"passport": at.passport},
        "/v1/leaderboards/changes": {"since": 1},
        "/v1/passports/dossier": {"model_id": "rival-1", "key": ISSUER["public_key_b64"]},
        "/v1/qualifications/compare": {"left": at.qualification, "right": at.qualification},
        "/v1/receipts": {"passport": at.passport},
        "/v1/report-card": {"model_id": "rival-1"},
        "/v1/surgeval/ranking": {"shelf": "none"},
    }
    return str(httpx.URL(path.format(**values), params=query.get(path)))


def with_query(address, **query):
    return str(httpx.URL(address).copy_merge_params(query))


def forms_of(http, address):
    """A page, its twins, and each of its tables as a file."""
    yield from (with_query(address, format=one) for one in ("html", "json", "shown"))
    twin = http.get(with_query(address, format="json"))
    is_twin = twin.is_success and "content-disposition" not in twin.headers
    tables = list(twin.json()["tables"]) if is_twin else ["any"]
    yield from (with_query(address, format="csv", table=table) for table in tables)
    yield from (with_query(address, format="jsonl", table=table) for table in tables[:1])


def may(role, who):
    return who is None or role == "admin" or role in who.split()


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    with closing(Ledger.create(tmp_path_factory.mktemp("access") / "data")) as ledger:
        ledger.at = tell(ledger)
        ledger.at.record = ledger.events("evaluation.recorded")[0].payload["sha256"]
        ledger.tokens = {role: ledger.token(role, f"another {role}") for role in ROLES}
        ledger.cookies = {
            role: {"Cookie": f"{COOKIE}={sessions.begin(ledger.service, token)}"}
            for role, token in ledger.tokens.items()
        }
        ledger.anyone = ledger.http()
        ledger.anyone.headers |= OWN_SITE
        yield ledger


def bearing(token):
    return {"Authorization": f"Bearer {token}"}


@pytest.mark.parametrize("route", WHO_MAY)
def test_every_route_against_every_role(story, route):
    verb, address, who = route.split()[0], address_of(route, story.at), WHO_MAY[route]
    # The history has no recovery and no shelf. A post has no body, so few record anything.
    absent = {"GET /predecessor/{path}": 404, "GET /v1/surgeval/ranking": 409}
    answers = [200, 201, 422] if verb == "POST" else [absent.get(route, 200)]

    def check(headers, due, whose):
        size, answer = story.size, story.anyone.request(verb, address, headers=headers)
        assert answer.status_code in due, (whose, answer.text)
        assert answer.is_success or story.size == size, whose

    for role, token in story.tokens.items():
        check(bearing(token), answers if may(role, who) else [403], role)
    for headers in {}, bearing("mlt_unknown"), story.cookies["admin"]:  # the API takes no cookie
        check(headers, [200 if who is None else 401], headers)


@pytest.mark.parametrize("route", [route for route in CONSOLE if route.startswith("GET")])
def test_every_page_and_its_twins_against_every_role(story, route):
    get, address, who = story.anyone.get, address_of(route, story.at), CONSOLE[route]
    for role, cookie in story.cookies.items():
        assert get(address, headers=cookie).status_code == (200 if may(role, who) else 403), role
    reader = SimpleNamespace(get=lambda at: get(at, headers=bearing(story.tokens["admin"])))
    one_of_each = {httpx.URL(form).params["format"]: form for form in forms_of(reader, address)}
    for form in one_of_each.values():
        assert reader.get(form).status_code == 200, form
        for role in (role for role in ROLES if not may(role, who)):
            assert get(form, headers=bearing(story.tokens[role])).status_code == 403, (form, role)
        assert get(form, headers=bearing("mlt_unknown")).status_code == 401, form
        assert get(form).status_code == (303 if "format=html" in form else 401), form


@pytest.mark.parametrize("route", [route for route in CONSOLE if route.startswith("POST")])
def test_every_action_against_every_role(story, route):
    address, size = with_query(address_of(route, story.at), format="json"), story.size

    def post(headers, **form):
        return story.anyone.post(address, headers=headers, data=form).status_code

    whole = {"confirmed": "yes", "reason": "r", "hold": "h", "draft": story.at.policy}
    whole |= {"entries": str(story.at.decision), "part": "payload"}
    for role, token in story.tokens.items():
        if may(role, CONSOLE[route]):
            assert post(bearing(token)) == 422, role  # let in, and asked to fill in the form
        else:
            assert post(bearing(token), **whole) == 403, role
    assert (post({}, **whole), post(bearing("mlt_unknown"), **whole)) == (401, 401)
    assert story.size == size


@pytest.mark.parametrize("route", OPEN)
def test_what_needs_no_token_shows_nothing_of_the_ledger(story, route):
    answer = story.anyone.request(*re.sub("{.*}", "nothing", route).split())
    assert answer.status_code == OPEN[route]
    assert story.service.key.name not in answer.text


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
