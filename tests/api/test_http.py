import json
import re

import pytest

from medledger.api.http.app import create_app
from medledger.ledger.proofs import decode_b64
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import check_receipt
from medledger.ledger.proofs.tree import check_consistency
from medledger.schemas.limits import MAX_BATCH, MAX_BODY_BYTES, MAX_DEPTH, MAX_DOCUMENT_BYTES
from medledger.schemas.refusals import UnauthenticatedError
from medledger.service import access
from medledger.service.demo.samples import POLICY
from medledger.standards.instants import DAY, format_instant
from tests.support.ledgers import ISSUER, START, a_passport, a_record, a_submission
from tests.support.mutations import mutations

KEY = {"Idempotency-Key": "key"}


def problem(response, status):
    assert response.status_code == status, response.text
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json()["status"] == status
    return response.json()


def test_an_import_holds_each_document_to_the_role(lite):
    lite.do(access.register_issuer(ISSUER))
    body = [{"document": one} for one in (a_record(), a_passport(), a_submission(), {"a": 1})]
    results = lite.http(lite.token("evaluator")).post("/v1/imports", json=body).json()["results"]
    assert [result.get("refused", {}).get("status") for result in results] == [None, 403, 403, 422]


def test_a_host_reads_its_own_decisions_and_passports_and_nothing_else(ledger):
    tokens = {name: ledger.token("host", name) for name in ("north", "south")}
    north, south = (ledger.http(token) for token in tokens.values())
    sent = a_submission()
    own = north.post("/v1/decisions", json=sent, headers=KEY).json()["seq"]
    south.post("/v1/decisions", json=[a_submission()] * 3, headers=KEY)
    passport = ledger.issue()["seq"]
    ledger.evaluate(a_record())
    readable = [seq for seq in range(ledger.size) if north.get(f"/v1/entries/{seq}").is_success]
    assert readable == [own, passport]
    assert [found["seq"] for found in north.get("/v1/decisions").json()["decisions"]] == [own]
    assert north.get("/v1/decisions?host=south").json()["decisions"] == []
    assert north.get("/v1/decisions/counts").json()["count"] == 1
    assert north.get(f"/v1/decisions/{own}/envelope").json() == sent["envelope"]


def test_decisions_answer_201_then_200_then_409(ledger):
    http, body = ledger.http(ledger.token("host")), [a_submission(), a_submission()]
    first = http.post("/v1/decisions", json=body, headers=KEY)
    again = http.post(
        "/v1/decisions", content=json.dumps(body, indent=4, sort_keys=True), headers=KEY
    )
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() | {"new": False} == again.json()
    assert check_receipt(first.json()["receipt"], ledger.service.key)[0].seq == first.json()["seq"]
    assert (
        problem(http.post("/v1/decisions", json=body[0], headers=KEY), 409)["field"]
        == "Idempotency-Key"
    )
    assert problem(http.post("/v1/decisions", json=body), 422)["field"] == "Idempotency-Key"
    read = http.get(f"/v1/entries/{first.json()['seq'] + 1}").json()
    assert read["payload"]["decision"] == body[1]["decision"]
    assert read["entry"] == json.loads(read["receipt"]["entry"])


def test_a_decision_that_contradicts_itself_is_recorded_with_findings(lite):
    body = a_submission(effective_action="reject", envelope_hash="sha256:" + "0" * 64)
    answer = lite.http(lite.token("host")).post("/v1/decisions", json=body, headers=KEY).json()
    assert [f["code"] for f in answer["findings"]] == [
        "effective_action_mismatch",
        "envelope_hash_mismatch",
    ]


@pytest.mark.parametrize(
    ("bad", "field"),
    [
        (a_submission(action="permit"), "[1].decision.action"),
        (a_submission(ts="Tuesday"), "[1].decision.ts"),
        (a_submission(surprise=1), "[1].decision.surprise"),
        ({"envelope": {}}, "[1].decision"),
        (
            a_submission() | {"envelope": {"model_id": "m", "confidence": 7}},
            "[1].envelope.confidence",
        ),
        (a_submission() | {"envelope": '{"model_id":"m","model_id":"n"}'}, "[1].envelope"),
        (a_submission() | {"envelope": "[" * 100}, "[1].envelope"),
        (a_submission() | {"passport_sha256": "a" * 64 + "\n"}, "[1].passport_sha256"),
        (None, "[1]"),
    ],
)
def test_one_bad_decision_is_named_and_none_of_its_batch_is_written(lite, bad, field):
    http = lite.http(lite.token("host"))
    size, answer = lite.size, http.post("/v1/decisions", json=[a_submission(), bad], headers=KEY)
    assert (problem(answer, 422)["field"], lite.size) == (field, size)


def test_no_change_to_a_valid_body_gets_a_server_error(ledger):
    http, odd = ledger.http(ledger.token("admin")), [None, "", "\0", -1, 2**64 - 1, 1e-320, [], {}]
    bodies = {
        "/v1/decisions": a_submission(),
        "/v1/evaluations": a_record() | {"dimensions": {"accuracy": {"score": 1}}},
        "/v1/tokens": {"name": "n", "role": "host", "expires_utc": "2030-01-01"},
        "/v1/tokens/revoke": {"name_or_id": "n", "reason": "r"},
        "/v1/issuers": ISSUER,
        "/v1/policies": POLICY,
        "/v1/hosts/keys": {"public_key_b64": ISSUER["public_key_b64"], "endorsement": "AA=="},
        "/v1/hosts/retire": {"name": "n", "reason": "r"},
        "/v1/anchors/reply": {"reply_b64": "MAA="},
    }
    for path, body in bodies.items():
        for number, (change, changed) in enumerate(mutations(body, odd)):
            answer = http.post(path, json=changed, headers={"Idempotency-Key": str(number)})
            assert answer.status_code < 500, (path, change)
    assert http.post("/v1/jobs/rebuild", json={"check": True}).json()["equal"]


def test_no_query_gets_a_server_error_and_a_mistyped_one_is_refused(ledger):
    ledger.decide()
    ledger.issue()
    http = ledger.http(ledger.token("admin"))
    for path, verbs in create_app(ledger.service).openapi()["paths"].items():
        parameters = verbs.get("get", {}).get("parameters", [])
        for odd in "\0", "9" * 30, "-1", "'%_", "0001-01-01", "9999-12-31", "é" * 3000:
            target = re.sub("{.*?}", "%00" if odd == "\0" else odd, path)
            for query in [{p["name"]: odd} for p in parameters]:
                query |= {"follow": False} if path == "/v1/events" else {}  # or it never ends
                assert http.get(target, params=query).status_code < 500, (target, query)
    assert problem(http.get("/v1/passports?asof=3"), 422)["field"] == "asof"
    problem(http.get("/v1/nothing"), 404)
    problem(http.request("DELETE", "/v1/entries/0"), 405)


@pytest.mark.parametrize(
    ("piece", "status"),
    [(b" " * 65_536, 413), (b"[" * (MAX_DEPTH + 1), 422)],
    ids=["size", "depth"],
)
@pytest.mark.parametrize("path", ["/v1/decisions", "/v1/evaluations"])
def test_limits_are_enforced_while_the_body_is_read(lite, path, piece, status):
    sent = []

    async def endless():
        while True:
            sent.append(len(piece))
            yield piece

    problem(lite.http(lite.token("admin")).post(path, content=endless(), headers=KEY), status)
    assert sum(sent) <= (MAX_BODY_BYTES if status == 413 else 0) + len(piece)
    sent.clear()
    problem(lite.http().post(path, content=endless(), headers=KEY), 401)
    assert sent == []


def test_too_many_decisions_and_too_large_a_record_are_refused(lite):
    http = lite.http(lite.token("admin"))
    problem(http.post("/v1/decisions", json=[{}] * (MAX_BATCH + 1), headers=KEY), 413)
    huge = a_record() | {"params": "x" * MAX_DOCUMENT_BYTES}
    problem(http.post("/v1/evaluations", json=huge), 413)


def test_a_token_is_stored_hashed_and_stops_at_its_revocation_or_expiry(ledger):
    lasting = ledger.token("host", "north")
    brief = ledger.token("host", "north", expires_utc=format_instant(START + DAY))
    assert lasting not in json.dumps([event.payload for event in ledger.events()])
    assert not any(
        lasting.encode() in p.read_bytes() for p in ledger.folder.path.glob("ledger.db*")
    )
    clients = [ledger.http(lasting), ledger.http(brief)]

    def statuses():
        body = a_submission()
        posts = [
            c.post("/v1/decisions", json=body, headers={"Idempotency-Key": str(ledger.size)})
            for c in clients
        ]
        assert [c.get("/v1/passports").is_success for c in clients] == [p.is_success for p in posts]
        return [post.status_code for post in posts]

    assert statuses() == [201, 201]
    ledger.clock.sleep(DAY)
    assert statuses() == [201, 401]
    ledger.do(access.revoke_tokens({"name_or_id": "north"}))
    assert statuses() == [401, 401]
    assert len(ledger.events("token.revoked")) == 2


def test_no_entry_follows_its_tokens_revocation_even_in_another_process(ledger):
    caller, other = ledger.caller("host"), ledger.another_process()
    ledger.decide(caller=caller)
    other.do(access.revoke_tokens({"name_or_id": "host"}))
    other.close()
    with pytest.raises(UnauthenticatedError, match="revoked"):
        ledger.decide(caller=caller)


def test_a_public_ledger_shows_its_tiles_and_never_a_payload(lite, monkeypatch):
    monkeypatch.setenv("MEDLEDGER_PUBLIC_TILES", "true")
    lite.restart()
    http = lite.http()
    assert len(http.get("/tile/0/000.p/2").content) == 64
    assert http.get("/tile/entries/000.p/3").is_success
    problem(http.get("/tile/0/000.p/4"), 404)
    problem(http.get("/tile/%2E%2E/payloads/000.p/3"), 404)
    problem(http.get("/payloads/000.p/3"), 401)


def test_the_consistency_proof_leads_from_a_kept_checkpoint(ledger):
    http = ledger.http(ledger.token("host"))
    old = Checkpoint.open(http.get("/checkpoint").text, ledger.service.key)
    ledger.decide(100)
    answer = http.get("/v1/consistency", params={"from": old.size}).json()
    new = Checkpoint.open(answer["checkpoint"], ledger.service.key)
    assert new.size == ledger.size
    check_consistency(
        old.size, old.root, new.size, new.root, [decode_b64(p) for p in answer["proof"]]
    )


def test_the_docs_page_loads_nothing_from_elsewhere(lite):
    http = lite.http()
    assets = re.findall(r'(?:src|href)="([^"]+)"', http.get("/docs").text)
    assert len(assets) == 3
    assert all(asset.startswith("/") and http.get(asset).is_success for asset in assets)
