"""Spreading one job over every core."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Literal, TypeVar

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

# Entries. Fewer are read in less time than it takes to spawn a worker.
WORTH_WORKERS = 150_000

_job: Callable[[Any], Any]


def on_every_core(
    job: Callable[[Task], Outcome], tasks: Sequence[Task], start: Literal["fork", "spawn"] = "fork"
) -> Iterator[Outcome]:
    """In order. A forked job may hold open files, and is never pickled.

    A process with an open database must spawn: a fork would share its connections and its locks.
    """
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (workers := min(cores or 1, len(tasks))) < 2:
        yield from map(job, tasks)
        return
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context(start), _adopt, (job,))
    lead = 4 * workers  # and no more, or outcomes would pile up before a slow reader
    try:
        begun = deque(pool.submit(_run, task) for task in tasks[:lead])
        for at in range(len(tasks)):
            outcome = begun.popleft().result()
            begun += [pool.submit(_run, task) for task in tasks[at + lead : at + lead + 1]]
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
