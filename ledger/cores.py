"""Spreading one job over every core."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import chain, islice
from typing import Any, Literal, TypeVar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# Entries. Fewer are read in less time than it takes to spawn a worker.
WORTH_WORKERS = 150_000

_job: Callable[[Any], Any]


def on_every_core(
    job: Callable[[Task], Outcome],
    tasks: Iterable[Task],
    start: Literal["fork", "spawn"] = "fork",
) -> Generator[Outcome, None, None]:
    """In order. A forked job may hold open files, and is never pickled.

    A process with an open database must spawn: a fork would share its connections and its locks.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Tasks are taken only so far ahead, or they and their outcomes would pile up.
    first = list(islice(rest := iter(tasks), 4 * (cores or 1)))
    if (workers := min(cores or 1, len(first))) < 2:
        yield from map(job, chain(first, rest))
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context(start), _adopt, (job,))
    try:
        begun = deque(pool.submit(_run, task) for task in first)
        while begun:
            outcome = begun.popleft().result()
            begun += [pool.submit(_run, task) for task in islice(rest, 1)]
            yield outcome
    except BrokenProcessPool:
        raise ChildProcessError("a worker was killed, perhaps for want of memory") from None
    finally:
        pool.shutdown(cancel_futures=True)


def in_lots(numbers: range, size: int) -> list[range]:
    return [numbers[at : at + size] for at in range(0, len(numbers), size)]


def _adopt(job: Callable[[Any], Any]) -> None:
    global _job
    _job = job
    gc.freeze()
    gc.disable()  # a task makes millions of objects, and next to no cycles
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops the pool
    threading.Thread(target=_follow_parent, daemon=True).start()


def _follow_parent() -> None:
    """One that is killed stops no pool."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _run(task: Any) -> Any:
    gc.collect()
    return _job(task)
