import re

import httpx
import pytest

from medledger.api.http.inprocess import InProcess
from medledger.service import access
from medledger.standards.instants import HOUR

HOLD = {"hold": "inquest", "reason": "a claim", "confirmed": "yes"}


def browser(ledger, base="http://127.0.0.1"):
    return httpx.Client(transport=InProcess(ledger.service), base_url=base)


def signed_in(ledger, token=None):
    client = browser(ledger)
    client.post("/console/sign-in", data={"token": f" {token or ledger.token('board')}\n"})
    client.key = re.search('name="form_key" value="(.*?)"', client.get("/").text)[1]
    return client


def test_a_visitor_is_sent_to_sign_in_and_then_back_but_never_elsewhere(lite):
    client, token = browser(lite), lite.token("board")
    there = client.get("/console/passports?status=active").headers["location"]
    assert client.post(there, data={"token": "mlt_wrong"}).status_code == 401
    assert (
        client.post(there, data={"token": token}).headers["location"]
        == "/console/passports?status=active"
    )
    for target in "//example.org", "https://example.org/console/", "/\\example.org":
        answer = client.post("/console/sign-in", params={"next": target}, data={"token": token})
        assert answer.headers["location"] == "/"
    assert browser(lite).get("/?format=json").status_code == 401


@pytest.mark.parametrize(
    ("origin", "flags"),
    [
        ("https://ledger.example.org", {"HttpOnly", "SameSite=lax", "Secure"}),
        ("http://localhost:8000", {"HttpOnly", "SameSite=lax"}),
        ("http://ledger.example.org", None),
    ],
)
def test_the_cookie_is_secure_beyond_loopback_and_is_not_the_token(lite, origin, flags):
    token, headers = lite.token("board"), {"Origin": origin, "Sec-Fetch-Site": "same-origin"}
    answer = browser(lite).post("/console/sign-in", data={"token": token}, headers=headers)
    cookie = answer.headers.get("set-cookie")
    if flags is None:
        assert (answer.status_code, cookie, "HTTPS" in answer.text) == (403, None, True)
    else:
        assert set(cookie.split("; ")[1:]) == flags | {"Max-Age=28800", "Path=/"}
        assert token not in cookie


def test_a_session_works_on_any_process_and_never_on_the_api(ledger):
    client, other = signed_in(ledger), ledger.another_process()
    elsewhere = browser(other)
    elsewhere.cookies = client.cookies
    assert elsewhere.get("/console/roles").status_code == 200
    other.close()
    assert client.get("/v1/tokens").status_code == 401


@pytest.mark.parametrize("end", ["signing out", "revocation", "time"])
def test_a_session_ends_for_whoever_kept_its_cookie(lite, end):
    client, thief = signed_in(lite), browser(lite)
    thief.cookies = dict(client.cookies)
    assert thief.get("/").status_code == 200
    if end == "signing out":
        client.post("/console/sign-out", data={"form_key": client.key})
    elif end == "revocation":
        lite.do(access.revoke_tokens({"name_or_id": "board"}))
    else:
        lite.clock.sleep(8 * HOUR)
    assert thief.get("/").headers["location"] == "/console/sign-in"


def test_a_form_needs_its_own_sessions_key_and_its_own_site(lite):
    client, other, size = signed_in(lite), signed_in(lite), lite.size
    own = HOLD | {"form_key": client.key}
    for form, headers in (
        (HOLD, {}),
        (HOLD | {"form_key": other.key}, {}),
        (HOLD | {"form_key": "é"}, {}),
        (own, {"Sec-Fetch-Site": "same-site"}),
        (own, {"Origin": "http://127.0.0.1:9"}),
        (own, {"Origin": "null"}),
    ):
        assert client.post("/console/erasures/hold", data=form, headers=headers).status_code == 403
    assert lite.size == size
    assert client.post("/console/erasures/hold", data=own).status_code == 303
    foreign = {"data": {"token": lite.token("board")}, "headers": {"Sec-Fetch-Site": "cross-site"}}
    assert browser(lite).post("/console/sign-in", **foreign).status_code == 403


@pytest.mark.parametrize(
    "path", ["/", "/console/sign-in", "/console/nothing", "/console/roles?format=csv&table=tokens"]
)
def test_every_answer_forbids_inline_code_frames_and_caches(lite, path):
    headers = signed_in(lite).get(path).headers
    assert (
        "default-src 'none'; script-src 'self'; style-src 'self'"
        in headers["content-security-policy"]
    )
    assert "frame-ancestors 'none'" in headers["content-security-policy"]
    assert (headers["cache-control"], headers["x-content-type-options"]) == ("no-store", "nosniff")


def test_what_was_typed_is_shown_again_if_the_session_has_ended(lite):
    client = signed_in(lite)
    lite.clock.sleep(8 * HOUR)
    answer = client.post("/console/erasures/hold", data=HOLD | {"form_key": client.key})
    assert (answer.status_code, "<pre>a claim</pre>" in answer.text) == (401, True)
