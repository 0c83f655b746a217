"""The kinds of decision that a view holds, as columns to filter and to group by."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import orjson
from numpy.typing import NDArray

from medledger.ledger.statements import execute
from medledger.projections.access import actor_names
from medledger.projections.tables import TRAITS
from medledger.projections.view import View
from medledger.standards.instants import NEVER, Instant

Integers: TypeAlias = NDArray[np.int64]
Mask: TypeAlias = NDArray[np.bool_]

# The actions that keep a model's answer from being used, once they are enforced.
STOPPING = ("defer_to_human", "route_to_fallback", "reject")

_SELECT = (
    "SELECT id, passport_id, passport_sha256, traits FROM decision_kinds WHERE id < ? ORDER BY id"
)
_EQUAL = "actor", "host", "rule_id", "action", "mode", "replay", "policy_version", "signed"


@dataclass(frozen=True)
class DecisionFilter:
    """`since` is included and `until` is not; both go by its own `ts`. `after` is a position."""

    actor: str | None = None
    host: str | None = None
    passport: str | None = None
    by_id_only: bool | None = None
    policy: str | None = None
    policy_version: str | None = None
    rule_id: str | None = None
    by_default: bool | None = None
    erased: bool | None = None
    action: str | None = None
    mode: str | None = None
    would_stop: bool | None = None
    unresolved: str | None = None
    signed: bool | None = None
    replay: str | None = None
    finding: str | None = None
    since: Instant = 0
    until: Instant = NEVER
    envelope_hash: str | None = None
    after: int | None = None

    @property
    def period(self) -> range:
        return range(self.since, self.until)

    @property
    def takes_any_kind(self) -> bool:
        return self == DecisionFilter(
            since=self.since, until=self.until, envelope_hash=self.envelope_hash, after=self.after
        )


class Kinds:
    """A kind is known here by its index. Get one through `view.once(Kinds)`."""

    def __init__(self, view: View) -> None:
        rows = execute(view.connection, _SELECT, [view.size])
        ids, names, digests, traits = ([row[at] for row in rows] for at in range(4))
        self.ids: Integers = np.array(ids, np.int64)
        self._passports = {"passport_id": names, "passport_sha256": digests}
        self._set_of, sets = _coded(traits)
        self._sets = list(map(traits_in, sets))
        hosts = actor_names(view.connection)
        for one in self._sets:
            one["host"] = hosts[one["actor"]]
        self._traits: dict[str, tuple[Integers, list[Any]]] = {}

    def indices(self, packed: bytes) -> Integers:
        return np.searchsorted(self.ids, np.frombuffer(packed, "<i8"))

    def trait(self, name: str) -> tuple[Integers, list[Any]]:
        """Each kind's index into the trait's values. `finding` and `unresolved` have tuples."""
        if name not in self._traits and name in self._passports:
            codes, values = _coded(self._passports[name])
            self._traits[name] = codes, [None if one is None else one.decode() for one in values]
        elif name not in self._traits:
            codes, values = _coded([one[name] for one in self._sets])
            self._traits[name] = codes[self._set_of], values
        return self._traits[name]

    def among(self, name: str, values: Iterable[Any]) -> Mask:
        return self._where(name, set(values).__contains__)

    def matching(self, wanted: DecisionFilter) -> Mask:
        tests = [
            self.among(name, [value])
            for name in _EQUAL
            if (value := getattr(wanted, name)) is not None
        ]
        for name, column in ("passport", "passport_id"), ("policy", "policy"):
            if (value := getattr(wanted, name)) is not None:
                tests.append(self.among(column, [value]) | self.among(f"{name}_sha256", [value]))
        tests += [
            self._marked(name) == value
            for name in ("by_id_only", "by_default", "erased", "would_stop")
            if (value := getattr(wanted, name)) is not None
        ]
        if wanted.unresolved is not None:
            tests.append(self._where("unresolved", lambda paths: wanted.unresolved in paths))
        if (code := wanted.finding) is not None:
            tests.append(self._where("finding", bool if code == "any" else lambda c: code in c))
        mask: Mask = np.logical_and.reduce([np.ones(len(self.ids), bool), *tests])
        return mask

    def _marked(self, name: str) -> Mask:
        if name == "by_id_only":
            return self.among("passport_sha256", [None])
        if name == "would_stop":
            return self.among("mode", ["log_only"]) & self.among("action", STOPPING)
        erased = self.among("policy", [None])
        return erased if name == "erased" else self.among("rule_id", [None]) & ~erased

    def _where(self, name: str, test: Callable[[Any], bool]) -> Mask:
        codes, values = self.trait(name)
        mask: Mask = np.array(list(map(test, values)), bool)[codes]
        return mask


def traits_in(stored: bytes) -> dict[str, Any]:
    *single, unresolved, findings = orjson.loads(stored)
    return dict(zip(TRAITS, (*single, tuple(unresolved), tuple(findings)), strict=True))


def _coded(column: list[Any]) -> tuple[Integers, list[Any]]:
    codes = {value: at for at, value in enumerate(dict.fromkeys(column))}
    return np.fromiter(map(codes.__getitem__, column), np.int64, len(column)), list(codes)
