"""Every route, against every role and no token."""

import re
from contextlib import closing
from types import SimpleNamespace

import httpx
import pytest
from starlette.routing import Mount

from medledger.api.console.signin import COOKIE
from medledger.api.http.app import create_app
from medledger.schemas.events import ROLES
from medledger.service import sessions
from tests.support.console import tell
from tests.support.ledgers import Ledger
from tests.support.routes import CONSOLE, OPEN, OWN_SITE, WHO_MAY, address_of, forms_of, with_query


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
