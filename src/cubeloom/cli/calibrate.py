"""`cubeloom calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument, Direct
from cubeloom.cli.terminal import print_table, progress_bar
from cubeloom.errors import InputError

commands = typer.Typer()


@commands.command()
def calibrate(
    archive: ArchiveArgument,
    files: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[FILE...]", help="Its packets, if not yet in the archive or inbox."
        ),
    ] = None,
    activate: Annotated[
        bool, typer.Option("--activate", help="Put a sound set in force from the sequence's time.")
    ] = False,
    sequence: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="A sequence's id, or its first digits. Default: the newest."
        ),
    ] = None,
    direct: Direct = False,
) -> None:
    """Estimate a calibration set from a calibration sequence, and write its report."""
    from cubeloom.archive.archive import Archive
    from cubeloom.archive.calibrations import SET_FILE
    from cubeloom.flows import calibrate as run
    from cubeloom.flows.prefect_session import prefect_session, result_of

    opened = Archive.open(archive)
    opened.check_editable_files()
    for file in files or ():
        if not file.is_file():
            raise InputError(f"{file}: no such file. Check the path.")
    paths = [str(file.absolute()) for file in files or ()]
    options = run.CalibrateOptions(activate=activate, files=paths, sequence=sequence)
    with progress_bar():
        if direct:
            report = run.calibrate(opened.location, options)
        else:
            with prefect_session():
                from cubeloom.flows.calibrate_flow import calibrate_flow

                state = calibrate_flow(opened.location, options, return_state=True)
                report = result_of(state, run.CalibrateReport)

    print_table(
        ("File", "Result", "Detail"),
        ((each.file_name, each.result, each.detail) for each in report.ingested),
    )
    if report.estimate and report.estimate.report:
        print_table(list(report.figures[0]), (list(row.values()) for row in report.figures))
        print(f"Set:    {opened.storage.url(f'{report.estimate.folder}/{SET_FILE}')}")
        print(f"Report: {opened.storage.url(report.estimate.report)}")
    if report.result == "refused":
        raise InputError(report.summary)
    print(report.summary)
    if report.result == "activated":
        print("`cubeloom reprocess --dry-run` lists the products that this puts out of date.")
