"""On-board screening on simulated fires: detection, false alarms, speed, and what keys hide.

    python benchmarks/screening.py SCENES [--plot curve.png] [--size 512]

SCENES is a folder of real scenes, which lend their texture to a 300 K background.
"""

import argparse
import random
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr

import cubeloom
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.calibration import nominal_calibration
from cubeloom.instrument.delivery import read_delivery
from cubeloom.instrument.description import DEFAULT_BANDS, Instrument, Screening
from cubeloom.instrument.granule import Granule
from cubeloom.instrument.keys import MaskKey
from cubeloom.instrument.masks import MaskSet, instrument_masks, random_masks
from cubeloom.instrument.onboard import line_masks
from cubeloom.instrument.radiometry import calibrate
from cubeloom.instrument.scene import Fire
from cubeloom.instrument.screening import Screener
from cubeloom.instrument.screening_tables import screening_tables
from cubeloom.instrument.simulator import Simulation, simulate

Masks = MaskSet | MaskKey

START = datetime(2030, 1, 1, tzinfo=UTC)
FRACTIONS = (0.0005, 0.00075, 0.001, 0.00125, 0.0015, 0.002, 0.003)
FIRE_SPACING, FIRE_SCATTER = 28, 12
CROP = 320
KEY = MaskKey(bytes(range(32)))


def acquire(
    scene: xr.DataArray, instrument: Instrument, masks: Masks, folder: Path
) -> tuple[Simulation, Granule]:
    run = simulate(scene, instrument, folder / "packets", masks=masks, start=START, overwrite=True)
    with read_delivery(folder / "packets", instrument) as delivery:
        return run, delivery.merge(run.acquisition, folder / f"{run.acquisition.id}.zarr")


def hot_spots(scene: xr.DataArray, masks: Masks, fires: Sequence[Fire], seed: int) -> np.ndarray:
    """A (row, column) map of the alarms of the 3.9 um channel alone."""
    instrument = Instrument(bands=DEFAULT_BANDS[-1:])
    with TemporaryDirectory() as folder:
        output = Path(folder, "packets")
        run = simulate(scene, instrument, output, masks=masks, fires=fires, seed=seed, start=START)
    found = np.zeros((run.acquisition.rows, run.acquisition.columns), bool)
    for alarm in run.alarms:
        found[alarm.row, alarm.column] = True
    return found


def detected_share(scenes: list[xr.DataArray], masks: Masks, fraction: float) -> tuple[float, int]:
    """A fire is found if its own macro-pixel or a neighbour raises an alarm."""
    rng, hits = random.Random(1), []
    for seed, scene in enumerate(scenes):
        corners = [range(0, size - FIRE_SCATTER, FIRE_SPACING) for size in scene.shape[1:]]
        fires = [
            Fire(y + rng.randrange(FIRE_SCATTER), x + rng.randrange(FIRE_SCATTER), 800, fraction)
            for y in corners[0]
            for x in corners[1]
        ]
        found = np.pad(hot_spots(scene, masks, fires, seed), 1)
        hits += [found[fire.y // 4 :, fire.x // 4 :][:3, :3].any() for fire in fires]
    return float(np.mean(hits)), len(hits)


def detection(scenes: list[xr.DataArray], sets: dict[str, Masks], plot: Path | None) -> None:
    print(f"800 K fires at 3.9 um, threshold {Screening().hot_spot_score:g}; share found")
    print(f"{'fills':8}", *(f"{fraction:8.3%}" for fraction in FRACTIONS))
    curves = {}
    for name, masks in sets.items():
        shares, fires = zip(*(detected_share(scenes, masks, f) for f in FRACTIONS), strict=True)
        quiet = np.concatenate([hot_spots(scene, masks, [], 0).ravel() for scene in scenes])
        curves[f"{name} masks"] = shares
        print(f"{name:8}", *(f"{share:8.1%}" for share in shares), end="  ")
        print(f"of {fires[0]} fires; {quiet.sum()} false alarms in {quiet.size:,} macro-pixels")
    if plot:
        from matplotlib.figure import Figure

        figure = Figure(figsize=(6, 3.6), layout="constrained")
        axes = figure.subplots()
        for label, shares in curves.items():
            axes.plot(100 * np.array(FRACTIONS), 100 * np.array(shares), "o-", label=label)
        axes.set(xlabel="share of a micro-pixel that burns (%)", ylabel="fires found (%)")
        axes.set_title("Simulated 800 K fires at 3.9 µm, S = 4, m = 8")
        axes.grid(alpha=0.3)
        axes.legend()
        figure.savefig(plot, dpi=110)


def speed(scene: xr.DataArray, sets: dict[str, Masks], size: int) -> None:
    instrument = Instrument()
    calibration = nominal_calibration(instrument)
    grown = {axis: (0, max(0, size - scene.sizes[axis])) for axis in ("y", "x")}
    scene = scene.pad(grown, mode="symmetric", keep_attrs=True)[:, :size, :size]
    tables = screening_tables(instrument, calibration)
    for name, masks in sets.items():
        with TemporaryDirectory() as folder:
            _, granule = acquire(scene, instrument, masks, Path(folder))
            counts = np.asarray(granule.counts[...])
            measurements = calibrate(granule, instrument, calibration, masks).load()
        screened = np.full(2, np.inf)
        for _ in range(3):
            began, screener = clocks(), Screener(tables)
            for row, line in enumerate(counts):
                screener.push(line, *line_masks(masks, granule.acquisition, row))
            screener.finish()
            screened = np.minimum(screened, clocks() - began)
        cubeloom.reconstruct(measurements.isel(row=slice(8), column=slice(8)))  # loads the model
        began = clocks()
        method = cubeloom.reconstruct(measurements).attrs["method"]
        for clock, short, long in zip(("wall", "CPU"), screened, clocks() - began, strict=True):
            print(
                f"{name:8} 12 x {size} x {size}, {clock:4}: screened in {short:.3f} s, "
                f"auto ({method}) {long:.2f} s, {long / short:.0f} times as long"
            )


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def correlation(guess: np.ndarray, truth: np.ndarray) -> float:
    pairs = zip(guess, truth, strict=True)
    return float(np.median([np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in pairs]))


def leak(scenes: list[xr.DataArray]) -> None:
    """Correlate each place's mean count, which needs no key, with the true macro-pixel image."""
    for exposures in (4, 8, 16):
        instrument = Instrument(exposures=exposures, bands=DEFAULT_BANDS[:10])
        found: dict[str, list[float]] = {"brightness": [], "colour": []}
        for scene in scenes:
            with TemporaryDirectory() as folder:
                run, granule = acquire(scene, instrument, KEY, Path(folder))
                counts = np.asarray(granule.counts[...], float) - instrument.detector.dark_counts
            means = np.moveaxis(counts.mean(axis=2), -1, 0)
            truth = run.reference.coarsen(y=4, x=4).reduce(np.mean)["radiance"].values
            found["brightness"].append(correlation(means, truth))
            # The bands share their masks, so their ratios hardly depend on them.
            found["colour"].append(correlation(means / means.sum(0), truth / truth.sum(0)))
        for what, values in found.items():
            print(
                f"keyed masks, m = {exposures}: means correlate with macro-pixel {what} at "
                f"{np.median(values):.3f} ({min(values):.3f} to {max(values):.3f} over the scenes)"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("scenes", type=Path)
    parser.add_argument("--plot", type=Path, help="where to draw the detection curve")
    parser.add_argument("--size", type=int, default=512, help="of the granule that is timed")
    parser.add_argument("--only", choices=("detection", "speed", "leak"))
    args = parser.parse_args()
    scenes = [read_scene(path)[:, :CROP, :CROP] for path in sorted(args.scenes.glob("*.npz"))]
    sets: dict[str, Masks] = {
        "default": instrument_masks(Instrument()),
        "random": random_masks(4, 8),
        "keyed": KEY,
    }
    if args.only in (None, "detection"):
        detection(scenes, sets, args.plot)
    if args.only in (None, "leak"):
        leak(scenes)
    if args.only in (None, "speed"):
        speed(scenes[0], sets, args.size)


if __name__ == "__main__":
    main()
