"""`cubeloom keygen`."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def keygen(file: Annotated[Path, typer.Argument(help="The new key file, NAME.key.")]) -> None:
    """Make a secret key for keyed masks."""
    from cubeloom.instrument.keys import write_new_key

    print(f"Wrote key {write_new_key(file).id} to {file}. Keep it outside the archive.")
