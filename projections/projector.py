"""Applies events to every projection. Live appends and a rebuild both go through it."""

from collections.abc import Callable, Collection, Hashable
from typing import Any, TypeVar

from sqlalchemy import Connection

from medledger.ledger.events import Event, Run
from medledger.ledger.statements import execute
from medledger.ledger.store import Store
from medledger.projections import (
    access,
    erasures,
    evaluations,
    facts,
    heldout,
    hosts,
    passport_life,
    policies,
    timeline,
)
from medledger.projections.decisions import DecisionProjector
from medledger.projections.outlines import Outline, outlined
from medledger.projections.passport_evidence import recheck
from medledger.schemas.events import EVENTS, RULES_VERSION
from medledger.schemas.refusals import ConflictError, UnavailableError
from medledger.standards.instants import Instant
from medledger.standards.passport import TRANSITIONS

T = TypeVar("T")


def _on_evaluation_recorded(connection: Connection, event: Event) -> None:
    evaluations.on_recorded(connection, event)
    recheck(connection, event, event.payload["record"]["model_id"], event.payload["sha256"])


def _on_heldout_scored(connection: Connection, event: Event) -> None:
    heldout.on_scored(connection, event)
    recheck(connection, event, event.payload["result"]["model_id"], event.payload["sha256"])


def _on_retracted(connection: Connection, event: Event) -> None:
    recheck(connection, event, None, event.payload["sha256"])


def _on_payload_erased(connection: Connection, event: Event) -> None:
    erasures.on_payload_erased(connection, event)
    if sha256 := event.payload["kept"].get("sha256"):
        recheck(connection, event, None, sha256)


def _on_task_or_weights(connection: Connection, event: Event) -> None:
    for result in evaluations.reassess(connection, event):
        recheck(connection, event, None, result.sha256)


_HANDLERS: dict[str, Callable[[Connection, Event], None]] = {
    "operator.enrolled": access.on_operator_enrolled,
    "token.granted": access.on_token_granted,
    "token.revoked": access.on_token_revoked,
    "token.confirmed": access.on_token_confirmed,
    "ledger.created": passport_life.on_created,
    "payload.erased": _on_payload_erased,
    "issuer.registered": access.on_issuer_registered,
    **dict.fromkeys(["task.registered", "spec.published"], _on_task_or_weights),
    "evaluation.recorded": _on_evaluation_recorded,
    "evaluation.retracted": _on_retracted,
    "heldout.scored": _on_heldout_scored,
    "passport.issued": passport_life.on_issued,
    **dict.fromkeys(TRANSITIONS, passport_life.on_changed),
    **dict.fromkeys(passport_life.GROUNDS, passport_life.on_ground_ended),
    "policy.published": policies.on_policy_published,
    **dict.fromkeys(["host.registered", "host.rotated", "host.retired"], hosts.on_key_changed),
    "host.shipped": hosts.on_shipped,
    "host.reported": hosts.on_reported,
    "host.forked": hosts.on_forked,
    "host.missed": hosts.on_missed,
    "anchor.recorded": timeline.on_anchor_recorded,
}
# These come with every run, and change no answer that is remembered.
_ROUTINE = {"host.shipped", "host.reported", "host.garbled", "attachment.read"}
_ANSWERS_REMEMBERED = 10_000
_EVENTS_CAUGHT_UP = 200
_TYPES_SINCE = f"SELECT type FROM events WHERE seq >= ? ORDER BY seq LIMIT {_EVENTS_CAUGHT_UP}"
_IS_WHOLE = """SELECT EXISTS (SELECT 1 FROM actors) AND EXISTS (SELECT 1 FROM events WHERE seq = 0)
    AND EXISTS (SELECT 1 FROM events WHERE seq = ? UNION SELECT 1 FROM decisions WHERE seq = ?)"""


class Projections:
    def __init__(self, on_start_over: Callable[[], None] = lambda: None) -> None:
        self._on_start_over = on_start_over
        self.decisions = DecisionProjector()
        self._answers: dict[Hashable, Any] = {}
        self._applied = range(0)

    def begin(self, connection: Connection, retry_keys: Collection[bytes] = ()) -> None:
        self.connection = connection
        self._applied = range(0)
        self.decisions.begin(connection, retry_keys)

    def apply(self, run: Run | Outline) -> None:
        run = outlined(run)
        if isinstance(run, Outline):
            self.decisions.apply(run)
        else:
            for event in run:
                self._apply_rare(event)
        span = run.positions
        self._applied = range((self._applied or span).start, span.stop)

    def flush(self) -> None:
        self.decisions.flush(self._applied)
        self._applied = range(0)

    def catch_up(self, store: Store, start: int) -> None:
        types = [name for (name,) in execute(store.connection, _TYPES_SINCE, [start])]
        is_far_behind = len(types) == _EVENTS_CAUGHT_UP
        if is_far_behind or not _ROUTINE.issuperset(types):
            self._answers.clear()
        self.decisions.forget(keys=False, kinds=is_far_behind or "payload.erased" in types)

    def start_over(self, store: Store) -> None:
        self._answers.clear()
        self.decisions.forget(keys=True, kinds=True)
        self._on_start_over()
        require_whole(store)

    def ask(self, query: Callable[..., T], *arguments: Hashable) -> T:
        """`query(connection, *arguments)`, remembered while only hosts' logs are appended."""
        key = query, arguments
        if key not in self._answers:
            if len(self._answers) >= _ANSWERS_REMEMBERED:
                self._answers.clear()
            self._answers[key] = query(self.connection, *arguments)
        answer: T = self._answers[key]
        return answer

    def confirmed_since(self, seq: int) -> Instant | None:
        return timeline.confirmed_since(self.connection, seq)

    def _apply_rare(self, event: Event) -> None:
        if event.type not in EVENTS:  # to skip it would be to answer wrongly ever after
            raise ConflictError(f"entry {event.seq} is a {event.type}: upgrade medledger")
        if event.type == "ledger.created" and event.payload["rules_version"] > RULES_VERSION:
            rules = f"rules version {event.payload['rules_version']}"
            raise ConflictError(f"entry {event.seq} adopts {rules}: upgrade medledger")
        if event.type not in _ROUTINE:
            self._answers.clear()
        timeline.on_any_event(self.connection, event)
        project(self.connection, event)


def is_whole(store: Store) -> bool:
    return not store.size or execute(store.connection, _IS_WHOLE, [store.size - 1] * 2)[0][0]


def require_whole(store: Store) -> None:
    """What is appended on top of emptied projections would contradict the log, for good."""
    if not is_whole(store):
        raise UnavailableError("the projections are empty or behind: run `medledger rebuild`")


def project(connection: Connection, event: Event) -> None:
    """All but the event's own row, and not a decision."""
    timeline.add_findings(connection, event.seq, event.payload.get("findings", []))
    if event.type in facts.ABOUT:
        facts.on_fact(connection, event)
    if handler := _HANDLERS.get(event.type):
        handler(connection, event)
