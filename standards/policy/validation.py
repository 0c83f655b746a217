"""What makes a policy invalid (sections 2.2, 3.6 and 8), and what makes a valid one suspect."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from medledger.schemas.canonical import Document, canonical_json
from medledger.schemas.decision import LABEL
from medledger.schemas.limits import BodyGauge
from medledger.schemas.policy import AGES, ORDERINGS, POLICIES
from medledger.schemas.refusals import InvalidError
from medledger.schemas.shapes import TEXT
from medledger.schemas.validation import Schema
from medledger.standards.findings import Finding, finding
from medledger.standards.policy.conditions import leaf_test, leaves, parse_duration

_LABEL = Schema("Label", LABEL)
# So that the policy fits in an entry, and each of its decisions in a line.
_MAX_POLICY_BYTES = 1_000_000
# Of two conditions. Two wide rules would otherwise take the product of their widths.
_MOST_COMPARISONS = 250_000
_BECAUSE = Schema("Because", TEXT | {"maxLength": 4000})
_SIGNATURE = "runtime.signature_valid"
_LOOKS_DATED = re.compile(
    r"^\d{4}-\d\d-\d\d|^runtime\.now$|^\w+\.(.*[._])?(utc|ts|date|timestamp)$"
)


def validate_policy(policy: Any) -> list[Finding]:
    """Raise InvalidError, naming the field, unless the policy is valid. Returns its warnings."""
    if not isinstance(policy, dict):
        raise InvalidError("a policy is a JSON object")
    if len(text := canonical_json(policy)) > _MAX_POLICY_BYTES:
        raise InvalidError(f"a policy may hold {_MAX_POLICY_BYTES:,} bytes at most")
    BodyGauge().feed(text)
    version = policy.get("schema_version")
    if not isinstance(version, str) or version not in POLICIES:
        reason = f"{str(version)[:80]!r} is not a known version: {', '.join(POLICIES)}"
        raise InvalidError(reason, field="schema_version")
    _check_durations(policy.get("rules"))
    POLICIES[version].check(policy)
    for name in "policy", "policy_version":  # every decision repeats these
        _LABEL.check(policy[name], name)
    if policy["example"] and "EXAMPLE" not in policy["author"]:
        raise InvalidError("an example's author must hold the word EXAMPLE", field="author")
    for at, rule in enumerate(policy["rules"]):
        _LABEL.check(rule["id"], f"rules[{at}].id")
        _BECAUSE.check(rule.get("because", ""), f"rules[{at}].because")
        asked = [path for path in _paths(rule["when"]) if path.startswith("inference.")]
        if asked and policy.get("binding_time") == "procurement":
            reason = f"a procurement policy is asked before any inference, so it has no {asked[0]}"
            raise InvalidError(reason, field=f"rules[{at}].when")
    return list(_warnings(policy["rules"]))


def _check_durations(rules: Any) -> None:
    for at, rule in enumerate(rules if isinstance(rules, list) else ()):
        for leaf in leaves(rule.get("when") if isinstance(rule, dict) else None):
            if leaf["op"] in AGES and "value" in leaf and parse_duration(leaf["value"]) is None:
                raise InvalidError(
                    f"{str(leaf['value'])[:40]!r} is not a duration of whole weeks, days, hours,"
                    " minutes or seconds. Months have no fixed length: for P3M write P90D",
                    field=f"rules[{at}].when",
                )


def _paths(condition: Document) -> list[str]:
    return [leaf[side] for leaf in leaves(condition) for side in ("path", "ref") if side in leaf]


def _warnings(rules: list[Document]) -> Iterator[Finding]:
    for rule_id, count in Counter(rule["id"] for rule in rules).items():
        if count > 1:
            detail = f"{count} rules are named {rule_id}, so a decision cannot say which one fired"
            yield finding("duplicate_rule_id", detail)
    yield from _unreachable(rules)
    every_leaf = [leaf for rule in rules for leaf in leaves(rule["when"])]
    checked = {leaf["path"] for leaf in every_leaf if leaf["op"] == "exists"}
    for rule in rules:
        holds_back = rule["then"] not in ("allow", "log_only")
        for leaf, holds_back_if_true in _signed_leaves(rule["when"], holds_back):
            yield from _leaf_warnings(rule, leaf, checked, holds_back_if_true)
        if _SIGNATURE not in checked and _lets_null_through(rule):
            advice = f"also test {_SIGNATURE} with `exists`, or use `not_in [true]`"
            detail = f"rule {rule['id']} lets an unknown signature through: {advice}"
            yield finding("null_signature_passes", detail)


def _leaf_warnings(
    rule: Document, leaf: Document, checked: set[str], holds_back_if_true: bool
) -> Iterator[Finding]:
    path, op = leaf["path"], leaf["op"]
    sides = [side for side in (path, leaf.get("ref"), leaf.get("value")) if isinstance(side, str)]
    if op in ORDERINGS and "as" not in leaf and any(map(_LOOKS_DATED.search, sides)):
        detail = f'rule {rule["id"]} compares {path} as text: add "as": "timestamp"'
        yield finding("date_without_as", detail)
    # A leaf that cannot read its path is false, which is safe only where false holds a model back.
    if op in (*ORDERINGS, *AGES, "within_envelope") and holds_back_if_true:
        needed = [leaf["ref"], path] if op == "within_envelope" else _paths(leaf)
        if absent := [p for p in needed if p not in checked and not p.startswith("runtime.")]:
            detail = f"rule {rule['id']} does not fire if {absent[0]} is missing: add an `exists`"
            yield finding("fails_open", detail)


def _signed_leaves(condition: Document, sign: bool) -> Iterator[tuple[Document, bool]]:
    """Each leaf, with `sign` turned once for each `not` above it."""
    if "op" in condition:
        yield condition, sign
    elif "not" in condition:
        yield from _signed_leaves(condition["not"], not sign)
    for part in condition.get("all") or condition.get("any") or ():
        yield from _signed_leaves(part, sign)


def _lets_null_through(rule: Document) -> bool:
    """Whether a leaf answers for null as it does for true, though not as it does for false."""
    for leaf in leaves(rule["when"]):
        if leaf["path"] == _SIGNATURE and "ref" not in leaf:
            test = leaf_test(leaf)
            valid, invalid, unknown = (
                test({"runtime": {"signature_valid": value, "now": ""}, "now": None}, [])
                for value in (True, False, None)
            )
            if unknown == valid != invalid:
                return True
    return False


def _unreachable(rules: list[Document]) -> Iterator[Finding]:
    steps = iter(range(_MOST_COMPARISONS))
    for at, rule in enumerate(rules):
        if _implies(rule["when"], {"any": []}, steps):
            yield finding("unreachable_rule", f"rule {rule['id']} can never match")
        # Looking only so far back spreads the comparisons over a very long policy.
        for earlier in rules[max(0, at - 200) : at]:
            if _implies(rule["when"], earlier["when"], steps):
                detail = f"rule {rule['id']} can never fire: {earlier['id']} matches first"
                yield finding("unreachable_rule", detail)
                break


def _implies(this: Document, that: Document, steps: Iterator[int]) -> bool:
    """Whether `that` holds whenever `this` does, as far as their forms show within `steps`."""
    if next(steps, None) is None:
        return False
    if "any" in this:
        return all(_implies(part, that, steps) for part in this["any"])
    if "all" in that:
        return all(_implies(this, part, steps) for part in that["all"])
    if any(_implies(part, that, steps) for part in _plain_parts(this, steps)):
        return True
    if "any" in that:
        return any(_implies(this, part, steps) for part in that["any"])
    # Python's own comparison is quick whatever their size, but holds that true is 1.
    is_same = this == that and canonical_json(this) == canonical_json(that)
    return is_same or _is_tighter(this, that)


def _plain_parts(condition: Document, steps: Iterator[int]) -> Iterator[Document]:
    """The leaves directly under an `all`. To pass over another part takes a step too."""
    return (part for part, _ in zip(condition.get("all", ()), steps, strict=False) if "op" in part)


def _is_tighter(this: Document, that: Document) -> bool:
    ops, values = [c.get("op", " ") for c in (this, that)], [c.get("value") for c in (this, that)]
    alike = this.get("path") == that.get("path") and ops[0][0] == ops[1][0] and ops[0] in ORDERINGS
    if not alike or "as" in this or "as" in that or not {type(v) for v in values} <= {int, float}:
        return False
    low, high = values if ops[0][0] == "<" else values[::-1]
    return bool(low < high or (low == high and ops[1].endswith("=")))  # type: ignore[operator]
