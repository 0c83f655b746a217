"""Prometheus metrics: what a server's processes count together, and what the ledger shows now."""

import asyncio
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    generate_latest,
    multiprocess,
)
from prometheus_client.core import GaugeMetricFamily, Metric

from medledger.service.core import Service
from medledger.service.gauges import GAUGES, read_gauges

# The library looks at this as it is imported, and then counts in files that all workers can read.
FOLDER = "PROMETHEUS_MULTIPROC_DIR"
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Instruments:
    def __init__(self) -> None:
        answered = Counter("medledger_requests", "Requests answered", ["status"], registry=None)
        appends = _Histogram(
            "medledger_append_seconds",
            "From an append's arrival to its receipt",
            ["route"],
            buckets=_BUCKETS,
            registry=None,
        )
        self.queue = Gauge(
            "medledger_queue_entries",
            "Entries that wait for a commit, in the process with the most",
            multiprocess_mode="livemax",
            registry=None,
        )
        self._answered, self._appends = cache(answered.labels), cache(appends.labels)
        self._statuses: list[int] = []
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def count(self, status: int, append_route: str | None, seconds: float) -> None:
        """Each count is a write to a file, so those of one round of the loop go in together."""
        if not self._statuses:
            asyncio.get_running_loop().call_soon(self._flush)
        self._statuses.append(status)
        if append_route:
            self._seconds[append_route].append(seconds)

    def _flush(self) -> None:
        for status in set(self._statuses):
            self._answered(status).inc(self._statuses.count(status))
        for route, seconds in self._seconds.items():
            self._appends(route).observe_all(seconds)
        self._statuses.clear()
        self._seconds.clear()


class _Histogram(Histogram):
    def observe_all(self, amounts: list[float]) -> None:
        self._sum.inc(sum(amounts))
        places = list(map(partial(bisect_left, self._upper_bounds), amounts))
        for place in set(places):
            self._buckets[place].inc(places.count(place))


def exposition(service: Service) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Ledger(service))
    if folder := os.environ.get(FOLDER):
        _forget_the_dead(Path(folder))
        multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    return generate_latest(registry)


class _Ledger:
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        for name, values in read_gauges(self._service).items():
            meaning, *labels = GAUGES[name]
            family = GaugeMetricFamily(f"medledger_{name}", meaning, labels=labels)
            for label, value in values.items() if isinstance(values, dict) else [(None, values)]:
                family.add_metric([] if label is None else [label], value)
            yield family


def _forget_the_dead(folder: Path) -> None:
    """A worker that was killed would show its last queue for ever."""
    for path in folder.glob("gauge_live*.db"):
        try:
            os.kill(int(path.stem.rpartition("_")[2]), 0)
        except ProcessLookupError:
            path.unlink(missing_ok=True)
