"""Rotating the log's key, the restore guard, recovery, and the scrub."""

import shutil
from contextlib import closing
from random import Random

import pytest
from sqlalchemy import select

from medledger.audit.dossier import proven_evidence
from medledger.audit.held import Held, held_in
from medledger.ledger import tables
from medledger.ledger.keys import KeyFile
from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.keyring import Keyring, hand_over
from medledger.ledger.proofs.note import Checkpoint, Signer, VerifierKey
from medledger.ledger.proofs.receipt import check_receipt
from medledger.projections import decision_queries, passports, rebuild
from medledger.projections.kinds import DecisionFilter
from medledger.projections.view import EVERYTHING
from medledger.runtime.shipper import shipped_heads
from medledger.schemas.refusals import (
    ConflictError,
    HaltedError,
    InvalidError,
    UnauthenticatedError,
)
from medledger.service import access, handover, recovery, witnessing
from medledger.service.demo.samples import inference_envelope
from medledger.service.dossier import dossier
from medledger.service.erasure import enforce_retention
from medledger.service.health import health
from medledger.service.scrub import scrub
from medledger.standards import issuing
from medledger.standards.instants import DAY, HOUR
from tests.support.backups import back_up, restore
from tests.support.ledgers import ADMIN, ISSUER, ISSUER_KEY, START, a_record
from tests.support.second_verifier import second_verdict


def rotate(ledger):
    return VerifierKey.parse(handover.rotate(ledger.service, ADMIN)["verifier_key"])


def recover(ledger, shown=None):
    return recovery.recover(ledger.service, ADMIN, None, "the disk failed", shown)


def decide(gate, count):
    for _ in range(count):
        gate.decide(inference_envelope("m", START, Random(1)))
    gate.flush()


def test_an_auditor_who_pinned_any_key_follows_rotations_and_old_receipts_still_verify(ledger):
    first, old = ledger.service.key, ledger.decide()["receipt"]
    other, secret = ledger.another_process(), ledger.folder.key.read_text()
    other.decide()
    keys = [first, rotate(ledger), rotate(ledger)]
    new = other.decide()["receipt"]
    other.close()
    ledger.anchor()
    bundle, bare = ledger.export(), Held("checkpoint", ledger.checkpoint)
    for key in keys:
        report = ledger.audit(
            bundle, key=key, since=[held_in("new", new), held_in("old", old), bare]
        )
        assert (report["verdict"], report["verifier_key"]) == ("verified", str(keys[-1]))
        assert second_verdict(bundle, ledger.trust(key=key)) == "verified"
    assert check_receipt(old, first)[0].seq < check_receipt(new, first)[0].seq
    assert secret.split()[1] not in ledger.folder.key.read_text()


def test_the_key_file_for_auditors_stays_the_first_and_the_status_gives_the_present_one(lite):
    first = lite.folder.verifier_key.read_text()
    assert str(rotate(lite)) == health(lite.service)["verifier_key"] != first.strip()
    assert lite.folder.verifier_key.read_text() == first


def test_a_key_is_bound_to_one_origin():
    old, seed = Signer("a", bytes(32)), b"x" * 32
    with pytest.raises(ProofError, match="two origins"):
        Keyring(old.verifier, [hand_over(old, Signer("b", bytes(32)), 1, "0" * 64)])
    with pytest.raises(ProofError, match="not of a"):
        Keyring(Signer("a", seed).verifier).open(
            Checkpoint("b", 1, seed).signed_by(Signer("a", seed))
        )


def test_a_gate_follows_a_rotation(lite):
    gate = lite.gate()
    decide(gate, 2)
    rotate(lite)
    decide(gate, 2)
    assert len(lite.events("decision.recorded")) == 4


def test_a_restored_database_halts_the_ledger_which_keeps_serving_reads(ledger):
    token, backup = ledger.token("auditor"), back_up(ledger)
    ledger.decide(3)
    restore(ledger, backup)
    for _ in range(2):
        with pytest.raises(HaltedError, match="medledger recover"):
            ledger.decide()
        ledger.restart()
    assert health(ledger.service)["status"] == "halted"
    assert ledger.http(token).get("/v1/entries").is_success
    assert ledger.http(token).post("/v1/exports", json={}).is_success


def test_a_database_that_has_regrown_differently_halts_it_too(lite):
    backup = back_up(lite)
    lite.decide(3)
    kept = lite.folder.last_checkpoint.read_bytes()
    restore(lite, backup, with_guard=True)
    lite.decide(9)
    lite.folder.last_checkpoint.write_bytes(kept)
    lite.restart()
    with pytest.raises(HaltedError):
        lite.decide()


def test_only_a_checkpoint_that_its_present_key_signed_can_halt_it(lite):
    stolen = KeyFile(lite.folder.key).signers[0]
    rotate(lite)
    for signer in stolen, Signer(stolen.verifier.name, bytes(32)):
        later = Checkpoint(stolen.verifier.name, 99, bytes(32)).signed_by(signer)
        with pytest.raises(InvalidError, match="checkpoint"):
            witnessing.heed(lite.service, {"checkpoint": later})
    fork = Checkpoint(stolen.verifier.name, 2, bytes(32)).signed_by(stolen)
    witnessing.heed(lite.service, {"checkpoint": fork})
    assert lite.decide()["new"]


def test_a_sound_ledger_cannot_be_recovered(lite):
    with pytest.raises(ConflictError, match="holds every checkpoint"):
        recover(lite)


def test_a_recovery_continues_both_logs_and_trusts_nothing_that_may_have_been_revoked(ledger):
    first, link = ledger.service.key, ledger.link()
    gate, token = ledger.gate(link), ledger.token("evaluator")
    ledger.evaluate(a_record())
    decide(gate, 4)
    ledger.anchor()
    backup, (issued,) = back_up(ledger), ledger.events("passport.issued")
    decide(gate, 5)
    ledger.govern("revoked", sha256 := issued.payload["sha256"])
    lost = Held("lost", ledger.checkpoint)
    restore(ledger, backup)
    ledger.clock.sleep(HOUR)
    done = recover(ledger)

    said = ledger.events("ledger.created")[-1].payload["predecessor"]
    assert (said["highest"], Checkpoint.unverified(said["surviving"]).size) == (
        lost.checkpoint,
        done["surviving"],
    )
    assert ledger.ask(passports.passport_state, sha256)["status"] == "suspended"
    with pytest.raises(UnauthenticatedError, match="disabled"):
        ledger.service.authenticate(token)
    for name in "evaluator", "ward":
        ledger.do(access.confirm_tokens({"name_or_id": name}))
    ledger.state("evaluation.recorded", a_record("n"), ledger.service.authenticate(token))
    decide(gate, 1)
    listed = ledger.ask(decision_queries.list_decisions, EVERYTHING, DecisionFilter())
    assert len(listed["decisions"]) == 10
    assert rebuild.check(ledger.service.database)["equal"]

    ledger.anchor()
    bundle, name = ledger.export(attachments=True), f"recovery:{done['origin']}"
    head = Held("head", None, chains=shipped_heads(ledger.folder.path.parent / "host"))
    trust = {"key": first, "since": [lost, head]}
    (found,) = ledger.audit(bundle, **trust)["problems"]
    assert (found["verdict"], found["accept_as"]) == ("could not establish", name)
    assert second_verdict(bundle, ledger.trust(key=first)) == "could not establish"
    for source in bundle, ledger.live():
        assert ledger.audit(source, accepted=[name], **trust)["verdict"] == "verified"
    shutil.rmtree(bundle / "predecessor/payloads")
    assert (
        ledger.audit(bundle, **trust)["verdict"]
        == "failed"
        == second_verdict(bundle, ledger.trust())
    )


def test_a_host_halts_a_ledger_whose_whole_folder_was_restored(lite):
    gate = lite.gate()
    decide(gate, 1)
    backup = back_up(lite)
    decide(gate, 5)
    restore(lite, backup, with_guard=True)
    with pytest.raises(ProofError, match="contradicts"):
        decide(gate, 1)
    assert health(lite.service)["status"] == "halted"
    assert recover(lite)["highest"] > lite.size


def test_a_recovery_that_understates_what_was_lost_is_caught(lite):
    first, backup = lite.service.key, back_up(lite)
    lite.decide()
    admitted = {"checkpoint": lite.checkpoint}
    lite.decide(5)
    kept = Held("kept", lite.checkpoint)
    restore(lite, backup, with_guard=True)
    recover(lite, admitted)
    lite.anchor()
    report = lite.audit(key=first, since=[kept])
    assert (report["verdict"], report["fork"]["yours"]) == ("failed", kept.checkpoint)


def test_a_rotation_that_was_lost_is_part_of_the_recovery(lite):
    first, backup = lite.service.key, back_up(lite)
    rotate(lite)
    restore(lite, backup)
    name = f"recovery:{recover(lite)['origin']}"
    lite.anchor()
    assert lite.audit(key=first, accepted=[name])["verdict"] == "verified"


@pytest.mark.parametrize("table", [tables.payloads, tables.envelopes], ids=lambda t: t.name)
def test_the_scrub_reports_damage_in_the_health_check_until_it_is_mended(lite, table):
    lite.decide(600)
    lite.anchor()
    assert scrub(lite.service)["damage"] == []
    whole = back_up(lite)
    with lite.service.database.write() as connection:
        chunks = connection.execute(select(table).order_by("first_seq")).all()
        in_second_tile = next(one.first_seq for one in chunks if one.first_seq >= 256)
        swap = table.update().filter_by(first_seq=in_second_tile)
        connection.execute(swap.values(lines=chunks[-1].lines, erasures=1))
    assert scrub(lite.service, 1)["damage"] == []
    (damage,) = scrub(lite.service, 1)["damage"]
    assert lite.http().get("/healthz").json()["problems"] == [f"damage: {damage}"]
    restore(lite, whole)
    assert (scrub(lite.service)["damage"], health(lite.service)["status"]) == ([], "ok")


def test_a_restore_to_this_processs_own_head_halts_it_if_another_has_signed_since(lite):
    lite.decide()
    backup = back_up(lite)
    with closing(lite.another_process()) as other:
        other.decide()
    restore(lite, backup)
    with pytest.raises(HaltedError):
        lite.decide(5)


def test_one_backup_can_be_recovered_from_twice(lite):
    first, gate = lite.service.key, lite.gate()
    decide(gate, 1)
    backup = back_up(lite)
    for _ in range(2):
        decide(gate, 2)
        kept = Held("kept", lite.checkpoint)
        restore(lite, backup)
        name = f"recovery:{recover(lite)['origin']}"
        lite.do(access.confirm_tokens({"name_or_id": "ward"}))
    decide(gate, 1)
    lite.anchor()
    assert len(lite.events("decision.recorded")) == 6
    assert lite.audit(key=first, accepted=[name], since=[kept])["verdict"] == "verified"
    assert second_verdict(lite.export(), lite.trust(key=first)) == "could not establish"


def test_a_key_that_was_rotated_out_cannot_recover(lite):
    backup, old = back_up(lite), lite.folder.key.read_bytes()
    rotate(lite)
    shown = {"checkpoint": lite.checkpoint, "rotations": lite.receipt(0)["rotations"]}
    newest = lite.folder.key.read_bytes()
    restore(lite, backup, with_guard=True)
    lite.folder.key.write_bytes(old)
    lite.restart()
    with pytest.raises(ConflictError, match="Put the newest log"):
        recover(lite, shown)
    lite.folder.key.write_bytes(newest)
    lite.restart()
    assert recover(lite, shown)["highest"] == Checkpoint.unverified(shown["checkpoint"]).size


def test_after_a_recovery_passports_are_issued_and_nothing_lost_is_assumed_away(lite):
    def built():
        proven = proven_evidence(dossier(lite.service, "m", key, (), None), "m", lite.service.key)
        terms = issuing.Terms("lab", lite.clock.now(), lite.clock.now() + 90 * DAY)
        return issuing.issue(proven, terms, ISSUER_KEY)

    key = lite.do(access.register_issuer(ISSUER))["public_key_b64"]
    lite.register()
    lite.evaluate(a_record())
    lite.decide()
    lite.erase("retention", days=1)
    backup, earlier = back_up(lite), built()
    lite.state("hold.placed", {"hold": "inquest", "reason": "a claim"})
    restore(lite, backup)
    lite.clock.sleep(3 * DAY)
    recover(lite)
    assert enforce_retention(lite.service, ADMIN)["erased"] == []
    lite.erase("retention", days=1)
    assert enforce_retention(lite.service, ADMIN)["erased"]
    again = lite.issue(earlier)
    assert (again["status"], again["findings"]) == ("suspended", [])
    fresh = lite.issue(built())
    assert (fresh["status"], fresh["findings"]) == ("active", [])
    assert [p for p in lite.audit()["problems"] if p["step"] > 2] == []
