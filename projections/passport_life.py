"""What each event does to the states of passports."""

from sqlalchemy import Connection, insert, select

from medledger.ledger.events import Event
from medledger.projections import passport_evidence
from medledger.projections.documents import document, keep_document
from medledger.projections.facts import facts, latest
from medledger.projections.passports import Standing, of_lineage, standings
from medledger.projections.tables import events, passports
from medledger.projections.tables import passport_changes as changes
from medledger.schemas.canonical import Document
from medledger.standards import passport as rules
from medledger.standards.instants import Instant, require_instant
from medledger.standards.passport import LIVE, TRANSITIONS, Status

# For each event that ends what passports rest on: the kind of ground, and the member that names it.
GROUNDS = {
    "generation.retired": ("generation", "generation"),
    "spec.superseded": ("version", "version"),
    "issuer.retired": ("key", "public_key_b64"),
    "issuer.compromised": ("key", "public_key_b64"),
}
_RECOVERED = "the ledger was recovered from a backup; the board must reinstate this"
_BOARD_EVENTS = (
    *("passport.suspended", "passport.reinstated", "passport.revoked", "passport.disqualified"),
    *("issuer.retired", "issuer.compromised", "ledger.created"),
)


def on_issued(connection: Connection, event: Event) -> None:
    passport = event.payload["passport"]
    issued, expiry = rules.validity(passport)
    lineage = {"issuer": event.payload["issuer"], "passport_id": rules.passport_id(passport)}
    earlier = of_lineage(connection, event.seq, *lineage.values())
    seniority = event.recorded if rules.is_postdated(issued, event.recorded) else issued
    row = {"seq": event.seq, "sha256": event.payload["sha256"], "issued": issued, "expiry": expiry}
    row |= {"model_id": passport["subject"]["model_id"], "seniority": seniority}
    connection.execute(insert(passports), row | lineage)
    keep_document(connection, event, passport)
    passport_evidence.on_issued(connection, event)
    if expiry > event.recorded and (lost := _lost_ground(connection, event)):
        status, reason = Status.EXPIRED, lost
    else:
        status, reason = _first_status(connection, event, seniority, earlier)
    _change(connection, event.seq, event, status, event.recorded, reason)
    for other in earlier:
        if other.seniority <= seniority and other.status(event.recorded) in LIVE:
            reason = f"re-issued at entry {event.seq}"
            _change(connection, other.seq, event, Status.SUPERSEDED, event.recorded, reason)


def on_changed(connection: Connection, event: Event) -> None:
    seq = connection.execute(select(passports.c.seq).filter_by(sha256=event.payload["sha256"]))
    effective = require_instant(event.payload["effective_utc"], "effective_utc")
    _, status = TRANSITIONS[event.type]
    _change(connection, seq.scalar_one(), event, status, effective, event.payload["reason"])


def on_ground_ended(connection: Connection, event: Event) -> None:
    """At once, so that answers are right before the expiry job has recorded each expiry."""
    is_key = "from_utc" in event.payload
    status = Status.REVOKED if is_key else Status.EXPIRED
    effective = require_instant(event.payload["from_utc"], "from_utc") if is_key else event.recorded
    reason = _why(event.type, event.payload)
    for one in ended_by(connection, event.seq, event.recorded, event.type, event.payload):
        _change(connection, one.seq, event, status, effective, reason)


def on_created(connection: Connection, event: Event) -> None:
    """A recovery. Any passport's revocation may be among what was lost."""
    for one in standings(connection, event.seq):
        if one.status(event.recorded) is Status.ACTIVE:
            _change(connection, one.seq, event, Status.SUSPENDED, event.recorded, _RECOVERED)


def ended_by(
    connection: Connection, size: int, now: Instant, event_type: str, payload: Document
) -> list[Standing]:
    """The passports that such an event withdraws. A host may still be using a superseded one."""
    kind, member = GROUNDS[event_type]
    resting = passports.c.seq.in_(passport_evidence.resting_on(size, kind, payload[member]))
    if kind != "key":
        found = standings(connection, size, resting, passports.c.expiry > now)
        return [one for one in found if one.status(now) in (*LIVE, Status.SUPERSEDED)]
    start = require_instant(payload["from_utc"], "from_utc")
    since = passports.c.issued >= start
    if event_type == "issuer.compromised":  # a thief can write any date in a passport
        since |= passports.c.seq.in_(
            select(events.c.seq).where(
                events.c.type == "passport.issued", events.c.recorded >= start
            )
        )
    found = standings(connection, size, resting, since)
    return [one for one in found if one.recorded_status != Status.REVOKED or one.effective > start]


def _why(event_type: str, payload: Document) -> str:
    cause = {
        "generation.retired": "its held-out generation {generation} was retired",
        "spec.superseded": "its spec version v{version} was superseded by v{by}",
        "issuer.retired": "it was signed after its issuer's key was retired",
        "issuer.compromised": "its issuer's key was compromised",
    }[event_type]
    return f"{cause.format(**payload)}: {payload['reason']}"


def _lost_ground(connection: Connection, event: Event) -> str | None:
    grounds = event.payload["rests_on"]
    for kind, names in ("generation.retired", "generations"), ("spec.superseded", "spec_versions"):
        for name in grounds[names]:
            if ended := latest(connection, event.seq, kind, name):
                return _why(kind, ended.payload)
    return None


def _first_status(
    connection: Connection, event: Event, seniority: Instant, earlier: list[Standing]
) -> tuple[Status, str]:
    # A forgery that is dated ahead must not keep out its replacement.
    rivals = [
        other
        for other in earlier
        if other.recorded_status != Status.REVOKED or other.seniority <= event.recorded
    ]
    newest = max(rivals, key=lambda other: (other.seniority, other.seq), default=None)
    if newest and newest.seniority > seniority:
        return Status.SUPERSEDED, f"a later issue stands at entry {newest.seq}"
    last_word = connection.scalar(
        select(changes.c.status)
        .where(changes.c.passport.in_([one.seq for one in earlier + _kin(connection, event)]))
        .where(changes.c.event.in_(_BOARD_EVENTS))
        .order_by(changes.c.seq.desc())
        .limit(1)
    )
    if last_word in (Status.SUSPENDED, Status.REVOKED):
        return Status.SUSPENDED, f"an earlier issue was {last_word}; the board must reinstate this"
    if any(one.recorded > seniority for one in facts(connection, event.seq, "ledger.created")[1:]):
        return Status.SUSPENDED, _RECOVERED
    return Status.ACTIVE, "issued"


def _kin(connection: Connection, event: Event) -> list[Standing]:
    """The issuer's passports of the same code under another id, as a choice of tasks can give."""
    new = event.payload["passport"]
    own = passports.c.issuer == event.payload["issuer"]
    return [
        other
        for other in standings(
            connection, event.seq, own, passports.c.model_id == new["subject"]["model_id"]
        )
        if other.passport_id != rules.passport_id(new)
        and rules.share_code(new, document(connection, other.sha256))
    ]


def _change(
    connection: Connection,
    passport: int,
    event: Event,
    status: Status,
    effective: Instant,
    reason: str,
) -> None:
    row = {"passport": passport, "seq": event.seq, "event": event.type, "status": status.value}
    connection.execute(insert(changes), row | {"effective": effective, "reason": reason})
