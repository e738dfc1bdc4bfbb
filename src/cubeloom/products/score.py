"""PSNR, SSIM and spectral angle of a cube against the truth. Pixels that are NaN are left out."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from cubeloom.errors import InputError
from cubeloom.formats.containers import Source
from cubeloom.formats.scenes import SIDE_ATTR, read_scene

Floats = NDArray[np.float64]
Cube = NDArray[Any] | xr.Variable | xr.DataArray  # (band, y, x), possibly lazy

_WINDOW = 7
_STRIP_ROWS = 512


@dataclass(frozen=True)
class Score:
    """Means over the bands, and the bands' own figures; `compared` is the share of samples used."""

    psnr_db: float
    ssim: float
    sam_deg: float
    compared: float
    band_psnr_db: Floats
    band_ssim: Floats
    wavelength_nm: Floats | None


def score(
    cube: Source | xr.DataArray, reference: Source | xr.DataArray, peak: float | None = None
) -> Score:
    """Score a cube, less any padding to whole macro-pixels, against a scene of the same bands."""
    estimate, truth = _as_scene(cube), _as_scene(reference)
    _check_comparable(estimate, truth)
    cropped = estimate.variable[:, : truth.shape[1], : truth.shape[2]]
    peaks = _peaks(truth.variable, peak)
    means = _compare(cropped, truth.variable, ssim_peaks=peaks)
    if not means.compared:
        raise InputError(
            f"{estimate.attrs['source']}: no pixel has data both here and in "
            f"{truth.attrs['source']}. Check the cube's quality flags."
        )
    wavelength_nm = truth.coords.get("wavelength_nm", estimate.coords.get("wavelength_nm"))
    band_psnr_db = _decibels(peaks, means.squared_error)
    return Score(
        psnr_db=_mean(band_psnr_db),
        ssim=_mean(means.similarity),
        sam_deg=means.angle_deg,
        compared=means.compared,
        band_psnr_db=band_psnr_db,
        band_ssim=means.similarity,
        wavelength_nm=None if wavelength_nm is None else wavelength_nm.values,
    )


def psnr_db(estimate: Cube, truth: Cube, peak: ArrayLike | None = None) -> Floats:
    """Each band's 10 log10(peak^2 / mean squared error); by default the peak is the band's own."""
    return _decibels(_peaks(truth, peak), _compare(estimate, truth).squared_error)


def ssim(estimate: Cube, truth: Cube, peak: ArrayLike | None = None) -> Floats:
    """Each band's structural similarity (Wang et al. 2004), over uniform 7 x 7 windows."""
    return _compare(estimate, truth, ssim_peaks=_peaks(truth, peak)).similarity


def sam_deg(estimate: Cube, truth: Cube) -> float:
    """The mean angle between estimated and true spectra; NaN for one band, which has none."""
    return _compare(estimate, truth).angle_deg


class _Means(NamedTuple):
    squared_error: Floats
    similarity: Floats
    angle_deg: float
    compared: float


def _compare(estimate: Cube, truth: Cube, ssim_peaks: Floats | None = None) -> _Means:
    """Read both cubes once, a strip of one band at a time. SSIM, the costly part, is optional."""
    bands, height, width = truth.shape
    errors, similarities = np.zeros((2, bands, 2))  # a sum and a count for each band
    angles = np.zeros(2)
    above = [np.empty((2, 0, width))] * bands  # the rows that the next strip's windows reach
    for top in range(0, height, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS)
        ab, aa, bb = np.zeros((3, min(_STRIP_ROWS, height - top), width))
        for band in range(bands):
            a, b = pair = np.array([estimate[band, rows], truth[band, rows]], float)
            errors[band] += _sum_and_count((a - b) ** 2)
            ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
            if ssim_peaks is not None and ssim_peaks[band] > 0:
                pair = np.concatenate([above[band], pair / ssim_peaks[band]], axis=1)
                similarities[band] += _sum_and_count(_similarity(*pair))
                above[band] = pair[:, 1 - _WINDOW :].copy()
        lit = (bb > 0) & (bands > 1)
        cosine = ab[lit] / np.maximum(np.sqrt(aa[lit] * bb[lit]), np.finfo(float).tiny)
        angles += _sum_and_count(np.degrees(np.arccos(cosine.clip(-1, 1))))
    with np.errstate(invalid="ignore"):
        return _Means(
            np.divide(*errors.T),
            np.divide(*similarities.T),
            float(np.divide(*angles)),
            float(errors[:, 1].sum() / truth.size),
        )


def _sum_and_count(values: Floats) -> tuple[float, int]:
    valid = np.isfinite(values)
    return float(values.sum(where=valid)), int(np.count_nonzero(valid))


def _peaks(truth: Cube, peak: ArrayLike | None) -> Floats:
    if peak is None:
        peak = [np.fmax.reduce(abs(np.asarray(band)), axis=None) for band in truth]
    return np.broadcast_to(np.asarray(peak, float), len(truth))


def _decibels(peaks: Floats, squared_error: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(peaks > 0, 10 * np.log10(peaks**2 / squared_error), np.nan)


def _similarity(a: Floats, b: Floats) -> Floats:
    """SSIM of each window that lies inside the images and holds no NaN; the peak is 1."""

    def local_mean(image: Floats) -> Floats:
        margin = _WINDOW // 2
        return np.asarray(ndimage.uniform_filter(image, _WINDOW)[margin:-margin, margin:-margin])

    valid = np.isfinite(a + b)
    a, b = np.where(valid, a, 0), np.where(valid, b, 0)
    mean_a, mean_b = local_mean(a), local_mean(b)
    product, power = mean_a * mean_b, mean_a**2 + mean_b**2
    unbiased = _WINDOW**2 / (_WINDOW**2 - 1)
    covariance = unbiased * (local_mean(a * b) - product)
    variances = unbiased * (local_mean(a * a + b * b) - power)
    c1, c2 = 0.01**2, 0.03**2
    similarity = (2 * product + c1) * (2 * covariance + c2) / ((power + c1) * (variances + c2))
    return similarity if valid.all() else similarity[local_mean(valid.astype(float)) > 0.999]


def _mean(figures: Floats) -> float:
    known = figures[~np.isnan(figures)]
    return float(known.mean()) if known.size else np.nan


def _as_scene(data: Source | xr.DataArray) -> xr.DataArray:
    source = data.to_dataset(name="radiance") if isinstance(data, xr.DataArray) else data
    return read_scene(source, need_wavelengths=False)


def _check_comparable(estimate: xr.DataArray, truth: xr.DataArray) -> None:
    side = estimate.attrs.get(SIDE_ATTR, 1)
    padded = tuple(-(-length // side) * side for length in truth.shape[1:])
    ours, theirs = (scene.coords.get("wavelength_nm") for scene in (estimate, truth))
    units = [scene.attrs.get("units", "1") for scene in (estimate, truth)]
    if len(estimate) != len(truth) or estimate.shape[1:] not in (truth.shape[1:], padded):
        difference = f"has shape {estimate.shape}, against {truth.shape}"
    elif ours is not None and theirs is not None and not np.allclose(ours, theirs, atol=1):
        band = np.argmax(abs(ours.values - theirs.values))
        difference = f"has a band at {ours.values[band]:g} nm, against {theirs.values[band]:g} nm"
    elif "1" not in units and units[0] != units[1]:
        difference = f"is in {units[0]}, against {units[1]}"
    else:
        return
    raise InputError(
        f"{estimate.attrs['source']}: {difference} in {truth.attrs['source']}. Give a reference "
        "with the cube's bands, size and units, as `cubeloom simulate --reference` writes it."
    )
