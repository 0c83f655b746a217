import base64
import json
from hashlib import sha256

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medledger.ledger.proofs import ProofError, tiles, tree
from medledger.ledger.proofs.tiles import Tile
from tests.support.needs import need_shared

LEAVES = [tree.leaf_hash(b"%d" % n) for n in range(600)]
NODES = tree.Frontier().grown(LEAVES)[1]


def by_the_rfc(leaves):
    if len(leaves) == 1:
        return leaves[0]
    split = 1 << (len(leaves) - 1).bit_length() - 1
    return sha256(b"\x01" + by_the_rfc(leaves[:split]) + by_the_rfc(leaves[split:])).digest()


def holds(check, *arguments):
    try:
        check(*arguments)
    except ProofError:
        return False
    return True


def spoiled(proof):
    yield from ([*proof[:at], bytes(32), *proof[at + 1 :]] for at in range(len(proof)))
    yield [*proof, bytes(32)]
    if proof:
        yield proof[:-1]


def vectors(name):
    for line in need_shared(f"data/rfc6962/rfc6962_{name}.jsonl").read_text().splitlines():
        case = json.loads(line)
        hashes = {
            k: base64.b64decode(v or "") for k, v in case.items() if "root" in k or "Hash" in k
        }
        yield case | hashes | {"proof": [base64.b64decode(p or "") for p in case["proof"] or []]}


def test_the_public_tree_vectors():
    known = json.loads(need_shared("data/rfc6962/rfc6962_tree.json").read_text())
    leaves = [tree.leaf_hash(bytes.fromhex(leaf)) for leaf in known["leaves_hex"]]
    levels = enumerate(known["node_hashes_hex_by_level"])
    nodes = {(h, i): bytes.fromhex(value) for h, row in levels for i, value in enumerate(row)}
    assert tree.Frontier().grown(leaves)[1] == nodes
    (roots,) = [value for name, value in known.items() if name.startswith("root")]
    assert [tree.root_of(leaves[:size]).hex() for size in range(9)] == roots


def test_the_public_inclusion_vectors():
    cases = list(vectors("inclusion"))
    assert len(cases) == 98
    for c in cases:
        given = c["leafHash"], c["leafIdx"], c["treeSize"], c["proof"], c["root"]
        assert holds(tree.check_inclusion, *given) != c["wantErr"], c["file"]


def test_the_public_consistency_vectors():
    cases = list(vectors("consistency"))
    assert len(cases) == 98
    for c in cases:
        given = c["size1"], c["root1"], c["size2"], c["root2"], c["proof"]
        assert holds(tree.check_consistency, *given) != c["wantErr"], c["file"]


@pytest.mark.parametrize("size", range(1, 35))
def test_every_proof_of_a_small_tree_holds_and_no_spoiled_one_does(size):
    root = by_the_rfc(LEAVES[:size])
    for index in range(size):
        proof = tree.prove_inclusion(index, size, lambda _: NODES)
        assert holds(tree.check_inclusion, LEAVES[index], index, size, proof, root)
        for bad in spoiled(proof):
            assert not holds(tree.check_inclusion, LEAVES[index], index, size, bad, root)
        old = index + 1, by_the_rfc(LEAVES[: index + 1])
        proof = tree.prove_consistency(index + 1, size, lambda _: NODES)
        assert holds(tree.check_consistency, *old, size, root, proof)
        assert not holds(tree.check_consistency, old[0], bytes(32), size, root, proof)
        for bad in spoiled(proof):
            assert not holds(tree.check_consistency, *old, size, root, bad)


@given(st.lists(st.integers(1, 70), min_size=1, max_size=8))
def test_root_and_proofs_do_not_depend_on_how_leaves_were_batched(batches):
    frontier = tree.Frontier()
    for count in batches:
        new = range(frontier.size, frontier.size + count)
        frontier, fresh = frontier.grown(LEAVES[new.start : new.stop])
        prover = tree.BulkProver(new.stop, fresh, bytes)
        due = [b"".join(tree.prove_inclusion(index, new.stop, lambda _: NODES)) for index in new]
        for part in slice(1), slice(count // 3, count // 2 + 1), slice(None), slice(-1, None):
            assert prover.prove(new[part]) == due[part]
    assert frontier.root() == by_the_rfc(LEAVES[: sum(batches)])


@pytest.mark.parametrize(
    ("tile", "path"),
    [
        (Tile("tile/0", 5, 256), "tile/0/005"),
        (Tile("tile/entries", 1_234_067, 8), "tile/entries/x001/x234/067.p/8"),
        (Tile("payloads", 1000, 256), "payloads/x001/000"),
    ],
)
def test_tile_paths(tile, path):
    assert (tile.path, Tile.parse(path)) == (path, tile)


@pytest.mark.parametrize(
    "path", ["tile/0/5", "tile/0/x000/005", "tile/0/005.p/0", "tile/0/005.p/256", "tile/0/../000"]
)
def test_a_tile_has_one_path_only(path):
    assert Tile.parse(path) is None


def test_the_tiles_of_seventy_thousand_entries():
    widths = [
        [tile.width for tile in tiles.tiles_in(tiles.hash_folder(level), 70_000)]
        for level in tiles.hash_levels(70_000)
    ]
    assert widths == [[256] * 273 + [112], [256, 17], [1]]
