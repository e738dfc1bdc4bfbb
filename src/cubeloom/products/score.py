"""PSNR, SSIM and spectral angle of a cube against the truth. Pixels that are NaN are left out."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from cubeloom.errors import InputError
from cubeloom.formats.containers import Source
from cubeloom.formats.limits import MAX_SIDE
from cubeloom.formats.scenes import read_scene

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
    estimate = estimate[:, : truth.shape[1], : truth.shape[2]]
    squared_error, counts = _squared_errors(estimate.variable, truth.variable)
    if not counts.any():
        raise InputError(
            f"{estimate.attrs['source']}: no pixel has data both here and in "
            f"{truth.attrs['source']}. Check the cube's quality flags."
        )
    peaks = _peaks(truth.variable, peak)
    band_psnr_db = _decibels(peaks, squared_error, counts)
    band_ssim = ssim(estimate.variable, truth.variable, peaks)
    wavelength_nm = truth.coords.get("wavelength_nm", estimate.coords.get("wavelength_nm"))
    return Score(
        psnr_db=_mean(band_psnr_db),
        ssim=_mean(band_ssim),
        sam_deg=sam_deg(estimate.variable, truth.variable),
        compared=float(counts.sum() / truth.size),
        band_psnr_db=band_psnr_db,
        band_ssim=band_ssim,
        wavelength_nm=None if wavelength_nm is None else wavelength_nm.values,
    )


def psnr_db(estimate: Cube, truth: Cube, peak: ArrayLike | None = None) -> Floats:
    """Each band's 10 log10(peak^2 / mean squared error); by default the peak is the band's own."""
    return _decibels(_peaks(truth, peak), *_squared_errors(estimate, truth))


def ssim(estimate: Cube, truth: Cube, peak: ArrayLike | None = None) -> Floats:
    """Each band's structural similarity (Wang et al. 2004), over uniform 7 x 7 windows."""
    sums, counts = np.zeros((2, len(truth)))
    for band, scale in enumerate(_peaks(truth, peak)):
        for a, b in _strips(estimate, truth, band, overlap=_WINDOW - 1):
            similarity = _similarity(a / scale, b / scale) if scale > 0 else np.empty(0)
            sums[band] += similarity.sum()
            counts[band] += similarity.size
    return np.asarray(sums / np.where(counts, counts, np.nan))


def sam_deg(estimate: Cube, truth: Cube) -> float:
    """The mean angle between estimated and true spectra; NaN for one band, which has none."""
    total, count = 0.0, 0
    bands = [_strips(estimate, truth, band) for band in range(len(truth))]
    for top in range(0, truth.shape[1], _STRIP_ROWS):
        ab, aa, bb = np.zeros((3, min(_STRIP_ROWS, truth.shape[1] - top), truth.shape[2]))
        for a, b in map(next, bands):
            ab, aa, bb = ab + a * b, aa + a * a, bb + b * b
        lit = (bb > 0) & np.isfinite(aa)
        cosine = ab[lit] / np.maximum(np.sqrt(aa[lit] * bb[lit]), np.finfo(float).tiny)
        total += np.degrees(np.arccos(cosine.clip(-1, 1))).sum()
        count += cosine.size
    return float(total / count) if count and len(truth) > 1 else np.nan


def _strips(
    estimate: Cube, truth: Cube, band: int, overlap: int = 0
) -> Iterator[tuple[Floats, Floats]]:
    for top in range(0, truth.shape[1] - overlap, _STRIP_ROWS):
        rows = slice(top, top + _STRIP_ROWS + overlap)
        yield np.asarray(estimate[band, rows], float), np.asarray(truth[band, rows], float)


def _peaks(truth: Cube, peak: ArrayLike | None) -> Floats:
    if peak is None:
        peak = [np.fmax.reduce(abs(np.asarray(band)), axis=None) for band in truth]
    return np.broadcast_to(np.asarray(peak, float), len(truth))


def _squared_errors(estimate: Cube, truth: Cube) -> tuple[Floats, Floats]:
    sums, counts = np.zeros((2, len(truth)))
    for band in range(len(truth)):
        for a, b in _strips(estimate, truth, band):
            squares = (a - b) ** 2
            valid = np.isfinite(squares)
            sums[band] += squares.sum(where=valid)
            counts[band] += np.count_nonzero(valid)
    return sums, counts


def _decibels(peaks: Floats, squared_error: Floats, counts: Floats) -> Floats:
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(peaks > 0, 10 * np.log10(peaks**2 * counts / squared_error), np.nan)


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
    padded = any(
        estimate.shape[1:] == tuple(-(-length // side) * side for length in truth.shape[1:])
        for side in range(1, MAX_SIDE + 1)
    )
    ours, theirs = (scene.coords.get("wavelength_nm") for scene in (estimate, truth))
    units = [scene.attrs.get("units", "1") for scene in (estimate, truth)]
    if len(estimate) != len(truth) or not padded:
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
