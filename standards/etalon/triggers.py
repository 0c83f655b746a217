"""The triggers that end a qualification: what each reads of a fingerprint, and whether it fired.

A fingerprint is kept as parts, one for each field: its state, a digest to compare, and a few words
to show. So a check needs no attachment, and no name or prompt has to be on the log.
"""

import json
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

from medledger.schemas.canonical import Document
from medledger.schemas.etalon import SEVERITIES
from medledger.schemas.refusals import InvalidError

_EXTRAS = "sampling.request_extras"
_SAMPLING = [f"sampling.{name}" for name in ("temperature", "top_p", "seed", "max_tokens")]
_IN_ENVELOPES = {
    "model_weights": ["model.weights"],
    "model_revision": ["model.identifier", "model.revision"],
    "quantization": ["model.quantization"],
    "system_prompt": ["prompting.system_prompt_sha256"],
    "retrieval_corpus": ["retrieval"],
    "inference_engine_version": ["serving.engine_version"],
    "serving_config": ["serving.config_sha256"],
    "chat_template": ["prompting.chat_template_sha256"],
    "hardware_topology": ["environment.gpu"],
    "driver_version": ["environment.driver"],
    "operator": ["operator"],
}
FIELDS = _IN_ENVELOPES | {
    "pack_version": ["pack.version", "pack.content_sha256"],
    "threshold_change": ["pack.thresholds_sha256"],
    "evaluator_version": ["evaluators"],
    "sampling_parameters": [*_SAMPLING, _EXTRAS],
    "runner_version": ["runner.version"],
}

_NEEDS = {
    "known": ["source"],
    "externally_supplied": ["supplied_by", "supplied_at"],
    **dict.fromkeys(["unavailable", "not_applicable"], ("reason",)),
}
_AMBIGUOUS = {"state": "ambiguous", "sha256": "0" * 64, "shown": "ambiguous"}
_NEVER_SHOWN = ("operator", "retrieval", _EXTRAS)
_LONGEST_SHOWN = 80
_ABSENT = object()


def capture(fingerprint: Document) -> Document:
    """Every field that a trigger reads. One that is missing is ambiguous."""
    found = dict(_parts_of(fingerprint))
    return {field: found.get(field, _AMBIGUOUS) for fields in FIELDS.values() for field in fields}


def observe(live: Any) -> Document:
    """The fields that a fingerprint, a part of one, or the output of `etalon check` holds."""
    if not isinstance(live, dict):
        raise InvalidError("must be a fingerprint, or what `etalon check` printed as JSON")
    parts = dict(_checked_parts(live["rows"]) if "rows" in live else _parts_of(live))
    for field in (field for field, part in parts.items() if part is _AMBIGUOUS):
        raise InvalidError("is blank, or lacks what its `state` needs", field=field)
    if live and not parts and "rows" not in live:
        raise InvalidError("it holds no field that a trigger reads")
    return parts


def check(severities: Mapping[str, str], stored: Document, observed: Document) -> Document:
    rows = [_row(name, severities[name], stored, observed) for name in _in_order(severities)]
    subsets = {
        name: [row["name"] for row in rows if row[name]]
        for name in ("fired", "unverified", "ambiguous")
    }
    subsets["unobserved"] = [row["name"] for row in rows if row["state"] == "not_observed"]
    return {"exit_code": max((row["exit"] for row in rows), default=0), **subsets, "rows": rows}


def differences(severities: Mapping[str, str], left: Document, right: Document) -> list[Document]:
    """Between two bundles, where a field that only one of them has is a difference too."""
    return [
        {"name": name, "severity": severities[name]}
        | {"left": _shown(name, left), "right": _shown(name, right)}
        for name in _in_order(severities)
        if any(left[field]["sha256"] != right[field]["sha256"] for field in FIELDS.get(name, ()))
    ]


def _in_order(severities: Mapping[str, str]) -> list[str]:
    return sorted(severities, key=lambda name: (-SEVERITIES.index(severities[name]), name))


def _row(name: str, severity: str, stored: Document, observed: Document) -> Document:
    """A live value that is unavailable has not been observed, and so cannot fire."""
    fields, weight = FIELDS.get(name, []), SEVERITIES.index(severity)
    states = {stored[field]["state"] for field in fields} or {"ambiguous"}
    seen = [
        field
        for field in fields
        if field in observed
        and (observed[field]["state"] != "unavailable" or stored[field]["state"] == "unavailable")
    ]
    fired = any(observed[field]["sha256"] != stored[field]["sha256"] for field in seen)
    is_ambiguous, is_whole = "ambiguous" in states, bool(seen) and len(seen) == len(fields)
    counts = fired or (not is_whole and states != {"unavailable"})
    return {
        "name": name,
        "severity": severity,
        "state": "fired" if fired else "unchanged" if is_whole else "not_observed",
        "fired": fired,
        "ambiguous": is_ambiguous,
        "unverified": "unavailable" in states and not fired and not is_ambiguous,
        "stored": _shown(name, stored),
        "live": _shown(name, observed) if seen else None,
        "exit": max(weight, 1) if is_ambiguous else weight * counts,
    }


def _shown(name: str, parts: Document) -> str:
    fields = [field for field in FIELDS.get(name, ()) if field in parts]
    if len(FIELDS.get(name, ())) == 1:
        return "".join(parts[field]["shown"] for field in fields)
    return ", ".join(f"{field.rpartition('.')[2]} {parts[field]['shown']}" for field in fields)


def _parts_of(fingerprint: Document) -> Iterator[tuple[str, Document]]:
    for name, fields in FIELDS.items():
        values = {field: _at(fingerprint, field) for field in fields}
        if values.get(_EXTRAS) is _ABSENT and _ABSENT not in map(values.get, _SAMPLING):
            values[_EXTRAS] = {}
        for field, value in values.items():
            if value is not _ABSENT:
                yield field, _part(field, _enveloped(value) if name in _IN_ENVELOPES else value)


def _checked_parts(rows: Any) -> Iterator[tuple[str, Document]]:
    try:
        for row in (row for row in rows if row["state"] != "not_observed"):
            fields = FIELDS[row["name"]]
            for field in fields:
                value = row["live"][field.rpartition(".")[2]] if len(fields) > 1 else row["live"]
                if row["name"] in _IN_ENVELOPES:
                    value = _kept(value) if value["presence"] != "ambiguous" else None
                elif len(fields) == 1 and isinstance(value, dict):
                    value = value.get("value")
                yield field, _part(field, value)
    except (KeyError, TypeError):
        raise InvalidError("these are not rows of `etalon check`", field="rows") from None


def _at(value: Any, field: str) -> Any:
    for name in field.split("."):
        value = value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def _enveloped(envelope: Any) -> Document | None:
    """None if it contradicts itself."""
    state = envelope.get("state") if isinstance(envelope, dict) else None
    if not isinstance(state, str) or not all(
        envelope.get(name) for name in _NEEDS.get(state, [""])
    ):
        return None
    if "reason" in _NEEDS[state]:
        return None if "value" in envelope else {"state": state}
    has_value = not _is_blank(envelope.get("value"))
    kept = {name: value for name, value in _kept(envelope).items() if name != "value" or has_value}
    return kept if has_value or envelope.get("file_hashes") else None


def _kept(envelope: Document) -> Document:
    """Who supplied a value, and when, never matters."""
    return {name: envelope[name] for name in ("state", "value", "file_hashes") if name in envelope}


def _part(field: str, value: Any) -> Document:
    """Compared as text, as the tool does, so that 0 is not 0.0."""
    if _is_blank(value):
        return _AMBIGUOUS
    text = json.dumps(_without_reasons(value), sort_keys=True, separators=(",", ":"))
    digest = sha256(text.encode()).hexdigest()
    state = value.get("state") if isinstance(value, dict) and field != _EXTRAS else None
    if state in ("unavailable", "not_applicable") or value == {}:
        shown = state or "none"
    else:
        own = value.get("value") if state else value
        is_plain = isinstance(own, str | int | float) and len(str(own)) <= _LONGEST_SHOWN
        shown = (
            ascii(own).strip("'") if is_plain and field not in _NEVER_SHOWN else f"#{digest[:12]}"
        )
        shown += " (supplied)" * (state == "externally_supplied")
    return {
        "state": state if state == "unavailable" else "captured",
        "sha256": digest,
        "shown": shown,
    }


def _is_blank(value: Any) -> bool:
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def _without_reasons(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            name: _without_reasons(member) for name, member in value.items() if name != "reason"
        }
    return list(map(_without_reasons, value)) if isinstance(value, list) else value
