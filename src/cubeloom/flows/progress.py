"""Lets whoever started a run watch it, without a callback among the flows' parameters."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Watcher = Callable[[str, int, int], None]
"""Is told what the run is doing, and how many pieces of that stage are done out of how many."""

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report_progress(doing: str, done: int = 0, total: int = 1) -> None:
    if watcher := _watcher.get():
        watcher(doing, done, total)
