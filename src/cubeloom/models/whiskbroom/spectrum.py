"""Which bands are reconstructed together, and in which spectral basis.

Bands share their masks, so a rotation of the spectrum commutes with sensing as far as their optics
agree. All of this is fixed once for a granule, from samples of it, or tiles would show.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from cubeloom.models.whiskbroom.observation import Observation, Optics
from cubeloom.operators.optics import separate

_OPTICS_TOLERANCE = 0.45
_LEAST_OVERLAP = 0.7
_LEAST_SIGNAL = 0.2


@dataclass(frozen=True, eq=False)
class BandGroup:
    """Bands with like optics, and their principal components.

    scene[bands] = offset + synthesis @ components, which have unit detail, the most useful first

    Attributes
    ----------
    common : Optics
        One band of unit gain that stands for them all in the data step.
    band_noise : (band,) array
        Typical variance of a reading, at unit gain.
    noise : (component,) array
        The same for the components.
    """

    bands: np.ndarray
    common: Optics
    offset: np.ndarray
    analysis: np.ndarray
    synthesis: np.ndarray
    band_noise: np.ndarray
    noise: np.ndarray

    @property
    def detail(self) -> np.ndarray:
        """Each band's typical contrast within a macro-pixel, as a standard deviation."""
        detail: np.ndarray = np.linalg.norm(self.synthesis.astype(np.float64), axis=1)
        return detail

    @property
    def shares(self) -> np.ndarray:
        """The (band, component) shares of each band's detail."""
        return np.asarray(np.square(self.synthesis / self.detail[:, None]))


def plan_groups(samples: Sequence[Observation], alone: np.ndarray | None = None) -> list[BandGroup]:
    """Group the bands of a granule, and find each group's components, from windows of it.

    Bands marked `alone`, the thermal ones, join no group: a fire there says nothing of the others.
    """
    optics = samples[0].optics.normalised()
    bands = len(optics.alpha)
    alone = np.zeros(bands, bool) if alone is None else alone
    valid = np.concatenate([sample.valid.reshape(bands, -1) for sample in samples], axis=1)
    groups: list[list[int]] = []
    for band in range(bands):
        for group in groups:
            if not alone[[band, group[0]]].any() and _alike(optics, valid, band, group[0]):
                group.append(band)
                break
        else:
            groups.append([band])
    return [_decompose(samples, np.array(group)) for group in groups]


def _alike(optics: Optics, valid: np.ndarray, one: int, other: int) -> bool:
    """Say whether two bands' forward models differ little enough to be corrected for."""
    transfer = np.fft.rfft2(
        optics.psf[one] - optics.psf[other], [2 * n for n in optics.psf.shape[1:]]
    )
    difference = (
        np.abs(transfer).max()
        + np.abs(optics.throughput[one] - optics.throughput[other]).max()
        + abs(optics.alpha[one] - optics.alpha[other]) / 2
    )
    both, either = (
        np.count_nonzero(valid[one] & valid[other]),
        np.count_nonzero(valid[one] | valid[other]),
    )
    return bool(difference <= _OPTICS_TOLERANCE and both >= _LEAST_OVERLAP * either)


def _decompose(samples: Sequence[Observation], bands: np.ndarray) -> BandGroup:
    moments = [_moments(sample.select(bands)) for sample in samples]
    total = _Moments(*(sum(parts) for parts in zip(*moments, strict=True)))
    covariance, noise_share = (
        part / (total.weight or 1) for part in (total.scatter, total.noise_weight)
    )
    offset = total.level / np.maximum(total.places, 1)
    band_noise = total.variance / np.maximum(total.readings, 1)
    # Whiten by the noise where it matters and by the detail where it does not.
    scale = np.sqrt(
        noise_share * band_noise + 1e-3 * np.diag(covariance) + np.square(1e-6 * offset)
    )
    scale[scale == 0] = 1e-6 * scale.max() or 1e-12
    energy, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
    energy, vectors = energy[::-1], vectors[:, ::-1]
    vectors = vectors * np.where(vectors.sum(axis=0) < 0, -1, 1)
    noise = np.square(vectors.T / scale) @ band_noise
    floor = _LEAST_SIGNAL * noise_share * noise + 1e-6 * max(energy[0], 1)
    detail = np.sqrt(np.maximum(energy - noise_share * noise, floor))
    return BandGroup(
        bands,
        _common_optics(samples[0].optics.select(bands).normalised()),
        offset.astype(np.float32),
        (vectors.T / scale / detail[:, None]).astype(np.float32),
        (scale[:, None] * vectors * detail).astype(np.float32),
        band_noise,
        (noise / detail**2).astype(np.float32),
    )


class _Moments(NamedTuple):
    """Sums that add over samples: scatter = weight x detail covariance + noise_weight x noise."""

    scatter: Any
    weight: Any
    noise_weight: Any
    level: Any
    places: Any
    variance: Any
    readings: Any


def _moments(sample: Observation) -> _Moments:
    levels, gain = sample.levels, sample.optics.gain
    bands, exposures = len(gain), sample.readings.shape[-1]
    # Detail shows within a place when there are several exposures, and between places always.
    complete = np.asarray(sample.valid.all(axis=0))
    noise_weight = float(np.maximum(np.count_nonzero(complete, axis=-1) - 1, 0).sum())
    contrast = max(float(sample.masks.var(axis=(3, 4)).mean()) * sample.side**2, 1e-3)
    scatter, weight = (
        _scatter(levels.innovation, complete) / np.outer(gain, gain),
        noise_weight * contrast,
    )
    known = np.asarray(levels.measured.all(axis=0))
    flat_energy = max(float(np.square(sample.masks.sum(axis=(3, 4))).mean()) * exposures, 1e-30)
    for axis, usable in [(1, known[1:] & known[:-1]), (2, known[:, 1:] & known[:, :-1])]:
        scatter += contrast / 4 * _scatter(np.diff(levels.level, axis=axis), usable)
        weight += contrast / 2 * usable.sum()
        noise_weight += contrast / 2 * usable.sum() / flat_energy
    readings = np.array([np.count_nonzero(valid) for valid in sample.valid])
    variance = np.square(sample.noise_std, dtype=np.float64)
    if variance.shape == sample.readings.shape:
        variance = variance.sum(axis=(1, 2, 3), where=sample.valid) / np.maximum(readings, 1)
    return _Moments(
        scatter,
        weight,
        noise_weight,
        levels.level.sum(axis=(1, 2), dtype=np.float64, where=levels.measured),
        levels.measured.reshape(bands, -1).sum(axis=1),
        variance.ravel() * readings / gain**2,
        readings,
    )


def _scatter(values: np.ndarray, usable: np.ndarray) -> np.ndarray:
    flat = np.multiply(values, usable, dtype=np.float64).reshape(len(values), -1)
    return np.asarray(flat @ flat.T)


def _common_optics(optics: Optics) -> Optics:
    """Average the bands' optics, and drop what of the blur is too faint to pay for."""
    vertical, horizontal = separate(optics.psf.mean(axis=0), tolerance=0.03)
    psf = vertical.T @ horizontal
    for axis in (0, 1):
        profile = np.abs(psf).sum(axis=1 - axis)
        margin = int((np.cumsum(profile + profile[::-1])[: len(profile) // 2] < 2e-3).sum())
        psf = psf.take(np.arange(margin, len(profile) - margin), axis)
    return Optics(
        optics.alpha.mean(keepdims=True),
        optics.beta.mean(keepdims=True),
        psf[None] / psf.sum(),
        optics.throughput.mean(axis=0, keepdims=True),
    )
