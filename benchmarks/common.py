"""Scenes, simulated measurements and timers that the reconstruction benchmarks share."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import xarray as xr
from PIL import Image

from cubeloom.formats.scenes import read_scene
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.operators.optics import Blur

SAMPLE_SCENE = Path(__file__).parents[1] / "src/cubeloom/data/indian_pines.npz"


def read_pictures(folder: Path) -> list[np.ndarray]:
    return [
        np.asarray(Image.open(path).convert("L"), np.float32)[None]
        for path in sorted(folder.glob("*.png"))
    ]


def read_cube(path: Path, largest: int = 320) -> np.ndarray:
    """Cut a scene to multiples of 32 pixels; a hyperspectral one becomes ten bands of 40 nm."""
    scene = read_scene(path)
    if len(scene) > 11:
        scene = scene.groupby_bins("wavelength_nm", np.arange(450, 851, 40), right=False).mean()
    height, width = (min(size, largest) // 32 * 32 for size in scene.shape[1:])
    return scene.values[:, :height, :width]


def read_cubes(folder: Path) -> list[np.ndarray]:
    return [read_cube(path) for path in sorted(folder.glob("*.npz"))]


def mirrored(cube: np.ndarray, height: int, width: int) -> np.ndarray:
    return np.pad(cube, [(0, 0), (0, height), (0, width)], "symmetric")[:, :height, :width].copy()


def coin_masks(side: int, exposures: int, rng: np.random.Generator, pixels: int = 32) -> np.ndarray:
    """Fair bits that repeat after so many micro-pixels; 32 as in Magli et al. 2021."""
    period = max(pixels // side, 1)
    return rng.integers(0, 2, (period, period, exposures, side, side), np.uint8)


def lopsided_psf(bands: int, widening: float = 1.0) -> np.ndarray:
    y, x = np.mgrid[-3:4, -3:4]
    sigma = widening * np.linspace(0.55, 0.8, bands)[:, None, None]
    psf = np.exp(-((y - 0.2) ** 2 / 1.3 + (x + 0.3) ** 2) / (2 * sigma**2))
    return psf / psf.sum(axis=(1, 2), keepdims=True)


def measure(
    cube: np.ndarray, masks: np.ndarray, rng: np.random.Generator, real: bool
) -> xr.Dataset:
    """Exact readings or, if `real`, with blur, leaky mirrors, an SNR of 200 and 2 % lost."""
    bands, axes = len(cube), ("band", "row", "column", "exposure")
    dataset = xr.Dataset(
        {"masks": (("mask_row", "mask_column", "exposure", "micro_y", "micro_x"), masks)}
    )
    if not real:
        return dataset.assign(readings=(axes, MacroPixelCoder.from_masks(masks).forward(cube)))
    alpha, beta, psf = (
        np.linspace(0.02, 0.08, bands),
        np.linspace(0.9, 0.75, bands),
        lopsided_psf(bands),
    )
    readings = MacroPixelCoder.from_masks(masks, alpha, beta).forward(Blur(psf).forward(cube))
    noise_std = readings.mean(axis=(1, 2, 3)) / 200
    readings += noise_std[:, None, None, None] * rng.standard_normal(readings.shape, np.float32)
    readings[:, rng.random(readings.shape[1:]) < 0.02] = np.nan
    return dataset.assign(
        readings=(axes, readings),
        alpha=("band", alpha),
        beta=("band", beta),
        noise_std=("band", noise_std),
        psf=(("band", "psf_y", "psf_x"), psf),
    )


def best_seconds(job: Callable[[], object], runs: int = 2) -> float:
    """Time the best of several runs, after one to warm up."""
    seconds = []
    for _ in range(runs + 1):
        started = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - started)
    return min(seconds[1:])


def run_python(arguments: list[str], folder: str | Path) -> tuple[float, float]:
    """Run a new interpreter in a folder; return its seconds and its peak memory in MB."""
    # A child inherits its parent's peak, so a small process stands in between.
    watcher = (
        "import resource, subprocess, sys, time; started = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)\n"
        "print(time.perf_counter() - started, resource.getrusage(-1).ru_maxrss / 1024)"
    )
    command = [sys.executable, "-c", watcher, sys.executable, *arguments]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    seconds, megabytes = map(float, done.stdout.split())
    return seconds, megabytes


def print_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(
        "|",
        " | ".join(
            f"{cell:.2f}" if isinstance(cell, float | np.floating) else str(cell) for cell in cells
        ),
        "|",
        flush=True,
    )
