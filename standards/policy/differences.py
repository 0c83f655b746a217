"""What differs between two policies, setting by setting and rule by rule."""

from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from medledger.schemas.canonical import Document, canonical_json
from medledger.standards.policy.explanation import in_words

_IMPLIED = {"mode": "log_only", "binding_time": "inference"}


def differences(before: Document, after: Document) -> Iterator[Document]:
    """The first rule that matches decides, so a rule that has only moved is a difference too."""
    settings = [_IMPLIED | one | {"rules": None} for one in (before, after)]
    for name in sorted(settings[0].keys() | settings[1].keys()):
        if (old := settings[0].get(name)) != (new := settings[1].get(name)):
            yield _difference(None, name, "changed", old, new)
    then, now = _by_id(before), _by_id(after)
    kept = [[key for key in one if key in then and key in now] for one in (then, now)]
    matcher = SequenceMatcher(None, kept[0], kept[1], autojunk=False)
    in_place = {key for at, _, n in matcher.get_matching_blocks() for key in kept[0][at : at + n]}
    for key, (place, rule) in now.items():
        if key not in then:
            yield _difference(rule["id"], "rule", "added", None, _rule_in_words(rule))
            continue
        earlier_place, earlier = then[key]
        if key not in in_place:
            yield _difference(rule["id"], "place", "moved", earlier_place, place)
        for part in "when", "then", "because":
            old, new = earlier.get(part, ""), rule.get(part, "")
            if canonical_json(old) != canonical_json(new):
                shown = (in_words(old), in_words(new)) if part == "when" else (old, new)
                yield _difference(rule["id"], part, "changed", *shown)
    for _, rule in (then[key] for key in then if key not in now):
        yield _difference(rule["id"], "rule", "removed", _rule_in_words(rule), None)


def _by_id(policy: Document) -> dict[tuple[str, int], tuple[int, Document]]:
    """Ids may repeat, so each is paired with how often it has come."""
    seen, found = Counter[str](), {}
    for place, rule in enumerate(policy["rules"], 1):
        seen[rule["id"]] += 1
        found[rule["id"], seen[rule["id"]]] = place, rule
    return found


def _rule_in_words(rule: Document) -> str:
    return f"{rule['then']} if {in_words(rule['when'])}"


def _difference(rule_id: str | None, part: str, change: str, old: object, new: object) -> Document:
    return {"rule_id": rule_id, "part": part, "change": change, "before": old, "after": new}
