"""The one routine that erases: on two board members' word, or after a retention period."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import select

from medledger.ledger import tables
from medledger.ledger.events import Drafts
from medledger.ledger.proofs.entry import ERASED, payload_of
from medledger.ledger.store import Store
from medledger.projections import erasures
from medledger.projections.admission.erasure import request_at
from medledger.projections.reprojection import project_evidence_anew
from medledger.projections.tables import PROJECTIONS, decisions, events
from medledger.projections.view import size_at
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import UnavailableError
from medledger.service import evidence
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Recorded, Writer
from medledger.standards.erasure import spans_of, without
from medledger.standards.instants import DAY, Instant

_HOLDING_TEXT = [
    tables.payloads.name,
    tables.envelopes.name,
    *PROJECTIONS.tables.keys() - {"decisions"},
]


def approve(service: Service, caller: Caller, body: Any) -> Document:
    """To approve again erases nothing more, but purges the files again."""
    approval = evidence.state("erasure.approved", body)

    def work(writer: Writer) -> Recorded:
        if (size := writer.turn.size) > writer.turn.first:  # its targets must all be stored
            raise _NotAloneError
        recorded = approval(writer)
        asked = request_at(writer.present, int(body["request"]))
        if recorded.new and asked.about == "payload":
            _erase_payloads(writer, asked.seq, spans_of(asked.payload))
        elif recorded.new and asked.about == "attachment":
            _erase_attachments(writer, spans_of(asked.payload), request=asked.seq)
        return Recorded(recorded.seq, recorded.new, max(writer.turn.size - size, 1), asked.payload)

    answer = service.record(caller, work)
    return answer | {"purged": answer["part"] == "retention" or _purge(service, _HOLDING_TEXT)}


class _NotAloneError(Exception):
    """Not a refusal, so the sequencer gives each request of the turn a turn of its own."""


def enforce_retention(service: Service, caller: Caller) -> Document:
    """Whole days at a time, so that it makes one event a day at most."""
    with service.view() as view:
        is_due = _past_retention(view.store, view.size, view.time)

    def work(writer: Writer) -> list[range]:
        if due := _past_retention(writer.turn.store, writer.turn.size, writer.turn.now):
            _erase_attachments(writer, due)
        return due

    erased = service.run(caller, work) if is_due else []
    if erased:
        _purge(service, ())
    return {"erased": [[span[0], span[-1]] for span in erased]}


def _past_retention(store: Store, size: int, now: Instant) -> list[range]:
    connection = store.connection
    if (days := erasures.retention_days(connection, size)) is None:
        return []
    old = range(store.start, size_at(store, (now // DAY - days) * DAY - 1))
    held = [span for hold in erasures.holds(connection, size) for span in erasures.held_spans(hold)]
    others = select(events.c.seq).where(events.c.type.in_(["host.garbled", "attachment.stored"]))
    return [
        span
        for span in without(
            [old] if old else [], [*erasures.erased_attachments(connection, size), *held]
        )
        if any(
            connection.scalar(
                query.where(query.selected_columns.seq.between(span[0], span[-1])).limit(1)
            )
            for query in (select(decisions.c.seq), others)
        )
    ]


def _erase_attachments(writer: Writer, spans: Sequence[range], **grounds: int) -> None:
    writer.record(
        "attachment.erased", {"spans": [[span[0], span[-1]] for span in spans], **grounds}
    )
    for span in spans:
        writer.turn.store.erase(tables.envelopes, span)


def _erase_payloads(writer: Writer, request: int, spans: Sequence[range]) -> None:
    store, turn = writer.turn.store, writer.turn
    stand_ins = [
        (entry.seq, entry.actor, erasures.kept_of(writer.connection, entry.actor, payload_of(line)))
        for entry, line in store.payload_lines(sorted({seq for span in spans for seq in span}))
        if line != ERASED
    ]
    if stand_ins:
        erased = [{"request": request, "target": seq, "kept": kept} for seq, _, kept in stand_ins]
        writer.append(Drafts("payload.erased", erased))
    for span in spans:
        for table in tables.payloads, tables.envelopes:
            store.erase(table, span)
    writer.state.flush()
    if of_decisions := [one for one in stand_ins if "decision" in one[2]]:
        writer.state.decisions.rewrite(of_decisions, range(store.start, turn.size))
    if len(of_decisions) < len(stand_ins):
        project_evidence_anew(turn)


def _purge(service: Service, rewritten: Sequence[str]) -> bool:
    try:
        return service.database.purge(rewritten)
    except UnavailableError:  # the erasure has committed, and its answer must say so
        return False
