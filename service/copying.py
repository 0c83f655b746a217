"""Copying a ledger into an empty database of either kind, and proving the copy."""

import os
from contextlib import closing

from sqlalchemy import Connection, exc, insert, text, update

from medledger.anchors.attempts import ATTEMPTS
from medledger.ledger import disk, rows, tables
from medledger.ledger.database import MOVED, Database
from medledger.ledger.store import Store
from medledger.projections.reprojection import project_all
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import ConflictError, DamagedError, InvalidError, UnavailableError
from medledger.service import replicas
from medledger.service.core import Service
from medledger.service.folder import Folder
from medledger.service.migrating import held_checkpoint, prepare_empty
from medledger.service.scrub import rehash
from medledger.service.settings import load_settings, parse_settings, with_database
from medledger.service.tables import webhooks


def move(folder: Folder, to: str, owner: str | None) -> Document:
    """The old database is closed before the settings name the new one, so both never take entries.

    A crash between the two leaves a ledger that does not open until this is run again.
    """
    if "MEDLEDGER_DATABASE" in os.environ:
        raise ConflictError("MEDLEDGER_DATABASE is set, and would override the new setting")
    with (
        closing(Database(load_settings(folder).database_url(folder))) as source,
        closing(Database(to)) as target,
    ):
        if target.url == source.url:  # an earlier run got this far
            return _rehashed(target) | {"from": None, "to": str(target)}
        if target.is_sqlite or not source.is_sqlite:
            raise InvalidError("this moves from SQLite to PostgreSQL. Use `backup` and `restore`")
        settings = with_database(folder.settings.read_bytes(), to)
        parse_settings(settings, str(folder.settings))
        if source.revision() != MOVED:
            copied = _copy_and_close(folder, target, owner)
        elif held_checkpoint(target) == held_checkpoint(source):
            copied = _rehashed(target)
        else:
            raise ConflictError(
                f"the ledger was moved already, and {target} does not hold that copy"
            )
        try:
            disk.save(folder.settings, settings)
        except OSError as error:
            advice = "The ledger has moved, and opens once this command has been run again"
            raise UnavailableError(f"{folder.settings}: {error.strerror}. {advice}") from None
        return copied | {"from": source.url.database, "to": str(target)}


def _copy_and_close(folder: Folder, target: Database, owner: str | None) -> Document:
    with closing(Service.open(folder)) as service:
        replicas.require_stopped(service)
        service.check_signing()
        with service.database.write() as connection:
            store = Store(connection)
            service.keys.signer_of(store.checkpoint)
            try:
                if prepare_empty(target, owner, store.checkpoint):
                    copy_rows(store, target)
            except ConflictError as conflict:
                advice = "If a move that was cut off left it, drop that database and make it anew"
                raise ConflictError(f"{conflict}. {advice}") from None
            copied = prove_copy(target, store.checkpoint)
            connection.execute(text("UPDATE alembic_version SET version_num = :to"), {"to": MOVED})
    return copied


def copy_rows(store: Store, target: Database) -> None:
    """The log, and what is neither on it nor derived from it. One transaction."""
    try:
        with target.write(at_leisure=True) as connection:
            if Store(connection).checkpoint:
                raise ConflictError(f"{target} holds a ledger already")
            for _, log in store.logs():
                _copy_log(log, connection)
            for table in tables.tree_nodes, *ATTEMPTS.sorted_tables, webhooks:
                rows.copy(rows.stored(table), store.connection, connection)
    except exc.IntegrityError:
        raise DamagedError("the ledger's rows do not fit its head: run `medledger scrub`") from None


def prove_copy(target: Database, checkpoint: str) -> Document:
    """Project the copy, and rehash all of it against the checkpoint."""
    with target.write(at_leisure=True) as connection:
        project_all(Store(connection), connection)
    copied = _rehashed(target)
    if copied["checkpoint"] != checkpoint:
        raise DamagedError("the copy has another checkpoint")
    return copied


def _rehashed(target: Database) -> Document:
    for damage in filter(None, (found for _, found in rehash(target))):
        raise DamagedError(f"the copy does not verify: {damage}")
    with target.read() as connection:
        store = Store(connection)
        return {"entries": store.size - store.start, "checkpoint": store.checkpoint}


def _copy_log(log: Store, target: Connection) -> None:
    """In the order of an append, which is the only one that the triggers take."""
    base, head = -log.start, tables.head
    if base:
        target.execute(
            insert(head), {"base": base, "checkpoint": "", "rotations": "[]", "rebuilds": 0}
        )
    for table in tables.payloads, tables.envelopes, tables.entries:
        own = table.c.first_seq.between(base, base + log.size - 1)
        rows.copy(table, log.connection, target, own)
    row = log.connection.execute(head.select().filter_by(base=base)).one()
    kept = {name: getattr(row, name) for name in ("checkpoint", "rotations", "lost")}
    target.execute(update(head).filter_by(base=base).values(kept))
