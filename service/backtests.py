"""Backtests. One reads envelopes, so its request is an event; its result follows from the log."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from medledger.projections.backtest import Draft, Outcome, Summary
from medledger.projections.decision_queries import positions_of
from medledger.projections.facts import facts
from medledger.projections.kinds import DecisionFilter
from medledger.schemas import requests
from medledger.schemas.canonical import Document, digest_of
from medledger.schemas.refusals import InvalidError, NotFoundError
from medledger.service import reading
from medledger.service.callers import Caller
from medledger.service.core import Service
from medledger.service.writer import Recorded, Work, Writer
from medledger.standards.periods import period_in
from medledger.standards.policy.validation import validate_policy
from medledger.standards.roles import Permission

# Each stretch has a snapshot of its own, so that no long read holds back an erasure's purge.
_STRETCH = 10_000
_RESULTS_REMEMBERED = 16


def request(body: Any) -> Work:
    requests.BACKTEST.check(body)
    policy, scope = body["policy"], body.get("scope", {})
    warnings = validate_policy(policy)
    if policy.get("binding_time") == "procurement":
        raise InvalidError("a procurement policy decides no inference", field="binding_time")
    if not _filter_of(scope).period:
        raise InvalidError("must be later than since", field="until")

    def work(writer: Writer) -> Recorded:
        own = {} if writer.caller.may(Permission.READ_LOG) else {"actor": writer.actor}
        asked = {"policy": policy, "scope": scope | own}
        return Recorded(writer.record("backtest.requested", asked), details={"warnings": warnings})

    return work


class Backtest:
    """Of the decisions before its request, as far as their envelopes are still held."""

    def __init__(
        self, service: Service, caller: Caller, seq: int, as_of: str | None = None
    ) -> None:
        found = reading.entry(service, caller, seq, as_of)
        if found["entry"]["type"] != "backtest.requested":
            raise NotFoundError(f"entry {seq} is not a request for a backtest")
        self._service, self.seq, self.asked = service, seq, found["payload"]

    def run(self) -> Iterator[Document]:
        """Its progress, as `done` and `total`; and last, its `result`."""
        with self._service.view() as view:
            erased = facts(view.connection, view.size, "attachment.erased", "erasure.approved")
            key, results = (self.seq, view.store.start, len(erased)), self._service.backtests
        if (result := results.get(key)) is None:
            summary, positions = Summary(), self._positions()
            yield {"done": 0, "total": len(positions)}
            for done, outcomes in self._stretches(positions):
                summary.add(outcomes)
                yield {"done": done, "total": len(positions)}
            if len(results) >= _RESULTS_REMEMBERED:
                results.clear()
            result = results[key] = summary.document()
        named = {name: self.asked["policy"][name] for name in ("policy", "policy_version")}
        about = {
            "seq": self.seq,
            "sha256": digest_of(self.asked["policy"]),
            "scope": self.asked["scope"],
        }
        yield {"result": about | named | result}

    def behind(
        self, figure: str, after: int | None = None, **alike: str | None
    ) -> Iterator[Document]:
        """The decisions that count towards a figure, and have these members."""
        for _, outcomes in self._stretches(self._positions(after)):
            found = (one.describe() for one in outcomes if one.counts_as(figure))
            yield from (one for one in found if alike.items() <= one.items())

    def _positions(self, after: int | None = None) -> "array[int]":
        wanted = replace(_filter_of(self.asked["scope"]), after=after)
        with self._service.view(str(self.seq)) as view:
            return array("q", positions_of(view, wanted, view.positions))

    def _stretches(self, positions: "array[int]") -> Iterator[tuple[int, list[Outcome]]]:
        draft = Draft(self.asked["policy"])
        for start in range(0, len(positions), _STRETCH):
            with self._service.view(str(self.seq)) as view:
                outcomes = list(draft.over(view, positions[start : start + _STRETCH]))
            yield start + len(outcomes), outcomes


def _filter_of(scope: Document) -> DecisionFilter:
    return DecisionFilter(**scope | period_in(scope))
