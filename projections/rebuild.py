"""Replaying the log into a scratch file, to prove the live projections or to mend them.

Rows are only ever added, each under its position. So those below a position can be compared and
replaced a page at a time while appends go on, and the write lock is needed only for the last few.
"""

from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import zip_longest
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sqlalchemy import (
    URL,
    Connection,
    Table,
    Text,
    cast,
    delete,
    exc,
    false,
    func,
    inspect,
    select,
    true,
)

from medledger.ledger import rows
from medledger.ledger.cores import in_lots
from medledger.ledger.database import Database
from medledger.ledger.proofs.tiles import TILE_WIDTH
from medledger.ledger.store import FAR, Store
from medledger.projections import tables
from medledger.projections.projector import is_whole
from medledger.projections.replay import erasures_in
from medledger.projections.reprojection import project_all, project_from
from medledger.projections.tables import PROJECTIONS
from medledger.projections.totals import block_of, span_of
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import UnavailableError

_ROWS_PER_PAGE = 5000
# Appends wait for the replay of about this many entries, unless they outrun every round.
_LEFT_FOR_THE_LOCK, _ROUNDS = 2000, 10
_ATTEMPTS = 3
_TABLES = [rows.stored(table) for table in PROJECTIONS.sorted_tables]


def rebuild(database: Database) -> Document:
    """`mended` names the tables that differed from the log."""
    create_missing(database)
    mended: set[str] = set()
    for _ in range(_ATTEMPTS):
        with suppress(_OvertakenError), _scratch() as scratch:
            return {"entries": _Mending(database, scratch, mended).run(), "mended": sorted(mended)}
    raise UnavailableError("erasures kept overtaking the rebuild: run it again")


def check(database: Database) -> Document:
    """Compare row by row. The ledger is only read."""
    with _scratch() as rebuilt, database.read() as live:
        project_all(store := Store(live), rebuilt)
        found = list(filter(None, [_difference(table, live, rebuilt) for table in _TABLES]))
        return {"entries": store.size - store.start, "equal": not found, "differences": found}


def create_missing(database: Database) -> None:
    with database.write() as connection:
        if PROJECTIONS.tables.keys() - inspect(connection).get_table_names():
            PROJECTIONS.create_all(connection)
            database.prepare_tables(connection)


class _OvertakenError(Exception):
    """An erasure or a recovery changed earlier rows, so the scratch file is out of date."""


class _Mending:
    def __init__(self, database: Database, scratch: Connection, mended: set[str]) -> None:
        self._database, self._scratch, self._mended = database, scratch, mended
        with database.read() as live:
            project_all(store := Store(live), scratch)
            # These are replaced whole, in the last step. Emptied projections hold all appends, and
            # would let them through once they were half filled.
            self._at_once: set[Table] = set() if is_whole(store) else set(_TABLES)
            self._start = store.start
            self._replayed = self._screened = store.size

    def run(self) -> int:
        settled = -FAR
        for _ in range(_ROUNDS):
            for table in (table for table in _TABLES if table not in self._at_once):
                self._settle(table, _within(table, settled, self._replayed))
            settled = self._replayed
            with self._database.read() as live:
                self._follow(Store(live))
            if self._replayed - settled <= _LEFT_FOR_THE_LOCK:
                break
        with self._database.write(at_leisure=True) as live:
            self._follow(Store(live))
            for table in _TABLES:
                rest = true() if table in self._at_once else _within(table, settled, None)
                if table in self._at_once or self._differs(live, table, rest):
                    self._replace(live, table, rest)
        return self._replayed - self._start

    def _follow(self, store: Store) -> None:
        self._screen(store)
        project_from(self._replayed, store, self._scratch)
        self._replayed = store.size

    def _screen(self, store: Store) -> None:
        pieces = in_lots(range(self._screened, store.size), TILE_WIDTH)
        if store.start != self._start or any(erasures_in(store, piece) for piece in pieces):
            raise _OvertakenError
        self._screened = store.size

    def _settle(self, table: Table, within: Any) -> None:
        for bounds in self._pages(table, within):
            with self._database.read() as live:
                self._screen(Store(live))
                if not self._differs(live, table, within, bounds):
                    continue
            try:
                with self._database.write() as live:
                    self._screen(Store(live))
                    self._replace(live, table, within, bounds)
            except exc.IntegrityError:  # a wrong row outside this page holds one of its keys
                self._at_once.add(table)
                return

    def _pages(self, table: Table, within: Any) -> Iterator[tuple[Any, Any]]:
        """Ranges of the first key, which together cover every value."""
        key, low = next(iter(table.primary_key)), None
        while True:
            later = select(key).where(*_page(self._scratch, table, within, (low, None)))
            high = self._scratch.scalar(later.order_by(key).offset(_ROWS_PER_PAGE).limit(1))
            yield low, high
            if (low := high) is None:
                return

    def _differs(self, live: Connection, table: Table, within: Any, bounds: Any = ()) -> bool:
        def differ(*columns: Any) -> bool:
            held, due = (
                set(one.execute(select(*columns).where(*_page(one, table, within, bounds))))
                for one in (live, self._scratch)
            )
            return held != due

        if table.name != tables.decisions.name:
            return differ(table)
        # Its rows are many, and all integers. Spelled out, they differ also if their order does.
        spelled = [func.aggregate_strings(cast(column, Text), ",") for column in table.columns]
        return differ(*spelled) and differ(table)

    def _replace(self, live: Connection, table: Table, within: Any, bounds: Any = ()) -> None:
        live.execute(delete(table).where(*_page(live, table, within, bounds)))
        rows.copy(table, self._scratch, live, *_page(self._scratch, table, within, bounds))
        Store(live).tell_rebuilt()
        self._mended.add(table.name)


def _within(table: Table, start: int, stop: int | None) -> Any:
    """The rows that became final while the log grew from `start` to `stop`; or all the rest."""
    if table.name == tables.recent_retries.name:  # they never are
        return true() if stop is None else false()
    column = next(table.c[name] for name in ("seq", "block", "id") if name in table.c)

    def value(size: int) -> int:
        if table.name == tables.retries.name:
            return span_of(block_of(size)).start
        return block_of(size) if column.name == "block" else size

    if stop is None:
        return column >= value(start)
    below = column < value(stop)
    return below if start == -FAR else below & (column >= value(start))


def _page(connection: Connection, table: Table, within: Any, bounds: Any) -> list[Any]:
    """Its own bounds come first: of two on one side, SQLite seeks by the first and scans on."""
    key = rows.in_byte_order(connection, next(iter(table.primary_key)))
    tests = zip((key.__gt__, key.__le__), bounds, strict=False)
    return [*(test(bound) for test, bound in tests if bound is not None), within]


@contextmanager
def _scratch() -> Iterator[Connection]:
    with TemporaryDirectory() as folder:
        url = URL.create("sqlite", database=str(Path(folder, "rebuilt.db")))
        with closing(Database(url)) as scratch, scratch.write() as connection:
            yield connection


def _difference(table: Table, live: Connection, rebuilt: Connection) -> str | None:
    if not inspect(live).has_table(table.name):
        return f"{table.name}: the table is missing"
    with closing(_rows(table, live)) as held, closing(_rows(table, rebuilt)) as due:
        for found, expected in zip_longest(held, due):
            if found != expected:
                return (
                    f"{table.name}: it holds {_shown(found)} where the log gives {_shown(expected)}"
                )
    return None


def _rows(table: Table, connection: Connection) -> Generator[Any, None, None]:
    order = [rows.in_byte_order(connection, column) for column in table.primary_key]
    query = select(table).order_by(*order).execution_options(yield_per=_ROWS_PER_PAGE)
    with connection.execute(query) as found:
        yield from found


def _shown(row: Any) -> str:
    return "no row" if row is None else str(row._asdict())[:600]
