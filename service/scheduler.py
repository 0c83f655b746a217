"""Runs the jobs inside `serve`. It only says when to look: what is due is read from the ledger."""

import fcntl
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import partial

from medledger.schemas.canonical import Document
from medledger.schemas.refusals import RefusalError
from medledger.service.anchoring import When, anchor, anchor_at, schedule_of
from medledger.service.callers import SCHEDULER
from medledger.service.core import Service
from medledger.service.erasure import enforce_retention
from medledger.service.expiry import expire
from medledger.service.folder import Folder
from medledger.service.hosts import note_silence
from medledger.service.scrub import TILES_PER_RUN, scrub
from medledger.service.webhooks import deliver
from medledger.service.witnessing import gather
from medledger.standards.instants import SECOND

_log = logging.getLogger(__name__)


@contextmanager
def running(service: Service) -> Iterator[None]:
    from apscheduler.schedulers.background import BackgroundScheduler  # slow to import

    with service.read() as store:
        look_every = schedule_of(service, store).look_every
    _run(partial(gather, service, again=True))  # before anything is signed
    jobs = [(partial(expire, service, SCHEDULER), service.settings.expiry.interval)]
    silence = partial(note_silence, service, SCHEDULER, service.clock.now())
    jobs.append((silence, service.settings.expiry.interval))
    jobs.append((partial(enforce_retention, service, SCHEDULER), service.settings.expiry.interval))
    jobs.append((partial(scrub, service, TILES_PER_RUN), service.settings.scrub.interval))
    jobs.append((partial(gather, service), service.settings.anchoring.urgent))
    jobs.append((partial(deliver, service), service.settings.webhooks.interval))
    for authority in service.authorities:
        jobs.append((partial(anchor_at, service, SCHEDULER, authority, When.DUE), look_every))
    # Left to itself, APScheduler skips a late run, and waits a whole interval after a start.
    scheduler = BackgroundScheduler(
        timezone=UTC, job_defaults={"misfire_grace_time": None, "coalesce": True}
    )
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    for job, span in jobs:
        timing = {"seconds": span / SECOND, "next_run_time": datetime.now(UTC)}
        scheduler.add_job(_run, "interval", [job], **timing)
    with service.folder.scheduler_lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        scheduler.start()
        try:
            yield
        finally:
            scheduler.shutdown()
    _run(partial(anchor, service, SCHEDULER, When.PARTING))


def anchor_on_parting(service: Service) -> list[Document]:
    """Anchor a local command's news unless a server will. Returns the authorities still to ask."""
    if is_running(service.folder):
        return []
    try:
        results = anchor(service, SCHEDULER, When.PARTING)["anchors"]
    except (RefusalError, OSError) as error:  # the command itself has committed, and must say so
        results = [{"authority": "any authority", "outcome": "failed", "error": str(error)}]
    return [result for result in results if result["outcome"] not in ("anchored", "not needed")]


def is_running(folder: Folder) -> bool:
    with folder.scheduler_lock.open("ab") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


def _run(job: Callable[[], Document]) -> None:
    try:
        result = job()
    except RefusalError as refusal:
        _log.warning("a scheduled job must wait: %s", refusal)
        return
    for outcome in result.get("anchors", [result]):
        if outcome.get("error"):
            _log.warning("no anchor from %s: %s", outcome["authority"], outcome["error"])
