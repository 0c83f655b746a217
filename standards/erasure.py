"""What an erasure keeps of a payload, so that it hides no bad news; and spans of positions."""

import re
from collections.abc import Iterable

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import InvalidError
from medledger.standards.findings import finding
from medledger.standards.hostlog import entry_hash_of
from medledger.standards.instants import format_instant, parse_instant
from medledger.standards.medeval.weights import is_version, version_of

ERASABLE = ("decision.recorded", "evaluation.recorded")


def stand_in(payload: Document) -> Document:
    """It has the shape of the payload, and of free text only the names of a model and a task."""
    kept = _of_decision(payload) if "decision" in payload else _of_evaluation(payload)
    return kept | {
        "erased": True,
        "findings": [finding(f["code"], "erased") for f in payload["findings"]],
    }


def is_kept_of(kept: Document, payload: Document) -> bool:
    """Apart from the passport's id and the retry key, which the ledger adds."""
    stated = {name: value for name, value in kept.items() if name != "retry"}
    if "decision" in kept:
        stated["decision"] = kept["decision"] | {"passport_id": None}
    return stated == stand_in(payload)


def spans_of(payload: Document) -> list[range]:
    return [range(int(first), int(last) + 1) for first, last in payload["spans"]]


def parse_spans(text: str) -> list[list[int]]:
    matches = [
        re.fullmatch(r" *#?(-?[0-9]{1,15})(?: *(?:-|to) *#?(-?[0-9]{1,15}))? *", part)
        for part in text.split(",")
    ]
    if not all(matches):
        raise InvalidError("must be positions, such as 12,40-55", field="entries")
    return [[int(match[1]), int(match[2] or match[1])] for match in matches if match]


def spans_in_words(stated: Document) -> str:
    spans = stated.get("spans", ())
    return ", ".join(str(a) if a == b else f"{a} to {b}" for a, b in spans) or "all entries"


def request_in_words(asked: Document) -> str:
    if asked["part"] == "retention":
        return (
            f"keep attachments {'for {days} days'.format(**asked) if asked['days'] else 'for ever'}"
        )
    part = "content (payload)" if asked["part"] == "payload" else "envelope or file (attachment)"
    return f"erase the {part} of {spans_in_words(asked)}"


def without(spans: Iterable[range], others: Iterable[range]) -> list[range]:
    left = list(spans)
    for other in others:
        parts = (
            part
            for span in left
            for part in (
                range(span.start, min(span.stop, other.start)),
                range(max(span.start, other.stop), span.stop),
            )
        )
        left = [part for part in parts if part]
    return left


def _of_decision(payload: Document) -> Document:
    said = payload["decision"]
    kept: Document = {n: payload[n] for n in ("passport_sha256", "policy_sha256") if n in payload}
    kept["decision"] = {
        **{name: said[name] for name in ("action", "effective_action", "mode")},
        **dict.fromkeys(["passport_id", "policy", "policy_version", "rule_id", "envelope_hash"]),
        "ts": _time(said["ts"]),
    }
    kept["replay"] = {k: v for k, v in payload["replay"].items() if k not in ("why", "expected")}
    if "position" in payload:
        kept |= {name: payload[name] for name in ("position", "prev_hash")}
        kept["entry_hash"] = entry_hash_of(payload)
    return kept


def _of_evaluation(payload: Document) -> Document:
    record, derived = payload["record"], payload["derived"]
    version = version_of(record["spec_version"])
    failure = {name: record[name] for name in ("model_id", "task")}
    failure |= {"spec_version": version if is_version(version) else "unknown"}
    failure |= {"timestamp": _time(record["timestamp"]), "error": "its record was erased"}
    failure |= {"weighting": derived["weighting"]} if derived["weighting"] else {}
    figures = {name: derived[name] for name in ("index", "coverage")}
    return {"sha256": payload["sha256"], "record": failure, "derived": figures}


def _time(text: str) -> str:
    return format_instant(parse_instant(text) or 0)
