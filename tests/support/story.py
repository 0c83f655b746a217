"""Every kind of write that a ledger makes, as scenes that can be played again and again.

A scene sets up afresh, does one thing under `attempt`, and checks that it took effect once.
"""

import base64
import hmac
import json
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from itertools import count
from random import Random

import httpx
import pytest

from medledger.anchors.witness import Answer, Witness
from medledger.api.http.inprocess import InProcess
from medledger.audit.held import held_in
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs.cosignature import cosigned_at
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import rebuild
from medledger.schemas.refusals import (
    ConflictError,
    GoneError,
    RefusedError,
    UnauthenticatedError,
    UnavailableError,
)
from medledger.service import access, handover, jobs, reading, recovery, sessions, webhooks
from medledger.service.authorities import add_witness
from medledger.service.demo.samples import inference_envelope
from medledger.service.health import health
from medledger.service.scrub import scrub
from medledger.service.watch import Watch
from medledger.standards.instants import DAY, MINUTE
from tests.support.ledgers import ADMIN, ISSUER, a_passport, a_record, a_submission
from tests.support.neighbours import listening

# The scenes of one act share a ledger.
ACTS = {}


def scene(act):
    def listed(play):
        ACTS.setdefault(act, []).append(play)
        return play

    return listed


class Story(ExitStack):
    """`trouble` is a context manager, under which the first try of each attempt runs."""

    def __init__(self, ledger, trouble):
        super().__init__()
        self.ledger, self.trouble, self.first_key = ledger, trouble, ledger.service.key
        self.receipts, self.accepted, self.heard = [], [], []
        self._numbers, self._tokens, self._transports = count(), {}, {}

    def fresh(self):
        return f"name-{next(self._numbers)}"

    def attempt(self, action):
        """Once more after a 503, or after a file's error. Nothing else may go wrong."""
        try:
            with self.trouble():
                return action()
        except (UnavailableError, OSError):
            pass
        except RefusedError as refusal:  # as a gate's link reports it
            if refusal.problem()["status"] != 503:
                raise
        return action()

    def token(self, role, name=None):
        if (role, name) not in self._tokens:
            self._tokens[role, name] = self.ledger.token(role, name)
        return self._tokens[role, name]

    @property
    def transport(self):
        if (service := self.ledger.service) not in self._transports:
            self._transports[service] = InProcess(service)
        return self._transports[service]

    def request(self, path, body=None, role="admin", name=None, **headers):
        """A POST that can be sent any number of times."""
        headers["Authorization"] = f"Bearer {self.token(role, name)}"

        def send():
            asked = httpx.Request("POST", f"http://ledger{path}", json=body or {}, headers=headers)
            answer = self.transport.handle_request(asked)
            if answer.status_code == 503:
                raise UnavailableError(answer.text)
            assert answer.is_success, answer.text
            if "receipt" in (document := answer.json()):
                self.receipts.append(document["receipt"])
            return document

        return send

    def post(self, *request, **more):
        return self.attempt(self.request(*request, **more))

    def post_once(self, event_type, *request, entries=1, **more):
        """The acknowledged entries must be the only new ones of their type."""
        send = self.request(*request, **more)
        size, answer = self.ledger.size, self.attempt(send)
        seqs = [event.seq for event in self.since(size, event_type)]
        assert seqs == list(range(answer["seq"], answer["seq"] + entries))
        return answer

    def since(self, size, event_type):
        return [event for event in self.ledger.events(event_type) if event.seq >= size]

    def job(self, name, body=None):
        """A job says in its answer what failed, and whoever runs it then runs it again."""
        send = self.request(name, body)

        def run():
            answer = send()
            for one in answer.get("anchors", []) + answer.get("witnesses", []):
                if one.get("error"):
                    raise UnavailableError(one["error"])
            return answer

        return self.attempt(run)

    @cached_property
    def gate(self):
        return self.ledger.gate(self.ledger.link(transport=self.transport))

    @cached_property
    def witness(self):
        ledger = self.ledger
        witness = Witness(ledger.folder.path.parent / "w", "w", [ledger.service.key], ledger.clock)
        url = self.enter_context(listening(lambda _, body: witness.add_checkpoint(body)))
        add_witness(ledger.folder, url, witness.key)
        ledger.restart()
        return witness

    @cached_property
    def receiver(self):
        def hear(headers, body):
            self.heard.append((dict(headers), body))
            return Answer(200, "")

        return self.enter_context(listening(hear))

    def assert_nothing_lost(self):
        """After a restart, so that nothing rests on what the process remembers."""
        ledger = self.ledger
        ledger.restart()
        for receipt in self.receipts:
            entry, _ = check_receipt(receipt, self.first_key)
            assert self.accepted or ledger.receipt(entry.seq)["entry"] == receipt["entry"]
        assert ledger.decide()["new"]
        ledger.anchor()
        assert rebuild.check(ledger.service.database)["differences"] == []
        assert scrub(ledger.service)["damage"] == []
        kept = [held_in("receipt", receipt) for receipt in self.receipts]
        bundle = ledger.export(attachments=True)
        report = ledger.audit(bundle, key=self.first_key, since=kept, accepted=self.accepted)
        assert report["verdict"] == "verified", report["problems"]
        assert [problem["accept_as"] for problem in report["problems"]] == self.accepted


@scene("access")
def a_token_grant(story):
    """A token cannot be shown twice, so a retry makes another."""
    granted = story.post("/v1/tokens", {"name": (name := story.fresh()), "role": "host"})
    assert story.ledger.service.authenticate(granted["token"]).name == name


@scene("access")
def a_token_revocation(story):
    story.ledger.token("host", name := story.fresh())
    story.post_once("token.revoked", "/v1/tokens/revoke", {"name_or_id": name})


@scene("evidence")
def decisions(story):
    body = [a_submission(story.ledger.clock.now()) for _ in range(3)]
    key = {"Idempotency-Key": story.fresh()}
    story.post_once("decision.recorded", "/v1/decisions", body, "host", entries=3, **key)


@scene("evidence")
def a_gates_signed_run(story):
    gate, ledger = story.gate, story.ledger
    size, rng = ledger.size, Random(story.fresh())
    made = [gate.decide(inference_envelope("m", ledger.clock.now(), rng)) for _ in range(2)]
    story.attempt(gate.flush)
    found = [event.payload["decision"] for event in story.since(size, "decision.recorded")]
    assert found == made


@scene("evidence")
def an_evaluation(story):
    story.post_once("evaluation.recorded", "/v1/evaluations", a_record(story.fresh()))


@scene("evidence")
def a_passport_issue(story):
    story.ledger.do(access.register_issuer(ISSUER))
    passport = a_passport(story.fresh(), story.ledger.clock.now())
    story.post_once("passport.issued", "/v1/passports", passport)


@scene("evidence")
def a_revocation(story):
    path = f"/v1/passports/{story.ledger.issue(model=story.fresh())['sha256']}/revoke"
    send, size = story.request(path, {"reason": "leaked"}, "board"), story.ledger.size
    assert story.attempt(send)["status"] == "revoked"
    assert len(story.since(size, "passport.revoked")) == 1


@scene("evidence")
def an_expiry(story):
    ledger = story.ledger
    due = ledger.issue(model=story.fresh(), days=MINUTE / DAY)
    ledger.clock.sleep(2 * MINUTE)
    story.job("/v1/jobs/expire")
    expired = story.since(due["seq"], "passport.expired")
    assert [event.payload["sha256"] for event in expired] == [due["sha256"]]


@scene("jobs")
def an_anchor(story):
    seq = story.ledger.decide()["seq"]
    story.job("/v1/jobs/anchor")
    assert story.since(seq, "anchor.recorded")
    assert health(story.ledger.service)["problems"] == []


@scene("jobs")
def an_offline_request(story):
    story.ledger.decide()
    asked = story.post("/v1/anchors/request")
    assert story.request("/v1/anchors/reply", _reply_to(story, asked))()["size"] == asked["size"]


@scene("jobs")
def an_offline_reply(story):
    story.ledger.decide()
    reply = _reply_to(story, story.request("/v1/anchors/request")())
    story.post_once("anchor.recorded", "/v1/anchors/reply", reply)


def _reply_to(story, asked):
    reply = story.ledger.service.authorities[0].send(base64.b64decode(asked["request_b64"]))
    return {"reply_b64": base64.b64encode(reply).decode()}


@scene("access")
def a_webhooks_addition(story):
    """As with a token, a retry makes a new secret. The one that is shown must be in use."""
    hook = {"name": story.fresh(), "url": story.receiver}
    secret = story.post("/v1/webhooks", hook)["secret"]
    story.heard.clear()
    story.ledger.govern("revoked", story.ledger.issue(model=story.fresh())["sha256"])
    webhooks.deliver(story.ledger.service)
    ((headers, body),) = story.heard
    stamp = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode()
    signed = hmac.digest(base64.b64decode(secret.removeprefix("whsec_")), stamp + body, "sha256")
    assert headers["webhook-signature"] == f"v1,{base64.b64encode(signed).decode()}"
    story.ledger.do(webhooks.remove({"name": hook["name"]}))


@scene("access")
def a_webhooks_removal(story):
    story.ledger.do(webhooks.add({"name": (name := story.fresh()), "url": story.receiver}))
    story.post_once("webhook.removed", "/v1/webhooks/remove", {"name": name})


@scene("access")
def a_webhooks_delivery(story):
    """At least once, and under one id, by which the receiver knows a repeat."""
    ledger, name = story.ledger, story.fresh()
    ledger.do(webhooks.add({"name": name, "url": story.receiver}))
    ledger.govern("revoked", sha256 := ledger.issue(model=name)["sha256"])
    story.heard.clear()
    story.job("/v1/jobs/webhooks")
    ledger.clock.sleep(2 * MINUTE)  # past the lease of a round that was cut off
    webhooks.deliver(ledger.service)
    heard = {(one["webhook-id"], json.loads(body)["data"]["sha256"]) for one, body in story.heard}
    assert [about for _, about in heard] == [sha256]
    assert webhooks.deliver(ledger.service) == {"delivered": 0}
    ledger.do(webhooks.remove({"name": name}))


@scene("access")
def a_sign_in(story):
    service = story.ledger.service
    secret = story.attempt(partial(sessions.begin, service, story.token("board")))
    assert sessions.resume(service, secret).role == "board"


@scene("access")
def a_sign_out(story):
    service = story.ledger.service
    secret = sessions.begin(service, story.token("board"))
    story.attempt(partial(sessions.end, service, secret))
    with pytest.raises(UnauthenticatedError):
        sessions.resume(service, secret)


@scene("erasure")
def an_erasure_request(story):
    seq = story.ledger.decide()["seq"]
    asked = {"part": "payload", "spans": [[seq, seq]], "reason": "pasted by mistake"}
    story.post_once("erasure.requested", "/v1/erasures", asked, "board")


@scene("erasure")
def an_erasure(story):
    ledger, seq = story.ledger, story.ledger.decide(3)["seq"] + 1
    asked = {"part": "payload", "spans": [[seq, seq]], "reason": "pasted by mistake"}
    request = {"request": story.request("/v1/erasures", asked, "board")()["seq"]}
    approve = story.request("/v1/erasures/approve", request, "board", "counsel")
    assert story.attempt(approve)["purged"] or approve()["purged"]
    assert [event.payload["target"] for event in story.since(seq, "payload.erased")] == [seq]
    assert [ledger.receipt(at)["payload_line"] == "-" for at in (seq, seq + 1)] == [True, False]


@scene("erasure")
def a_retention_period(story):
    ledger = story.ledger
    if not ledger.events("attachment.erased"):
        ledger.erase("retention", days=1)
    seq, _ = ledger.decide()["seq"], story.token("admin")
    ledger.anchor()
    ledger.clock.sleep(2 * DAY)
    story.job("/v1/jobs/expire")
    assert len(story.since(seq, "attachment.erased")) == 1
    with pytest.raises(GoneError):
        reading.envelope(ledger.service, ADMIN, seq)


@scene("jobs")
def a_scrub(story):
    assert story.job("/v1/jobs/scrub")["damage"] == []
    assert health(story.ledger.service)["last_scrub_utc"]


@scene("jobs")
def a_rebuild(story):
    """Without the last entry's row it mends all at once, and otherwise a page at a time."""
    for some in 1, 2:
        seq, database = story.ledger.decide(some)["seq"], story.ledger.service.database
        with database.write() as connection:
            connection.exec_driver_sql(f"DELETE FROM decisions WHERE seq = {seq}")
        assert story.job("/v1/jobs/rebuild")["entries"] == story.ledger.size
        assert rebuild.check(database)["equal"]


@scene("jobs")
def a_claim_on_a_job(story):
    """One that was stored but reported lost costs a single interval."""
    claim = partial(jobs.claim, story.ledger.service, story.fresh(), MINUTE)
    story.attempt(claim)
    assert not claim()
    story.ledger.clock.sleep(MINUTE)
    assert claim()


@scene("jobs")
def a_rebuilds_check(story):
    assert story.job("/v1/jobs/rebuild", {"check": True})["equal"]


@scene("jobs")
def a_cosigned_export(story):
    key, ledger = story.witness.key, story.ledger
    seq, begun = ledger.decide()["seq"], story.job("/v1/exports")
    assert story.since(seq, "log.exported")
    assert Checkpoint.unverified(begun["checkpoint"]).size == ledger.size
    if cosigned_at(begun["checkpoint"], key) is None:  # no failure may keep the log back
        assert begun["witnesses"] == []
        assert cosigned_at(story.request("/v1/exports")()["checkpoint"], key)


@scene("custody")
def a_key_rotation(story):
    """Each request makes a new key, so a retry may rotate twice."""
    key = story.post("/v1/key/rotate")["verifier_key"]
    assert [str(one.verifier) for one in KeyFile(story.ledger.folder.key).signers] == [key]
    story.receipts.append(story.ledger.decide()["receipt"])


@scene("custody")
def a_replica_that_follows_a_rotation_and_stops(story):
    service, path = story.ledger.service, story.ledger.folder.key
    old, key = path.read_bytes(), handover.rotate(service, ADMIN)["verifier_key"]
    path.write_bytes(old + path.read_bytes())
    service.keys.reload()
    watch = Watch(service)
    with story.trouble():
        watch.look()
        watch.close()
    watch.look()
    watch.close()
    assert watch.objection() is None
    assert [str(one.verifier) for one in KeyFile(path).signers] == [key]


@scene("custody")
def a_recovery(story):
    """Someone shows a later checkpoint, as after a restore of the whole folder."""
    ledger, origin = story.ledger, f"example.org/{story.fresh()}"
    story.receipts.append(ledger.decide()["receipt"])
    recover = partial(recovery.recover, ledger.service, ADMIN, origin, "a restore", lost(ledger))
    with suppress(ConflictError):  # the retry of one that was stored finds nothing to recover
        story.attempt(recover)
    origins = [event.payload["origin"] for event in ledger.events("ledger.created")]
    assert (origins[-1], origins.count(origin)) == (origin, 1)
    assert health(ledger.service)["status"] != "halted"
    story.accepted.append(f"recovery:{origin}")


def lost(ledger):
    """A checkpoint that the ledger's key signed, and that its database lacks."""
    signer = KeyFile(ledger.folder.key).signer_of(ledger.checkpoint)
    later = Checkpoint(signer.verifier.name, ledger.size + 3, bytes(32))
    return {"checkpoint": later.signed_by(signer)}
