"""A policy's conditions in words, and how each came out for one inference."""

from collections.abc import Collection, Iterator
from typing import Any

import orjson

from medledger.schemas.canonical import Document
from medledger.standards.instants import parse_instant
from medledger.standards.policy.conditions import leaf_test, reader

_JOINERS = {"all": "all of", "any": "any of", "not": "not"}
_VERBS = {
    "<": "is below",
    "<=": "is at most",
    ">": "is above",
    ">=": "is at least",
    "==": "is",
    "!=": "is not",
    "in": "is one of",
    "not_in": "is none of",
    "older_than": "is older than",
    "newer_than": "is newer than",
}
_OF_TIMES = {"<": "is before", "<=": "is not after", ">": "is after", ">=": "is not before"}


def in_words(condition: Document) -> str:
    if "not" in condition:
        return f"not ({in_words(condition['not'])})"
    if "op" in condition:
        return _leaf_in_words(condition)
    joiner, empty = (" and ", "always") if "all" in condition else (" or ", "never")
    parts = [in_words(one) if "op" in one else f"({in_words(one)})" for one in _parts(condition)]
    return joiner.join(parts) or empty


def explain(
    policy: Document,
    known: Document,
    now: str,
    signature_valid: bool | None,
    unknown: Collection[str] = (),
) -> list[Document]:
    """Each rule up to the first that matches, with its conditions, the outermost first.

    `known` holds the `passport` and the `inference` envelope, or None where there was none. What
    rests on one that it leaves out, or on an `unknown` path, holds neither way: it is None.
    """
    runtime = {"now": now, "signature_valid": signature_valid}
    runtime["passport_present"] = known.get("passport", True) is not None
    spaces = known | {"runtime": runtime, "now": parse_instant(now), "unknown": unknown}
    explained = []
    for rule in policy["rules"]:
        steps = list(_steps(rule["when"], spaces, 0))
        explained.append(
            {"rule_id": rule["id"], "then": rule["then"], "because": rule.get("because", "")}
            | {"matches": steps[0]["holds"], "steps": steps}
        )
        if steps[0]["holds"]:
            break
    return explained


def _steps(condition: Document, spaces: Document, depth: int) -> Iterator[Document]:
    if "op" in condition:
        yield {"depth": depth, "condition": in_words(condition), **_leaf(condition, spaces)}
        return
    (joiner,) = condition
    inner = [list(_steps(part, spaces, depth + 1)) for part in _parts(condition)]
    holds = _joined(joiner, [steps[0]["holds"] for steps in inner])
    step = {"depth": depth, "condition": _JOINERS[joiner], "holds": holds}
    yield step | {"read": {}, "unresolved": []}
    yield from (step for steps in inner for step in steps)


def _leaf(leaf: Document, spaces: Document) -> Document:
    paths = [leaf[side] for side in ("path", "ref") if side in leaf]
    at_hand = (p for p in paths if p.partition(".")[0] in spaces and p not in spaces["unknown"])
    read = {path: reader(path)(spaces) for path in at_hand}
    unresolved: list[str] = []
    holds = leaf_test(leaf)(spaces, unresolved) if read.keys() == set(paths) else None
    return {"holds": holds, "read": read, "unresolved": list(dict.fromkeys(unresolved))}


def _joined(joiner: str, parts: list[bool | None]) -> bool | None:
    if joiner == "not":
        return None if parts[0] is None else not parts[0]
    deciding = joiner == "any"
    return deciding if deciding in parts else None if None in parts else not deciding


def _parts(condition: Document) -> list[Document]:
    (inner,) = condition.values()
    return inner if isinstance(inner, list) else [inner]


def _leaf_in_words(leaf: Document) -> str:
    path, op = leaf["path"], leaf["op"]
    if op == "exists":
        return f"{path} is {'missing' if leaf.get('value') is False else 'present'}"
    if op == "within_envelope":
        return f"{path} against {leaf['ref']} is {leaf.get('value', 'within')}"
    if op in ("in", "not_in") and isinstance(leaf.get("value"), list) and len(leaf["value"]) == 1:
        op = "==" if op == "in" else "!="
    verb = _OF_TIMES.get(op, _VERBS[op]) if "as" in leaf else _VERBS[op]
    return f"{path} {verb} {leaf.get('ref') or _spelled(leaf['value'])}"


def _spelled(value: Any) -> str:
    members = value if isinstance(value, list) and value else [value]
    return ", ".join(orjson.dumps(member).decode() for member in members)
