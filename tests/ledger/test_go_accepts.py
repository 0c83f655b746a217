import json
import os
import subprocess
from pathlib import Path

from medledger.ledger.proofs.note import Checkpoint
from medledger.service import reading
from tests.support.needs import lacking, need_program

GOPATH = Path("/usr/share/gocode")


def test_gos_tlog_and_note_accept_our_checkpoints_proofs_and_tiles(lite, tmp_path):
    go = need_program("go")
    if not (GOPATH / "src/golang.org/x/mod").is_dir():
        lacking("Debian's golang-golang-x-mod-dev")
    environment = {"GO111MODULE": "off", "GOPATH": str(GOPATH), "GOCACHE": str(tmp_path / "cache")}
    build = [go, "build", "-o", tmp_path / "check", Path(__file__).parent / "go/main.go"]
    subprocess.run(build, env=os.environ | environment, check=True)

    receipts, heads = [], [lite.checkpoint]
    for count in 1, 1, 2, 7, 100, 140, 256, 300, 1:
        receipts.append(lite.decide(count)["receipt"])
        heads.append(lite.checkpoint)
    with lite.service.read() as store:
        receipts += [store.receipt(seq) for seq in range(0, store.size, 9)]
    proofs = [reading.consistency(lite.service, Checkpoint.unverified(h).size) for h in heads]
    claims = {
        "Key": str(lite.service.key),
        "Bundle": str(lite.export()),
        "Checkpoint": lite.checkpoint,
        "Receipts": receipts,
        "Consistency": [
            {"Old": old, "New": proved["checkpoint"], "Proof": proved["proof"]}
            for old, proved in zip(heads, proofs, strict=True)
        ],
    }

    def run():
        given = json.dumps(claims)
        return subprocess.run([tmp_path / "check"], input=given, capture_output=True, text=True)

    assert run().stdout.split() == [str(len(receipts)), str(len(heads))], run().stderr
    receipts[3]["entry"] = receipts[4]["entry"]
    assert run().returncode == 1
