import json

from fhir.resources.R4B.auditevent import AuditEvent as WithItsPrimitives
from fhirclient.models.auditevent import AuditEvent

from tests.support.console import tell
from tests.support.ledgers import a_submission


def test_every_decision_is_a_valid_r4_audit_event(lite):
    """fhirclient has R4's structure. fhir.resources checks values too, by R4B's."""
    at = tell(lite)
    odd = {"because": " ", "ts": "2026-03-01 11:00+02:00", "rule_id": "\0", "unresolved": ["", "a"]}
    lite.decide([a_submission(**odd), a_submission(passport_id=None, envelope_hash=None)])
    http, logged = lite.http(lite.token("board")), lite.events("decision.recorded")
    answer = http.get("/v1/decisions/fhir")
    assert answer.headers["content-type"] == "application/fhir+ndjson"
    resources = list(map(json.loads, answer.text.splitlines()))
    for resource, event in zip(resources, logged, strict=True):
        WithItsPrimitives.model_validate(resource)
        read = AuditEvent(resource, strict=True)
        assert (read.id, read.subtype[0].code) == (
            f"entry-{event.seq}",
            event.payload["decision"]["action"],
        )
        assert read.outcome == ("4" if event.payload["findings"] else "0")
    assert resources[0]["entity"][1]["what"]["identifier"]["value"] == at.passport
    assert resources[-2]["period"]["start"] == "2026-03-01T09:00:00.000000Z"
    assert "0.4321" not in answer.text
    own = lite.http(lite.token("host")).get("/console/decisions/fhir").text.splitlines()
    assert {json.loads(line)["agent"][0]["who"]["display"] for line in own} == {"host"}
