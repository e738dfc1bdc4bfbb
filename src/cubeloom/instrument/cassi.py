"""Coded apertures, and the measurements that a CASSI would make of a scene."""

import math
from typing import Literal, get_args

import numpy as np
import xarray as xr
from scipy.ndimage import gaussian_filter

from cubeloom.errors import InputError
from cubeloom.formats.limits import MAX_LOADED_SAMPLES, check_axes, check_limit
from cubeloom.formats.measurements import read_measurements
from cubeloom.operators.cassi import Cassi

ApertureKind = Literal["bernoulli", "blue-noise"]
CLUMP_PIXELS = 1.2


def bernoulli_aperture(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Open each element of a (shot, ..., y, x) aperture on a fair coin's toss."""
    return rng.integers(0, 2, shape, dtype=np.uint8)


def blue_noise_aperture(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Open half of a (shot, ..., y, x) aperture, with little power at low spatial frequencies.

    Every second shot is the complement of the one before, so that a pair sees every pixel.
    """
    signs = 2 * bernoulli_aperture(((shape[0] + 1) // 2, *shape[1:]), rng).astype(np.float32) - 1
    own_share = 1 / (2 * np.pi * CLUMP_PIXELS**2)
    for _ in range(40):
        # A few elements at a time turn against their neighbours; all at once would oscillate.
        neighbours = gaussian_filter(signs, CLUMP_PIXELS, axes=(-2, -1)) - own_share * signs
        signs[(signs * neighbours > 0) & (rng.random(signs.shape) < 0.15)] *= -1
    pairs = np.stack([signs > 0, signs < 0], axis=1)
    return pairs.reshape(-1, *shape[1:])[: shape[0]].astype(np.uint8)


def simulate_cassi(
    scene: xr.DataArray,
    *,
    shots: int = 1,
    snr_db: float = 30.0,
    aperture: ApertureKind = "bernoulli",
    coloured: bool = False,
    dispersion_step: int = 1,
    dual_disperser: bool = False,
    seed: int = 0,
) -> xr.Dataset:
    """Measure a (band, y, x) scene in its own bands and units.

    White noise is added at `snr_db`, as in equation 7 of Bacca et al. 2021; infinity adds none.
    A dual disperser shears the code, not the scene, by `dispersion_step`. A reading that light
    from a no-data sample would reach is NaN.
    """
    bands, height, width = scene.shape
    spread = abs(dispersion_step) * (bands - 1)
    _check(scene, shots, snr_db, aperture, seed, told_apart=bands == 1 or coloured or spread > 0)
    check_axes("The CASSI simulation", {"shot": shots, "detector_x": width + spread})
    check_limit(
        "The CASSI simulation",
        "coded samples",
        shots * bands * height * (width + spread),
        MAX_LOADED_SAMPLES,
    )

    rng = np.random.default_rng(seed)
    draw = bernoulli_aperture if aperture == "bernoulli" else blue_noise_aperture
    code = draw((shots, bands if coloured else 1, height, width + spread * dual_disperser), rng)
    if dual_disperser:
        code = _sheared(code, bands, dispersion_step, width)
    operator = Cassi.from_aperture(code, bands, 0 if dual_disperser else dispersion_step)

    cube = scene.values.astype(np.float32)
    known = np.isfinite(cube)
    frames = operator.forward(np.where(known, cube, 0))
    noise_std = np.sqrt(np.mean(frames**2, dtype=float)) * 10 ** (-snr_db / 20)
    frames += noise_std * rng.standard_normal(frames.shape)
    frames[operator.forward((~known).astype(np.float32)) > 0] = np.nan
    variables = {
        "frames": (("shot", "y", "detector_x"), frames),
        "aperture": (("shot", "band", "y", "x"), code)
        if code.shape[1] > 1
        else (("shot", "y", "x"), code[:, 0]),
        "dispersion_step": operator.step,
        "wavelength_nm": ("band", scene["wavelength_nm"].values),
    } | ({"noise_std": noise_std} if noise_std else {})
    attrs = {"units": scene.attrs["units"]} if "units" in scene.attrs else {}
    return read_measurements(xr.Dataset(variables, attrs=attrs))


def _sheared(code: np.ndarray, bands: int, step: int, width: int) -> np.ndarray:
    """Give each band the window of the code on which the first prism throws it."""
    firsts = step * np.arange(bands) - min(0, step * (bands - 1))
    windows = [code[:, b % code.shape[1], :, x : x + width] for b, x in enumerate(firsts)]
    return np.stack(windows, axis=1)


def _check(
    scene: xr.DataArray, shots: int, snr_db: float, aperture: str, seed: int, told_apart: bool
) -> None:
    for wrong, problem in [
        (shots < 1, f"{shots} shots make no frame. Ask for 1 or more."),
        (seed < 0, f"the seed is {seed}. Give 0 or more."),
        (
            math.isnan(snr_db) or snr_db < -100,
            f"the SNR is {snr_db} dB. Give -100 or more, or inf for no noise.",
        ),
        (
            aperture not in get_args(ApertureKind),
            f"there is no aperture {aperture!r}. Choose {' or '.join(get_args(ApertureKind))}.",
        ),
        (
            not told_apart,
            "with a dispersion step of 0 nothing tells the bands apart. "
            "Give another step, or a coloured aperture.",
        ),
        (
            "wavelength_nm" not in scene.coords,
            "the scene has no `wavelength_nm`. Save it with its band centres.",
        ),
    ]:
        if wrong:
            raise InputError(f"Cannot simulate a CASSI: {problem}")
