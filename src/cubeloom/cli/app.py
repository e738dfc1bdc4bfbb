"""The `cubeloom` command: every module here that defines `commands` adds to it."""

import atexit
import gc
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from cubeloom import __version__, cli
from cubeloom.errors import CubeloomError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

for _found in pkgutil.iter_modules(cli.__path__):
    if _commands := getattr(import_module(f"cubeloom.cli.{_found.name}"), "commands", None):
        app.add_typer(_commands)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Turn the telemetry of a compressive spectral imager into calibrated image cubes."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    """Run the command; bad input is one message and exit status 2."""
    gc.set_threshold(100_000)  # imports and long listings make many objects and few cycles
    atexit.register(gc.freeze)  # or the exit spends half a second on collecting the libraries
    try:
        app(prog_name="cubeloom")
    except (CubeloomError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
