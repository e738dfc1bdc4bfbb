"""`cubeloom monitor` and `cubeloom report`."""

from pathlib import Path
from typing import Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument, Direct
from cubeloom.cli.terminal import print_table, progress_bar

commands = typer.Typer()


@commands.command()
def monitor(archive: ArchiveArgument, direct: Direct = False) -> None:
    """Raise and clear alerts, send the changes, and write the metrics, once."""
    from cubeloom.archive.archive import Archive
    from cubeloom.flows import monitor as step
    from cubeloom.flows.prefect_session import prefect_session, result_of
    from cubeloom.flows.progress import report_progress

    opened = Archive.open(archive)
    opened.settings.monitor.webhook_url()
    if direct:
        result = step.monitor(opened.location)
    else:
        with progress_bar():
            report_progress("Starting Prefect")
            with prefect_session():
                from cubeloom.flows.monitor_flow import monitor_flow

                state = monitor_flow(opened.location, return_state=True)
                result = result_of(state, step.MonitorReport)
    print_table(
        ("Alert", "Change", "Message"),
        ((each.alert.name, each.action, each.alert.message) for each in result.changes),
    )
    print(result.summary(), *result.problems, sep="\n")
    if result.problems:
        raise typer.Exit(1)


@commands.command()
def report(
    archive: ArchiveArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The HTML file to write.")],
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Trends and pictures from this time on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Trends and pictures before this time.")
    ] = None,
    granules: Annotated[
        int, typer.Option(min=0, max=500, help="How many of the newest get their pictures.")
    ] = 24,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Write one self-contained page: health, trends, and the newest granules' pictures."""
    from cubeloom.archive.archive import Archive
    from cubeloom.archive.report.page import render_report
    from cubeloom.archive.times import Period
    from cubeloom.formats.outputs import staged_output

    period = Period.parse(since, until, ("--since", "--until"))
    opened = Archive.open(archive, only_looking=True)
    with staged_output(output, overwrite) as staged:
        staged.write_text(render_report(opened, period, granules), "utf-8", errors="replace")
    print(f"Wrote {output}.")
