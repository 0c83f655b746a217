"""Runs the jobs inside `serve`. It only says when to look: what is due is read from the ledger."""

import fcntl
import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from functools import partial
from typing import TypeAlias

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusalError
from medledger.service import scrub
from medledger.service.anchoring import When, anchor, anchor_at, schedule_of
from medledger.service.callers import SCHEDULER
from medledger.service.core import Service
from medledger.service.erasure import enforce_retention
from medledger.service.expiry import expire
from medledger.service.hosts import note_silence
from medledger.service.jobs import claim
from medledger.service.replicas import serving
from medledger.service.watch import INTERVAL, Watch
from medledger.service.webhooks import deliver
from medledger.service.witnessing import gather
from medledger.standards.instants import SECOND

_log = logging.getLogger(__name__)

_Job: TypeAlias = Callable[[], Document]


@contextmanager
def running(service: Service, watch: Watch) -> Iterator[None]:
    from apscheduler.schedulers.background import BackgroundScheduler  # slow to import

    _run("witnesses", partial(gather, service, again=True))  # before anything is signed
    watch.look()
    # Left to itself, APScheduler skips a late run, and waits a whole interval after a start.
    scheduler = BackgroundScheduler(
        timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
    )
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler.add_executor("threadpool", "watch", max_workers=1)  # no slow job may hold it up
    scheduler.add_job(watch.look, "interval", seconds=INTERVAL / SECOND, executor="watch")
    for name, job, span in _jobs(service, watch):
        timing = {"seconds": span / SECOND, "next_run_time": datetime.now(UTC)}
        scheduler.add_job(_run, "interval", [name, job], name=name, **timing)
    with service.folder.scheduler_lock.open("ab") as lock, closing(watch):
        fcntl.flock(lock, fcntl.LOCK_SH)
        scheduler.start()
        try:
            yield
        finally:
            scheduler.shutdown()
    _run("anchoring", partial(anchor, service, SCHEDULER, When.PARTING))


def _jobs(service: Service, watch: Watch) -> Iterator[tuple[str, _Job, int]]:
    """Every replica runs them all. The first five see under the write lock what is left to do."""
    settings = service.settings
    with service.read() as store:
        look_every = schedule_of(service, store).look_every

    def silence() -> Document:
        return {} if watch.objection() else note_silence(service, SCHEDULER, watch.listening_since)

    def once(name: str, job: _Job, span: int) -> tuple[str, _Job, int]:
        return name, lambda: job() if claim(service, name, span) else {}, span

    yield "expiry", partial(expire, service, SCHEDULER), settings.expiry.interval
    yield "silence", silence, settings.expiry.interval
    yield "retention", partial(enforce_retention, service, SCHEDULER), settings.expiry.interval
    yield "webhooks", partial(deliver, service), settings.webhooks.interval
    for authority in service.authorities:
        yield "anchoring", partial(anchor_at, service, SCHEDULER, authority, When.DUE), look_every
    yield once(
        scrub.JOB, partial(scrub.scrub, service, scrub.TILES_PER_RUN), settings.scrub.interval
    )
    if service.witnesses:
        yield once("witnesses", partial(gather, service), settings.anchoring.urgent)


def anchor_on_parting(service: Service) -> list[Document]:
    """Anchor a local command's news unless a server will. Returns the authorities still to ask."""
    try:
        results = [] if serving(service) else anchor(service, SCHEDULER, When.PARTING)["anchors"]
    except (RefusalError, OSError) as error:  # the command itself has committed, and must say so
        results = [{"authority": "any authority", "outcome": "failed", "error": str(error)}]
    return [result for result in results if result["outcome"] not in ("anchored", "not needed")]


def _run(name: str, job: _Job) -> None:
    try:
        result = job()
    except RefusalError as refusal:
        _log.warning("a job must wait", extra={"job": name, "cause": str(refusal)})
        return
    for outcome in result.get("anchors", [result]):
        if outcome.get("error"):
            about = {"authority": outcome["authority"], "cause": outcome["error"]}
            _log.warning("no anchor", extra=about)
