"""Some decisions, as a page's address names them."""

from collections import Counter
from dataclasses import replace
from datetime import date
from typing import Any, Self

from medledger.api.console import cells, charts
from medledger.api.console.blocks import Block
from medledger.api.console.cells import Cell
from medledger.api.console.visit import Visit, period_of
from medledger.api.filters import DecisionQuery
from medledger.projections.kinds import DecisionFilter
from medledger.projections.tally import Tally
from medledger.projections.totals import overlap
from medledger.schemas.decision import ACTIONS
from medledger.service.callers import Caller
from medledger.standards.instants import DAY, format_instant


class Selection(DecisionQuery):
    start: date | None = None
    end: date | None = None

    def wanted(self, caller: Caller) -> DecisionFilter:
        wanted = super().wanted(caller)
        period = overlap(period_of(self.start, self.end), wanted.period)
        return replace(wanted, since=period.start, until=period.stop)

    def tally(self, visit: Visit) -> Tally:
        return Tally.of(visit.view, self.wanted(visit.caller))

    def url(self, visit: Visit, path: str = "/decisions/list", **narrower: Any) -> str:
        return visit.url(path, **self.model_dump() | narrower)

    def count(self, visit: Visit, number: int, of: int | None = None, /, **narrower: Any) -> Cell:
        counted = cells.count(number, self.url(visit, **narrower), of)
        is_blank = "" in narrower.values()  # which no filter can say
        return counted._replace(href=None) if is_blank else counted

    def whole_period(self) -> Self:
        return type(self)(start=self.start, end=self.end)

    def chart(self, visit: Visit, title: str, series: str = "action") -> Block:
        """The commonest values of a trait each have a series, and the rest share one."""
        tally = self.tally(visit)
        commonest = [key for (key,), _ in tally.by(series).most_common() if key is not None]
        labels: dict[Any, str] = {key: key for key in commonest[: charts.MOST_SERIES]}
        labels = {one: cells.in_words(one) for one in ACTIONS} if series == "action" else labels
        rest = tally.where(~tally.kinds.among(series, labels))
        counts = tally.where(tally.kinds.among(series, labels)).by("day", series)
        counts.update({(day, None): count for (day,), count in rest.by("day").items()})
        labels[None] = "Others, or none"

        def link(start: date, end: date, key: str | None) -> str:
            if key is None:  # no one filter names the rest, so it leads to that period's tables
                return self.url(visit, "/decisions", start=start, end=end)
            return self.url(visit, start=start, end=end, **{series: key})

        # One host's wrong clock must not squeeze all other days into one bar.
        tomorrow = format_instant(visit.view.time + DAY)[:10]
        ahead = {key: n for key, n in counts.items() if key[0] > tomorrow}
        if ahead and len(ahead) < len(counts) and not self.end:
            title += f" (but for {sum(ahead.values()):,} dated ahead)"
            counts -= Counter(ahead)
        return charts.over_time(title, counts, labels, link, (self.start, self.end))
