"""`cubeloom study`, and what it shares with `cubeloom masks`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cubeloom.cli.terminal import plain, print_table
from cubeloom.errors import InputError
from cubeloom.formats.limits import MAX_EXPOSURES, MAX_SIDE

if TYPE_CHECKING:
    import xarray as xr

    from cubeloom.instrument.description import Instrument
    from cubeloom.studies.mask_sets import Design
    from cubeloom.studies.trade import Outcome

commands = typer.Typer()

KINDS_HELP = "random, blue-noise, walsh, earth, optimised or binning"
SNR_HELP = "Of a half-lit reading of a typical scene, as a plain ratio. Default: the instrument's."

InstrumentFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="An instrument file, if not the default one.")
]
Blur = Annotated[
    float | None,
    typer.Option(help="Replace the optics by a Gaussian blur of this sigma, in micro-pixels."),
]
Crop = Annotated[
    int | None, typer.Option(min=8, help="Use only a square this wide from each scene's centre.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="Seed of everything random.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace the outputs.")]

_RATIOS = (1 / 8, 1 / 4, 1 / 2)
_WIDEST_BLUR = 8


@commands.command()
def study(
    scenes: Annotated[list[Path], typer.Argument(metavar="SCENE...", help="Scenes to score on.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="The table to write, as CSV.")
    ] = Path("study.csv"),
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="The plot. Default: beside the table.")
    ] = None,
    instrument: InstrumentFile = None,
    side: Annotated[
        list[int] | None, typer.Option(min=1, max=MAX_SIDE, help="S. Default: the instrument's.")
    ] = None,
    exposures: Annotated[
        list[int] | None, typer.Option(min=1, max=MAX_EXPOSURES, help="m, at every S.")
    ] = None,
    ratio: Annotated[
        list[float] | None, typer.Option(help="m as a share of S^2. Default: 0.125, 0.25 and 0.5.")
    ] = None,
    masks: Annotated[
        list[str] | None,
        typer.Option(help=f"A file, or {KINDS_HELP}. Default: random and the instrument's."),
    ] = None,
    snr: Annotated[list[float] | None, typer.Option(help=SNR_HELP)] = None,
    method: Annotated[list[str] | None, typer.Option(help="Default: auto.")] = None,
    blur: Blur = None,
    crop: Crop = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Trade image quality against downlink and dwell time, with plain binning as the reference.

    Repeat --side, --exposures, --ratio, --masks, --snr or --method to sweep it.
    """
    from cubeloom.formats.outputs import check_output, staged_output
    from cubeloom.studies import plots, trade

    plot = plot or output.with_suffix(".png")
    if output.suffix.lower() != ".csv":
        raise InputError(f"{output}: the table is CSV. End its name in .csv.")
    plots.check_picture_name(plot)
    for path in (output, plot):
        check_output(path, overwrite)
    methods = method or ["auto"]
    check_methods(methods)
    for share in ratio or ():
        if not 0 < share <= 1:
            raise InputError(f"--ratio {share:g}: out of range. Give a share above 0, up to 1.")
    base, read = read_instrument(instrument, blur), read_scenes(scenes, crop)
    shares = ratio or (() if exposures else _RATIOS)
    sizes = [
        (s, m)
        for s in side or [base.side]
        for m in [*(exposures or ()), *(max(1, round(share * s**2)) for share in shares)]
    ]
    names = masks or ["random", str(base.masks.file or base.masks.kind)]
    designs = trade.plan(base, read, sizes, names, snr or [None], seed)
    outcomes = run(designs, read, methods, seed)
    with staged_output(output, overwrite) as table, staged_output(plot, overwrite) as picture:
        trade.write_table(outcomes, table)
        plots.draw_study(outcomes, picture)
    print_table(
        (
            *("S", "m", "Masks", "SNR", "Method", "Bits a sample", "Dwell (us)"),
            *("PSNR (dB)", "SSIM", "SAM (deg)", "Over binning (dB)"),
        ),
        (
            (
                *(each.side, each.exposures, each.masks, each.snr, each.method),
                *(f"{each.bits_per_sample:.2f}", f"{each.dwell_us:.4g}", *scores(each)),
                f"{row['over_binning_db']:+.2f}",
            )
            for each, row in zip(outcomes, trade.tabulate(outcomes), strict=True)
        ),
    )
    print(f"Wrote {output} and {plot}.")


def read_instrument(path: Path | None, blur: float | None = None) -> "Instrument":
    from cubeloom.instrument.description import default_instrument, load_instrument
    from cubeloom.instrument.optics import Gaussian

    instrument = load_instrument(path) if path else default_instrument()
    if blur is None:
        return instrument
    if not 0 <= blur <= _WIDEST_BLUR:
        raise InputError(f"--blur {blur:g}: out of range. Give 0 to {_WIDEST_BLUR} micro-pixels.")
    return instrument.model_copy(update={"optics": [Gaussian(sigma=[blur])] if blur else []})


def read_scenes(paths: Sequence[Path], crop: int | None = None) -> list["xr.DataArray"]:
    from cubeloom.formats.scenes import read_scene
    from cubeloom.studies.trade import central

    return [central(read_scene(path), crop) for path in paths]


def check_methods(methods: Sequence[str]) -> None:
    from cubeloom.products.request import Request

    for method in methods:
        Request(method)


def run(
    designs: Sequence["Design"],
    scenes: Sequence["xr.DataArray"],
    methods: Sequence[str],
    seed: int = 0,
) -> list["Outcome"]:
    """Evaluate the designs under a progress bar, then say once what had to be assumed."""
    from rich.console import Console
    from rich.progress import track

    from cubeloom.studies.trade import evaluate

    console = Console(stderr=True)
    shown = track(
        designs, "Simulating", console=console, transient=True, disable=not console.is_terminal
    )
    outcomes = [each for design in shown for each in evaluate(design, scenes, methods, seed)]
    for note in dict.fromkeys(note for each in outcomes for note in each.notes):
        typer.echo(f"note: {plain(note)}", err=True)
    return outcomes


def scores(outcome: "Outcome") -> tuple[str, str, str]:
    return f"{outcome.psnr_db:.2f}", f"{outcome.ssim:.4f}", f"{outcome.sam_deg:.3f}"
