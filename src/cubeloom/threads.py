"""Threads for kernels that release the interpreter lock."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def thread_count() -> int:
    """Return `OMP_NUM_THREADS`, which Dask and batch systems set, or the cores we may use."""
    if limit := os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]:
        return max(1, int(limit))
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Call the function on every item, in order. No thread outlives the call, so forks are safe."""
    jobs = list(items)
    workers = min(thread_count(), len(jobs))
    if workers <= 1:
        return [function(job) for job in jobs]
    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(function, jobs))
