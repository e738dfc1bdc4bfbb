"""Nothing here may contact another host or touch the user's own Prefect state."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

_PREFECT_HOME = tempfile.TemporaryDirectory(prefix="cubeloom-tests-", ignore_cleanup_errors=True)
os.environ.pop("PREFECT_API_URL", None)
os.environ.update(
    PREFECT_HOME=_PREFECT_HOME.name,
    PREFECT_SERVER_ANALYTICS_ENABLED="false",
    DO_NOT_TRACK="1",
    ORT_DISABLE_TELEMETRY="1",
    AWS_EC2_METADATA_DISABLED="true",
)


@pytest.fixture(scope="session")
def sample_scene_file():
    return Path(__file__).parents[1] / "src/cubeloom/data/indian_pines.npz"


@pytest.fixture(scope="session")
def farmland(sample_scene_file):
    """Five bands of the real sample scene, 96 x 128."""
    with np.load(sample_scene_file) as stored:
        return stored["cube"][2::4, :96, :128].astype(float)


@pytest.fixture(scope="session")
def measure():
    """A forward model that shares no code with cubeloom's: (cube, ...) -> measurements."""

    def measure(
        cube, side=4, exposures=6, *, masks=None, period=2, sigma=0, snr=None, leak=0, seed=0
    ):
        rng, bands = np.random.default_rng(seed), len(cube)
        if masks is None:
            masks = rng.integers(0, 2, (period, period, exposures, side, side))
        side = masks.shape[-1]
        rows, columns = cube.shape[1] // side, cube.shape[2] // side
        cube = cube[:, : rows * side, : columns * side]
        variables = {
            "masks": (("mask_row", "mask_column", "exposure", "micro_y", "micro_x"), masks)
        }
        if sigma:
            y, x = np.mgrid[-3:4, -3:4]
            widths = sigma * np.linspace(0.85, 1.15, bands)[:, None, None]
            psf = np.exp(-((y - 0.3) ** 2 + (x + 0.2) ** 2 + 0.2 * x * y) / (2 * widths**2))
            psf /= psf.sum(axis=(1, 2), keepdims=True)
            cube = np.stack([ndimage.convolve(*pair) for pair in zip(cube, psf, strict=True)])
            variables["psf"] = ("band", "psf_y", "psf_x"), psf
        tiled = masks[np.arange(rows)[:, None] % len(masks), np.arange(columns) % masks.shape[1]]
        blocks = cube.reshape(bands, rows, side, columns, side)
        readings = np.einsum("rckij,bricj->brck", tiled, blocks, optimize=True)
        if leak:
            alpha, beta = leak * np.linspace(0.5, 1.5, bands), np.linspace(0.9, 0.8, bands)
            everything = np.einsum("b,bricj->brc", alpha, blocks)[..., None]
            readings = (beta - alpha)[:, None, None, None] * readings + everything
            variables |= {"alpha": ("band", alpha), "beta": ("band", beta)}
        if snr:
            noise_std = np.abs(readings).mean(axis=(1, 2, 3)) / snr
            readings = readings + noise_std[:, None, None, None] * rng.normal(size=readings.shape)
            variables["noise_std"] = "band", noise_std
        variables["readings"] = ("band", "row", "column", "exposure"), readings
        return xr.Dataset(variables, {"wavelength_nm": ("band", np.linspace(450, 850, bands))})

    return measure
