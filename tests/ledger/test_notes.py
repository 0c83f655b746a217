import json

import pytest

from medledger.ledger.proofs import ProofError
from medledger.ledger.proofs.entry import Entry
from medledger.ledger.proofs.note import Checkpoint, Signer, VerifierKey, open_note
from medledger.ledger.proofs.receipt import check_receipt
from medledger.schemas.canonical import canonical_json
from tests.support.needs import need_shared

SIGNER = Signer("example.org/log", bytes(32))
HEAD = Checkpoint("example.org/log", 12, bytes(range(32)))
NOTE = HEAD.signed_by(SIGNER)


def test_the_specifications_example_opens():
    known = json.loads(need_shared("data/rfc6962/signed_note_example.json").read_text())
    key = VerifierKey.parse(known["vkey"])
    assert str(key) == known["vkey"]
    assert open_note(known["note"], key) == known["note"].split("\n\n")[0] + "\n"


def test_no_character_of_a_checkpoint_can_change():
    assert Checkpoint.open(NOTE, SIGNER.verifier) == HEAD
    for at, old in enumerate(NOTE):
        for new in {chr(ord(old) ^ 1), chr(ord(old) + 1), " ", "", "\n"} - {old}:
            with pytest.raises(ProofError):
                Checkpoint.open(NOTE[:at] + new + NOTE[at + 1 :], SIGNER.verifier)


def test_other_signatures_are_passed_over():
    others = [HEAD.signed_by(Signer(f"w{n}", bytes([n] * 32))).split("\n\n")[1] for n in range(20)]
    assert Checkpoint.open(NOTE + "".join(others), SIGNER.verifier) == HEAD


def test_a_key_speaks_for_its_own_origin_only():
    foreign = Checkpoint("example.org/other", 12, HEAD.root).signed_by(SIGNER)
    with pytest.raises(ProofError, match=r"checkpoint of example\.org/other"):
        Checkpoint.open(foreign, SIGNER.verifier)


def test_an_entry_is_canonical_json_with_exactly_its_seven_members(lite):
    text = lite.decide()["receipt"]["entry"].encode()
    assert text == canonical_json(json.loads(text))
    assert json.loads(text) == Entry.parse(text)._asdict() | {"v": 1}


def test_a_receipt_binds_its_entry_payload_and_proof(lite):
    one, other = lite.decide()["receipt"], lite.decide()["receipt"]
    assert check_receipt(one, lite.service.key)[0].type == "decision.recorded"
    for member in "entry", "payload_line", "proof":
        with pytest.raises(ProofError):
            check_receipt(one | {member: other[member]}, lite.service.key)
    with pytest.raises(ProofError, match="not signed by"):
        check_receipt(one, Signer(lite.service.key.name, bytes(32)).verifier)
