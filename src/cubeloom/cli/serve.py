"""`cubeloom serve`."""

import os
import signal
import sys
from typing import Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument
from cubeloom.cli.process import Dask
from cubeloom.cli.terminal import plain, print_table

commands = typer.Typer()


@commands.command()
def serve(
    archive: ArchiveArgument,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="Of the local Prefect server; 0 takes a free one.")
    ] = 4200,
    dask: Dask = None,
) -> None:
    """Run process, monitor, calibrate and reprocess on the archive's schedules, until stopped."""
    from cubeloom.archive.archive import Archive
    from cubeloom.flows.prefect_session import SERVER_DEFAULTS

    opened = Archive.open(archive)
    opened.check_editable_files()
    opened.settings.monitor.webhook_url()
    # The console is for alerts and failures; the server has every run's whole log.
    for name, value in {
        **SERVER_DEFAULTS,
        "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",
    }.items():
        os.environ.setdefault(name, value)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # Until the runners take it over.
    typer.echo("Starting Prefect ...", err=True)

    from cubeloom.flows import serving

    def ready(address: str) -> None:
        schedules = opened.settings.schedule.model_dump(exclude={"activate_calibration"})
        rows = [(name, when or "when asked") for name, when in schedules.items()]
        print_table(("Deployment", "Schedule"), rows)
        typer.echo(f"Inbox: {plain(opened.storage.url('inbox'))}")
        typer.echo(f"Serving. Prefect is at {address} (Ctrl-C stops).")

    serving.serve(opened, port, dask, ready)
    typer.echo("Stopped.")
