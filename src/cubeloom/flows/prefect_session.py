"""Reach the configured Prefect server, or its embedded one, for a run started from a terminal."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from cubeloom.errors import InputError

if TYPE_CHECKING:
    from prefect.client.schemas.objects import State

T = TypeVar("T")

SERVER_DEFAULTS = {
    # With the defaults, a short-lived server stops before it has recorded the tasks.
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_READ_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "500",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
}
# The terminal shows our own progress and messages; the server still gets the log.
_QUIET = {"PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "CRITICAL"}


@contextmanager
def prefect_session() -> Iterator[None]:
    """Enter this before Prefect is first imported, which is when it reads its settings."""
    for name, value in (SERVER_DEFAULTS | _QUIET).items():
        os.environ.setdefault(name, value)

    from prefect.settings import PREFECT_API_URL

    if url := PREFECT_API_URL.value():
        check_server(url, "run with --direct")
        yield
        return

    from cubeloom.flows.local_server import local_server

    # The run is marked as ended on the way out, which the default action of SIGTERM would skip.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with local_server(port=0, one_run=True):
        yield


def check_server(url: str, otherwise: str) -> None:
    """Refuse a configured server that does not answer; `otherwise` is the way to do without it."""
    from prefect import get_client

    with get_client(sync_client=True) as client:
        if error := client.api_healthcheck():
            raise InputError(
                f"PREFECT_API_URL: no Prefect server answers at {url} ({error}). "
                f"Start it, or {otherwise}."
            )


def result_of(state: "State[Any]", expected: type[T]) -> T:
    """What a flow returned, even from a run marked as failed; or the error that ended it."""
    result = state.result(raise_on_failure=False)
    if isinstance(result, BaseException):
        raise result
    assert isinstance(result, expected)
    return result
