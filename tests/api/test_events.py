import json
from contextlib import closing
from itertools import islice

from medledger.api.http import events
from medledger.ledger.clock import Clock
from tests.support.ledgers import Ledger
from tests.support.server import Server


def parsed(lines):
    fields = {}
    for line in lines:
        if line:
            fields.update([line.split(": ", 1)])
        elif "data" in (fields := fields.copy()):
            yield fields.get("id"), fields.pop("event"), json.loads(fields.pop("data"))


def test_the_stream_resumes_after_any_position_and_equals_the_log(ledger, monkeypatch):
    monkeypatch.setattr(events, "_PER_READ", 7)
    http = ledger.http(ledger.token("auditor"))
    ledger.decide(20)
    ledger.issue()
    logged = [(str(e.seq), e.type, e.payload) for e in ledger.events()]

    def heard(query, **headers):
        text = http.get(f"/v1/events?follow=false&{query}", headers=headers).text
        return [(seq, kind, data["payload"]) for seq, kind, data in parsed(text.split("\n"))]

    assert heard("after=-1") == logged
    assert heard("after=3", **{"Last-Event-ID": "11"}) == logged[12:]
    assert heard("after=0&type=passport.issued&type=issuer.registered") == logged[-2:]
    assert heard("") == []
    assert http.get(f"/v1/events?after={len(logged)}").status_code == 422


def test_a_live_stream_hears_news_ends_with_its_token_and_never_holds_up_a_stop(tmp_path):
    with closing(Ledger.create(tmp_path / "data", Clock())) as ledger:
        admin, board = ledger.token("admin"), ledger.token("board")
    with Server(ledger.folder.path) as server, server.client(admin) as client:
        with server.client(board).stream("GET", "/v1/events?type=hold.placed") as answer:
            heard = parsed(answer.iter_lines())
            seq = client.post("/v1/holds", json={"hold": "h", "reason": "a\n\nid: 0"}).json()["seq"]
            ((position, _, data),) = islice(heard, 1)
            assert (position, data["payload"]["reason"]) == (str(seq), "a\n\nid: 0")
            client.post("/v1/tokens/revoke", json={"name_or_id": "board"})
            assert [(kind, data["status"]) for _, kind, data in heard] == [("error", 401)]
        with client.stream("GET", "/v1/events?type=hold.placed") as answer:
            server.process.terminate()
            assert list(parsed(answer.iter_lines())) == []  # one that was cut off would raise
