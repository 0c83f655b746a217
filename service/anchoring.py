"""The anchoring job. No lock is held while an authority is asked, so none can block an append."""

from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto
from functools import partial
from typing import Any

from medledger.anchors import attempts
from medledger.anchors.attempts import Attempt
from medledger.anchors.authority import Authority, Question
from medledger.anchors.exchange import ExchangeError
from medledger.anchors.schedule import Schedule, back_off
from medledger.anchors.token import CLOCK_TOLERANCE, Stamp, TokenError, imprint_of
from medledger.ledger import clock as guard
from medledger.ledger.proofs import ProofError, decode_b64, encode_b64
from medledger.ledger.proofs.note import Checkpoint
from medledger.ledger.store import Store
from medledger.projections import timeline
from medledger.schemas import requests
from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError, RefusalError, UnavailableError
from medledger.schemas.text import printable
from medledger.service.callers import Caller
from medledger.service.charter import promised_delay
from medledger.service.clock import confirm
from medledger.service.core import Service
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.instants import Instant, format_instant, format_span


class When(Enum):
    DUE = auto()  # by the schedule
    PARTING = auto()  # if there is news, since no scheduler will follow; never waits
    ASKED = auto()  # if there is news, or the log has been idle too long; ignores back-off
    FORCED = auto()


def anchor(service: Service, caller: Caller, when: When) -> Document:
    """Ask every authority at once, so that one that hangs holds up no other."""
    waits = when in (When.ASKED, When.FORCED)
    if waits and not service.anchoring_slots.acquire(blocking=False):
        raise UnavailableError("the authorities are being asked already")
    try:
        with ThreadPoolExecutor() as pool:
            ask = partial(anchor_at, service, caller, when=when)
            return {"anchors": list(pool.map(ask, service.authorities))}
    finally:
        if waits:
            service.anchoring_slots.release()


def anchor_at(service: Service, caller: Caller, authority: Authority, when: When) -> Document:
    result = {"authority": authority.name, "self_issued": authority.self_issued}
    if authority.send is None:
        return result | {"outcome": "offline"}
    service.check_signing()
    claimed = _claim(service, authority, when)
    if isinstance(claimed, str):
        return result | {"outcome": claimed}
    question, attempt = claimed
    try:
        reply = authority.send(question.encode())
        stamp = authority.check(question, reply)
        work = _recording(service, authority, question, reply, stamp, attempt.asked)
        result |= {"outcome": "anchored", **service.run(caller, work).document()}
        attempt = Attempt(attempt.asked)
    except (ExchangeError, RefusalError, OSError) as error:
        attempt = attempt._replace(error=printable(str(error)))
        result |= {"outcome": "failed", "error": attempt.error}
    with service.database.write() as connection:
        attempts.save_attempt(connection, authority.name, attempt)
    return result


def write_request(service: Service) -> Document:
    """A request to carry out of an isolated network."""
    with service.database.write() as connection:
        store = Store(connection)
        question = attempts.keep_question(connection, Question.about(store.checkpoint))
        return {"size": store.size, "request_b64": encode_b64(question.encode())}


def take_reply(service: Service, body: Any) -> Work:
    requests.ANCHOR_REPLY.check(body)
    try:
        reply = decode_b64(body["reply_b64"])
        with service.database.read() as connection:
            question = attempts.find_question(connection, imprint_of(reply))
    except (ProofError, TokenError) as error:
        raise InvalidError(str(error), field="reply") from None
    if question is None:
        raise InvalidError("it answers no request that this ledger wrote", field="reply")
    objections = []
    for authority in service.authorities:
        try:
            stamp = authority.check(question, reply)
        except ExchangeError as error:
            objections.append(f"as from {authority.name}, {error}")
        else:
            return _recording(service, authority, question, reply, stamp, asked=0)
    raise InvalidError("; ".join(objections), field="reply")


def schedule_of(service: Service, store: Store) -> Schedule:
    """No setting can stretch the interval past what entry 0 promised."""
    stated = service.settings.anchoring
    return Schedule(min(stated.interval, promised_delay(store) // 2), stated.urgent, stated.idle)


def _claim(service: Service, authority: Authority, when: When) -> tuple[Question, Attempt] | str:
    """Take the next request to an authority, for all processes; or say why there is none."""
    while True:
        with service.read() as store:
            wait = _wait(service, store, authority, when)
        if wait == 0:
            with service.database.write() as connection:
                store = Store(connection)
                if (wait := _wait(service, store, authority, when)) == 0:
                    # Counted as failed until it succeeds, so the back-off keeps others away.
                    last = attempts.last_attempt(connection, authority.name)
                    attempt = Attempt(service.clock.now(), last.failures + 1, last.error)
                    attempts.save_attempt(connection, authority.name, attempt)
                    return Question.about(store.checkpoint), attempt
        if wait is None:
            return "not needed"
        if when in (When.DUE, When.PARTING):
            return "postponed"
        service.clock.sleep(wait)


def _wait(service: Service, store: Store, authority: Authority, when: When) -> int | None:
    """How long until this authority may be asked. None if there is nothing to ask."""
    now, objection = service.clock.now(), service.read_clock(store).objection
    last, _, news, urgent = timeline.backlog(store.connection, store.size, authority.name)
    attempt = attempts.last_attempt(store.connection, authority.name)
    if when is When.PARTING:
        needed = news > 0
    else:
        due = schedule_of(service, store).is_due(last, news, urgent, now)
        # Only a success clears an error, and an anchor that was reported lost may leave no news.
        due = due or attempt.error is not None
        needed = due or when is When.FORCED or (when is When.ASKED and news > 0)
    if objection:  # only an authority with a clock of its own can lift the hold
        needed = not authority.self_issued or when in (When.ASKED, When.FORCED)
    if not needed:
        return None
    backs_off = when is When.DUE or (when is When.PARTING and attempt.error)
    pause = max(authority.spacing, back_off(attempt.failures) if backs_off else 0)
    return max(0, pause - abs(now - attempt.asked))


def _recording(
    service: Service,
    authority: Authority,
    question: Question,
    reply: bytes,
    stamp: Stamp,
    asked: Instant,
) -> Work:
    size = Checkpoint.unverified(question.checkpoint).size
    self_issued = authority.self_issued or stamp.self_issued
    stated = {
        "authority": authority.name,
        "self_issued": self_issued,
        "time_utc": format_instant(stamp.time),
    }
    evidence = {"checkpoint": question.checkpoint, "reply_b64": encode_b64(reply)}

    def work(writer: Writer) -> Recorded:
        if (known := timeline.find_anchor(writer.connection, reply)) is not None:
            return Recorded(known, new=False, details=stated | {"size": size})
        now = service.clock.now()
        vouches = not self_issued and abs(stamp.time - now) <= guard.TOLERANCE
        if writer.turn.clock.objection and vouches:
            confirm(writer, now, "authority", f"{authority.name} stamped {stated['time_utc']}")
        else:
            writer.turn.clock.require()
            _check_time(stamp, max(asked, writer.turn.store.entry(size - 1).recorded), now)
        seq = writer.record("anchor.recorded", stated | evidence)
        return Recorded(seq, details=stated | {"size": size})

    return work


def _check_time(stamp: Stamp, earliest: Instant, now: Instant) -> None:
    """An anchor that disagrees with the ledger's clock would fail every audit from then on."""
    off = max(earliest - stamp.time, stamp.time - now)
    if off > CLOCK_TOLERANCE:
        raise InvalidError(
            f"its time, {format_instant(stamp.time)}, is {format_span(off)} from the ledger's"
            " clock: one of the two is wrong",
            field="reply",
        )
