"""Designed masks against the paper's random ones, under the default instrument's noise and blur.

    python benchmarks/masks.py SCENES [--size 256] [--method auto] [--plot masks.png]

SCENES is a folder of real scenes that no mask set was designed for. Only the VIS-NIR bands are
simulated, since the scenes have no MWIR of their own.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

from cubeloom.cli.study import read_scenes
from cubeloom.instrument.description import DEFAULT_BANDS, Instrument
from cubeloom.instrument.masks import MaskSet
from cubeloom.instrument.scene import Fire
from cubeloom.instrument.simulator import simulate
from cubeloom.studies.mask_sets import make_design
from cubeloom.studies.plots import draw_masks
from cubeloom.studies.trade import evaluate
from cubeloom.studies.variants import variant

SETS = ("random", "blue-noise", "binning", "walsh", "earth")
TARGETS_DB = {(4, 4): 1.0, (8, 16): 1.8, (4, 8): None}  # of the default set over random masks
FIRE_SPACING = 33  # one more than a multiple of S, so that fires fall on every mirror


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--size", type=int, default=256, help="of the square from each scene")
    parser.add_argument("--method", default="auto")
    parser.add_argument("--plot", type=Path, help="where to draw the sets at S = 8")
    args = parser.parse_args()
    scenes = read_scenes(sorted(args.scenes.glob("*.npz")), args.size)
    instrument = Instrument(bands=[band for band in DEFAULT_BANDS if not band.is_thermal])
    if args.plot:
        wide = variant(instrument, 8, 16)
        draw_masks([(name, make_design(name, wide).masks) for name in SETS], args.plot)

    print(f"{args.method} on {len(scenes)} scenes; gains are the mean and range over the scenes")
    for (side, exposures), target in TARGETS_DB.items():
        print(f"\nS = {side}, m = {exposures}   PSNR    SSIM    SAM   Fires  dB over random")
        psnr_db = {}
        for name in SETS:
            design = make_design(name, variant(instrument, side, exposures))
            (outcome,) = evaluate(design, scenes, [args.method])
            psnr_db[name] = np.array(outcome.scene_psnr_db)
            print(
                f"{name:13} {outcome.psnr_db:6.2f}  {outcome.ssim:.4f}  {outcome.sam_deg:.3f} ",
                "     -" if name == "binning" else f"{fires_found(scenes, design.masks):6.1%}",
                gain(psnr_db[name] - psnr_db["random"]),
                *(note for note in outcome.notes if "tv stood in" in note),
                flush=True,
            )
        for rival in ("walsh", "binning"):
            print(f"earth over {rival}: {gain(psnr_db['earth'] - psnr_db[rival])}")
        if target:
            met = np.mean(psnr_db["earth"] - psnr_db["random"]) >= target
            print(f"target of {target} dB over random: {'met' if met else 'MISSED'}")


def fires_found(scenes: list[xr.DataArray], masks: MaskSet) -> float:
    """Of 800 K fires over 0.2 % of a micro-pixel, by an alarm at 3.9 um in or beside the place."""
    instrument = Instrument(side=masks.side, bands=DEFAULT_BANDS[-1:])
    hits = []
    for offset, scene in enumerate(scenes):
        down, across = (range(8 + offset % 8, size - 8, FIRE_SPACING) for size in scene.shape[1:])
        fires = [Fire(y, x) for y in down for x in across]
        with TemporaryDirectory() as folder:
            run = simulate(scene, instrument, Path(folder, "packets"), masks=masks, fires=fires)
        for fire in fires:
            row, column = fire.y // masks.side, fire.x // masks.side
            hits.append(any(max(abs(a.row - row), abs(a.column - column)) < 2 for a in run.alarms))
    return float(np.mean(hits))


def gain(decibels: np.ndarray) -> str:
    return f"{decibels.mean():+.2f} ({decibels.min():+.2f} to {decibels.max():+.2f})"


if __name__ == "__main__":
    main()
