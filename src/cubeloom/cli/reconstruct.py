"""`cubeloom reconstruct`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cubeloom.cli.terminal import percent, plain, print_table
from cubeloom.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

commands = typer.Typer()


def _prior(**settings: Any) -> Any:
    return typer.Option(rich_help_panel="Deep prior", **settings)


@commands.command()
def reconstruct(
    file: Annotated[Path, typer.Argument(help="Measurements, in .npz, .mat, netCDF or zarr.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="CUBE.zarr", help="The cube to write.")
    ],
    method: Annotated[
        str, typer.Option(help="auto, ista-cube, ista-net-plus, tv or deep-prior.")
    ] = "auto",
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    model: Annotated[Path | None, typer.Option(help="An ONNX model from `cubeloom train`.")] = None,
    fallback: Annotated[
        bool, typer.Option("--fallback", help="Let a named method or device give way to tv.")
    ] = False,
    noise_std: Annotated[
        str | None,
        typer.Option(metavar="VALUE", help="A reading's noise, or auto. Default: the file's."),
    ] = None,
    picture: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Also draw a quicklook.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the outputs.")] = False,
    recipe: Annotated[str | None, _prior(help="guided (the default), published or plain.")] = None,
    generator: Annotated[
        str | None, _prior(help="resnet (the default), autoencoder or unet.")
    ] = None,
    rho: Annotated[float | None, _prior(help="The Tucker input's rank factor.")] = None,
    seed: Annotated[int | None, _prior(help="Seed of the random start.")] = None,
    iterations: Annotated[int | None, _prior(help="The most steps to take.")] = None,
) -> None:
    """Turn a measurement file into a cube, with no archive."""
    from cubeloom.formats.cubes import open_cube
    from cubeloom.formats.outputs import check_output, staged_output
    from cubeloom.models.deep_prior.settings import PriorSettings
    from cubeloom.products import reconstruction

    if output.suffix.lower() != ".zarr":
        raise InputError(
            f"{output}: a cube's name ends in .zarr. `cubeloom export` writes other formats."
        )
    if output.resolve() == file.resolve():
        raise InputError(f"{output}: is the measurement file. Give the cube another name.")
    if picture:
        check_output(picture, overwrite)
    prior: dict[str, Any] = {
        "recipe": recipe,
        "generator": generator,
        "rho": rho,
        "seed": seed,
        "iterations": iterations,
    }
    with staged_output(output, overwrite) as staged:
        reconstruction.reconstruct(
            file,
            method,
            device,
            model=model,
            fallback=fallback,
            noise_std=_number_or_word(noise_std),
            prior=PriorSettings(
                **{name: value for name, value in prior.items() if value is not None}
            ),
            store=staged,
        )
    cube = open_cube(output)
    _summarise(cube)
    print(f"Wrote {output}")
    if picture:
        from cubeloom.products.quicklook import write_quicklook

        with staged_output(picture, overwrite) as staged:
            write_quicklook(cube, staged)
        print(f"Wrote {picture}")


def _number_or_word(text: str | None) -> float | str | None:
    try:
        return None if text is None else float(text)
    except ValueError:
        return text


def _summarise(cube: "xr.Dataset") -> None:
    about = cube.attrs
    names = (
        cube["wavelength_nm"].values
        if "wavelength_nm" in cube
        else range(1, cube.sizes["band"] + 1)
    )
    figures = (
        cube[name].values
        for name in ("completeness", "residual", "estimated_rmse", "estimated_psnr_db")
    )
    print_table(
        [
            "Band (nm)" if "wavelength_nm" in cube else "Band",
            "Readings",
            "Residual",
            "Est. RMSE",
            "Est. PSNR",
        ],
        (
            [f"{name:g}", percent(share), f"{residual:.2f}", f"{rmse:.3g}", f"{psnr:.1f} dB"]
            for name, share, residual, rmse, psnr in zip(names, *figures, strict=True)
        ),
    )
    print(
        f"Method: {about['method']} on {about['execution_provider']}. "
        f"Noise: {about['noise_model']}."
    )
    if about["fallback_reason"]:
        print(f"Fell back to tv: {plain(about['fallback_reason'])}")
    if about.get("unused_variables"):
        print(f"Not used: {plain(about['unused_variables'])}.")
    if about["noise_model"].startswith("none"):
        print("If the readings are noisy, give --noise-std auto.")
    if about["mask_check"] == "failed":
        print(
            "The masks do not explain the readings, so every pixel is flagged. "
            "Check their order and origin."
        )
