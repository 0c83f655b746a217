"""Recording runtime decisions."""

from hashlib import sha256
from typing import Any

from medledger.ledger.events import Drafts
from medledger.projections.retries import body_key, retry_key
from medledger.schemas.canonical import Document, canonical_each, join_field, parse_json
from medledger.schemas.decision import DECISION_SUBMISSION, INFERENCE_ENVELOPE
from medledger.schemas.limits import MAX_BATCH, BodyGauge
from medledger.schemas.refusals import ConflictError, InvalidError, RefusalError, TooLargeError
from medledger.schemas.shapes import MAX_NAME_LENGTH
from medledger.service.callers import Caller
from medledger.service.writer import Recorded, Writer
from medledger.standards.decision import decision_findings
from medledger.standards.instants import require_instant


class DecisionBatch:
    """One request's decisions, checked and hashed. They are recorded all together or not at all."""

    def __init__(self, body: Any, idempotency_key: str | None) -> None:
        if not idempotency_key or len(idempotency_key) > MAX_NAME_LENGTH:
            reason = f"is required, with {MAX_NAME_LENGTH} characters at most"
            raise InvalidError(reason, field="Idempotency-Key")
        payloads, envelopes = _check_all(body)
        self.count, self._key = len(payloads), idempotency_key
        # Taken over what the host said, before the ledger adds its own.
        self._sha256 = sha256(canonical_each([payloads])[0]).hexdigest()
        self._findings = []
        for at, payload in enumerate(payloads):
            found = decision_findings(payload["decision"], payload.get("attachment"))
            payload["findings"] = found
            if found:
                self._findings += [(at, one) for one in found]
        payloads[0]["retry"] = {"key": self._key, "count": self.count, "sha256": self._sha256}
        self._drafts = Drafts("decision.recorded", payloads, envelopes)

    def retry_keys(self, caller: Caller) -> list[bytes]:
        return [retry_key(caller.actor, self._key)] if caller.actor else []

    def __call__(self, writer: Writer) -> Recorded:
        if earlier := writer.state.decisions.retries.recall(retry_key(writer.actor, self._key)):
            _, first, _, body = earlier
            if body != body_key(self._sha256):
                reason = f"was used for another body, which is entry {first}"
                raise ConflictError(reason, field="Idempotency-Key")
        else:
            first = writer.append(self._drafts)
        findings = [{"seq": first + at, **found} for at, found in self._findings]
        return Recorded(first, not earlier, self.count, {"findings": findings})


def _check_all(body: Any) -> tuple[list[Document], list[bytes]]:
    is_array = isinstance(body, list)
    items = body if is_array else [body]
    if len(items) > MAX_BATCH:
        raise TooLargeError(f"a request may hold {MAX_BATCH:,} decisions at most")
    if not items:
        raise InvalidError("the array holds no decision")
    payloads: list[Document] = []
    envelopes = []
    try:
        for item in items:
            DECISION_SUBMISSION.check(item)
            require_instant(item["decision"]["ts"], "decision.ts")
            payload = without_nulls(item)
            envelopes.append(envelope := _envelope_bytes(payload.pop("envelope", None)))
            if envelope:
                payload["attachment"] = sha256(envelope).hexdigest()
            payloads.append(payload)
    except InvalidError as error:
        place = f"[{len(payloads)}]" if is_array else ""
        field = join_field(place, error.field) if error.field else place
        raise InvalidError(error.reason, field=field) from None
    return payloads, envelopes


def without_nulls(item: Document) -> Document:
    """A copy in which a null member is the same as an absent one."""
    if None in item.values():
        return {name: value for name, value in item.items() if value is not None}
    return item.copy()


def _envelope_bytes(envelope: Document | str | None) -> bytes:
    """A string is kept as it is, since JavaScript spells some numbers otherwise than Python."""
    if envelope is None:
        return b""
    if isinstance(envelope, dict):
        INFERENCE_ENVELOPE.check(envelope, "envelope")
        return canonical_each([envelope])[0]
    data = envelope.encode()
    try:
        BodyGauge().feed(data)
        parsed = parse_json(data)
    except RefusalError as error:
        raise InvalidError(str(error), field="envelope") from None
    INFERENCE_ENVELOPE.check(parsed, "envelope")
    return data
