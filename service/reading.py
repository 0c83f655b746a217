"""Reads whose answer depends on who asks, and the log's own files and proofs."""

from dataclasses import replace

from medledger.ledger.proofs import encode_b64
from medledger.ledger.proofs.entry import Entry, payload_of
from medledger.ledger.proofs.tiles import Tile
from medledger.ledger.proofs.tree import prove_consistency
from medledger.ledger.store import Store
from medledger.projections.decision_queries import DecisionFilter
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, NotFoundError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.standards.roles import Permission, needed_to_read


def visible_to(caller: Caller, wanted: DecisionFilter) -> DecisionFilter:
    return wanted if caller.may(Permission.READ_LOG) else replace(wanted, actor=caller.actor)


def entry(service: Service, caller: Caller, seq: int, as_of: str | None) -> Document:
    with service.read() as store:
        if as_of and seq >= View.open(store, as_of, service.clock.now()).size:
            raise NotFoundError(f"entry {seq} was not there yet")
        found = _readable(store, caller, seq)
        receipt = store.receipt(seq)
    return {
        "entry": found._asdict() | {"v": receipt["v"]},
        "payload": payload_of(receipt["payload_line"].encode()),
        "proof": receipt["proof"],
        "receipt": receipt,
    }


def envelope(service: Service, caller: Caller, seq: int) -> bytes:
    with service.read() as store:
        _readable(store, caller, seq)
        if data := store.envelope(seq):
            return data
    raise NotFoundError(f"entry {seq} came with no envelope")


def consistency(service: Service, old_size: int, size: int | None = None) -> Document:
    with service.read() as store:
        newest = {"checkpoint": store.checkpoint} if size is None else {}
        size = store.size if size is None else size
        if not 0 < old_size <= size <= store.size:
            raise InvalidError(f"sizes must rise, between 1 and {store.size}", field="from")
        proof = [encode_b64(value) for value in prove_consistency(old_size, size, store.nodes)]
        return {"from": old_size, "size": size, "proof": proof, **newest}


def bundle_file(service: Service, path: str) -> bytes:
    """A tile at any width that the log has reached, so that an export can outlast new entries."""
    tile = Tile.parse(path)
    with service.read() as store:
        if tile is None or tile.width > Tile.at(tile.folder, tile.number, store.size).width:
            raise NotFoundError("the log has no such tile")
        return store.tile(tile)


def _readable(store: Store, caller: Caller, seq: int) -> Entry:
    if not 0 <= seq < store.size:
        raise NotFoundError(f"the last entry is {store.size - 1}")
    found = store.entry(seq)
    caller.require(needed_to_read(found.type, own=found.actor == caller.actor))
    return found
