"""The CASSI figures of docs/cassi.md. Each experiment prints a Markdown table.

python benchmarks/cassi.py recipes DATA/cassi/cave_stuffed_toys.npz --tune-size 128
python benchmarks/cassi.py rho DATA/cassi/hdsp_bear_stars.npz
python benchmarks/cassi.py noise DATA/cassi/hdsp_bear_stars.npz
python benchmarks/cassi.py real DATA/bench/cassi_tsa_scene5.npz --pictures FOLDER
python benchmarks/cassi.py whiskbroom DATA/cassi/hdsp_bear_stars.npz
"""

import argparse
import resource
import time
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import xarray as xr
from common import print_row

import cubeloom
from cubeloom.formats.measurements import READING_AXES
from cubeloom.formats.scenes import read_scene
from cubeloom.instrument.cassi import simulate_cassi
from cubeloom.models.deep_prior.settings import Generator, PriorSettings
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.products.quicklook import write_quicklook
from cubeloom.products.score import psnr_db, sam_deg, ssim


@dataclass(frozen=True)
class Run:
    cube: xr.Dataset
    seconds: float
    cpu_seconds: float

    def scores(self, scene: xr.DataArray) -> tuple[float, float, float]:
        """PSNR and SSIM against the cube's peak, as means over the bands, and SAM in degrees."""
        peak, truth = float(scene.max()), scene.values
        estimate = self.cube["radiance"].values.clip(0, peak)
        means = (float(metric(estimate, truth, peak).mean()) for metric in (psnr_db, ssim))
        return *means, sam_deg(estimate, truth)


def run(measurements: xr.Dataset | Path, prior: PriorSettings | None) -> Run:
    """Time the whole call: with `prior` the deep prior, without it TV."""
    began, cpu_began = time.perf_counter(), time.process_time()
    cube = cubeloom.reconstruct(measurements, "deep-prior" if prior else "tv", prior=prior)
    return Run(cube, time.perf_counter() - began, time.process_time() - cpu_began)


def load(path: Path, size: int | None) -> xr.DataArray:
    """Read a scene, averaged to ten bands if it has many more, and cut out its centre."""
    scene = read_scene(path)
    if len(scene) >= 20:
        scene = scene.coarsen(band=len(scene) // 10, boundary="trim").mean()
    spare = {axis: max(0, scene.sizes[axis] - size) // 2 for axis in "yx"} if size else {}
    return scene.isel({axis: slice(first, first + size) for axis, first in spare.items()})


def measure(scene: xr.DataArray, shots: int = 1, snr_db: float = 30) -> xr.Dataset:
    return simulate_cassi(scene, shots=shots, snr_db=snr_db).drop_vars("noise_std", errors="ignore")


def header(*cells: object) -> None:
    print()
    print_row(*cells)
    print("|---" * len(cells) + "|")


def recipes(args: argparse.Namespace) -> None:
    """The default against the published ResNet recipe, whose rate and rho the truth picks."""
    crop, trials = load(args.file, args.tune_size or args.size), {}
    header("Rate", "rho", f"PSNR on {crop.shape}, dB")
    for rate, rho in product(args.rates, args.rhos):
        prior = PriorSettings("published", rho=rho, learning_rate=rate, iterations=args.iterations)
        trials[prior] = run(measure(crop), prior).scores(crop)[0]
        print_row(f"{rate:g}", rho, trials[prior])

    scene, tuned = load(args.file, args.size), max(trials, key=trials.__getitem__)
    run(measure(scene), PriorSettings(iterations=2))  # compiles the kernels
    ours, theirs = (run(measure(scene), prior) for prior in (PriorSettings(), tuned))
    header("Recipe", f"PSNR on {scene.shape}, dB", "Seconds", "CPU seconds")
    label = f"published, rate {tuned.rate:g}, rho {tuned.rho:g}, {tuned.steps} iterations"
    for name, result in [("guided (default)", ours), (label, theirs)]:
        print_row(name, result.scores(scene)[0], result.seconds, result.cpu_seconds)
    print(
        f"\nThe default is {ours.scores(scene)[0] - theirs.scores(scene)[0]:.1f} dB better and "
        f"{theirs.seconds / ours.seconds:.1f} times faster "
        f"({theirs.cpu_seconds / ours.cpu_seconds:.1f} in CPU time)."
    )


def rho(args: argparse.Namespace) -> None:
    """Figure 4 of Bacca et al. 2021: PSNR against the rank factor; one shot, no noise."""
    scene = load(args.file, args.size)
    measurements = measure(scene, snr_db=np.inf)
    header("Recipe", "Generator", *(f"rho {rho:g}" for rho in args.rhos))
    for prior, generator in product([PriorSettings(), published(args)], get_args(Generator)):
        priors = [replace(prior, generator=generator, rho=rho) for rho in args.rhos]
        print_row(prior.recipe, generator, *(run(measurements, p).scores(scene)[0] for p in priors))


def noise(args: argparse.Namespace) -> None:
    """Table 2 of Bacca et al. 2021: PSNR in dB / SSIM / SAM in degrees."""
    scene = load(args.file, args.size)
    methods = {
        "TV": None,
        "Plain (U-Net)": replace(published(args), recipe="plain", generator="unet"),
        "Published": published(args),
        "Guided (default)": PriorSettings(),
    }
    header("Shots", "SNR, dB", *methods)
    for shots, snr_db in [(1, np.inf), (1, 30), (1, 20), (2, 30), (4, 30)]:
        runs = (run(measure(scene, shots, snr_db), prior) for prior in methods.values())
        print_row(
            shots,
            f"{snr_db:g}",
            *("{:.2f} / {:.3f} / {:.1f}".format(*r.scores(scene)) for r in runs),
        )


def real(args: argparse.Namespace) -> None:
    """Time and peak memory on a measurement file."""
    header("Method", "Seconds", "CPU seconds", "Peak GB", "Left-out error", "Aperture check")
    for method in args.methods:
        result = run(args.file, None if method == "tv" else PriorSettings(iterations=args.steps))
        peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
        error, check = f"{result.cube['left_out_error'].values[0]:.1%}", result.cube.mask_check
        print_row(method, result.seconds, result.cpu_seconds, peak_gb, error, check)
        if args.pictures:
            write_quicklook(
                result.cube, args.pictures / f"{args.file.stem}_{method}.png", size=1024
            )


def whiskbroom(args: argparse.Namespace) -> None:
    """The deep prior beside TV on exact macro-pixel readings through coin-flip masks."""
    scene, rng = load(args.file, args.size or 96), np.random.default_rng(0)
    header("S", "m", "TV, dB", "Deep prior, dB", "Its CPU seconds")
    for side, exposures in [(4, 4), (8, 32)]:
        masks = rng.integers(0, 2, (32 // side, 32 // side, exposures, side, side))
        readings = MacroPixelCoder.from_masks(masks).forward(scene.values)
        measurements = xr.Dataset(
            {
                "readings": (READING_AXES, readings),
                "masks": (("mask_row", "mask_column", "exposure", "micro_y", "micro_x"), masks),
            }
        )
        tv, prior = run(measurements, None), run(measurements, PriorSettings())
        print_row(side, exposures, tv.scores(scene)[0], prior.scores(scene)[0], prior.cpu_seconds)


def published(args: argparse.Namespace) -> PriorSettings:
    return PriorSettings("published", rho=0.4, iterations=args.iterations, learning_rate=args.rate)


def main() -> None:
    experiments = {
        experiment.__name__: experiment for experiment in (recipes, rho, noise, real, whiskbroom)
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("file", type=Path, help="a scene; for `real`, a measurement file")
    parser.add_argument("--size", type=int, help="use this much of the scene's centre")
    parser.add_argument("--tune-size", type=int, help="tune the published recipe on this much")
    parser.add_argument("--iterations", type=int, default=2000, help="published and plain recipes")
    parser.add_argument(
        "--rate", type=float, default=3e-3, help="their rate, where it is not tuned"
    )
    parser.add_argument("--rates", type=float, nargs="+", default=[1e-3, 3e-3, 1e-2])
    parser.add_argument("--rhos", type=float, nargs="+", default=[0.2, 0.4, 0.6, 0.8])
    parser.add_argument(
        "--methods", nargs="+", choices=["tv", "deep-prior"], default=["tv", "deep-prior"]
    )
    parser.add_argument("--steps", type=int, help="cut the deep prior of `real` short")
    parser.add_argument("--pictures", type=Path, help="a folder for colour pictures of `real`")
    args = parser.parse_args()
    experiments[args.experiment](args)


if __name__ == "__main__":
    main()
