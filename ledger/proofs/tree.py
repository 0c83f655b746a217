"""The Merkle tree of RFC 6962 section 2.1, with its inclusion and consistency proofs.

A node (height, index) stands over the leaves from index * 2**height up to, but not including,
(index + 1) * 2**height. On the tree's right edge it may lack some of them, and is then folded from
the complete nodes below it. Prover and checker share the functions that list a proof's nodes.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from hashlib import sha256
from itertools import chain
from operator import add
from typing import TypeAlias

from medledger.ledger.proofs import ProofError

HASH_SIZE = 32
EMPTY_ROOT = sha256().digest()

Node: TypeAlias = tuple[int, int]
NodeReader: TypeAlias = Callable[[Collection[Node]], Mapping[Node, bytes]]


def digests(items: Iterable[bytes], prefix: bytes = b"") -> list[bytes]:
    """The SHA-256 of each, after a prefix. To copy a hash is quicker than to begin one."""
    begun, found = sha256(prefix).copy, []
    for item in items:
        (state := begun()).update(item)
        found.append(state.digest())
    return found


def leaf_hash(entry: bytes) -> bytes:
    return sha256(b"\x00" + entry).digest()


def leaf_hashes(entries: Iterable[bytes]) -> list[bytes]:
    return digests(entries, b"\x00")


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def parents_of(row: Sequence[bytes]) -> list[bytes]:
    """The row above. A last hash without a sibling is left out."""
    return digests(map(add, row[::2], row[1::2]), b"\x01")


def root_of(row: Sequence[bytes]) -> bytes:
    """The root over a row of hashes of one height."""
    while len(row) > 1:
        row = parents_of(row) + ([row[-1]] if len(row) % 2 else [])
    return row[0] if row else EMPTY_ROOT


def subtrees(start: int, end: int) -> list[Node]:
    """The complete subtrees that make up a span, from the left. `start` must begin the first."""
    nodes = []
    while start < end:
        height = (end - start).bit_length() - 1
        nodes.append((height, start >> height))
        start += 1 << height
    return nodes


def fold(hashes: Sequence[bytes]) -> bytes:
    """The root over the hashes of `subtrees`."""
    root = hashes[-1] if hashes else EMPTY_ROOT
    for left in reversed(hashes[:-1]):
        root = node_hash(left, root)
    return root


def root_at(size: int, read: NodeReader) -> bytes:
    return _hashes([(size.bit_length(), 0)], size, read)[0]


class Frontier:
    """The right edge of a tree: all that it takes to append leaves and to know the root."""

    def __init__(self, size: int = 0, nodes: Mapping[Node, bytes] | None = None) -> None:
        self.size = size
        self.nodes = {node: (nodes or {})[node] for node in subtrees(0, size)}

    def root(self) -> bytes:
        return fold(list(self.nodes.values()))

    def grown(self, leaves: Sequence[bytes]) -> tuple["Frontier", "Growth"]:
        """The edge with these leaves appended, and every node that they complete."""
        after, nodes = Frontier(), dict(self.nodes)
        rows: list[tuple[int, list[bytes]]] = []
        tips, first, row = [], self.size, list(leaves)
        while row:
            height = len(rows)
            rows.append((first, row))
            if (first + len(row)) % 2:  # its last has no sibling yet
                tips.append(((height, first + len(row) - 1), row[-1]))
            if first % 2:
                row = [nodes.pop((height, first - 1)), *row]
            first, row = first // 2, parents_of(row) if len(row) > 1 else []
        nodes.update(reversed(tips))
        after.size, after.nodes = self.size + len(leaves), nodes
        return after, Growth(rows, self.nodes)


class Growth(Mapping[Node, bytes]):
    """New nodes, with the edge that they grew from. Kept in rows, since most are never read."""

    def __init__(self, rows: list[tuple[int, list[bytes]]], edge: Mapping[Node, bytes]) -> None:
        self._rows, self._edge = rows, edge

    def __getitem__(self, node: Node) -> bytes:
        if node in self._edge:
            return self._edge[node]
        first, row = self._rows[node[0]] if node[0] < len(self._rows) else (0, [])
        if not 0 <= node[1] - first < len(row):
            raise KeyError(node)
        return row[node[1] - first]

    def __iter__(self) -> Iterator[Node]:
        return chain(self._edge, self.new_from(0))

    def __len__(self) -> int:
        return len(self._edge) + sum(len(row) for _, row in self._rows)

    def new_from(self, lowest: int) -> dict[Node, bytes]:
        return {
            (height, index): value
            for height, (first, row) in enumerate(self._rows[lowest:], lowest)
            for index, value in enumerate(row, first)
        }


def prove_inclusion(index: int, size: int, read: NodeReader, height: int = 0) -> list[bytes]:
    """Of a leaf, or of the node with that index at a greater `height`."""
    return _hashes(_siblings(height, index, size), size, read)


class BulkProver:
    """Inclusion proofs for neighbouring leaves, which share all but the foot of their paths.

    Each comes as one string, of its hashes as `spell` writes them.
    """

    def __init__(
        self, size: int, nodes: Mapping[Node, bytes], spell: Callable[[bytes], bytes]
    ) -> None:
        self._size, self._nodes, self._spell = size, nodes, spell
        self._paths: dict[Node, bytes] = {((size - 1).bit_length(), 0): b""}

    def prove(self, leaves: range) -> list[bytes]:
        first, last, height = leaves.start, leaves.stop - 1, 0
        while first >> height != last >> height or (height, first >> height) not in self._paths:
            height += 1
        paths, sibling = [self._paths[height, first >> height]], self._sibling
        for level in reversed(range(height)):
            low, high = first >> level, last >> level
            if low == high:
                paths[0] = self._paths[level, low] = sibling(level, low) + paths[0]
            else:
                above, span = low >> 1, range(low, high + 1)
                paths = [sibling(level, at) + paths[(at >> 1) - above] for at in span]
        return paths

    def _sibling(self, height: int, index: int) -> bytes:
        if (index ^ 1) + 1 << height <= self._size:
            return self._spell(self._nodes[height, index ^ 1])
        if index + 1 << height < self._size:
            return self._spell(*_hashes([(height, index ^ 1)], self._size, lambda _: self._nodes))
        return b""


def check_inclusion(
    leaf: bytes, index: int, size: int, proof: Sequence[bytes], root: bytes
) -> None:
    if not 0 <= index < size:
        raise ProofError(f"a tree of {size} entries has no entry {index}")
    if len(leaf) != HASH_SIZE:
        raise ProofError("the leaf is not a SHA-256 hash")
    reached = leaf
    for (_, at), sibling in _paired(_siblings(0, index, size), proof):
        reached = node_hash(reached, sibling) if at % 2 else node_hash(sibling, reached)
    if reached != root:
        raise ProofError(f"the proof does not lead from entry {index} to the root")


def prove_consistency(old_size: int, size: int, read: NodeReader) -> list[bytes]:
    return _hashes(_consistency_nodes(old_size, size), size, read)


def check_consistency(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> None:
    """Check that the tree of `size` entries begins with the tree of `old_size`."""
    if not 0 < old_size <= size:  # every tree extends the empty one, so that would prove nothing
        raise ProofError(f"no proof leads from {old_size} entries to {size}")
    old = new = old_root
    for (height, index), value in _paired(_consistency_nodes(old_size, size), proof):
        if (end := index + 1 << height) == old_size:
            old = new = value
        elif end < old_size:
            old, new = node_hash(value, old), node_hash(value, new)
        else:
            new = node_hash(new, value)
    if (old, new) != (old_root, root):
        raise ProofError(f"the tree of {size} entries does not extend the tree of {old_size}")


def _siblings(height: int, index: int, size: int) -> list[Node]:
    """What joins a node on its way up to the root."""
    return [
        (level, sibling)
        for level in range(height, (size - 1).bit_length())
        if (sibling := index >> (level - height) ^ 1) << level < size
    ]


def _consistency_nodes(old_size: int, size: int) -> list[Node]:
    """The old tree's last subtree, unless that is the old tree itself, then its way to the root."""
    if old_size == size:
        return []
    height, index = subtrees(0, old_size)[-1]
    return ([(height, index)] if index else []) + _siblings(height, index, size)


def _hashes(nodes: list[Node], size: int, read: NodeReader) -> list[bytes]:
    """In one batched read."""
    edge = {(h, i): subtrees(i << h, size) for h, i in nodes if i + 1 << h > size}
    known = read([*(node for node in nodes if node not in edge), *chain(*edge.values())])
    return [fold([known[n] for n in edge[node]]) if node in edge else known[node] for node in nodes]


def _paired(nodes: Sequence[Node], proof: Sequence[bytes]) -> Iterable[tuple[Node, bytes]]:
    if len(proof) != len(nodes) or any(len(value) != HASH_SIZE for value in proof):
        raise ProofError(f"the proof must hold {len(nodes)} hashes of {HASH_SIZE} bytes")
    return zip(nodes, proof, strict=True)
