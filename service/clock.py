"""Lifting the clock guard's hold, on the word of an admin or of an authority."""

from typing import Any

from sqlalchemy import func, select

from medledger.anchors.token import CLOCK_TOLERANCE
from medledger.ledger.clock import TOLERANCE, Clock
from medledger.projections.tables import anchors
from medledger.projections.view import size_at
from medledger.schemas import requests
from medledger.schemas.refusals import ConflictError
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.instants import Instant, format_instant


def confirm_by_admin(clock: Clock, body: Any) -> Work:
    requests.REASONED.check(body)

    def work(writer: Writer) -> Recorded:
        _require_after_anchors(writer, now := clock.now())
        seq = confirm(writer, now, "admin", body["reason"])
        return Recorded(seq, details={"time_utc": format_instant(writer.turn.now)})

    return work


def _require_after_anchors(writer: Writer, now: Instant) -> None:
    """An entry dated before an earlier anchor is backdated, and would fail every audit for good."""
    independent = select(func.max(anchors.c.time)).where(~anchors.c.self_issued)
    stamped = writer.connection.scalar(independent)
    if stamped is not None and now < stamped - CLOCK_TOLERANCE:
        raise ConflictError(
            f"the clock reads {format_instant(now)}, but an independent authority has already"
            f" stamped {format_instant(stamped)}. Set the clock right; if it is, only an"
            " independent authority can confirm it"
        )


def confirm(writer: Writer, now: Instant, by: str, reason: str) -> int:
    """If the right time is before the last entry's, the entries dated after it are named as bad."""
    turn, statement = writer.turn, {"by": by, "reason": reason}
    if now >= turn.now - TOLERANCE:
        turn.trust_clock(max(now, turn.now))
        return writer.record("clock.confirmed", statement)
    bad = {"first_seq": size_at(turn.store, now), "last_seq": turn.size - 1}
    turn.trust_clock(now)
    return writer.record("clock.corrected", statement | bad)
