"""C2SP tlog-witness both ways: a real `medledger witness`, and the ledger that asks it."""

import subprocess
from contextlib import closing, contextmanager, suppress

import httpx
import pytest
from nacl.signing import VerifyKey

from medledger.anchors.witness import Witness
from medledger.ledger.clock import Clock
from medledger.ledger.proofs import decode_b64
from medledger.ledger.proofs.keyring import hand_over
from medledger.ledger.proofs.note import COSIGNER, Checkpoint, Signer, VerifierKey, text_of
from medledger.schemas.refusals import HaltedError
from medledger.service import handover, reading
from medledger.service.authorities import add_witness
from medledger.service.exporting import begin_export
from medledger.service.health import health
from medledger.service.witnessing import gather
from medledger.standards.instants import DAY, SECOND
from tests.support.backups import back_up, restore
from tests.support.forger import Forger
from tests.support.ledgers import ADMIN, START, Ledger
from tests.support.postgres import free_port
from tests.support.server import MEDLEDGER, Server, wait_until


@contextmanager
def witnessing(ledger, name):
    port, folder = free_port(), ledger.folder.path.parent / name
    command = ["witness", "--log", ledger.folder.verifier_key, "--name", name, "--state", folder]
    url = f"http://127.0.0.1:{port}"

    def is_up():
        with suppress(httpx.TransportError):
            return httpx.get(url).status_code

    with subprocess.Popen([MEDLEDGER, *command, "--port", str(port)]) as process:
        try:
            wait_until(is_up)
            key = VerifierKey.parse((folder / "witness.vkey").read_text(), COSIGNER)
            add_witness(ledger.folder, url, key)
            ledger.restart()
            yield key
        finally:
            process.terminate()


def exported(ledger):
    checkpoint = begin_export(ledger.service, ADMIN, {})["checkpoint"]
    (bundle := ledger.export()).joinpath("checkpoint").write_text(checkpoint)
    return bundle


def test_a_witness_answers_as_the_protocol_says(lite, tmp_path):
    def ask(old, note, proof=()):
        lines = "".join(f"{line}\n" for line in proof)
        return witness.add_checkpoint(f"old {old}\n{lines}\n{note}".encode())

    witness = Witness(tmp_path / "w", "w", [lite.service.key], lite.clock)
    first, size, origin = lite.checkpoint, lite.size, lite.service.key.name
    status, line, _ = ask(0, first)
    signature = decode_b64(line.split()[2])
    message = f"cosignature/v1\ntime {START // SECOND}\n{text_of(first)}"
    VerifyKey(witness.key.public_key).verify(message.encode(), signature[12:])
    assert (status, signature[:12]) == (200, witness.key.key_id + (START // SECOND).to_bytes(8))

    fork = Forger(lite)
    fork.copy(lite.events())
    lite.decide(5)
    witness = Witness(tmp_path / "w", "w", [lite.service.key], lite.clock)  # it remembers
    proof, unsigned = (
        reading.consistency(lite.service, size)["proof"],
        Checkpoint(origin, 9, bytes(32)),
    )
    assert ask(0, lite.checkpoint) == (409, f"{size}\n", "text/x.tlog.size")
    assert (
        ask(size, fork.checkpoint()).status == ask(size, lite.checkpoint, proof[1:]).status == 422
    )
    assert ask(size, unsigned.signed_by(Signer(origin, bytes(32)))).status == 403
    assert ask(0, Checkpoint("other", 1, bytes(32)).signed_by(fork.signer)).status == 404
    assert ask(size + 99, lite.checkpoint).status == ask(size, "no note").status == 400
    assert ask(size, lite.checkpoint, proof).status == 200


def test_verify_takes_witnesses_and_a_quorum_and_a_second_view_gets_none(lite, tmp_path):
    with witnessing(lite, "hospital") as one:
        with witnessing(lite, "regulator") as other:
            lite.decide(3)
            both = exported(lite)
        lite.decide(3)
        single = exported(lite)
    assert [bool(w["error"]) for w in health(lite.service)["witnesses"]] == [False, True]
    verdicts = [
        lite.audit(bundle, witnesses=[one, other], quorum=quorum)["verdict"]
        for bundle, quorum in [(both, None), (single, None), (single, 1)]
    ]
    assert verdicts == ["verified", "could not establish", "verified"]

    (view := Forger(lite)).copy(lite.events()[:3])
    view.anchor(START)
    forged = view.bundle(tmp_path / "another-view")
    assert lite.audit(forged, witnesses=[one])["verdict"] == "could not establish"
    borrowed = (single / "checkpoint").read_text().splitlines(True)[-1]
    (forged / "checkpoint").write_text(view.checkpoint() + borrowed)
    (found,) = [
        p for p in lite.audit(forged, witnesses=[one])["problems"] if p["verdict"] == "failed"
    ]
    assert (found["step"], "hospital" in found["detail"]) == (3, True)


def test_against_a_url_what_follows_the_last_cosignature_may_not_grow_old(lite):
    with witnessing(lite, "hospital") as key:
        gather(lite.service)
    live = lite.live()
    lite.anchor()
    assert lite.audit(live, witnesses=[key])["verdict"] == "verified"
    lite.clock.sleep(2 * DAY)
    (found,) = lite.audit(live, witnesses=[key])["problems"]
    assert "not cosigned by a quorum" in found["detail"]


def test_a_witness_halts_a_ledger_whose_whole_folder_was_restored(lite):
    with witnessing(lite, "hospital"):
        gather(lite.service)
        backup = back_up(lite)
        lite.decide(5)
        gather(lite.service)
        restore(lite, backup, with_guard=True)
        assert "it has seen" in gather(lite.service, again=True)["witnesses"][0]["error"]
    with pytest.raises(HaltedError):
        lite.decide()


def test_a_witness_follows_the_rotations_that_it_missed(lite):
    with witnessing(lite, "hospital") as key:
        gather(lite.service)
        for _ in range(2):
            handover.rotate(lite.service, ADMIN)
        lite.decide()
        bundle = exported(lite)
    assert lite.audit(bundle, witnesses=[key])["verdict"] == "verified"


def test_a_witness_takes_nothing_more_from_a_retired_key_and_follows_no_recovery(tmp_path):
    first, second, third = (Signer("log", bytes([n]) * 32) for n in range(3))
    recovered = Signer("log/recovered", bytes([9]) * 32)

    def status(request):  # of a witness that has just started
        witness = Witness(tmp_path, "w", [first.verifier], Clock())
        return witness.add_checkpoint(request.encode()).status

    def handed(old, new):
        return status(hand_over(old, new, 5, "0" * 64))

    def signed(signer):
        return status(
            "old 0\n\n" + Checkpoint(signer.verifier.name, 9, bytes(32)).signed_by(signer)
        )

    assert (signed(second), handed(third, second), handed(first, second)) == (403, 403, 200)
    assert (handed(first, third), handed(second, first), signed(first)) == (403, 400, 403)
    assert (handed(second, recovered), signed(recovered)) == (403, 404)
    assert signed(second) == 200


def test_a_server_gathers_cosignatures_in_the_background(tmp_path):
    with (
        closing(Ledger.create(tmp_path / "data", Clock())) as ledger,
        witnessing(ledger, "w"),
        Server(ledger.folder.path) as server,
    ):
        ask = server.client().get
        (note,) = wait_until(lambda: ask("/v1/checkpoints/witnessed").json()["checkpoints"])
    assert note.splitlines()[-1].startswith("— w ")
