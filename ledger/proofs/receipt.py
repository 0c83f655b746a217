"""A receipt: one entry, its payload line, and a C2SP tlog-proof that the log holds it."""

import re
from binascii import b2a_base64
from typing import NotRequired, TypedDict

from medledger.ledger.proofs import ProofError, decode_b64
from medledger.ledger.proofs.entry import ERASED, FORMAT_VERSION, Entry
from medledger.ledger.proofs.keyring import Keyring
from medledger.ledger.proofs.note import Checkpoint, VerifierKey
from medledger.ledger.proofs.tree import check_inclusion, leaf_hash

_HEADER = "c2sp.org/tlog-proof@v1\n"
_PROOF = re.compile(
    re.escape(_HEADER) + r"(?:extra \S*\n)?index (0|[1-9][0-9]{0,18})\n((?:\S+\n)*)\n(.*)",
    re.DOTALL,
)
path_line = b2a_base64


class Receipt(TypedDict):
    v: int
    entry: str
    payload_line: str
    proof: str
    rotations: NotRequired[list[str]]
    anchor: NotRequired[str]


def make_receipt(
    seq: int, entry: bytes, line: bytes, path: bytes, checkpoint: str, rotations: list[str]
) -> Receipt:
    """`path` holds each hash as `path_line` gives it."""
    receipt: Receipt = {
        "v": FORMAT_VERSION,
        "entry": entry.decode(),
        "payload_line": line.decode(),
        "proof": f"{_HEADER}index {seq}\n{path.decode()}\n{checkpoint}",
    }
    if rotations:
        receipt["rotations"] = rotations
    return receipt


def checkpoint_in(receipt: Receipt) -> str:
    return receipt["proof"].partition("\n\n")[2]


def check_receipt(receipt: Receipt, key: VerifierKey) -> tuple[Entry, Checkpoint]:
    """The leaf is derived from the receipt's own entry, so another entry's proof cannot pass."""
    if not (match := _PROOF.fullmatch(receipt["proof"])):
        raise ProofError("the proof is not a tlog-proof")
    checkpoint = Keyring(key, receipt.get("rotations", ())).open(match[3])
    data, line = receipt["entry"].encode(), receipt["payload_line"].encode()
    entry = Entry.parse(data)
    if entry.seq != int(match[1]):
        raise ProofError(f"the proof is for entry {match[1]}, not entry {entry.seq}")
    path = [decode_b64(text) for text in match[2].split()]
    check_inclusion(leaf_hash(data), entry.seq, checkpoint.size, path, checkpoint.root)
    if line != ERASED and not entry.commits_to(line):
        raise ProofError(f"the payload is not the one that entry {entry.seq} commits to")
    return entry, checkpoint
