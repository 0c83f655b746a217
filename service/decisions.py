"""Recording runtime decisions."""

from hashlib import sha256
from typing import Any

from medledger.ledger.events import Draft
from medledger.projections.decisions import body_key, retry_key
from medledger.schemas.canonical import Document, canonical_json, digest_of, join_field, parse_json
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
        checked = [_check(item, field) for field, item in _items(body)]
        payloads = [payload for payload, _, _ in checked]
        self._key = idempotency_key
        self._body_sha256 = digest_of([submitted for _, _, submitted in checked])
        payloads[0]["retry"] = {
            "key": self._key,
            "count": len(checked),
            "sha256": self._body_sha256,
        }
        self.drafts = [Draft.of("decision.recorded", payload, data) for payload, data, _ in checked]

    def retry_keys(self, caller: Caller) -> list[bytes]:
        return [retry_key(caller.actor, self._key)] if caller.actor else []

    def __call__(self, writer: Writer) -> Recorded:
        earlier = writer.state.decisions.recall(retry_key(writer.actor, self._key))
        if earlier and earlier.body != body_key(self._body_sha256):
            reason = f"was used for another body, which is entry {earlier.seq}"
            raise ConflictError(reason, field="Idempotency-Key")
        first = earlier.seq if earlier else writer.append(self.drafts)
        findings = [
            {"seq": seq, **found}
            for seq, draft in enumerate(self.drafts, first)
            for found in draft.payload["findings"]
        ]
        return Recorded(first, not earlier, len(self.drafts), {"findings": findings})


def _items(body: Any) -> list[tuple[str, Any]]:
    if not isinstance(body, list):
        return [("", body)]
    if len(body) > MAX_BATCH:
        raise TooLargeError(f"a request may hold {MAX_BATCH:,} decisions at most")
    if not body:
        raise InvalidError("the array holds no decision")
    return [(f"[{at}]", item) for at, item in enumerate(body)]


def _check(item: Any, field: str) -> tuple[Document, bytes, Document]:
    """The payload, the envelope's bytes, and what the host itself said."""
    DECISION_SUBMISSION.check(item, field)
    require_instant(item["decision"]["ts"], join_field(field, "decision.ts"))
    submitted = {name: value for name, value in item.items() if value is not None}
    envelope, digest = b"", None
    if "envelope" in submitted:
        envelope = _envelope_bytes(submitted.pop("envelope"), join_field(field, "envelope"))
        submitted["attachment"] = digest = sha256(envelope).hexdigest()
    findings = decision_findings(item["decision"], digest)
    return submitted | {"findings": findings}, envelope, submitted


def _envelope_bytes(envelope: Document | str, field: str) -> bytes:
    """A string is kept as it is, since JavaScript spells some numbers otherwise than Python."""
    if isinstance(envelope, dict):
        INFERENCE_ENVELOPE.check(envelope, field)
        return canonical_json(envelope)
    data = envelope.encode()
    try:
        BodyGauge().feed(data)
        parsed = parse_json(data)
    except RefusalError as error:
        raise InvalidError(str(error), field=field) from None
    INFERENCE_ENVELOPE.check(parsed, field)
    return data
