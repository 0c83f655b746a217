"""Rehashing the stored bytes, so that a flipped bit does not wait for an auditor to find it."""

from collections.abc import Iterator
from hashlib import sha256
from itertools import islice

from medledger.ledger import tables
from medledger.ledger.checks import check_nodes, checked_tile
from medledger.ledger.database import Database
from medledger.ledger.proofs import ProofError, tiles
from medledger.ledger.proofs.entry import ERASED, attachment_in
from medledger.ledger.proofs.tiles import Tile
from medledger.ledger.store import Store
from medledger.projections import erasures
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import DamagedError
from medledger.schemas.text import printable
from medledger.service import jobs
from medledger.service.core import Service
from medledger.standards.instants import format_instant

# About half a second's work, so that a scheduled run never starves the appends.
TILES_PER_RUN = 200
JOB = "scrub"


def scrub(service: Service, most: int | None = None) -> Document:
    """`most` tiles from where the last run stopped; or else the whole log."""
    with service.read() as store:
        start = last_scrub(store).get("next", 0) if most else 0
    found = dict(rehash(service.database, start, most))
    with service.database.write() as connection:
        state: Document = {"damage": {}, "completed_utc": None} | jobs.state_of(connection, JOB)
        kept = state["damage"] if most else {}
        state["damage"] = {name: text for name, text in (kept | found).items() if text}
        state["next"] = start + len(found)
        if len(found) != most:
            state |= {"next": 0, "completed_utc": format_instant(service.clock.now())}
        jobs.save_state(connection, JOB, state)
    return {"damage": list(state["damage"].values()), "completed_utc": state["completed_utc"]}


def last_scrub(store: Store) -> Document:
    return jobs.state_of(store.connection, JOB)


def rehash(
    database: Database, start: int = 0, most: int | None = None
) -> Iterator[tuple[str, str | None]]:
    """For each tile of every log, its first row and any damage. Each has a snapshot of its own."""
    with database.read() as connection:
        logs = [(zero, -log.start, log.size) for zero, log in Store(connection).logs()]
    each = (
        (zero, base, tile)
        for zero, base, size in logs
        for tile in tiles.tiles_in(tiles.ENTRIES, size)
    )
    for zero, base, tile in islice(each, start, start + most if most else None):
        damage = None
        with database.read() as connection:
            try:
                _check(Store(connection), Store(connection, base), zero, tile)
            except (DamagedError, ProofError) as error:
                damage = printable(str(error))
        yield str(base + tile.positions.start), damage


def _check(store: Store, log: Store, zero: int, tile: Tile) -> None:
    tile = Tile.at(tiles.ENTRIES, tile.number, log.size)
    rows = zip(checked_tile(log, tile)[1], log.lines(tables.envelopes, tile.positions), strict=True)
    check_nodes(log, tile)
    gone = list(erasures.erased_attachments(store.connection, store.size))
    for seq, (line, envelope) in enumerate(rows, zero + tile.positions.start):
        if line == ERASED:
            erasures.payload_or_stand_in(store.connection, seq, line)
        elif envelope != ERASED or not any(seq in span for span in gone):
            held = sha256(tiles.envelope_of(envelope)).hexdigest().encode() if envelope else None
            if held != attachment_in(line):
                raise DamagedError(f"the attachment of entry {seq} does not match its hash")
