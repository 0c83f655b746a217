"""Rehashing the stored bytes, so that a flipped bit does not wait for an auditor to find it."""

from hashlib import sha256
from itertools import islice

from medledger.ledger import disk, tables
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, attachment_in
from medledger.ledger.proofs.tiles import Tile
from medledger.ledger.store import Store
from medledger.projections import erasures
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError
from medledger.service.core import Service
from medledger.standards.instants import format_instant

# About half a second's work, so that a scheduled run never starves the appends.
TILES_PER_RUN = 200


def scrub(service: Service, most: int | None = None) -> Document:
    """`most` tiles from where the last run stopped; or else the whole log."""
    with disk.locked(service.folder.scrub_state.with_suffix(".lock")):
        state: Document = {"next": 0, "damage": {}, "completed_utc": None}
        state |= last_scrub(service)
        with service.read() as store:
            logs = [(zero, -log.start, log.size) for zero, log in store.logs()]
        each = {
            str(base + tile.positions.start): (zero, base, tile)
            for zero, base, size in logs
            for tile in tiles.tiles_in(tiles.ENTRIES, size)
        }
        state["damage"] = {name: found for name, found in state["damage"].items() if name in each}
        start = state["next"] if most else 0
        due = list(islice(each.items(), start, start + most if most else None))
        for name, (zero, base, tile) in due:
            state["damage"].pop(name, None)
            with service.read() as store:
                try:
                    _check(store, Store(store.connection, base), zero, tile)
                except (DamagedError, ProofError) as error:
                    state["damage"][name] = str(error)
        state["next"] = start + len(due)
        if len(due) != most:
            state |= {"next": 0, "completed_utc": format_instant(service.clock.now())}
        disk.save_state(service.folder.scrub_state, state, may_lag=True)
    return {"damage": list(state["damage"].values()), "completed_utc": state["completed_utc"]}


def last_scrub(service: Service) -> Document:
    return disk.load_state(service.folder.scrub_state)


def _check(store: Store, log: Store, zero: int, tile: Tile) -> None:
    tile = Tile.at(tiles.ENTRIES, tile.number, log.size)
    rows = zip(log.checked(tile), log.lines(tables.envelopes, tile.positions), strict=True)
    gone = list(erasures.erased_attachments(store.connection, store.size))
    for seq, ((_, line), envelope) in enumerate(rows, zero + tile.positions.start):
        if line == ERASED:
            erasures.payload_or_stand_in(store.connection, seq, line)
        elif envelope != ERASED or not any(seq in span for span in gone):
            held = sha256(tiles.envelope_of(envelope)).hexdigest().encode() if envelope else None
            if held != attachment_in(line):
                raise DamagedError(f"the attachment of entry {seq} does not match its hash")
