"""Prometheus metrics: what a server's processes count together, and what the ledger shows now."""

import os
from collections.abc import Iterator
from functools import cache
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
        appends = Histogram(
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

    def count(self, status: int) -> None:
        self._answered(status).inc()

    def time_append(self, route: str, seconds: float) -> None:
        self._appends(route).observe(seconds)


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
