"""The ledger's side of an export: the event, the jobs that come first, and reads of attachments."""

from contextlib import suppress
from typing import Any

from sqlalchemy import select

from medledger.anchors.cosignatures import with_cosignatures
from medledger.projections.access import find_actor
from medledger.projections.tables import events
from medledger.schemas import requests
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusalError
from medledger.service.anchoring import When, anchor
from medledger.service.callers import SCHEDULER, Caller
from medledger.service.core import Service
from medledger.service.expiry import expire
from medledger.service.witnessing import gather
from medledger.standards.instants import DAY
from medledger.standards.roles import Permission


def begin_export(service: Service, caller: Caller, body: Any) -> Document:
    """The checkpoint to export. No failure here may keep an auditor from the log itself."""
    requests.EXPORT.check(body)
    exported = {"attachments": False} | body
    try:
        service.run(caller, lambda writer: writer.record("log.exported", exported))
        expire(service, SCHEDULER)
        result = anchor(service, caller if caller.may(Permission.ANCHOR) else SCHEDULER, When.ASKED)
    except (RefusalError, OSError) as refusal:
        if exported["attachments"] and not _is_exporting_attachments(service, caller):
            raise
        failure = {"authority": "any authority", "self_issued": False, "outcome": "failed"}
        result = {"anchors": [failure | {"error": str(refusal)}]}
    with service.read() as store:
        checkpoint, result = store.checkpoint, result | {"size": store.size, "witnesses": []}
    with suppress(RefusalError):
        result |= gather(service, checkpoint)
        with service.database.read() as connection:
            checkpoint = with_cosignatures(connection, checkpoint)
    return result | {"checkpoint": checkpoint}


def note_read(service: Service, caller: Caller, span: range) -> None:
    """Before any attachment leaves. If that cannot be recorded, none does."""
    service.run(
        caller, lambda writer: writer.record("attachment.read", {"spans": [[span[0], span[-1]]]})
    )


def note_tile_read(service: Service, caller: Caller, span: range) -> None:
    """An export's event covers its files, for a day."""
    if not _is_exporting_attachments(service, caller):
        note_read(service, caller, span)


def _is_exporting_attachments(service: Service, caller: Caller) -> bool:
    with service.view() as view:
        actor = caller.actor or find_actor(view.connection, caller.name, caller.role, True)
        own = select(events.c.seq).filter_by(type="log.exported", actor=actor)
        recent = (
            own.where(events.c.recorded > view.time - DAY).order_by(events.c.seq.desc()).limit(20)
        )
        return any(view.store.payload(seq)["attachments"] for (seq,) in view.rows(recent))
