"""Some tiles of a log, still compressed, for another process to read."""

from bisect import bisect_left, bisect_right
from operator import itemgetter
from typing import cast

from sqlalchemy import Connection, Table

from medledger.ledger import tables
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.proofs.tiles import TILE_HEIGHT, TILE_WIDTH
from medledger.ledger.store import Store


class Excerpt(Store):
    """It holds all that `checked_tile` asks for, and has no connection.

    A worker with one of its own would queue behind an erasure, which waits for the snapshot of the
    parent, which waits for the worker.
    """

    def __init__(self, log: Store, numbers: range) -> None:
        super().__init__(cast("Connection", None), head=log.head)
        span = range(numbers.start * TILE_WIDTH, min(numbers.stop * TILE_WIDTH, log.size))
        signed = Checkpoint.unverified(log.checkpoint)
        self.numbers = numbers
        self._held = {
            t.name: sorted(log.chunks(t, span)) for t in (tables.entries, tables.payloads)
        }
        self._proofs = {number: log.prove(number, signed, TILE_HEIGHT) for number in numbers}

    def chunks(self, table: Table, span: range) -> list[tuple[int, bytes]]:
        held, first = self._held[table.name], itemgetter(0)
        start = max(bisect_right(held, span.start, key=first) - 1, 0)
        return held[start : bisect_left(held, span.stop, key=first)]

    def prove(self, index: int, signed: Checkpoint, height: int = 0) -> list[bytes]:
        return self._proofs[index]
