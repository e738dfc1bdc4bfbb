"""`cubeloom simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from cubeloom.cli.arguments import ArchiveArgument
from cubeloom.errors import InputError

if TYPE_CHECKING:
    import xarray as xr

    from cubeloom.archive.archive import Archive
    from cubeloom.instrument.keys import MaskKey
    from cubeloom.instrument.masks import MaskSet

commands = typer.Typer()

_SCENE_ONLY = ("scene", "reference")
_WHISKBROOM_ONLY = ("masks", "key", "fire", "jitter", "stuck")
_CASSI_ONLY = ("shots", "snr_db", "aperture", "coloured", "dispersion_step", "dual_disperser")


def _whiskbroom(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="Whiskbroom imager", **settings)


def _cassi(*names: str, **settings: Any) -> Any:
    return typer.Option(*names, rich_help_panel="CASSI", **settings)


@commands.command()
def simulate(
    context: typer.Context,
    archive: ArchiveArgument,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")],
    scene: Annotated[
        Path | None, typer.Argument(help="An .npz, GeoTIFF, netCDF or zarr cube.")
    ] = None,
    start: Annotated[
        str | None, typer.Option(metavar="TIME", help="When the scan starts. Default: now.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seed of the noise.")] = 0,
    reference: Annotated[
        Path | None,
        typer.Option(metavar="CUBE.zarr", help="Also write the truth, for `cubeloom score`."),
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the outputs.")] = False,
    truth: Annotated[
        Path | None, _whiskbroom(help="The true calibration (TOML). Default: the nominal one.")
    ] = None,
    calibration_run: Annotated[
        bool, _whiskbroom("--calibration-run", help="A calibration sequence, in place of SCENE.")
    ] = False,
    masks: Annotated[
        str | None, _whiskbroom(help="A mask file, or the digest of a set in the archive.")
    ] = None,
    key: Annotated[Path | None, _whiskbroom(help="A key file, for keyed masks.")] = None,
    fire: Annotated[
        list[str] | None,
        _whiskbroom(metavar="Y,X,KELVIN,FRACTION", help="A fire in part of a micro-pixel."),
    ] = None,
    jitter: Annotated[
        float, _whiskbroom(min=0, max=1, help="Relative jitter of each mirror's transmission.")
    ] = 0,
    stuck: Annotated[float, _whiskbroom(min=0, max=1, help="Share of stuck mirrors.")] = 0,
    cassi: Annotated[
        bool, _cassi("--cassi", help="Write a CASSI measurement file (.npz, .nc or .mat).")
    ] = False,
    shots: Annotated[int, _cassi(min=1, help="Frames, each with its own aperture.")] = 1,
    snr_db: Annotated[
        float, _cassi("--snr-db", "--snr", help="Of the frames; inf: no noise.")
    ] = 30,
    aperture: Annotated[str, _cassi(help="bernoulli or blue-noise.")] = "bernoulli",
    coloured: Annotated[bool, _cassi("--coloured", help="An aperture for each band.")] = False,
    dispersion_step: Annotated[int, _cassi(min=0, help="Pixels from band to band.")] = 1,
    dual_disperser: Annotated[
        bool, _cassi("--dual-disperser", help="Undo the dispersion after the aperture.")
    ] = False,
) -> None:
    """Write what the instrument would send down for a scene."""
    from cubeloom.archive.archive import Archive
    from cubeloom.archive.times import format_time, now, parse_time
    from cubeloom.formats.outputs import check_output
    from cubeloom.formats.scenes import read_scene
    from cubeloom.instrument.calibration import load_calibration

    if cassi:
        _refuse(context, (*_WHISKBROOM_ONLY, "truth", "calibration_run"), "with --cassi")
    else:
        _refuse(context, _CASSI_ONLY, "without --cassi")
    if calibration_run:
        _refuse(context, _WHISKBROOM_ONLY + _SCENE_ONLY, "with --calibration-run")
    elif scene is None:
        raise InputError("SCENE: is missing. Name a scene file, or give --calibration-run.")
    if key:
        _refuse(context, ("masks",), "with --key")
    if reference and reference.resolve() == output.resolve():
        raise InputError(f"{output}: is named for both outputs. Give --reference another name.")
    for path in filter(None, (output, reference)):
        check_output(path, overwrite)
    opened = Archive.open(archive)
    began = parse_time(start, "--start") if start else now()
    calibration = load_calibration(truth, opened.instrument) if truth else None

    if scene is None:
        from cubeloom.instrument.sequence import simulate_sequence

        sequence = simulate_sequence(
            opened.instrument,
            output,
            truth=calibration,
            start=began,
            seed=seed,
            overwrite=overwrite,
        )
        print(f"Wrote {output}: calibration sequence {sequence.id}.")
    elif cassi:
        from cubeloom.formats.measurements import write_measurements
        from cubeloom.instrument.cassi import simulate_cassi

        radiance = read_scene(scene)
        settings = {name: context.params[name] for name in _CASSI_ONLY}
        measurements = simulate_cassi(radiance, seed=seed, **settings)
        measurements.attrs["time_coverage_start"] = format_time(began)
        write_measurements(measurements, output, overwrite)
        print(f"Wrote {output}: CASSI frames of shape {measurements['frames'].shape}.")
        _write_reference(radiance.to_dataset(name="radiance"), reference, overwrite)
    else:
        from cubeloom.instrument import simulator
        from cubeloom.instrument.scene import Fire

        simulation = simulator.simulate(
            read_scene(scene),
            opened.instrument,
            output,
            calibration=calibration,
            masks=_masks(opened, masks, key),
            start=began,
            seed=seed,
            fires=[Fire.parse(text) for text in fire or ()],
            faults=simulator.MirrorFaults(jitter=jitter, stuck=stuck),
            overwrite=overwrite,
        )
        for note in simulation.notes:
            print(f"note: {note}")
        print(
            f"Wrote {output}: granule {simulation.acquisition.id}, "
            f"{simulation.packets:,} packets, {len(simulation.alarms)} alarms."
        )
        _write_reference(simulation.reference, reference, overwrite)


def _refuse(context: typer.Context, names: tuple[str, ...], when: str) -> None:
    """An option that would do nothing is a misunderstanding."""
    for name in names:
        source = context.get_parameter_source(name)
        if source is not None and source.name != "DEFAULT":
            shown = "SCENE" if name == "scene" else f"--{name.replace('_', '-')}"
            raise InputError(f"{shown}: has no meaning {when}. Leave it out.")


def _masks(archive: "Archive", named: str | None, key: Path | None) -> "MaskSet | MaskKey":
    from cubeloom.instrument.keys import load_key
    from cubeloom.instrument.masks import load_masks

    if key:
        return load_key(key)
    stored = archive.masks.sets.all()
    if named in stored:
        return archive.masks.load(named)
    masks = load_masks(Path(named)) if named else archive.masks.flown_by(archive.instrument)
    if masks.digest not in stored:
        print(f"note: the archive lacks mask set {masks.digest}; see `cubeloom masks add`.")
    return masks


def _write_reference(cube: "xr.Dataset", path: Path | None, overwrite: bool) -> None:
    from cubeloom.formats.cubes import write_cube
    from cubeloom.formats.outputs import staged_output

    if path:
        with staged_output(path, overwrite) as staged:
            write_cube(cube, staged)
        print(f"Wrote {path}: the truth.")
