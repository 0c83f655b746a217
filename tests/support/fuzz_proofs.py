"""Fuzz targets for ledger/proofs. Each may raise ProofError, and accept only what was signed."""

import json
from functools import wraps

from medledger.ledger.proofs import ProofError, tiles, tree
from medledger.ledger.proofs.cosignature import cosign, cosigned_at
from medledger.ledger.proofs.entry import (
    Columns,
    Entry,
    chain_entries,
    payload_of,
    payloads_of,
    texts_of,
)
from medledger.ledger.proofs.keyring import Keyring, hand_over, open_handover
from medledger.ledger.proofs.note import COSIGNER, Checkpoint, Signer, VerifierKey, text_of
from medledger.schemas.canonical import canonical_json
from tests.support.fuzz_mutator import Target
from tests.support.ledgers import START

_OLD, _NEW = (Signer("ledger.example.org/log", bytes([n]) * 32) for n in (1, 2))
_WITNESS = Signer("witness.example.org", bytes([3]) * 32, COSIGNER)
_ENTRIES, _LEAVES = chain_entries(
    0, "decision.recorded", "a", "2026-03-01T09:00:00.000000Z", [b"a" * 64] * 13, bytes(32)
)


def _or_proof_error(check):
    @wraps(check)
    def accepts(name, data):
        try:
            return check(name, data) is not False
        except ProofError:
            return False

    return accepts


def notes(*_):
    head = Checkpoint(_OLD.verifier.name, 13, tree.root_of(_LEAVES))
    note, handover = head.signed_by(_NEW), hand_over(_OLD, _NEW, 5, "a" * 64)
    cosigned = note + cosign(text_of(note), _WITNESS, START)
    seeds = {"key": str(_OLD.verifier), "checkpoint": cosigned, "cosignature": cosigned}
    seeds |= {"handover": handover, "checkpoint to sign": text_of(note)}
    seeds["handover to sign"] = text_of(handover)

    @_or_proof_error
    def accepts(name, data):
        text = data.decode(errors="surrogateescape")  # as a command's arguments arrive
        signable = data.decode(errors="replace")
        if name == "key":
            assert str(VerifierKey.parse(text)) == text.strip()
        elif name == "checkpoint":
            assert Keyring(_OLD.verifier, [handover]).open(text) == head
            assert text_of(text) == text_of(note)
        elif name == "handover":
            assert Keyring(_NEW.verifier, [text]).handovers == [open_handover(handover)]
        elif name == "cosignature":
            if (time := cosigned_at(text, _WITNESS.verifier)) is None:
                return False
            assert (time, text_of(text)) == (START, text_of(note))
        elif name == "checkpoint to sign":
            opened = Checkpoint.open(_NEW.sign(signable), _NEW.verifier)
            assert signable.startswith(text_of(opened.signed_by(_NEW)))
        else:
            signed = _OLD.sign(signable) + _NEW.signature_line(signable)
            assert Keyring(_OLD.verifier, [signed]).keys == [_OLD.verifier, _NEW.verifier]
        return True

    return Target({name: text.encode() for name, text in seeds.items()}, accepts)


def proofs(*_):
    """A seed is a position in its first byte, and then the hashes. The signed head is fixed."""
    size, root = len(_LEAVES), tree.root_of(_LEAVES)

    def read(nodes):
        return {(h, i): tree.root_of(_LEAVES[i << h : i + 1 << h]) for h, i in nodes}

    provers = {"inclusion": tree.prove_inclusion, "consistency": tree.prove_consistency}
    seeds = {
        f"{kind} {at}": bytes([at]) + b"".join(prove(at, size, read))
        for kind, prove in provers.items()
        for at in (1, 4, 7, 12)
    }

    @_or_proof_error
    def accepts(name, data):
        (kind, honest), at = name.split(), int.from_bytes(data[:1], signed=True)
        path = [data[start : start + 32] for start in range(1, len(data), 32)]
        if kind == "inclusion":
            tree.check_inclusion(_LEAVES[int(honest)], at, size, path, root)
        else:
            tree.check_consistency(at, tree.root_of(_LEAVES[: int(honest)]), size, root, path)
        assert data == seeds[name]

    return Target(seeds, accepts)


def tile_files(*_):
    line = b"0" * 32 + b" " + canonical_json({"a": [1, 0.5, 1e-7, "é", None], "b": {"c": True}})
    seeds = {"path": b"tile/entries/x001/x234/067.p/13", "hashes": b"".join(_LEAVES[:2])}
    seeds |= {"entries": tiles.pack_entries(_ENTRIES[:3]), "payloads": line + b"\n" + line}

    @_or_proof_error
    def accepts(name, data):
        if name == "path":
            if not (tile := tiles.Tile.parse(text := data.decode(errors="surrogateescape"))):
                return False
            assert tile.path == text
            assert tiles.Tile.at(tile.folder, tile.number, tile.positions.stop) == tile
        elif name == "hashes":
            assert b"".join(tiles.unpack_hashes(data, 2)) == data
        elif name == "entries":
            _check_entries(data)
        else:
            return all(
                [*map(_is_payload, lines := data.split(b"\n"), payloads_of(texts_of(lines)))]
            )
        return True

    return Target(seeds, accepts)


def _check_entries(data):
    """The audit's quick reader and its careful one must never see different entries."""
    entries = tiles.unpack_entries(data)
    columns = Columns.parse(data)
    assert list(columns.entries)[: len(entries)] == entries
    for entry, seq in zip(entries, columns.seqs, strict=False):
        parsed = Entry.parse(entry)
        assert canonical_json(parsed._asdict() | {"v": 1}) == entry
        assert (parsed.seq, type(parsed.recorded)) == (int(seq), int)


def _is_payload(line, payload):
    if payload is not None:
        assert canonical_json(json.loads(line[33:])) == line[33:]
    return payload_of(line) == payload
