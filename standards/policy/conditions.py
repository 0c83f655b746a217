"""What each leaf of a policy's conditions means, as a function (section 3.4).

A test takes the three namespaces, with `now` parsed beside them, and a list to which it adds every
path that it could not read. None stands for both a missing path and a null, which the
specification treats alike.
"""

import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, TypeAlias

from medledger.schemas.canonical import Document
from medledger.schemas.policy import AGES, COMPARISONS, DURATION
from medledger.standards.instants import DAY, HOUR, MINUTE, SECOND, Instant, parse_instant
from medledger.standards.policy.bands import is_number, is_verdict, verdict

Test: TypeAlias = Callable[[Document, list[str]], bool]
_Read: TypeAlias = Callable[[Document], Any]

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_PLAIN: dict[str, Callable[[Any, Any], bool]] = {**_ORDER, "==": operator.eq, "!=": operator.ne}
_parsed = lru_cache(256)(parse_instant)
_UNITS = (7 * DAY, DAY, HOUR, MINUTE, SECOND)


def leaf_test(leaf: Document) -> Test:
    op = leaf["op"]
    if op == "exists":
        return _exists(leaf)
    if op in AGES:
        return _age(leaf)
    if op == "within_envelope":
        return _within_envelope(leaf)
    if op not in COMPARISONS:
        raise ValueError(f"{op!r} is not an operator of the policy language")
    return _comparison(leaf) if op in _PLAIN else _membership(leaf)


def leaves(condition: Any) -> Iterator[Document]:
    """Takes a condition that has not been validated, too."""
    if isinstance(condition, list):
        for item in condition:
            yield from leaves(item)
    elif isinstance(condition, dict):
        if "op" in condition:
            yield condition
        yield from leaves([condition.get(joiner) for joiner in ("all", "any", "not")])


def parse_duration(text: Any) -> int | None:
    match = re.fullmatch(DURATION, text) if isinstance(text, str) and len(text) < 4000 else None
    if match is None:
        return None
    return sum(int(count or 0) * unit for count, unit in zip(match.groups(), _UNITS, strict=True))


def reader(path: str) -> _Read:
    steps = [(s, int(s) if re.fullmatch("[0-9]{1,18}", s) else None) for s in path.split(".")]

    def read(value: Any) -> Any:
        for name, index in steps:
            if type(value) is dict or isinstance(value, dict):
                value = value.get(name)
            elif index is not None and isinstance(value, list) and index < len(value):
                value = value[index]
            else:
                return None
        return value

    return read


def _exists(leaf: Document) -> Test:
    read, wanted = reader(leaf["path"]), leaf.get("value") is not False
    return lambda spaces, _: (read(spaces) is not None) is wanted


def _instant_reader(path: str) -> _Read:
    """A passport's dates come again and again, so the latest are remembered."""
    if path == "runtime.now":
        return operator.itemgetter("now")
    read = reader(path)

    def instant(spaces: Document) -> Instant | None:
        text = read(spaces)
        return _parsed(text) if type(text) is str and len(text) < 64 else parse_instant(text)

    return instant


def _right_side(leaf: Document) -> tuple[_Read, str]:
    """How to read it, and the path to blame if it cannot be used."""
    if "ref" in leaf:
        return reader(leaf["ref"]), leaf["ref"]
    value = leaf.get("value")
    return lambda _: value, leaf["path"]


def _comparison(leaf: Document) -> Test:
    path, op, compare = leaf["path"], leaf["op"], _PLAIN[leaf["op"]]
    read_left, (read_right, right_path) = reader(path), _right_side(leaf)
    if leaf.get("as") == "timestamp":
        literal = parse_instant(leaf.get("value"))
        read_left = _instant_reader(path)
        read_right = _instant_reader(leaf["ref"]) if "ref" in leaf else lambda _: literal

    def test(spaces: Document, unresolved: list[str]) -> bool:
        left, right = read_left(spaces), read_right(spaces)
        if left is None or right is None:
            unresolved += [path] * (left is None) + [right_path] * (right is None)
            return False
        if type(left) is type(right) is int or (isinstance(left, str) and isinstance(right, str)):
            return compare(left, right)
        if op not in _ORDER:
            return _same(left, right) is (op == "==")
        if is_number(left) and is_number(right):
            return compare(left, right)
        unresolved.append(path)
        return False

    return test


def _membership(leaf: Document) -> Test:
    """Fails closed: what cannot be read is not a member, so `not_in` fires."""
    path, wanted, as_instants = leaf["path"], leaf["op"] == "in", leaf.get("as") == "timestamp"
    read_left, (read_right, right_path) = reader(path), _right_side(leaf)

    def test(spaces: Document, unresolved: list[str]) -> bool:
        left, right = read_left(spaces), read_right(spaces)
        members = [] if right is None else right if isinstance(right, list) else [right]
        if as_instants:
            left, members = parse_instant(left), list(map(parse_instant, members))
        if left is None:
            unresolved.append(path)
        if (right is None and "ref" in leaf) or (as_instants and None in members):
            unresolved.append(right_path)
        return (left is not None and any(_same(left, member) for member in members)) is wanted

    return test


def _same(left: Any, right: Any) -> bool:
    """Equality of JSON values. Python's own holds that true is 1."""
    if isinstance(left, str):
        return isinstance(right, str) and left == right
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    if isinstance(left, dict) and isinstance(right, dict):
        return left.keys() == right.keys() and all(_same(left[key], right[key]) for key in left)
    if is_number(left) and is_number(right):
        return bool(left == right)
    return left is right and (left is None or isinstance(left, bool))


def _age(leaf: Document) -> Test:
    path, read, span = (
        leaf["path"],
        _instant_reader(leaf["path"]),
        parse_duration(leaf.get("value")),
    )
    is_older = leaf["op"] == "older_than"

    def test(spaces: Document, unresolved: list[str]) -> bool:
        then, now = read(spaces), spaces["now"]
        if then is None or span is None or now is None:
            unresolved += [path] * (then is None or span is None) + ["runtime.now"] * (now is None)
            return False
        return bool(now - then > span if is_older else now - then < span)

    return test


def _within_envelope(leaf: Document) -> Test:
    path, wanted = leaf["path"], leaf.get("value", "within")
    read_site, (read_bands, bands_path) = reader(path), _right_side(leaf)

    def test(spaces: Document, unresolved: list[str]) -> bool:
        found = verdict(read_site(spaces), read_bands(spaces))
        if found is None:
            unresolved += [path, bands_path]
            return False
        return is_verdict(found, wanted)

    return test
