"""Estimates beside the truth, in false colour under one stretch."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

_FALSE_COLOUR_NM = (830, 660, 550)


def draw_comparison(
    truth: xr.DataArray, estimates: Mapping[str, np.ndarray], caption: str, path: Path
) -> None:
    """Draw each titled cube whole, and under it the middle enlarged."""
    bands = [int(np.abs(truth["wavelength_nm"].values - nm).argmin()) for nm in _FALSE_COLOUR_NM]
    low, high = np.percentile(truth.values[bands], (0.5, 99.5), axis=(1, 2))
    cubes = {"Truth": truth.values, **estimates}
    middle = tuple(slice(size // 3, size - size // 3) for size in truth.shape[1:])
    figure = Figure((2.7 * len(cubes), 5.9), layout="constrained")
    for (title, cube), (whole, detail) in zip(
        cubes.items(), figure.subplots(2, len(cubes)).T, strict=True
    ):
        colours = ((np.moveaxis(cube[bands], 0, -1) - low) / (high - low)).clip(0, 1) ** 0.8
        for axes, shown in [(whole, colours), (detail, colours[middle])]:
            axes.imshow(shown, interpolation="nearest")
            axes.set_axis_off()
        whole.set_title(title)
    figure.supxlabel(caption, fontsize=8)
    figure.savefig(path, dpi=110)
