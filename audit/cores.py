"""Spreading one job over every core."""

import gc
import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

from medledger.audit.bundle import UnreadableError

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_job: Callable[[Any], Any]


def on_every_core(job: Callable[[Task], Outcome], tasks: Sequence[Task]) -> Iterator[Outcome]:
    """In order. The workers are forked, so the job may hold open files, and is never pickled."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (workers := min(cores or 1, len(tasks))) < 2:
        yield from map(job, tasks)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _adopt, (job,))
    try:
        yield from pool.map(_run, tasks)
    except BrokenProcessPool:
        raise UnreadableError("a worker was killed, perhaps for want of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _adopt(job: Callable[[Any], Any]) -> None:
    global _job
    _job = job
    gc.freeze()
    gc.disable()  # a task makes millions of objects, and next to no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the pool


def _run(task: Any) -> Any:
    gc.collect()
    return _job(task)
