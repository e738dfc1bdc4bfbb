"""`cubeloom calibration`: the archive's store of calibration sets."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cubeloom.cli.arguments import ArchiveArgument, Json
from cubeloom.cli.terminal import print_table

if TYPE_CHECKING:
    from cubeloom.archive.archive import Archive

group = typer.Typer(no_args_is_help=True, help="Add, list, compare and withdraw calibration sets.")
commands = typer.Typer()
commands.add_typer(group, name="calibration")

SET_HELP = "A set's id, its first digits, or `nominal`."


@group.command()
def add(
    archive: ArchiveArgument,
    file: Annotated[
        Path, typer.Argument(help="A set as `calibration show` prints it, or a lab's CSV table.")
    ],
    valid_from: Annotated[
        str, typer.Option(metavar="TIME", help="For granules that start from this time on.")
    ],
    valid_until: Annotated[
        str | None, typer.Option(metavar="TIME", help="And before this time.")
    ] = None,
) -> None:
    """Activate a set."""
    from cubeloom.archive.inbox import printable
    from cubeloom.archive.times import Period, now
    from cubeloom.instrument.calibration import load_calibration
    from cubeloom.instrument.lab_csv import is_table
    from cubeloom.instrument.lab_table import apply_lab_table

    opened = _open(archive)
    period = Period.parse(valid_from, valid_until, ("--valid-from", "--valid-until"))
    if is_table(file):
        base = opened.calibrations.in_force(period.start or now(), opened.instrument)
        calibration, notes = apply_lab_table(file, opened.instrument, base)
        print(*(f"note: {note}." for note in notes), sep="\n")
    else:
        calibration = load_calibration(file, opened.instrument)
    source = printable(file.name)
    entry = opened.calibrations.activate(calibration, opened.instrument, period, source=source)
    print(f"Calibration set {entry.calibration_id} is valid {period}.")
    print("`cubeloom reprocess --dry-run` lists the products that this puts out of date.")


@group.command("list")
def list_sets(archive: ArchiveArgument, as_json: Json = False) -> None:
    """List every activation, oldest first, with the number of products that use its set."""
    import json
    from collections import Counter

    from cubeloom.archive.survey import newest
    from cubeloom.archive.times import format_time

    opened = _open(archive)
    timeline = opened.calibrations.timeline()
    products = newest(opened.products.all().values()).values()
    uses = Counter(product.recipe.calibration_id for product in products)
    active = {entry.number for entry in timeline.active}
    rows = [
        {
            "id": entry.calibration_id,
            "state": "active" if entry.number in active else "withdrawn",
            "valid_from": entry.valid_from and format_time(entry.valid_from),
            "valid_until": entry.valid_until and format_time(entry.valid_until),
            "activated": format_time(entry.time),
            "products": uses[entry.calibration_id],
            "source": entry.source,
        }
        for entry in timeline.activations
    ]
    if as_json:
        print(json.dumps({"sets": rows}))
        return
    headings = ("Set", "State", "Valid from", "Valid until", "Activated", "Products", "Source")
    print_table(headings, (list(row.values()) for row in rows))


@group.command()
def show(
    archive: ArchiveArgument,
    set_id: Annotated[
        str | None, typer.Argument(metavar="[SET]", help=f"{SET_HELP} Default: the newest.")
    ] = None,
) -> None:
    """Print a set as TOML, ready to edit and add."""
    store = _open(archive).calibrations
    entry = store.find(set_id)
    print(f"# Copied from calibration set {entry.calibration_id}, valid {entry.period}.")
    print(store.text(entry), end="")


@group.command()
def diff(
    archive: ArchiveArgument,
    old: Annotated[str, typer.Argument(help=SET_HELP)],
    new: Annotated[str | None, typer.Argument(help="Default: the newest.")] = None,
    every: Annotated[
        bool, typer.Option("--all", help="Also show changes within the stated uncertainties.")
    ] = False,
) -> None:
    """Show the numbers that differ between two sets."""
    from cubeloom.archive.calibration_diff import differences

    opened = _open(archive)
    entries = [opened.calibrations.find(prefix) for prefix in (old, new)]
    before, after = (opened.calibrations.load(entry, opened.instrument) for entry in entries)
    found = list(differences(before, after, opened.instrument.side))
    rows = [row for row in found if row.significant or every]
    print_table(
        ("Quantity", "Band", entries[0].calibration_id, entries[1].calibration_id, "Change"),
        (
            (
                row.quantity,
                f"{row.wavelength_nm:g} nm",
                f"{row.old:.5g}",
                f"{row.new:.5g}",
                f"{row.new - row.old:+.4g}"
                + (f" ({row.new / row.old - 1:+.1%})" if row.old else ""),
            )
            for row in rows
        ),
    )
    if hidden := len(found) - len(rows):
        print(f"{hidden} more changes lie within the stated uncertainties; --all shows them.")
    elif not rows:
        print(
            "The sets' numbers agree."
            if before.digest == after.digest
            else "The sets differ only in their uncertainties, or in finer detail of the optics."
        )


@group.command()
def withdraw(
    archive: ArchiveArgument, set_id: Annotated[str, typer.Argument(metavar="SET", help=SET_HELP)]
) -> None:
    """Take a set out of force. The products made with it become due again."""
    from cubeloom.archive.survey import Survey

    opened = _open(archive)
    withdrawn = opened.calibrations.withdraw(set_id).calibration_id
    affected = [
        each
        for each in Survey(opened).standings
        if each.product and each.product.recipe.calibration_id == withdrawn
    ]
    print(f"Withdrew calibration set {withdrawn}. Products made with it: {len(affected)}.")
    if held := sum(each.calibration is None for each in affected):
        print(f"No other set covers {held} of them; they are held until you add one.")
    if len(affected) > held:
        print("Run `cubeloom reprocess` to remake them.")


def _open(location: str) -> "Archive":
    from cubeloom.archive.archive import Archive

    return Archive.open(location)
