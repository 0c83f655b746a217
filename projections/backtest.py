"""What a draft policy would have decided, from the envelopes that came with past decisions."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, NamedTuple

import orjson

from medledger.ledger import tables
from medledger.ledger.proofs.entry import ERASED, payload_of
from medledger.ledger.proofs.tiles import TILE_WIDTH, envelope_of
from medledger.projections.access import actor_names
from medledger.projections.kinds import STOPPING
from medledger.projections.passports import known_passports
from medledger.projections.view import View
from medledger.schemas.canonical import Document
from medledger.standards.instants import parse_instant
from medledger.standards.policy.evaluator import Decision, Rules

CHANGES_LISTED = 100

_PASSPORTS_REMEMBERED = 1000
_MOST_SUBGROUPS = 200


class Outcome(NamedTuple):
    """It has either `after` or `obstacle`."""

    seq: int
    host: str
    said: Document | None = None
    subgroup: str | None = None
    after: Decision | None = None
    obstacle: str | None = None

    @property
    def actions(self) -> tuple[str | None, str | None]:
        """As recorded and by the draft, if it was replayed."""
        return (
            (self.said["action"], self.after["action"])
            if self.said and self.after
            else (None, None)
        )

    def counts_as(self, figure: str) -> bool:
        return _counted_in(*self.actions)[figure]

    def describe(self) -> Document:
        """It leaves out the subgroup, which is the envelope's, and is told only in sums."""
        said, after = self.said or {}, self.after
        return {
            "seq": self.seq,
            "host": self.host,
            "why_not": self.obstacle,
            **{name: said.get(name) for name in ("action", "rule_id")},
            "draft_action": after and after["action"],
            "draft_rule_id": after and after["rule_id"],
        }


class Draft:
    def __init__(self, policy: Document) -> None:
        self._policy = policy
        self._bound: dict[str | None, tuple[Rules, Document | None] | None] = {
            None: (Rules(policy), None)
        }

    def over(self, view: View, positions: Sequence[int]) -> Iterator[Outcome]:
        """`positions` are those of decisions, in order."""
        names = actor_names(view.connection)
        for _, group in groupby(positions, lambda seq: seq // (4 * TILE_WIDTH)):
            near = list(group)
            span = range(near[0], near[-1] + 1)
            entries, lines, envelopes = (
                view.store.lines(table, span)
                for table in (tables.entries, tables.payloads, tables.envelopes)
            )
            for seq in near:
                at = seq - span.start
                host = names[orjson.loads(entries[at])["actor"]]
                if lines[at] == ERASED:
                    yield Outcome(seq, host, obstacle="the decision was erased")
                else:
                    yield self._replay(view, seq, host, payload_of(lines[at]), envelopes[at])

    def _replay(self, view: View, seq: int, host: str, payload: Document, kept: bytes) -> Outcome:
        said = payload["decision"]
        if obstacle := lacking_envelope(payload, kept):
            return Outcome(seq, host, said, obstacle=obstacle)
        envelope = orjson.loads(envelope_of(kept))
        subgroup = envelope.get("subgroup")
        sha256 = payload.get("passport_sha256") or payload["replay"].get("passport_sha256")
        bound = self._bound.get(sha256) or self._bind(view, sha256)
        if bound is None or (said["passport_id"] and not sha256):
            return Outcome(seq, host, said, subgroup, obstacle="its passport is not known")
        (rules, passport), now = bound, said["ts"]
        given = passport, envelope, now, parse_instant(now)
        after = rules.match(*given, payload.get("signature_valid"))[0]
        for guess in () if "signature_valid" in payload else (True, False):
            if rules.match(*given, guess)[0]["action"] != after["action"]:
                obstacle = "it came without signature_valid, on which the draft turns"
                return Outcome(seq, host, said, subgroup, obstacle=obstacle)
        return Outcome(seq, host, said, subgroup, after)

    def _bind(self, view: View, sha256: Any) -> tuple[Rules, Document | None] | None:
        if sha256 not in self._bound:
            if len(self._bound) > _PASSPORTS_REMEMBERED:
                self._bound = {None: self._bound[None]}
            self._bound[sha256] = None
            for known in known_passports(view.connection, view.size, sha256=sha256):
                self._bound[sha256] = Rules(self._policy, known.document), known.document
        return self._bound[sha256]


def lacking_envelope(payload: Document, kept: bytes) -> str | None:
    """Why what is `kept` beside a decision is not the envelope that it was made on."""
    if not kept:
        return "it came without its envelope"
    if kept == ERASED:
        return "its envelope was erased"
    if payload["decision"]["envelope_hash"] != f"sha256:{payload.get('attachment')}":
        return "it came with another envelope"
    return None


class Summary:
    def __init__(self) -> None:
        self._counts: Counter[tuple[Any, ...]] = Counter()
        self._subgroups: set[str | None] = {None}
        self._changes: list[Document] = []

    def add(self, outcomes: Sequence[Outcome]) -> None:
        for outcome in outcomes:
            _, host, said, subgroup, after, obstacle = outcome
            if subgroup not in self._subgroups:
                subgroup = self._admit(str(subgroup))
            if said and after:
                self._counts[host, subgroup, said["action"], after["action"], after["rule_id"]] += 1
                if said["action"] != after["action"] and len(self._changes) < CHANGES_LISTED:
                    self._changes.append(outcome.describe())
            else:
                self._counts[host, subgroup, None, None, obstacle] += 1

    def document(self) -> Document:
        whole = Counter[str]()
        hosts: dict[str, Counter[str]] = defaultdict(Counter)
        subgroups: dict[str | None, Counter[str]] = defaultdict(Counter)
        moves, obstacles = Counter[tuple[Any, ...]](), Counter[str]()
        for (host, subgroup, before, after, cause), count in self._counts.items():
            for figures in whole, hosts[host], subgroups[subgroup]:
                figures.update(
                    {name: count * is_so for name, is_so in _counted_in(before, after).items()}
                )
            if after is None:
                obstacles[cause] += count
            elif before != after:
                moves[before, after, cause] += count
        return _figures(whole) | {
            "hosts": [{"host": name, **_figures(hosts[name])} for name in sorted(hosts)],
            "subgroups": [
                {"subgroup": name, **_figures(subgroups[name])}
                for name in sorted(subgroups, key=lambda name: (name is None, name))
            ],
            "moves": [
                {"action": before, "draft_action": after, "draft_rule_id": rule, "count": count}
                for (before, after, rule), count in moves.most_common()
            ],
            "obstacles": [{"why": why, "count": count} for why, count in obstacles.most_common()],
            "first_changes": self._changes,
        }

    def _admit(self, subgroup: str) -> str:
        """A host that puts a case's own details there must not have them all listed."""
        if len(self._subgroups) > _MOST_SUBGROUPS:
            return "(further subgroups)"
        self._subgroups.add(subgroup)
        return subgroup


def _counted_in(before: str | None, after: str | None) -> dict[str, bool]:
    stopped = (after in STOPPING) - (before in STOPPING)
    return {
        "decisions": True,
        "replayed": after is not None,
        "changed": before != after,
        "newly_stopped": stopped > 0,
        "newly_let_through": stopped < 0,
        "not_replayable": after is None,
    }


def _figures(counted: Counter[str]) -> Document:
    return {name: counted[name] for name in _counted_in(None, None)}
