"""One honest history, and the means to tell it again otherwise."""

import copy
from types import SimpleNamespace

from medledger.schemas.canonical import canonical_json, digest_of
from medledger.service import access, evidence
from medledger.service.demo import samples
from medledger.service.expiry import expire
from medledger.standards.instants import DAY, HOUR, MINUTE, format_instant
from medledger.standards.passport import passport_sha256
from tests.support.forger import Forger
from tests.support.hosts import Host
from tests.support.ledgers import (
    ADMIN,
    ISSUER,
    PASSPORT,
    START,
    a_record,
    a_submission,
)
from tests.support.results import publish, scoring

ALLOW = {"action": "allow", "rule_id": None, "because": ""}


def live_through(ledger):
    """`ledger.at` then holds the position of each event that a lie may change."""
    ledger.at = at = SimpleNamespace()
    ledger.lab, ledger.board = ledger.caller("evaluator"), ledger.caller("board")
    _results(ledger, at)
    _decisions(ledger, at)
    ledger.receipt_kept = ledger.receipt(at.pasted)
    at.approval = ledger.erase("payload", at.pasted)["seq"]
    at.hold = ledger.state("hold.placed", {"hold": "inquest", "reason": "a claim"})["seq"]
    ledger.do(access.revoke_tokens({"name_or_id": "evaluator"}))
    ledger.clock.sleep(MINUTE)
    at.retired = ledger.state("issuer.retired", ledger.key_word)["seq"]
    at.late = ledger.state("interest.declared", {"party": "p", "statement": "none"})["seq"]
    ledger.anchor()
    at.published = publish(ledger, "1.0", {"accuracy": 1})["seq"]
    at.expired = ledger.size
    expire(ledger.service, ADMIN)
    ledger.anchor()
    ledger.clock.sleep(2 * DAY)
    at.last = ledger.state("interest.declared", {"party": "q", "statement": "none"})["seq"]
    ledger.anchor()


def _results(ledger, at):
    ledger.register()
    boast = scoring("boast", 50)
    boast["composite"]["index"] = 99
    at.result = ledger.state("evaluation.recorded", a_record("n"), ledger.lab)["seq"]
    at.boast = ledger.evaluate(boast)["seq"]
    ledger.state("generation.sealed", samples.generation("g"))
    for skill in 0.4, 0.5:
        at.attempt = ledger.state("heldout.scored", samples.heldout_result("m", "g", skill, START))[
            "seq"
        ]
    at.passport, at.brief = ledger.issue(PASSPORT)["seq"], ledger.issue(model="b", days=0.5)["seq"]
    ledger.key_word = {"public_key_b64": ISSUER["public_key_b64"], "reason": "rotation"}
    ledger.do(evidence.publish_policy(samples.POLICY))
    ledger.temp = ledger.service.authenticate(
        ledger.token("board", "temp", expires_utc=format_instant(START + HOUR))
    )


def _decisions(ledger, at):
    ledger.host = host = Host(ledger)
    for name in "first_run", "middle_run", "last_run":
        host.decide(3, **({"spell": _spaced} if name == "last_run" else {}))
        setattr(at, name, host.ship().json()["seq"])
    unsure = a_submission()
    unsure["envelope"] |= {"confidence": 0.01}
    unsure["decision"] |= ALLOW | {"envelope_hash": f"sha256:{digest_of(unsure['envelope'])}"}
    at.diverged, at.pasted = ledger.decide([unsure])["seq"], ledger.decide([unsure])["seq"]
    word = {"sha256": passport_sha256(PASSPORT), "reason": "harm"}
    at.revoked = ledger.state("passport.revoked", word, ledger.board)["seq"]
    at.after_revocation = ledger.decide()["seq"]


def _spaced(line):
    return canonical_json(line).replace(b'{"decision"', b'{ "decision"')


class Retelling:
    """The story's entries, to be changed at will, then signed and stamped as they were."""

    def __init__(self, ledger):
        self.ledger, self.at, self.trust = ledger, ledger.at, {}
        with ledger.service.read() as store:
            self.entries = [
                SimpleNamespace(
                    **copy.deepcopy(event._asdict()), envelope=store.envelope(event.seq)
                )
                for event in ledger.events()
            ]
        self.attachments = True

    def __getitem__(self, seq):
        return self.entries[seq]

    def replace(self, seq, event_type, payload, **more):
        vars(self[seq]).update(type=event_type, payload=payload, envelope=b"", **more)
        return seq

    def blank(self, *positions):
        """As good as dropping them, and no other entry moves."""
        for seq in positions:
            self.replace(seq, "log.exported", {"attachments": False}, actor=self[0].actor)

    def audit(self, folder):
        forger = Forger(self.ledger)
        for one in self.entries:
            if one.type == "anchor.recorded":
                forger.anchor(one.recorded)
            else:
                forger.add(one.type, one.payload, one.recorded, one.actor, one.envelope)
        return self.ledger.audit(forger.bundle(folder, self.attachments), **self.trust)
