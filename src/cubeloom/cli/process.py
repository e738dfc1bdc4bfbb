"""`cubeloom process` and `cubeloom reprocess`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument, Direct, DryRun
from cubeloom.cli.terminal import percent, print_table, progress_bar
from cubeloom.errors import InputError

if TYPE_CHECKING:
    from cubeloom.flows.product import Outcome
    from cubeloom.flows.runs import RunReport

commands = typer.Typer()

Method = Annotated[
    str | None,
    typer.Option(
        help="auto, ista-cube, ista-net-plus, tv or deep-prior. Default: the one asked for last "
        "time for the granule, else the archive's setting."
    ),
]
Device = Annotated[str | None, typer.Option(help="auto, cpu or cuda. Default: the setting.")]
Model = Annotated[Path | None, typer.Option(help="An ONNX model. Default: the setting.")]
Fallback = Annotated[bool, typer.Option("--fallback", help="Let a named method give way to tv.")]
Retry = Annotated[
    bool, typer.Option("--retry", help="Also try granules that have used up their attempts.")
]
Dask = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Make products on this Dask scheduler, or on `local`."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Start a local Dask cluster with this many workers.")
]


@commands.command()
def process(
    archive: ArchiveArgument,
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE...]", help="Packet or measurement files; they are copied."),
    ] = None,
    method: Method = None,
    device: Device = None,
    model: Model = None,
    fallback: Fallback = False,
    prefix_bytes: Annotated[
        int | None,
        typer.Option(min=0, max=1024, help="Bytes that the station puts before each packet."),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Give partial granules their time, as scheduled runs do.")
    ] = False,
    retry: Retry = False,
    direct: Direct = False,
    dask: Dask = None,
    workers: Workers = None,
) -> None:
    """Ingest the files and the inbox, then make every product that is due."""
    from cubeloom.flows.launch import Execution, launch
    from cubeloom.flows.runs import ProcessOptions

    for file in files or ():
        if not file.is_file():
            raise InputError(
                f"{file}: is a folder. Name the files in it; save a zarr store as netCDF first."
                if file.is_dir()
                else f"{file}: no such file. Check the path."
            )
    options = ProcessOptions(
        files=[str(file.absolute()) for file in files or ()],
        method=method,
        device=device,
        model=str(model.absolute()) if model else None,
        fallback=fallback,
        prefix_bytes=prefix_bytes,
        wait=wait,
        retry=retry,
    )
    with progress_bar():
        report = launch(archive, options, Execution(direct, dask, workers))
    _conclude(report)


@commands.command()
def reprocess(
    archive: ArchiveArgument,
    dry_run: DryRun = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only granules from this time on.")
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="Only granules before this time.")
    ] = None,
    granule: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Only this granule; may be repeated.")
    ] = None,
    method: Method = None,
    device: Device = None,
    model: Model = None,
    fallback: Fallback = False,
    retry: Retry = False,
    direct: Direct = False,
    dask: Dask = None,
    workers: Workers = None,
) -> None:
    """Remake the products whose calibration, model or settings are out of date."""
    from cubeloom.archive.times import Period
    from cubeloom.flows.launch import Execution, launch
    from cubeloom.flows.runs import ReprocessOptions, plan_outdated

    period = Period.parse(since, until, ("--since", "--until"))
    options = ReprocessOptions(
        since=period.start,
        until=period.end,
        granules=granule or [],
        method=method,
        device=device,
        model=str(model.absolute()) if model else None,
        fallback=fallback,
        retry=retry,
    )
    if dry_run:
        plan = plan_outdated(archive, options, dry_run=True)
        print_table(
            ("Granule", "Revision", "Out of date because"),
            ((each.granule.granule_id, each.revision - 1, each.reason) for each in plan.orders),
        )
        print_table(("Granule", "Cannot be remade now"), plan.left.items())
        print(f"Products to remake: {len(plan.orders)}.")
        return
    with progress_bar():
        report = launch(archive, options, Execution(direct, dask, workers))
    _conclude(report)


def _conclude(report: "RunReport") -> None:
    print_table(
        ("File", "Result", "Detail"),
        ((each.file_name, each.result, each.detail) for each in report.ingested),
    )
    print_table(
        ("Granule", "Revision", "Result", "Received", "Method", "Est. PSNR", "Product or reason"),
        map(_row, report.outcomes),
    )
    print_table(
        ("Product", "Band", "Mean change", "RMS change"),
        (
            (
                outcome.order.name,
                change.wavelength_nm and f"{change.wavelength_nm:g} nm",
                f"{change.mean_percent:+.2f} %",
                f"{change.rms_percent:.2f} %",
            )
            for outcome in report.outcomes
            for change in outcome.changes
        ),
    )
    notes = [
        (each.order.granule.granule_id, note) for each in report.outcomes for note in each.notes()
    ]
    print_table(("Granule", "Note"), [*notes, *report.left.items()])
    print(report.summary())
    for file in report.ingested:
        if file.named and file.result == "quarantined":
            raise InputError(file.detail)
    if report.failures:
        raise typer.Exit(1)


def _row(outcome: "Outcome") -> tuple[object, ...]:
    granule, product = outcome.order.granule, outcome.product
    return (
        granule.granule_id,
        outcome.order.revision,
        outcome.result,
        percent(granule.completeness),
        product and product.method,
        product and product.mean_psnr_db and f"{product.mean_psnr_db:.1f} dB",
        product.cube if product else outcome.reason,
    )
