"""A policy's rules as one Python function, since a call for each leaf costs more than its test.

conditions.py says what every leaf means. This only inlines a leaf's commonest case, and calls that
for any other. A policy's names and values never enter the source: each is bound as a constant.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from medledger.schemas.canonical import Document
from medledger.schemas.policy import AGES, COMPARISONS, ORDERINGS
from medledger.standards.instants import Instant, parse_instant
from medledger.standards.policy.bands import is_number, is_verdict, judge_of, verdict
from medledger.standards.policy.conditions import leaf_test, parse_duration, reader

# From the three namespaces, `now` parsed, and a list for the paths that cannot be read, to the
# index of the first rule that matches, or -1.
Matcher: TypeAlias = Callable[[Document, Document, Document, Instant | None, list[str]], int]

_NAMESPACES = ("passport", "inference", "runtime")
_SPACES = '{"passport": passport, "inference": inference, "runtime": runtime, "now": now}'
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


def compile_rules(conditions: Sequence[Document], passport: Document | None) -> Matcher:
    """With `passport`, what it holds is read once, here, and the matcher takes no other."""
    source = _Source(passport)
    lines = ["def match(passport, inference, runtime, now, unresolved):"]
    for at, when in enumerate(conditions):
        test = source.of(when)
        lines += [*source.take_reads(), f" if {test}: return {at}"]
    exec("\n".join([*lines, " return -1"]), source.constants)
    match: Matcher = source.constants["match"]
    return match


class _Source:
    def __init__(self, passport: Document | None) -> None:
        self._passport = passport
        self.constants: dict[str, Any] = {}
        self._variables: dict[str, str] = {}
        self._leaves: dict[str, str] = {}
        self._reads: list[str] = []

    def take_reads(self) -> list[str]:
        """Each field is read once, before the first rule that tests it."""
        reads, self._reads = self._reads, []
        return reads

    def of(self, condition: Document) -> str:
        """Never short-circuits, so that `unresolved` holds all that the policy reached for."""
        if "not" in condition:
            return f"(not {self.of(condition['not'])})"
        for joiner, sign in ("all", " & "), ("any", " | "):
            if joiner in condition:
                parts = list(map(self.of, condition[joiner]))
                is_short = 0 < len(parts) < 8  # a long chain of signs would nest too deeply
                return f"({sign.join(parts)})" if is_short else f"{joiner}([{', '.join(parts)}])"
        # Every leaf before this one has been tested, so one that comes again need not be.
        if (key := repr(condition)) in self._leaves:
            return self._leaves[key]
        if (test := self._leaf(condition)) in ("True", "False"):
            return test
        self._leaves[key] = name = f"t{len(self._leaves)}"
        return f"({name} := {test})"

    def _leaf(self, leaf: Document) -> str:
        test = leaf_test(leaf)
        paths = [leaf[side] for side in ("path", "ref") if side in leaf]
        if leaf["op"] not in AGES and all(map(self._is_fixed, paths)):
            unresolved: list[str] = []
            holds = test({"passport": self._passport}, unresolved)
            if not unresolved:
                return str(bool(holds))
        general = f"{self._bind(test)}({_SPACES}, unresolved)"
        if leaf["op"] == "exists" and (field := self._field(leaf["path"])):
            return f"({field} is {'' if leaf.get('value') is False else 'not '}None)"
        shortcut = self._against_now(leaf) or self._against_value(leaf) or self._against_bands(leaf)
        return f"({shortcut} else {general})" if shortcut else general

    def _against_now(self, leaf: Document) -> str | None:
        """A passport's date against the present is the present against one instant."""
        op, path = leaf["op"], leaf["path"]
        if not self._is_fixed(path) or (then := parse_instant(self._fixed(path))) is None:
            return None
        if op in AGES and (span := parse_duration(leaf.get("value"))) is not None:
            sign, then = ">" if op == "older_than" else "<", then + span
        elif op in ORDERINGS and (leaf.get("ref"), leaf.get("as")) == ("runtime.now", "timestamp"):
            sign = _MIRRORED[op]
        else:
            return None
        return f"now {sign} {self._bind(then)} if now is not None"

    def _against_value(self, leaf: Document) -> str | None:
        """Most leaves hold a field against a value of its own type."""
        op, field = leaf["op"], self._field(leaf["path"])
        if "ref" in leaf:
            value = self._fixed(leaf["ref"]) if self._is_fixed(leaf["ref"]) else None
        else:
            value = leaf.get("value")
        if op not in COMPARISONS or "as" in leaf or field is None or value is None:
            return None
        is_membership = op in ("in", "not_in")
        if is_number(value) and not is_membership:
            return f"{field} {op} {self._bind(value)} if {self._is_float(field)}"
        if op in ORDERINGS:
            return None
        members = value if is_membership and isinstance(value, list) else [value]
        simple = self._bind(frozenset(one for one in members if isinstance(one, str | bool)))
        sign = "in" if op in ("==", "in") else "not in"
        return f"{field} {sign} {simple} if type({field}) is str or type({field}) is bool"

    def _against_bands(self, leaf: Document) -> str | None:
        """A policy asks after several verdicts of one comparison."""
        if leaf["op"] != "within_envelope" or not isinstance(ref := leaf.get("ref"), str):
            return None
        if not ((site := self._field(leaf["path"])) and (bands := self._field(ref))):
            return None

        def compare() -> str:
            if self._is_fixed(ref):
                return f"{self._bind(judge_of(self._fixed(ref)))}({site})"
            return f"{self._bind(verdict)}({site}, {bands})"

        found, wanted = self._once(f"{site} {bands}", compare), leaf.get("value", "within")
        return f"{self._bind(is_verdict)}({found}, {self._bind(wanted)}) if {found}"

    def _field(self, path: str) -> str | None:
        """Most paths are a namespace and one name, and need no walk."""
        root, _, rest = path.partition(".")
        if root not in _NAMESPACES or not rest:
            return None
        if "." in rest:
            return self._once(path, lambda: f"{self._bind(reader(rest))}({root})")
        return self._once(path, lambda: f"{root}.get({self._bind(rest)})")

    def _is_float(self, field: str) -> str:
        return self._once(field, lambda: f"type({field}) is float and -1e308 < {field} < 1e308")

    def _once(self, key: str, expression: Callable[[], str]) -> str:
        if key not in self._variables:
            self._variables[key] = f"v{len(self._variables)}"
            self._reads.append(f" {self._variables[key]} = {expression()}")
        return self._variables[key]

    def _is_fixed(self, path: str) -> bool:
        return self._passport is not None and path.startswith("passport.")

    def _fixed(self, path: str) -> Any:
        return reader(path)({"passport": self._passport})

    def _bind(self, value: Any) -> str:
        name = f"c{len(self.constants)}"
        self.constants[name] = value
        return name
