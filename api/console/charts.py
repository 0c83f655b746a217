"""Charts, drawn on the server as SVG. Each comes with the table of its figures."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from datetime import date
from math import ceil, floor, log10
from typing import Any

from medledger.api.console import cells
from medledger.api.console.blocks import Columns, Custom, Held, Table
from medledger.api.console.visit import Visit
from medledger.schemas.canonical import Document

MOST_SERIES = 5

_WIDTH, _HEIGHT, _LEFT, _TOP, _FOOT = 960, 250, 56, 12, 26
_PLOT = _HEIGHT - _TOP - _FOOT
_MOST_BARS, _MOST_LABELS = 100, 7
_DAYS_A_BAR = {1: "day", 7: "week", 28: "four weeks"}


def over_time(
    title: str,
    counts: Mapping[tuple[str, Any], int],
    series: Mapping[Any, str],
    link: Callable[[date, date, Any], str],
    days: tuple[date | None, date | None],
) -> Custom:
    """Stacked bars from counts by day and series. `days` can widen the axis beyond them."""
    dated = {day: date.fromisoformat(day).toordinal() for day, _ in counts}
    first = days[0].toordinal() if days[0] else min(dated.values(), default=1)
    last = days[1].toordinal() if days[1] else max(dated.values(), default=first)
    least = ceil((last - first + 1) / _MOST_BARS)
    width = next((n for n in _DAYS_A_BAR if n >= least), least)
    sums = Counter[tuple[int, Any]]()
    for (day, key), count in counts.items():
        sums[(dated[day] - first) // width, key] += count
    starts = range(first, last + 1, width)
    spans = [(date.fromordinal(at), date.fromordinal(min(at + width - 1, last))) for at in starts]
    ticks = _ticks(max(sum(sums[at, key] for key in series) for at in range(len(spans))))
    step, bars, rows = (_WIDTH - _LEFT - 8) / len(spans), [], []
    for at, span in enumerate(spans):
        y = float(_TOP + _PLOT)
        for shade, (key, label) in enumerate(series.items()):
            if count := sums[at, key]:
                y -= (height := count / ticks[-1] * _PLOT)
                rows.append((*map(str, span), label, cells.count(count, href := link(*span, key))))
                bar = {"x": _LEFT + (at + 0.5) * step, "y": y, "height": height, "shade": shade}
                tip = f"{cells.day_in_words(str(span[0]))}: {label}, {count:,}"
                bars.append(bar | {"width": min(0.78 * step, 60), "href": href, "tip": tip})
    columns: Columns = {
        "From": lambda row: cells.day(row[0]),
        "To": lambda row: cells.day(row[1]),
        "Series": lambda row: row[2],
        "Decisions": lambda row: row[3],
    }
    drawn = {
        "title": f"{title}, by {_DAYS_A_BAR.get(width, f'{width} days')}",
        "bars": bars,
        "legend": [
            (shade, label)
            for shade, label in enumerate(series.values())
            if any(bar["shade"] == shade for bar in bars)
        ],
        "levels": [(_TOP + _PLOT * (1 - tick / ticks[-1]), f"{tick:,}") for tick in ticks],
        "dates": _dates([(_LEFT + (at + 0.5) * step, str(s[0])) for at, s in enumerate(spans)]),
    }
    return _chart(drawn, Table("over_time", "", Held(rows), columns, limit=10))


def ranks(visit: Visit, name: str, history: Sequence[Document], board: str) -> Custom:
    """A line for each model, named at its end."""
    models = list(history[-1]["ranks"])
    lowest = max(rank or 1 for moment in history for rank in moment["ranks"].values())
    step = (_WIDTH - _LEFT - 230) / max(len(history) - 1, 1)

    def height(rank: int) -> float:
        return _TOP + 8 + (_PLOT - 22) * (rank - 1) / max(lowest - 1, 1)

    lines, free = [], 0.0
    for shade, model in enumerate(models):
        points = [
            (_LEFT + 30 + at * step, height(rank), f"{model}: rank {rank}")
            for at, moment in enumerate(history)
            if (rank := moment["ranks"][model])
        ]
        free = max(points[-1][1], free + 17)  # so that names do not overlap
        label = model if len(model) < 24 else f"{model[:22]}…"
        lines.append({"shade": shade, "points": points, "label": label, "label_y": free})
    columns: Columns = {
        "Day": lambda row: cells.day(row[0]["time"]),
        "Model": lambda row: row[1],
        "Rank": lambda row: cells.cell(
            row[0]["ranks"][row[1]], visit.url("/leaderboards", board=board, as_of=row[0]["seq"])
        ),
        "As of entry": lambda row: visit.entry(row[0]["seq"]),
    }
    rows = [(moment, model) for moment in history for model in models if moment["ranks"][model]]
    drawn = {
        "title": "Rank over time, on days when the board changed",
        "lines": lines,
        "levels": [(height(rank), str(rank)) for rank in range(1, lowest + 1, ceil(lowest / 6))],
        "dates": _dates([(_LEFT + 30 + at * step, m["time"]) for at, m in enumerate(history)]),
    }
    return _chart(drawn, Table(name, "", Held(rows), columns, limit=10))


def _chart(drawn: Document, table: Table) -> Custom:
    table.title = f"{drawn['title']}, in figures"
    frame = {"width": _WIDTH, "height": _HEIGHT, "left": _LEFT, "bars": [], "lines": []}
    return Custom("chart.html", frame | {"legend": []} | drawn, table)


def _ticks(highest: int) -> range:
    """From 0, in round steps, to the first at or above it."""
    unit = 10 ** max(floor(log10(max(highest, 1) / 4)), 0)
    step = next(unit * n for n in (1, 2, 5, 10) if unit * n * 5 >= highest)
    return range(0, max(highest, 1) + step, step)


def _dates(marks: list[tuple[float, str]]) -> list[tuple[float, str]]:
    kept = marks[:: ceil(len(marks) / _MOST_LABELS)]
    return [(min(x, _WIDTH - 44), cells.day_in_words(day)) for x, day in kept]
