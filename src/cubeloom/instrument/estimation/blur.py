"""The point raster to a blur: its moments, and the simplest optical elements that describe it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.estimation.fits import Measured, square_root
from cubeloom.instrument.optics import Element, Gaussian, Kernel, Shift, compose

SIGNIFICANT = 4.5  # standard deviations, for one of some hundred taps
MAX_RIM_FLUX = 1e-3
MAX_UNEXPLAINED_FLUX = 0.01  # by a Gaussian of the same moments; it is far cheaper to invert
MAX_SHIFT = 8
_SIGMAS = np.geomspace(0.15, 8, 800)


def moments(psf: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centroid and the variance of (..., y, x) kernels of unit sum, each as (2, ...)."""
    centroids, variances = [], []
    for profile in (psf.sum(axis=-1), psf.sum(axis=-2)):
        offsets = _offsets(profile.shape[-1])
        centroids.append(profile @ offsets)
        variances.append(profile @ offsets**2 - centroids[-1] ** 2)
    return np.array(centroids), np.array(variances)


@dataclass(frozen=True, eq=False)
class Spot:
    """One band's blur as measured: taps of unit sum, zero where the raster saw only noise."""

    taps: Measured

    @classmethod
    def from_raster(cls, raster: Measured) -> Self:
        distance = np.abs(_offsets(len(raster.value)))
        ring = np.maximum.outer(distance, distance)
        flux, variance = (
            np.bincount(ring.ravel(), v.ravel()) for v in (raster.value, raster.std**2)
        )
        bright = np.abs(flux) > SIGNIFICANT * np.sqrt(variance)
        bright[ring[np.abs(raster.value) > SIGNIFICANT * raster.std]] = True
        if flux.sum() < SIGNIFICANT * np.sqrt(variance.sum()):
            raise InputError("the point target was not seen. Check its source, and the pointing")
        if bright[-1] and abs(flux[-1]) > MAX_RIM_FLUX * flux.sum():
            raise InputError(
                f"the blur runs past the point raster of {len(ring)} x {len(ring)} micro-pixels. "
                "Check the focus, or widen `optics` in instrument.toml and acquire another sequence"
            )
        # Distant noise would swamp the width; one ring more keeps a faint wing from biasing it.
        inside = ring <= np.flatnonzero(bright).max(initial=0) + 1
        total = raster.value[inside].sum()
        return cls(Measured(inside * raster.value / total, inside * raster.std / total))

    def shift_and_width(self, adopted: np.ndarray) -> tuple[Measured, Measured]:
        """Of the `adopted` kernel, along y and x. Its departure from the taps counts as error."""
        centroid, variance = moments(self.taps.value)
        away = _offsets(len(self.taps.value)) - centroid[:, None]
        noise = np.array([np.sum(self.taps.std**2, axis=axis) for axis in (1, 0)])
        centroid_noise = np.sum(away**2 * noise, axis=1)
        variance_noise = np.sum((away**2 - variance[:, None]) ** 2 * noise, axis=1)
        shift, spread = moments(adopted)
        return (
            Measured(shift, np.sqrt(centroid_noise + (shift - centroid) ** 2)),
            square_root(Measured(spread, np.sqrt(variance_noise + (spread - variance) ** 2))),
        )


def describe_blur(spots: list[Spot]) -> list[Element]:
    """A shifted Gaussian if that explains every band; else the measured taps themselves."""
    taps, std = np.stack([spot.taps for spot in spots], axis=1)
    elements = _matching_gaussian(taps)
    unexplained = np.abs(taps - centred(_psf(elements, len(spots)), taps.shape[-1])) - 2 * std
    if unexplained.clip(0).sum(axis=(1, 2)).max() < MAX_UNEXPLAINED_FLUX:
        return elements
    reach = np.abs(_offsets(taps.shape[-1])[std.any(axis=(0, 1))]).max()
    return [Kernel(values=(centred(taps, 2 * reach + 1).round(7) + 0.0).tolist())]


def centred(kernels: np.ndarray, side: int) -> np.ndarray:
    """Pad or crop (band, odd, odd) kernels to `side`."""
    padded = np.pad(kernels, [(0, 0), (side, side), (side, side)])
    top, left = ((size - side) // 2 for size in padded.shape[1:])
    return padded[:, top : top + side, left : left + side]


def _matching_gaussian(taps: np.ndarray) -> list[Element]:
    """The chain whose kernel, sampled and trimmed as products use it, has the taps' moments."""
    centroid, variance = moments(taps)
    dy, dx = (centroid.clip(-MAX_SHIFT, MAX_SHIFT).round(5) + 0.0).tolist()
    offsets = _offsets(65)
    sampled = np.exp(-((offsets / _SIGMAS[:, None]) ** 2) / 2)
    sampled_variances = sampled @ offsets**2 / sampled.sum(axis=1)
    elements: list[Element] = []
    target = variance
    for _ in range(3):
        sigma_y, sigma_x = np.interp(target, sampled_variances, _SIGMAS).round(5).tolist()
        elements = [Gaussian(sigma=sigma_y, sigma_x=sigma_x), Shift(dy=dy, dx=dx)]
        target = target + variance - moments(_psf(elements, len(taps)))[1]
    return elements


def _psf(elements: list[Element], bands: int) -> np.ndarray:
    return compose(elements, bands, side=1)[0]


def _offsets(size: int) -> np.ndarray:
    return np.arange(size) - size // 2
