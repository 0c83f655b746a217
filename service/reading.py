"""Reads whose answer depends on who asks, and the log's own files and proofs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from medledger.ledger.proofs import encode_b64
from medledger.ledger.proofs.entry import ERASED, Entry
from medledger.ledger.proofs.tiles import ENVELOPES, PREDECESSOR, Tile
from medledger.ledger.proofs.tree import prove_consistency
from medledger.ledger.store import Store
from medledger.projections.decision_queries import list_decisions
from medledger.projections.erasures import payload_or_stand_in
from medledger.projections.kinds import DecisionFilter
from medledger.projections.view import STREAMED, Page, View
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import GoneError, InvalidError, NotFoundError
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.exporting import note_read, note_tile_read
from medledger.standards.fhir import audit_event
from medledger.standards.roles import Permission, needed_to_read


def visible_to(caller: Caller, wanted: DecisionFilter) -> DecisionFilter:
    if caller.may(Permission.READ_LOG):
        return wanted
    return replace(wanted, actor=caller.actor if wanted.actor in (None, caller.actor) else "")


def entry(service: Service, caller: Caller, seq: int, as_of: str | None) -> Document:
    with service.read() as store:
        view = View.open(store, as_of, service.clock.now()) if as_of else View(store, store.size, 0)
        return entry_in(view, caller, seq)


def entry_in(view: View, caller: Caller, seq: int) -> Document:
    if view.size <= seq < view.store.size:
        raise NotFoundError(f"entry {seq} was not there yet")
    found, receipt = _readable(view.store, caller, seq), view.store.receipt(seq)
    line = receipt["payload_line"].encode()
    payload = payload_or_stand_in(view.connection, seq, line)
    return {
        "entry": found._asdict() | {"v": receipt["v"]},
        **({"payload": None, "kept": payload} if line == ERASED else {"payload": payload}),
        "proof": receipt["proof"],
        "receipt": receipt,
    }


def every(
    service: Service, like: View, name: str, ask: Callable[[View, Page], Document], page: Page
) -> Iterator[Document]:
    """A whole list as it stood at one moment, a page and a snapshot at a time."""
    while True:
        with service.read_anywhere() as store:
            answer = ask(View(store, like.size, like.time), page)
        yield from answer[name]
        if answer["next_cursor"] is None:
            return
        page = replace(page, cursor=answer["next_cursor"])


def audit_events(service: Service, view: View, wanted: DecisionFilter) -> Iterator[Document]:
    created = view.store.payload(0)
    found = every(service, view, "decisions", partial(list_decisions, wanted=wanted), STREAMED)
    return (audit_event(one, created["origin"], created.get("simulated", False)) for one in found)


def envelope(service: Service, caller: Caller, seq: int) -> bytes:
    with service.read() as store:
        _readable(store, caller, seq)
        data = store.envelope(seq)
    if not data:
        raise NotFoundError(f"entry {seq} came with no envelope")
    if data == ERASED:
        raise GoneError(f"the envelope of entry {seq} has been erased")
    note_read(service, caller, range(seq, seq + 1))
    return data


def consistency(service: Service, old_size: int, size: int | None = None) -> Document:
    with service.read() as store:
        newest = {"checkpoint": store.checkpoint} if size is None else {}
        size = store.size if size is None else size
        if not 0 < old_size <= size <= store.size:
            raise InvalidError(f"sizes must rise, between 1 and {store.size}", field="from")
        proof = [encode_b64(value) for value in prove_consistency(old_size, size, store.nodes)]
        return {"from": old_size, "size": size, "proof": proof, **newest}


class BundleFile(NamedTuple):
    data: bytes
    folder: str
    positions: range


def bundle_file(service: Service, path: str, reader: Caller | None = None) -> bytes:
    """With a `reader`, a file of attachments is recorded as read."""
    with service.read_anywhere() as store:
        file = file_in(store.logs(), path)
    if reader and file.folder == ENVELOPES:
        note_tile_read(service, reader, file.positions)
    return file.data


class LocalFiles:
    """An export's source. Each call takes a snapshot: one for all would keep an erasure waiting."""

    def __init__(self, service: Service) -> None:
        self._folder = service.folder
        self._service: Service | None = service

    def __getstate__(self) -> Document:
        """A worker opens the ledger for itself, once. It only reads, and so need not close it."""
        return vars(self) | {"_service": None}

    @contextmanager
    def __call__(self) -> Iterator[Callable[[str], bytes]]:
        self._service = self._service or Service.open(self._folder)
        with self._service.read_anywhere() as store:
            logs = store.logs()
            yield lambda path: file_in(logs, path).data


def file_in(logs: list[tuple[int, Store]], path: str) -> BundleFile:
    """A tile at any width that the log has reached, so that an export can outlast new entries."""
    *earlier, own = path.split(PREDECESSOR)
    tile = Tile.parse(own)
    is_known = len(earlier) < len(logs) and not any(earlier)
    zero, log = logs[-1 - len(earlier)] if is_known else (0, None)
    if not (log and tile) or tile.width > Tile.at(tile.folder, tile.number, log.size).width:
        raise NotFoundError("the log has no such tile")
    span = tile.positions
    return BundleFile(log.tile(tile), tile.folder, range(zero + span.start, zero + span.stop))


def _readable(store: Store, caller: Caller, seq: int) -> Entry:
    if not store.start <= seq < store.size:
        raise NotFoundError(f"the last entry is {store.size - 1}")
    found = store.entry(seq)
    caller.require(needed_to_read(found.type, own=found.actor == caller.actor))
    return found
