"""Reach the configured Prefect server, or its embedded one, for a run started from a terminal."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

from cubeloom.errors import CubeloomError, InputError

if TYPE_CHECKING:
    from prefect.client.schemas.objects import State

T = TypeVar("T")

SERVER_DEFAULTS = {
    "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "300",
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

    from prefect.settings import PREFECT_API_URL, PREFECT_HOME, temporary_settings

    if url := PREFECT_API_URL.value():
        check_server(url, "run with --direct")
        yield
        return

    from prefect.server.api.server import SubprocessASGIServer

    from cubeloom.archive.workspace import Workspace

    # The server is stopped at exit, which the default action of SIGTERM would skip.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    server = SubprocessASGIServer()
    # Two servers that migrate a new database at once break each other.
    with Workspace(PREFECT_HOME.value()).lock("embedded-server"):
        try:
            server.start()
        except RuntimeError as error:
            raise CubeloomError(f"{error} Run with --direct, or set PREFECT_API_URL.") from error
    with temporary_settings({PREFECT_API_URL: server.api_url}):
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
