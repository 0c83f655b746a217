"""What an audit found. "It is wrong" and "I could not check" are never mixed up."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from enum import IntEnum

from medledger.schemas.canonical import Document

STEPS = {1: "Integrity", 2: "Time", 3: "Continuity", 4: "Authority", 5: "Meaning"}

_MOST_PROBLEMS = 10_000
_LONGEST_DETAIL = 1000


class Verdict(IntEnum):
    """The value is the exit status."""

    VERIFIED = 0
    FAILED = 1
    COULD_NOT_ESTABLISH = 2

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", " ")


@dataclass
class Problem:
    step: int
    verdict: Verdict
    detail: str
    entries: range | None = None
    file: str | None = None
    # An honest outage can be accepted by the auditor, under this name or this kind and its range.
    excuse: str | None = None

    @property
    def accept_as(self) -> str | None:
        if self.excuse and self.entries and ":" not in self.excuse:
            return f"{self.excuse}:{self.entries[0]}-{self.entries[-1]}"
        return self.excuse

    @property
    def place(self) -> str:
        parts = [self.file] if self.file else []
        if span := self.entries:
            one = span[0] == span[-1]
            parts.insert(0, f"entry {span[0]}" if one else f"entries {span[0]} to {span[-1]}")
        return " in ".join(parts)


def only(seq: int) -> range:
    return range(seq, seq + 1)


@dataclass
class Report:
    """`shift` and `prefix` place the log that is being read, if it is a predecessor."""

    accepted: Collection[str] = ()
    last_step: int = max(STEPS)
    facts: Document = field(default_factory=dict)
    summaries: dict[int, str] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    unlisted: int = 0
    lacking: Counter[str] = field(default_factory=Counter)
    rederived_files: int = 0
    not_established: list[str] = field(default_factory=list)
    shift: int = 0
    prefix: str = ""
    _latest: dict[tuple[object, ...], Problem] = field(default_factory=dict)
    _unlisted_failure: bool = False

    def fail(
        self, step: int, detail: str, entries: range | None = None, file: str | None = None
    ) -> None:
        self.add(Problem(step, Verdict.FAILED, detail, entries, file))

    def doubt(
        self,
        step: int,
        detail: str,
        entries: range | None = None,
        excuse: str | None = None,
        file: str | None = None,
    ) -> None:
        self.add(Problem(step, Verdict.COULD_NOT_ESTABLISH, detail, entries, file, excuse))

    def summarise(self, step: int, part: str) -> None:
        if step <= self.last_step:
            self.summaries[step] = "; ".join(filter(None, [self.summaries.get(step), part]))

    def absorb(self, other: "Report") -> None:
        """A worker's."""
        for problem in other.problems:
            self.add(problem)
        self.lacking += other.lacking
        self.unlisted += other.unlisted
        self._unlisted_failure |= other._unlisted_failure

    def verdict(self, step: int | None = None) -> Verdict:
        found = {
            problem.verdict
            for problem in self.problems
            if step in (None, problem.step) and problem.accept_as not in self.accepted
        }
        if Verdict.FAILED in found or self._unlisted_failure:
            return Verdict.FAILED
        return Verdict.COULD_NOT_ESTABLISH if found or self.unlisted else Verdict.VERIFIED

    def document(self) -> Document:
        return {
            "verdict": self.verdict().label,
            **self.facts,
            "steps": [self._describe_step(step) for step in STEPS],
            "problems": [self._describe(problem) for problem in self.problems],
            "problems_not_listed": self.unlisted,
            "checks_lacking_input": self.lacking.total(),
            "lacking": dict(+self.lacking),
            "not_established": self.not_established,
        }

    def add(self, problem: Problem) -> None:
        """Neighbouring entries with the same fault are one damaged range."""
        if problem.step > self.last_step:
            return
        span = problem.entries and range(
            problem.entries.start + self.shift, problem.entries.stop + self.shift
        )
        file = problem.file and self.prefix + problem.file
        problem = replace(problem, detail=problem.detail[:_LONGEST_DETAIL], entries=span, file=file)
        kind = problem.step, problem.detail, problem.file
        last = self._latest.get(kind)
        if last and last.entries and problem.entries and last.entries.stop == problem.entries.start:
            last.entries = range(last.entries.start, problem.entries.stop)
        elif len(self.problems) < _MOST_PROBLEMS:
            self.problems.append(problem)
            self._latest[kind] = problem
        else:
            self.unlisted += 1
            self._unlisted_failure |= problem.verdict is Verdict.FAILED

    def _describe_step(self, step: int) -> Document:
        ran = step in self.summaries or any(problem.step == step for problem in self.problems)
        return {
            "step": step,
            "name": STEPS[step],
            "outcome": self.verdict(step).label if ran else "not run",
            "summary": self.summaries.get(step),
        }

    def _describe(self, problem: Problem) -> Document:
        return {
            "step": problem.step,
            "verdict": "accepted" if problem.accept_as in self.accepted else problem.verdict.label,
            "place": problem.place,
            "detail": problem.detail,
            "first_seq": problem.entries[0] if problem.entries else None,
            "last_seq": problem.entries[-1] if problem.entries else None,
            "file": problem.file,
            "accept_as": problem.accept_as,
        }
