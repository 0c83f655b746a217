"""Each lie that an operator could put in a payload, with the step that must catch it."""

import base64
import copy
from hashlib import sha256

from nacl.signing import SigningKey

from medledger.audit.held import Held
from medledger.audit.trust import NamedKey
from medledger.ledger.proofs import encode_b64
from medledger.schemas.canonical import canonical_json
from medledger.standards.erasure import stand_in
from medledger.standards.hostlog import entry_hash_of, shipped_line
from medledger.standards.instants import format_instant
from medledger.standards.passport import passport_sha256, sign, signature_of
from tests.support import samples
from tests.support.ledgers import (
    ISSUER,
    PASSPORT,
    START,
    a_passport,
)

THIEF = SigningKey(b"t" * 32)
THIEFS = encode_b64(bytes(THIEF.verify_key))

LIES = {}


def lie(step, detail, verdict="failed"):
    """The function tells the lie, and returns the position at which it must be caught."""
    return lambda tell: LIES.setdefault(tell.__name__, (tell, step, detail, verdict))


@lie(4, "the role evaluator may not withdraw")
def an_evaluator_revokes_a_passport(log, at):
    log[at.revoked].actor = log.ledger.lab.actor
    return at.revoked


@lie(4, "had been given no role")
def a_nobody_records_a_result(log, at):
    log[at.result].actor = "nobody"
    return at.result


@lie(4, "held no live token")
def an_actor_goes_on_after_its_token_was_revoked(log, at):
    task = samples.CHEST.registration | {"task": "another"}
    return log.replace(at.late, "task.registered", task, actor=log.ledger.lab.actor)


@lie(4, "held no live token")
def an_actor_goes_on_after_its_token_has_expired(log, at):
    log[at.last].actor = log.ledger.temp.actor
    return at.last


@lie(4, "the role board may not manage")
def a_board_member_enrols_itself_as_an_operator(log, at):
    grant = {"actor": "0" * 12, "name": "mole", "role": "admin"}
    return log.replace(at.late, "operator.enrolled", grant, actor=log.ledger.board.actor)


def _reissue(log, seq, passport):
    said = log[log.at.brief].payload | {"passport": passport, "sha256": passport_sha256(passport)}
    return log.replace(seq, "passport.issued", said)


@lie(4, "not a registered issuer's key")
def a_passport_is_signed_by_an_unregistered_key(log, at):
    return _reissue(log, at.late, a_passport("x", key=THIEF))


@lie(4, "was retired")
def a_passport_is_signed_by_a_retired_key(log, at):
    return _reissue(log, at.late, a_passport("x"))


@lie(4, "does not verify")
def a_passport_is_given_a_longer_life(log, at):
    return _reissue(log, at.passport, PASSPORT | {"expiry_utc": "2099-01-01T00:00:00Z"})


@lie(4, "by a key that you did not give", "could not establish")
def the_operator_registers_its_own_key_in_an_issuers_name(log, at):
    log.trust["issuer_keys"] = [NamedKey("lab", ISSUER["public_key_b64"])]
    log.replace(at.retired, "issuer.registered", {"name": "Lab ", "public_key_b64": THIEFS})
    forged = a_passport("x", days=400)
    forged = sign(forged | {"issuer": forged["issuer"] | {"public_key_b64": THIEFS}}, THIEF)
    log[_reissue(log, at.late, forged)].payload |= {"issuer": "Lab ", "issuer_key_b64": THIEFS}
    return at.late


@lie(4, "signed 3 lines, and 2 follow")
def a_hosts_decision_is_dropped(log, at):
    log.blank(at.middle_run + 3)
    return at.middle_run


@lie(4, "the log lacks lines 3 to 5")
def a_whole_run_is_dropped(log, at):
    log.blank(*range(at.middle_run, at.last_run))
    return at.last_run


@lie(4, "the log lacks line 8")
def a_hosts_last_run_is_dropped(log, at):
    host = log.ledger.host
    head = {"chain": host.chain, "position": 8, "run_sha256": host.previous_run}
    log.trust["since"] = [Held("head.json", None, chains=[head])]
    log.blank(*range(at.last_run, at.last_run + 4))


@lie(4, "no signed run covers this line")
def a_hosts_decision_is_invented(log, at):
    model = log[at.last_run + 3]
    vars(log[at.diverged]).update(copy.deepcopy(vars(model)))
    return at.diverged


@lie(4, "not the lines that the host signed")
def a_hosts_decision_is_changed(log, at):
    log[at.first_run + 2].payload["decision"]["ts"] = format_instant(START + 1)
    return at.first_run


@lie(4, "not the lines that the host signed")
def a_hosts_decision_is_changed_beside_its_own_spelling(log, at):
    log[at.last_run + 2].payload["decision"]["ts"] = format_instant(START + 1)
    return at.last_run


def _sign_again(run):
    run.payload["signature"] = signature_of(run.payload["statement"].encode(), THIEF)


@lie(4, "did not sign this run")
def the_operator_signs_a_run_itself(log, at):
    _sign_again(log[at.last_run])
    return at.last_run


def _swap_the_key(log, at, event_type, **more):
    host = log[at.first_run].actor
    key = {"host": host, "public_key_b64": THIEFS}
    for run in at.first_run, at.middle_run, at.last_run:
        _sign_again(log[run])
    return log.replace(at.first_run - 1, event_type, key | more, actor=log[0].actor)


@lie(4, "by a key that you did not give", "could not establish")
def the_operator_gives_a_host_a_key_of_its_own(log, at):
    log.trust["host_keys"] = [NamedKey("ward", encode_b64(bytes(log.ledger.host.key.verify_key)))]
    return _swap_the_key(log, at, "host.registered", reason="it was lost") + 1


@lie(4, "did not endorse")
def a_hosts_key_is_rotated_without_the_old_one(log, at):
    return _swap_the_key(log, at, "host.rotated", endorsement=signature_of(b"", THIEF))


@lie(4, "did not sign both sides")
def a_host_is_accused_of_a_fork(log, at):
    held = log[at.last_run].payload
    fork = {"held": held, "offered": held | {"statement": held["statement"] + " "}}
    fork |= {"diverges_at": 6, "findings": [{"code": "host_forked", "detail": ""}]}
    return log.replace(at.diverged, "host.forked", fork, actor=log[at.last_run].actor)


@lie(4, "do not conflict")
def a_host_is_accused_of_a_fork_between_two_runs_of_one_history(log, at):
    fork = {"held": log[at.middle_run].payload, "offered": log[at.last_run].payload}
    fork |= {"diverges_at": 6, "findings": [{"code": "host_forked", "detail": ""}]}
    return log.replace(at.diverged, "host.forked", fork, actor=log[at.last_run].actor)


@lie(5, "the rules do not give its finding line_unchained")
def the_first_line_of_a_run_is_called_unchained(log, at):
    log[at.last_run + 1].payload["findings"] = [{"code": "line_unchained", "detail": ""}]
    return at.last_run + 1


@lie(5, "it hides a valid line")
def a_decision_is_passed_off_as_garbled(log, at):
    said = log[seq := at.first_run + 2].payload
    kept = b'"%s"' % base64.b64encode(shipped_line(said))
    garbled = {
        "position": 1,
        "entry_hash": entry_hash_of(said),
        "attachment": sha256(kept).hexdigest(),
    }
    log.replace(
        seq, "host.garbled", garbled | {"findings": [{"code": "invalid_line", "detail": ""}]}
    )
    log[seq].envelope = kept
    return seq


@lie(5, "should have been found: replay_diverged")
def a_replay_that_diverged_is_called_confirmed(log, at):
    log[at.diverged].payload |= {"replay": {"outcome": "confirmed"}, "findings": []}
    return at.diverged


@lie(5, "the rules do not give its finding")
def a_sound_decision_is_given_a_finding(log, at):
    log[at.first_run + 1].payload["findings"] = [{"code": "clock_ahead", "detail": ""}]
    return at.first_run + 1


@lie(5, "should have been found: passport_not_active")
def a_decision_on_a_revoked_passport_is_not_found_and_its_envelope_is_left_out(log, at):
    log[at.after_revocation].payload["findings"], log.attachments = [], False
    return at.after_revocation


@lie(5, "derived.index is 99")
def an_index_is_raised(log, at):
    log[at.result].payload["derived"]["index"] = 99
    return at.result


@lie(5, "should have been found: index_mismatch")
def a_boast_is_not_found(log, at):
    log[at.boast].payload["findings"] = []
    return at.boast


@lie(5, "score_micro is 50000001")
def a_held_out_score_is_raised(log, at):
    log[at.attempt].payload["score_micro"] += 1
    return at.attempt


@lie(5, "attempt is 1, and is 2")
def a_second_attempt_is_called_the_first(log, at):
    log[at.attempt].payload["attempt"] = 1
    return at.attempt


@lie(5, "was not due to expire")
def a_passport_is_expired_early(log, at):
    return log.replace(at.late, "passport.expired", log[at.expired].payload)


@lie(5, "no entry said so")
def an_expiry_is_suppressed(log, at):
    log.blank(at.expired)
    return at.brief


@lie(5, "so it cannot be reinstated")
def a_revoked_passport_is_revived(log, at):
    return log.replace(at.late, "passport.reinstated", log[at.revoked].payload)


@lie(5, "has not been proposed with these weights")
def other_weights_are_published_than_were_open_for_comment(log, at):
    log[at.published].payload["weights"] = {"calibration": 1}
    return at.published


@lie(5, "rests on a policy or a passport that is not valid")
def a_policy_is_published_that_no_evaluator_can_run(log, at):
    log[at.brief + 1].payload["policy"]["rules"] = "none"
    return at.first_run + 1


@lie(5, "not a canonical")
def a_payload_reads_two_ways(log, at):
    text = canonical_json(log[at.diverged].payload)
    log[at.diverged].payload = text.replace(b'"findings":', b'"findings":[],"findings":')
    return at.diverged


@lie(1, "erased with no event to say so")
def bad_news_is_erased_with_no_event(log, at):
    return log.replace(at.diverged, "decision.recorded", {"erased": True})


@lie(1, "erased with no event to say so")
def the_envelope_that_shows_a_divergence_is_removed(log, at):
    log[at.diverged].envelope = b"-"
    return at.diverged


@lie(1, "which no passport.revoked may be")
def a_revocation_is_erased_with_an_event(log, at):
    log[at.approval + 1].payload["target"] = at.revoked
    return log.replace(at.revoked, "passport.revoked", {"erased": True})


@lie(4, "a second board member must approve")
def one_board_member_erases_alone(log, at):
    log[at.approval].actor = log[at.approval - 1].actor
    return at.approval


@lie(4, "takes two board members")
def an_admin_stands_in_for_a_board_member(log, at):
    log[at.approval].actor = log[0].actor
    return at.approval


@lie(4, "no second board member has approved")
def more_is_erased_than_was_approved(log, at):
    erased = log[at.approval + 1].payload | {"target": at.boast}
    log.replace(at.late, "payload.erased", erased | {"kept": stand_in(log[at.boast].payload)})
    return at.late


@lie(4, "neither two board members nor a retention period")
def envelopes_are_erased_under_a_retention_period_that_nobody_set(log, at):
    return log.replace(at.late, "attachment.erased", {"spans": [[0, at.diverged]]})


@lie(4, "the legal hold inquest")
def a_payload_is_erased_under_a_hold(log, at):
    hold = log[at.hold].payload
    log.replace(at.after_revocation, "hold.placed", hold, actor=log[0].actor)
    return at.approval - 1
