"""`cubeloom verify` and `cubeloom prune`."""

from typing import Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument, DryRun
from cubeloom.cli.terminal import print_table, progress_bar

commands = typer.Typer()


@commands.command()
def verify(
    archive: ArchiveArgument,
    repair: Annotated[
        bool, typer.Option("--repair", help="Remake damaged derived data from the deliveries.")
    ] = False,
) -> None:
    """Check every stored byte against its checksum. Exits with 1 if damage remains."""
    from cubeloom.archive.archive import Archive
    from cubeloom.archive.integrity import find_faults
    from cubeloom.flows.progress import report_progress

    opened, remedies = Archive.open(archive), {}
    with progress_bar():
        found = remaining = find_faults(opened, report_progress)
        if found and repair:
            from cubeloom.flows.repair import repair as remake

            remedies = {fault.path: f". {why}" for fault, why in remake(opened, found).items()}
            remaining = find_faults(opened, report_progress)
    damaged = {fault.path for fault in remaining}
    print_table(
        ("Path", "State", "Fault"),
        [(each.path, "repaired", each.problem) for each in found if each.path not in damaged]
        + [
            (each.path, "damaged", each.problem + remedies.get(each.path, "")) for each in remaining
        ],
    )
    if remaining:
        advice = "" if repair else " `cubeloom verify --repair` remakes what is derived."
        print(f"Damaged: {len(remaining)}.{advice}")
        raise typer.Exit(1)
    print("The archive is intact.")


@commands.command()
def prune(
    archive: ArchiveArgument,
    keep: Annotated[int, typer.Option(min=1, help="Revisions of each product to keep.")] = 1,
    dry_run: DryRun = False,
) -> None:
    """Remove old revisions. Deliveries and calibration sets always stay."""
    import humanize

    from cubeloom.archive import pruning
    from cubeloom.archive.archive import Archive

    opened = Archive.open(archive, only_looking=dry_run)
    found = pruning.find_superseded(opened, keep)
    going = [each for each in found if not each.spared]
    if not dry_run:
        pruning.prune(opened, going)
    print_table(
        ("Would remove" if dry_run else "Removed", "Size"),
        ((each.path, humanize.naturalsize(each.size_bytes)) for each in going),
    )
    print_table(("Kept", "Because"), ((each.path, each.spared) for each in found if each.spared))
    freed = humanize.naturalsize(sum(each.size_bytes for each in going))
    print(f"{'Would free' if dry_run else 'Freed'} {freed}.")
