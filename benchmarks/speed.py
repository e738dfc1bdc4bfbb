"""Speed of the whiskbroom methods beside their peers, and how it scales.

python benchmarks/speed.py peers [--scene FILE] [--plot FILE.png]
python benchmarks/speed.py masks
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
from common import (
    SAMPLE_SCENE,
    best_seconds,
    coin_masks,
    measure,
    mirrored,
    print_row,
    read_cube,
)

from cubeloom import reconstruct
from cubeloom.operators.table import expand_table
from cubeloom.products.score import psnr_db

SIZE = 512


def eager_seconds(samples: int) -> float:
    """Time ISTA-Net+'s phases in eager PyTorch, on 32 x 32 blocks as it was published."""
    import torch

    from cubeloom.models.networks.layers import IstaNetPlus

    phases, blocks = IstaNetPlus().eval().phases, torch.rand(64, 1, 32, 32)

    @torch.inference_mode()
    def run() -> None:
        for phase in phases:
            phase(blocks, blocks, (blocks,))

    return best_seconds(run, runs=4) * samples / blocks.numel()


def pyproximal_tv(readings: np.ndarray, masks: np.ndarray) -> np.ndarray:
    """Take 150 of PyProximal's primal-dual steps on one band's (row, column, exposure) readings."""
    import pylops
    import pyproximal
    from scipy import sparse

    side, tiled = masks.shape[-1], expand_table(masks, *readings.shape[:2])
    row, column, exposure, i, j = np.nonzero(tiled)
    entries = (
        np.ravel_multi_index((row, column, exposure), readings.shape),
        (row * side + i) * SIZE + column * side + j,
    )
    norm = np.linalg.norm(masks.reshape(*masks.shape[:3], -1), 2, axis=(2, 3)).max()
    matrix = sparse.csr_array(
        (np.full(len(i), 1 / norm, np.float32), entries), (readings.size, SIZE**2)
    )
    means = (readings.sum(axis=2) / tiled.sum(axis=(2, 3, 4))).astype(np.float32)
    unit = means.max()
    fit = pyproximal.L2(b=(readings.ravel() / norm / unit).astype(np.float32), sigma=1e5)
    gradient = pylops.Gradient((SIZE, SIZE), kind="forward", dtype="float32")
    estimate = pyproximal.optimization.primaldual.PrimalDual(
        pyproximal.Box(0, np.inf),
        pyproximal.VStack([fit, pyproximal.L21(2)], nn=[readings.size, 2 * SIZE**2]),
        pylops.VStack([pylops.MatrixMult(matrix, dtype="float32"), gradient]),
        (means / unit).repeat(side, 0).repeat(side, 1).ravel(),
        tau=0.005,
        mu=0.99 / 9 / 0.005,
        niter=150,
    )
    return unit * estimate.reshape(SIZE, SIZE)


def peers(scene_file: Path, plot: Path | None) -> None:
    scene, rng = mirrored(read_cube(scene_file), SIZE, SIZE), np.random.default_rng(0)
    masks = coin_masks(4, 4, rng)
    ideal, real = measure(scene, masks, rng, real=False), measure(scene, masks, rng, real=True)
    eager, started = eager_seconds(scene.size), time.perf_counter()
    by_peer = np.stack([pyproximal_tv(band, masks) for band in ideal["readings"].values])
    points = {"PyProximal TV": (time.perf_counter() - started, psnr_db(by_peer, scene).mean())}
    print_row(
        "method",
        "seconds",
        "PSNR",
        "times its peer",
        "with noise and blur, seconds",
        "times its peer",
    )
    print_row("eager ISTA-Net+", eager)
    print_row("PyProximal TV", *points["PyProximal TV"])
    for method in ("tv", "ista-net-plus", "ista-cube"):
        seconds = [
            best_seconds(partial(reconstruct, given, method, "cpu")) for given in (ideal, real)
        ]
        peer = points["PyProximal TV"][0] if method == "tv" else eager
        points[method] = seconds[0], psnr_db(reconstruct(ideal, method)["radiance"], scene).mean()
        print_row(method, *points[method], peer / seconds[0], seconds[1], peer / seconds[1])
    if plot:
        draw(points, eager, plot)


def draw(points: dict[str, tuple[float, float]], eager: float, path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, point in points.items():
        axes.plot(*point, "o", color="grey" if name.startswith("Py") else "C0")
        axes.annotate(name, point, (0, 7), textcoords="offset points", ha="center")
    axes.axvline(eager, color="grey", linestyle=":", label="ISTA-Net+ in eager PyTorch")
    axes.set(
        xscale="log", xlabel=f"seconds for 10 x {SIZE} x {SIZE}, S = 4, m = 4", ylabel="PSNR, dB"
    )
    axes.margins(0.15)
    axes.legend(loc="center left")
    figure.savefig(path, dpi=110)


def masks_that_never_repeat() -> None:
    scene, rng = mirrored(read_cube(SAMPLE_SCENE), SIZE, SIZE), np.random.default_rng(0)
    print_row("S, m", "instrument", "repeating, seconds", "never repeating", "ratio")
    for side, exposures in [(2, 2), (4, 8), (8, 16), (8, 32)]:
        for real in (False, True):
            cases = [
                measure(scene, coin_masks(side, exposures, rng, pixels), rng, real)
                for pixels in (32, SIZE)
            ]
            repeating, never = (
                best_seconds(partial(reconstruct, given), runs=3) for given in cases
            )
            print_row(
                f"{side}, {exposures}",
                "real" if real else "ideal",
                repeating,
                never,
                never / repeating,
            )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=["peers", "masks"])
    parser.add_argument("--scene", type=Path, default=SAMPLE_SCENE)
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    if args.suite == "peers":
        peers(args.scene, args.plot)
    else:
        masks_that_never_repeat()


if __name__ == "__main__":
    main()
