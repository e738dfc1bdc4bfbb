"""`cubeloom demo`."""

from pathlib import Path
from typing import Annotated

import typer

from cubeloom.cli.arguments import Direct
from cubeloom.cli.terminal import print_table, progress_bar

commands = typer.Typer()


@commands.command()
def demo(
    folder: Annotated[
        Path | None,
        typer.Argument(
            metavar="[DIR]", help="A new folder. Default: the next free cubeloom-demo/N."
        ),
    ] = None,
    direct: Direct = False,
) -> None:
    """Simulate, process and score a real scene."""
    from itertools import count

    from cubeloom.flows.demo import run_demo

    numbered = (Path("cubeloom-demo", str(number)) for number in count(1))
    with progress_bar():
        result = run_demo(folder or next(path for path in numbered if not path.exists()), direct)
    for note in result.notes:
        print(f"note: {note}")
    print_table(
        ["Method", "PSNR, VIS-NIR"], ([name, f"{db:.1f} dB"] for name, db in result.psnr_db.items())
    )
    print(f"Cube: {result.cube}\nPicture: {result.picture}")
