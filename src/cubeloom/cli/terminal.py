"""Tables and progress for the archive's commands. Names from files stay plain text."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import typer

_COLOURS = {
    "green": ("complete", "made", "ingested", "repaired", "active"),
    "yellow": ("partial", "waiting", "due", "held", "left", "quarantined", "withdrawn"),
    "red": ("failed", "damaged"),
}
_COLOUR_OF = {word: colour for colour, words in _COLOURS.items() for word in words}


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns, or nothing if there are no rows.

    Nothing is cut off or wrapped, so ids can be copied, and 10,000 rows print at once.
    """
    cells = [[plain("-" if cell is None else str(cell)) for cell in row] for row in rows]
    if not cells:
        return
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    widths[-1] = 0

    def line(row: Sequence[str]) -> str:
        return "  ".join(
            typer.style(cell.ljust(width), fg=_COLOUR_OF[cell])
            if cell in _COLOUR_OF
            else cell.ljust(width)
            for cell, width in zip(row, widths, strict=True)
        ).rstrip()

    typer.echo("\n".join([typer.style(line(headings), bold=True), *map(line, cells), ""]))


def plain(text: str) -> str:
    """Text with nothing in it that a terminal would act on."""
    return text if text.isprintable() else "".join(c if c.isprintable() else " " for c in text)


def percent(fraction: float) -> str:
    """Rounded down, so that only what is whole reads as 100 %."""
    return f"{int(fraction * 1000) / 10:g} %"


@contextmanager
def progress_bar() -> Iterator[None]:
    """Show the progress that flows report: a bar on a terminal, else a line for each stage."""
    from rich.console import Console
    from rich.progress import (
        BarColumn,
        MofNCompleteColumn,
        Progress,
        SpinnerColumn,
        TextColumn,
        TimeElapsedColumn,
    )

    from cubeloom.flows.progress import watched_by

    console = Console(stderr=True)
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
    )
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("Starting", total=None)

        def show(doing: str, done: int, total: int) -> None:
            if not console.is_terminal and doing != bar.tasks[task].description:
                typer.echo(f"{doing} ...", err=True)
            bar.update(task, description=doing, completed=done, total=total)

        with watched_by(show):
            yield
