"""A Prefect server in a thread of this process, so that it cannot outlive it."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any

import uvicorn
from prefect import settings
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.server.api.server import create_app

from cubeloom.archive.workspace import Workspace
from cubeloom.errors import CubeloomError, InputError

HOST = "127.0.0.1"


@contextmanager
def local_server(port: int, one_run: bool = False) -> Iterator[str]:
    """Serve on loopback and point Prefect's clients there; yield the address.

    A server for `one_run` has no UI and starts no scheduled run.
    """
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"--port: cannot listen on {HOST}:{port} ({error.strerror}). Give another port, or "
            "set PREFECT_API_URL to use a Prefect server that is running."
        ) from error
    port, home = listener.getsockname()[1], settings.PREFECT_HOME.value()
    address = f"http://{HOST}:{port}"
    ours: dict[Any, object] = {
        settings.PREFECT_API_URL: f"{address}/api",
        settings.PREFECT_UI_URL: address,
        settings.PREFECT_UI_API_URL: "/api",
    }
    defaults: dict[Any, object] = {
        # Prefect's default lets any web page that the operator opens use the API.
        settings.PREFECT_SERVER_CORS_ALLOWED_ORIGINS: address,
        # Its default is inside the installed package, which may be read-only.
        settings.PREFECT_UI_STATIC_DIRECTORY: str(home / "ui"),
        settings.PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: False,
    }
    with listener, settings.temporary_settings(ours, set_defaults=defaults):
        config = uvicorn.Config(
            create_app(ephemeral=one_run, final=True),
            log_level="warning",
            timeout_graceful_shutdown=5,
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(
            target=copy_context().run, args=(server.run, [listener]), daemon=True
        )
        # Two servers that migrate a new database at once break each other.
        with Workspace(home).lock("embedded-server"):
            thread.start()
            while thread.is_alive() and not server.started:
                thread.join(0.1)
        if not server.started:
            raise CubeloomError(
                f"{home}: the Prefect server did not start; its log is above. "
                "Set PREFECT_HOME to a new folder: the archive needs nothing from the old one."
            )
        try:
            yield address
        finally:
            # What the clients have queued would otherwise be sent at exit, to nobody.
            APILogWorker.drain_all()
            EventsWorker.drain_all()
            server.should_exit = True
            thread.join(20)
