"""`cubeloom export`: a cube for other people's tools."""

from pathlib import Path
from typing import Annotated

import typer

commands = typer.Typer()


@commands.command()
def export(
    cube: Annotated[Path, typer.Argument(help="The cube, in zarr or netCDF.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .nc or .tif file.")],
    layer: Annotated[
        str | None,
        typer.Option(help="The layer that a GeoTIFF holds, such as quality_flags."),
    ] = None,
    brightness_temperature: Annotated[
        bool,
        typer.Option("--brightness-temperature", help="Write only the thermal bands, in kelvin."),
    ] = False,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the output.")] = False,
) -> None:
    """Write a cube as CF netCDF or as a Cloud-Optimised GeoTIFF."""
    from cubeloom.products import export as exporting

    exporting.export(
        cube,
        output,
        layer=layer,
        brightness_temperature=brightness_temperature,
        overwrite=overwrite,
    )
    print(f"Wrote {output}")
