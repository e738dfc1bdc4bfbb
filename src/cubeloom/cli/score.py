"""`cubeloom score`: a cube against the truth."""

import json
import math
from pathlib import Path
from typing import Annotated

import typer

from cubeloom.cli.arguments import Json
from cubeloom.cli.terminal import percent, print_table

commands = typer.Typer()


@commands.command()
def score(
    cube: Annotated[Path, typer.Argument(help="The cube to judge.")],
    reference: Annotated[Path, typer.Argument(help="The truth: a scene in the cube's bands.")],
    peak: Annotated[
        float | None,
        typer.Option(min=1e-30, help="One peak for all bands, in place of each band's maximum."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Give the PSNR, SSIM and spectral angle (SAM) of a cube against a reference."""
    from cubeloom.products import score as scoring

    result = scoring.score(cube, reference, peak)
    unknown = [math.nan] * len(result.band_ssim)
    wavelength_nm = unknown if result.wavelength_nm is None else result.wavelength_nm.tolist()
    bands = list(zip(wavelength_nm, result.band_psnr_db, result.band_ssim, strict=True))
    if as_json:
        means = {name: getattr(result, name) for name in ("psnr_db", "ssim", "sam_deg", "compared")}
        rows = [_finite({"wavelength_nm": w, "psnr_db": p, "ssim": s}) for w, p, s in bands]
        print(json.dumps({**_finite(means), "bands": rows}, indent=2))
        return
    print_table(
        ("Band", "Wavelength (nm)", "PSNR (dB)", "SSIM"),
        [
            (number, _text(centre, "g"), _text(psnr_db, ".2f"), _text(ssim, ".4f"))
            for number, (centre, psnr_db, ssim) in enumerate(bands, start=1)
        ],
    )
    print(
        f"PSNR {_text(result.psnr_db, '.2f')} dB, SSIM {_text(result.ssim, '.4f')}, "
        f"SAM {_text(result.sam_deg, '.2f')} degrees, on {percent(result.compared)} of the samples"
    )


def _finite(figures: dict[str, float]) -> dict[str, float | None]:
    """JSON has neither NaN nor infinity."""
    return {name: value if math.isfinite(value) else None for name, value in figures.items()}


def _text(value: float, spec: str) -> str:
    return "n/a" if math.isnan(value) else format(value, spec)
