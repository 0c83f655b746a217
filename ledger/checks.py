"""Holding what is stored against the signed head, a tile at a time."""

from binascii import hexlify

from medledger.ledger import tables
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, Columns
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tiles import TILE_HEIGHT, Tile
from medledger.ledger.proofs.tree import (
    Frontier,
    check_inclusion,
    digests,
    leaf_hashes,
    root_of,
    subtrees,
)
from medledger.ledger.store import LOWEST_STORED, Store, parse_entry
from medledger.schemas.refusals import DamagedError


def checked_tile(log: Store, tile: Tile) -> tuple[Columns, list[bytes]]:
    """A tile's entries and payload lines. Raises on anything that the head does not sign."""
    span = tile.positions
    stored, lines = log.lines(tables.entries, span), log.lines(tables.payloads, span)
    try:
        columns = Columns.parse(tiles.pack_entries(stored))
    except (ProofError, OverflowError):
        columns = None
    if not columns or hexlify(b"".join(digests(lines))) != b"".join(columns.payload_hashes):
        for seq, entry, line in zip(span, stored, lines, strict=True):
            if not parse_entry(seq, entry).commits_to(line) and line != ERASED:
                raise DamagedError(f"the payload of entry {seq} does not match its hash")
    assert columns  # or one of them would not have parsed
    # The root over all the tiles is the root of the tree, so each is one leaf of that.
    count, signed = tiles.tile_count(log.size), Checkpoint.unverified(log.checkpoint)
    proof = log.prove(tile.number, signed, TILE_HEIGHT)
    try:
        check_inclusion(root_of(leaf_hashes(stored)), tile.number, count, proof, signed.root)
    except ProofError:
        among = f"{span[0]} to {span[-1]}"
        raise DamagedError(f"entries {among}, or their hashes, are not the signed ones") from None
    return columns, lines


def check_nodes(log: Store, tile: Tile) -> None:
    """The stored hashes that a tile's entries complete. Receipts are made of them."""
    span = tile.positions
    frontier = Frontier(span.start, log.nodes(subtrees(0, span.start)))
    _, fresh = frontier.grown(leaf_hashes(log.lines(tables.entries, span)))
    if log.nodes(due := fresh.new_from(LOWEST_STORED)) != due:
        raise DamagedError(f"a stored hash over entries {span[0]} to {span[-1]} is wrong")
