"""The gate evaluates each inference, logs the decision, and returns. It blocks nothing itself."""

import atexit
import logging
import os
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, Self

import orjson

from medledger.ledger import disk
from medledger.ledger.clock import Clock
from medledger.runtime.courier import Courier
from medledger.runtime.journal import Journal
from medledger.runtime.keys import host_key, key_text
from medledger.runtime.link import Ledger
from medledger.runtime.shipper import Shipper, pledge
from medledger.runtime.status import Standing
from medledger.schemas.canonical import Document, canonical_json, parse_json
from medledger.schemas.decision import INFERENCE_ENVELOPE
from medledger.schemas.limits import MAX_DOCUMENT_BYTES, BodyGauge
from medledger.schemas.passport import PASSPORT
from medledger.schemas.refusals import InvalidError, RefusalError
from medledger.standards.instants import DAY, SECOND, Instant, format_instant, parse_span
from medledger.standards.passport import passport_id
from medledger.standards.policy.evaluator import Decision, Rules
from medledger.standards.policy.validation import validate_policy

Source = Document | str | os.PathLike[str]

_log = logging.getLogger("medledger.runtime")


class GateError(Exception):
    """Under `enforce`: the inference could not be decided and logged, so it must not go ahead."""


class Gate:
    """Safe to share between threads and tasks, and to make before a server forks its workers.

    docs/hosts.md explains each argument. Lengths of time read as `90s`, `15m` or `30d`.
    """

    def __init__(
        self,
        passport: Source,
        policy: Source,
        *,
        log_dir: str | os.PathLike[str],
        share_envelopes: bool,
        issuer_keys: Sequence[str | os.PathLike[str]] = (),
        ledger: Ledger | None = None,
        status_max_age: str | None = None,
        key_file: str | os.PathLike[str] | None = None,
        keep: str = "30d",
        heartbeat: str = "5m",
        durable: bool = True,
        background: bool = True,
        clock: Clock | None = None,
    ) -> None:
        self._passport, policy = disk.read_document(passport), disk.read_document(policy)
        PASSPORT.check(self._passport, "passport")
        for warning in validate_policy(policy):
            _log.warning("policy: %s", warning["detail"])
        self._max_age, self._heartbeat = _check_terms(
            ledger, status_max_age, heartbeat, share_envelopes
        )
        self._rules, self._passport_id = Rules(policy, self._passport), passport_id(self._passport)
        self._share, self._ledger, self._clock = share_envelopes, ledger, clock or Clock()
        self._keep, self._background = parse_span(keep), background
        self._log_dir = Path(log_dir).absolute()
        self._log_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._key_file = Path(key_file or self._log_dir / "host.key").absolute()
        host_key(self._key_file)
        if ledger:
            pledge(self._log_dir)
        given = [issuer_keys] if isinstance(issuer_keys, str | os.PathLike) else issuer_keys
        keys = list(map(key_text, given))
        self._standing = Standing(self._passport, keys, self._log_dir, self._max_age)
        text = canonical_json(policy)
        self._digests = {
            "passport_sha256": self._standing.sha256,
            "policy_sha256": sha256(text).hexdigest(),
        }
        self._journal = Journal(self._log_dir, text, self._heartbeat, durable)
        self._journal.sync(self._clock.now())  # a folder that cannot be written fails here
        self._couriers: dict[int, Courier] = {}
        self._is_closed = False
        self.failures = 0
        self._courier()
        atexit.register(self.close)

    def decide(self, envelope: Document | bytes) -> Decision:
        """Act on the answer's `effective_action`. This never waits for the network."""
        now = self._clock.now()
        try:
            if os.getpid() not in self._couriers:
                self._courier()
            text, fields = _with_nonce(envelope)
        except Exception as error:  # noqa: BLE001 - an envelope can be any object at all
            return self._without_envelope(error, now)
        valid, grounds = self._standing.verdict(now)
        named = self._passport_id, f"sha256:{sha256(text).hexdigest()}"
        decision = self._rules.decide(self._passport, fields, format_instant(now), valid, *named)
        line: Document = {"event": "decision", "decision": decision, **self._digests}
        line |= {"signature_valid": valid, "signature_grounds": grounds}
        self._write(line, text if self._share else b"", now)
        return decision

    async def decide_async(self, envelope: Document | bytes) -> Decision:
        """The same, with the wait for the disk kept off the event loop."""
        import asyncio

        return await asyncio.to_thread(self.decide, envelope)

    def refresh(self) -> None:
        """Ask for the passport's status now, say before the first inference. It can raise."""
        if courier := self._courier():
            courier.follow()

    def flush(self) -> None:
        """Ship all that is logged, now. It can raise."""
        if courier := self._courier():
            courier.ship(sweep=True)

    @property
    def problems(self) -> list[str]:
        """What is going wrong in the background, for the host's own health check."""
        courier = self._couriers.get(os.getpid())
        return [str(error) for error in list(courier.errors.values())] if courier else []

    def close(self, timeout: float = 10) -> bool:
        """Write the closing line, and ship. False if lines stay behind for the next start."""
        if self._journal.is_interrupted():  # by a signal handler: the exit hook will close it
            return False
        atexit.unregister(self.close)
        courier, self._is_closed = self._courier(), True
        if courier:
            courier.stop()
        try:
            self._journal.close(self._clock.now())
        except OSError as error:
            _log.error("the decision log could not be closed: %s", error)
        return courier.drain(self._journal.folder, timeout) if courier else True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _without_envelope(self, error: Exception, now: Instant) -> Decision:
        """Names a field of the schema at most: other keys, and values, may be patient data."""
        field, ts = error.field if isinstance(error, RefusalError) else None, format_instant(now)
        field = field if field in INFERENCE_ENVELOPE.shape["properties"] else None
        self._write({"event": "invalid_envelope", "ts": ts, "field": field}, b"", now)
        self._fail(f"the envelope is not valid ({field or type(error).__name__})", error)
        undecided = self._rules.default.copy()
        undecided["action"], undecided["because"] = "log_only", "the envelope is not valid"
        undecided.update({"passport_id": self._passport_id, "unresolved": [], "ts": ts})
        return undecided

    def _write(self, line: Document, envelope: bytes, now: Instant) -> None:
        try:
            self._journal.write(line, envelope, now)
        except OSError as error:
            self._fail(f"the decision could not be logged ({error})", error)

    def _fail(self, reason: str, error: Exception) -> None:
        self.failures += 1
        if self._rules.mode == "enforce":
            raise GateError(reason) from error
        _log.error("%s", reason)

    def _courier(self) -> Courier | None:
        if self._ledger is None or self._max_age is None:
            return None
        if (pid := os.getpid()) not in self._couriers:
            self._standing.reload()  # a forked worker knows only what its parent did then
            shipper = Shipper(self._log_dir, self._ledger, self._key_file, self._keep)
            parts = self._journal, self._standing, self._clock, self._heartbeat
            made = Courier(self._ledger, shipper, *parts)
            # Of threads that come here at once, one wins; a lock could be held across a fork.
            if (
                self._couriers.setdefault(pid, made) is made
                and self._background
                and not self._is_closed
            ):
                made.start(min(self._max_age // 3, 30 * SECOND))
        return self._couriers[pid]


def _check_terms(
    ledger: Ledger | None, status_max_age: str | None, heartbeat: str, share_envelopes: Any
) -> tuple[int | None, int]:
    if not isinstance(share_envelopes, bool):  # the string "false" is true
        raise InvalidError("must be True or False", field="share_envelopes")
    if (ledger is None) != (status_max_age is None):
        reason = "goes with `ledger`: how old the passport's status may be is the host's to say"
        raise InvalidError(reason, field="status_max_age")
    max_age = None if status_max_age is None else parse_span(status_max_age)
    if max_age is not None and max_age < SECOND:
        raise InvalidError("must be 1s or more", field="status_max_age")
    if not SECOND <= parse_span(heartbeat) <= DAY:
        raise InvalidError("must be between 1s and 24h", field="heartbeat")
    return max_age, parse_span(heartbeat)


def _with_nonce(envelope: Any) -> tuple[bytes, Document]:
    """The bytes that are hashed, and their value: the ledger will replay that, not the original."""
    if isinstance(envelope, bytes):
        BodyGauge().feed(envelope)
        envelope = parse_json(envelope)
    # Without a nonce, an envelope with few possible values could be guessed back from its hash.
    text = canonical_json({**envelope, "nonce": os.urandom(16).hex()})
    if len(text) > MAX_DOCUMENT_BYTES:
        raise InvalidError(f"an envelope may hold {MAX_DOCUMENT_BYTES:,} bytes at most")
    BodyGauge().feed(text)
    INFERENCE_ENVELOPE.check(fields := orjson.loads(text))
    return text, fields
