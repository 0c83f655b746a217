"""Recording decisions that come one by one or in arrays, unsigned."""

from hashlib import sha256
from typing import Any

from medledger.projections.retries import body_key, retry_key
from medledger.schemas.canonical import Document, canonical_each, join_field, parse_json
from medledger.schemas.decision import DECISION_SUBMISSION, INFERENCE_ENVELOPE
from medledger.schemas.limits import MAX_BATCH, BodyGauge
from medledger.schemas.refusals import (
    ConflictError,
    GoneError,
    InvalidError,
    RefusalError,
    TooLargeError,
)
from medledger.schemas.shapes import MAX_NAME_LENGTH
from medledger.service.callers import Caller
from medledger.service.review import Memory, Pause, Reviewed, findings_in, no_pause
from medledger.service.writer import Recorded, Writer
from medledger.standards.instants import Instant, require_instant


class DecisionBatch:
    """One request's decisions, checked and replayed. They are recorded all or none."""

    def __init__(
        self,
        memory: Memory,
        body: Any,
        idempotency_key: str,
        pause: Pause = no_pause,
        *,
        teaches: bool = False,
    ) -> None:
        if not is_key(idempotency_key):
            reason = f"is required, with {MAX_NAME_LENGTH} characters at most"
            raise InvalidError(reason, field="Idempotency-Key")
        payloads, envelopes, parsed, times = zip(*_check_all(body, pause), strict=True)
        self.count, self._key = len(payloads), idempotency_key
        # Taken over what the host said, before the ledger adds its own.
        self._sha256 = sha256(canonical_each([payloads])[0]).hexdigest()
        payloads[0]["retry"] = {"key": self._key, "count": self.count, "sha256": self._sha256}
        pause()
        teaches = teaches and self.count == 1
        self._reviewed = Reviewed(memory, payloads, envelopes, parsed, times, teaches=teaches)

    def retry_keys(self, caller: Caller) -> list[bytes]:
        return [retry_key(caller.actor, self._key)] if caller.actor else []

    def __call__(self, writer: Writer) -> Recorded:
        earlier = writer.state.decisions.retries.recall(retry_key(writer.actor, self._key))
        if earlier is None:
            first = writer.append(self._reviewed.drafts(writer))
            findings = findings_in(self._reviewed.payloads, first)
            return Recorded(first, True, self.count, {"findings": findings})
        _, first, count, body = earlier
        payloads = writer.payloads(range(first, first + count))
        if any("erased" in payload for payload in payloads):
            raise GoneError(f"this request was entry {first}, and has been erased")
        if body != body_key(self._sha256):
            reason = f"was used for another body, which is entry {first}"
            raise ConflictError(reason, field="Idempotency-Key")
        findings = findings_in(payloads, first)
        return Recorded(first, False, self.count, {"findings": findings})


def is_key(idempotency_key: str) -> bool:
    return 0 < len(idempotency_key) <= MAX_NAME_LENGTH


def stated_in(item: Document) -> Document:
    """A copy without its nulls, but for `signature_valid`, where null is an answer."""
    if None in item.values():
        return {k: v for k, v in item.items() if v is not None or k == "signature_valid"}
    return item.copy()


def _check_all(body: Any, pause: Pause) -> list[tuple[Document, bytes, Document | None, Instant]]:
    """For each decision: its payload so far, its envelope as bytes and parsed, and its time."""
    is_array = isinstance(body, list)
    items = body if is_array else [body]
    if len(items) > MAX_BATCH:
        raise TooLargeError(f"a request may hold {MAX_BATCH:,} decisions at most")
    if not items:
        raise InvalidError("the array holds no decision")
    checked = []
    try:
        for item in items:
            pause()
            DECISION_SUBMISSION.check(item)
            ts = require_instant(item["decision"]["ts"], "decision.ts")
            payload = stated_in(item)
            envelope, parsed = envelope_in(payload.pop("envelope", None))
            if envelope:
                payload["attachment"] = sha256(envelope).hexdigest()
            checked.append((payload, envelope, parsed, ts))
    except InvalidError as error:
        place = f"[{len(checked)}]" if is_array else ""
        field = join_field(place, error.field) if error.field else place
        raise InvalidError(error.reason, field=field) from None
    return checked


def envelope_in(envelope: Document | str | None) -> tuple[bytes, Document | None]:
    """A string is kept as it is, since JavaScript spells some numbers otherwise than Python."""
    if envelope is None:
        return b"", None
    if isinstance(envelope, dict):
        INFERENCE_ENVELOPE.check(envelope, "envelope")
        return canonical_each([envelope])[0], envelope
    data = envelope.encode()
    try:
        BodyGauge().feed(data)
        parsed = parse_json(data)
    except RefusalError as error:
        raise InvalidError(str(error), field="envelope") from None
    INFERENCE_ENVELOPE.check(parsed, "envelope")
    return data, parsed
