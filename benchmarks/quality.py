"""Image quality of the whiskbroom methods, as the Markdown tables of docs/results.md.

python benchmarks/quality.py set11 PICTURE_FOLDER
python benchmarks/quality.py earth SCENE_FOLDER [--methods tv deep-prior] [--only real]
python benchmarks/quality.py robustness SCENE_FOLDER
python benchmarks/quality.py promises SCENE_FOLDER
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from common import coin_masks, lopsided_psf, measure, mirrored, print_row, read_cubes, read_pictures
from scipy import stats

from cubeloom import reconstruct
from cubeloom.formats.measurements import read_measurements
from cubeloom.instrument.masks import walsh_masks
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.spectrum import plan_groups
from cubeloom.operators.table import expand_table
from cubeloom.products.scan import Scan
from cubeloom.products.score import psnr_db

# (S, m): TVAL and ISTA-Net+ in Tables 1 to 4 of Magli et al. 2021.
PAPER = {
    (4, 1): (20.08, 23.06),
    (8, 4): (20.19, 23.18),
    (4, 2): (21.25, 25.43),
    (8, 8): (22.83, 25.97),
    (2, 1): (23.56, 29.22),
    (4, 4): (23.95, 29.11),
    (8, 16): (25.80, 29.93),
    (2, 2): (26.40, 33.38),
    (4, 8): (27.31, 34.12),
    (8, 32): (29.58, 34.88),
}
EARTH = [(False, 4, 4), (False, 8, 32), (False, 32, 256), (True, 4, 4), (True, 4, 8), (True, 8, 16)]


def simulate(scenes: list[np.ndarray], side: int, exposures: int, real: bool) -> list[xr.Dataset]:
    rngs = [np.random.default_rng([0, index]) for index in range(len(scenes))]
    return [
        measure(scene, coin_masks(side, exposures, rng), rng, real)
        for scene, rng in zip(scenes, rngs, strict=True)
    ]


def smooth_start(measurements: xr.Dataset) -> np.ndarray:
    """Return what the data step and the smooth prior give before any method."""
    (whole,) = Scan(read_measurements(measurements)).samples()
    return solve.assemble(solve.start(whole, plan_groups([whole])))


def set11(folder: Path, methods: list[str]) -> None:
    pictures = read_pictures(folder)
    print_row("S, m", "paper's TV", "paper's ISTA-Net+", "smooth start", *methods)
    for (side, exposures), paper in PAPER.items():
        scores = []
        for picture, measurements in zip(
            pictures, simulate(pictures, side, exposures, False), strict=True
        ):
            estimates = [
                smooth_start(measurements),
                *(reconstruct(measurements, method)["radiance"].values for method in methods),
            ]
            scores.append(
                [psnr_db(estimate.clip(0, 255), picture, 255)[0] for estimate in estimates]
            )
        print_row(f"{side}, {exposures}", *paper, *np.mean(scores, axis=0))


def earth(folder: Path, methods: list[str], only: str) -> None:
    scenes = read_cubes(folder)
    print_row(
        "case",
        "method",
        "PSNR",
        "within 2 sigma, %",
        "rank correlation",
        "RMSE misjudged by, dB",
        "worst band mean, %",
    )
    for real, side, exposures in EARTH:
        case = f"{'real' if real else 'ideal'} {side}, {exposures}"
        if only not in case:
            continue
        pairs = list(zip(scenes, simulate(scenes, side, exposures, real), strict=True))
        print_row(
            case,
            "smooth start",
            np.mean([psnr_db(smooth_start(given), scene).mean() for scene, given in pairs]),
        )
        for method in methods:
            figures = np.array([judge(reconstruct(given, method), scene) for scene, given in pairs])
            print_row(case, method, *figures[:, :-1].mean(axis=0), figures[:, -1].max())


def judge(cube: xr.Dataset, scene: np.ndarray) -> list[float]:
    radiance, sigma = cube["radiance"].values, cube["radiance_uncertainty"].values
    error = np.abs(radiance - scene)
    rmse = np.sqrt(np.mean(error**2, axis=(1, 2)))
    return [
        psnr_db(radiance, scene).mean(),
        100 * np.mean(error <= 2 * sigma),
        np.mean(
            [
                stats.spearmanr(a[::2], b[::2], axis=None)[0]
                for a, b in zip(error, sigma, strict=True)
            ]
        ),
        np.abs(20 * np.log10(cube["estimated_rmse"].values / rmse)).mean(),
        100 * np.abs(radiance.mean(axis=(1, 2)) / scene.mean(axis=(1, 2)) - 1).max(),
    ]


def robustness(folder: Path, methods: list[str]) -> None:
    """Reconstruct with a model that is wrong in one way: S = 4, m = 8, the real instrument."""
    scenes = [scene[:, :160, :160] for scene in read_cubes(folder)]
    print_row("what is wrong", *methods)
    faults = [
        ("nothing", 0),
        ("jitter", 0.01),
        ("jitter", 0.05),
        ("stuck", 1),
        ("alpha", 0.005),
        ("alpha", 0.03),
    ]
    for fault, size in [*faults, ("beta", 0.01), ("beta", 0.08), ("blur", 0.3), ("blur", -0.3)]:
        scores = []
        for index, scene in enumerate(scenes):
            rng = np.random.default_rng([0, index])
            masks = coin_masks(4, 8, rng)
            flown = expand_table(masks, scene.shape[1] // 4, scene.shape[2] // 4).astype(np.float32)
            if fault == "jitter":
                flown *= 1 + size * np.random.default_rng(index).standard_normal(
                    flown.shape, np.float32
                )
            if fault == "stuck":
                flown[..., index % 4, index // 4] = index % 2
            given = measure(scene, flown, rng, real=True)
            given = given.drop_vars("masks").assign(masks=(given["masks"].dims, masks))
            given["alpha"] += size * (fault == "alpha")
            given["beta"] *= 1 + size * (fault == "beta")
            given["psf"].values = lopsided_psf(len(scene), 1 + size * (fault == "blur"))
            scores.append(
                [
                    psnr_db(reconstruct(given, method)["radiance"], scene).mean()
                    for method in methods
                ]
            )
        print_row(f"{fault} {size or ''}", *np.mean(scores, axis=0))


def promises(folder: Path) -> None:
    """Check the mask test, the energy of fires, and the agreement of tiles, on every scene."""
    scenes, rng = read_cubes(folder), np.random.default_rng(1)  # 0 would repeat the right masks
    verdicts: dict[str, list[bool]] = {"right": [], "unrelated": [], "shifted": []}
    for real, side, exposures in [*EARTH, (False, 4, 1)]:
        for given in simulate(scenes, side, exposures, real):
            masks = given["masks"]
            tables = {
                "right": masks,
                "unrelated": masks.copy(data=coin_masks(side, exposures, rng)),
                "shifted": masks.roll({"mask_column" if side < 32 else "exposure": 1}),
            }
            for name, table in tables.items():
                verdicts[name].append(
                    reconstruct(given.assign(masks=table), "tv").attrs["mask_check"] == "failed"
                )
    for name, failed in verdicts.items():
        print(f"{name} mask table: flagged {sum(failed)} of {len(failed)}")

    kept = np.concatenate([_fire_energy(scene, rng) for scene in scenes])
    print(f"fires within 10 % of their energy: {np.sum(np.abs(kept - 1) < 0.1)} of {len(kept)}")

    scene = mirrored(scenes[-1], 640, 640)
    given = simulate([scene], 4, 4, real=True)[0]
    for method in ("tv", "auto"):
        whole, tiled = (
            reconstruct(given, method, tile_places=size)["radiance"].values for size in (160, 40)
        )
        gap = psnr_db(tiled, scene).mean() - psnr_db(whole, scene).mean()
        worst = np.max(np.abs(tiled - whole) / (whole - scene).std(axis=(1, 2), keepdims=True))
        print(f"{method}: 16 tiles differ from one by {gap:+.4f} dB, at most {worst:.2f} RMSE")


def _fire_energy(scene: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the share of each fire's excess that is found over its 3 x 3 macro-pixels."""
    calm = 1 + 0.12 * stats.zscore(scene[:1], axis=None)
    places = (
        np.mgrid[2 : calm.shape[1] // 4 - 2 : 7, 2 : calm.shape[2] // 4 - 2 : 7].reshape(2, -1).T
    )
    burning = calm.copy()
    burning[0, *(4 * places + rng.integers(4, size=places.shape)).T] *= 50
    found = reconstruct(measure(burning, walsh_masks(4, 8).table, rng, real=True))[
        "radiance"
    ].values
    boxes = [
        np.s_[0, 4 * row - 4 : 4 * row + 8, 4 * column - 4 : 4 * column + 8]
        for row, column in places
    ]
    return np.array([(found - calm)[box].sum() / (burning - calm)[box].sum() for box in boxes])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suite", choices=["set11", "earth", "robustness", "promises"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--methods", nargs="+", default=["tv", "ista-net-plus", "ista-cube"])
    parser.add_argument("--only", default="", help="the Earth cases whose name contains this")
    args = parser.parse_args()
    {
        "set11": lambda: set11(args.folder, args.methods),
        "earth": lambda: earth(args.folder, args.methods, args.only),
        "robustness": lambda: robustness(args.folder, args.methods),
        "promises": lambda: promises(args.folder),
    }[args.suite]()


if __name__ == "__main__":
    main()
