"""The instruments that training simulates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import fft, ndimage

from cubeloom.models.whiskbroom.observation import Observation, Optics
from cubeloom.models.whiskbroom.prediction import predict
from cubeloom.operators import table

_SIDES = {2: 24, 3: 2, 4: 42, 5: 1, 6: 1, 8: 23, 12: 1, 16: 1, 32: 2, 33: 3}


@dataclass(frozen=True, eq=False)
class Case:
    """One instrument: a mask table, one band's optics, the SNR of a reading and the share lost."""

    masks: np.ndarray
    psf: np.ndarray | None = None
    leak: float = 0.0
    snr: float = np.inf
    loss: float = 0.0

    def observe(self, cube: np.ndarray, rng: np.random.Generator) -> Observation:
        """Simulate the readings of a (band, y, x) cube of whole macro-pixels."""
        bands, side = len(cube), self.masks.shape[-1]
        size = (bands, cube.shape[1] // side, cube.shape[2] // side, self.masks.shape[2])
        psf = None if self.psf is None else np.repeat(self.psf[None], bands, axis=0)
        optics = Optics.of(bands, side, alpha=np.full(bands, self.leak), psf=psf)
        masks = table.fit_table(self.masks, *size[1:3]).astype(np.float32)
        readings = predict(
            Observation(np.empty(size, np.float32), masks, optics, np.zeros(1)), cube
        )
        noise_std = np.abs(readings).mean(axis=(1, 2, 3), keepdims=True) / np.float32(self.snr)
        if np.isfinite(self.snr):
            readings += noise_std * rng.standard_normal(size, np.float32)
        if self.loss:
            readings[:, rng.random(size[1:]) < self.loss] = np.nan
            readings[:, rng.random(size[1]) < self.loss / 4] = np.nan
        return Observation(readings, masks, optics, noise_std)


CaseSource = Callable[[np.random.Generator, bool], Callable[[], Case]]
"""Given whether the scenes are pictures, fix S, m and whether there is blur; then draw cases."""


def any_instrument(rng: np.random.Generator, pictures: bool) -> Callable[[], Case]:
    """The mix that the shipped weights are trained on."""
    odds = np.array(list(_SIDES.values()))
    side = int(rng.choice(list(_SIDES), p=odds / odds.sum()))
    lowest = max(1 / 20, 0.7 / side**2) if pictures else 1 / 7
    highest = 0.35 if side > 16 else 0.65
    ratio = np.exp(rng.uniform(np.log(lowest), np.log(highest)))
    real = rng.random() < (0.06 if pictures else 0.55)
    if real and side <= 8 and rng.random() < 0.08:
        ratio = rng.uniform(0.6, 1.3)
    exposures = max(1, round(ratio * side**2))
    blurred = real and rng.random() < 0.85

    def draw() -> Case:
        masks = _random_masks(side, exposures, rng, designed=0.45 if real else 0.1)
        if not real:
            return Case(masks)
        return Case(
            masks,
            _random_psf(rng) if blurred else None,
            leak=rng.uniform(0, 0.1) if masks.min() >= 0 else 0.0,
            snr=np.inf if rng.random() < 0.05 else max(rng.lognormal(np.log(180), 0.9), 15),
            loss=rng.uniform(0, 0.05) if rng.random() < 0.5 and side <= 8 else 0.0,
        )

    return draw


def _random_masks(
    side: int, exposures: int, rng: np.random.Generator, designed: float
) -> np.ndarray:
    period = max(1, 24 // side)
    shape = (period, period, exposures, side, side)
    kind = rng.random()
    if kind < 0.55 * designed and exposures <= side**2:
        # Signs of the slowest cosines: Walsh patterns where S is a power of two, near enough.
        waves: np.ndarray = np.sign(fft.dct(np.eye(side), axis=0).round(9))
        i, j = np.indices((side, side)).reshape(2, -1)
        order = np.argsort(i**2 + j**2 + rng.uniform(0, 1.5, side**2) * (i + j))[:exposures]
        lit = waves[i[order], :, None] * waves[j[order], None, :] >= 0
        return np.asarray(lit[None, None], np.float32)
    if kind < designed:
        noise = rng.standard_normal(shape)
        blobs = ndimage.gaussian_filter(noise, (0, 0, 0, *[rng.uniform(0.6, 0.6 + side / 5)] * 2))
        field: np.ndarray = blobs if rng.random() < 0.8 else noise - blobs
        lit = field > np.quantile(field, rng.uniform(0.5, 0.75), axis=(3, 4), keepdims=True)
        lit[:, :, 0] |= rng.random() < 0.8  # designed sets begin with an all-on exposure
        return np.asarray(lit, np.float32)
    if rng.random() < (0.5 if side > 16 else 0.06):
        return (
            rng.standard_normal(shape, np.float32)
            if rng.random() < 0.7
            else rng.random(shape, np.float32)
        )
    return rng.integers(0, 2, shape).astype(np.float32)


def _random_psf(rng: np.random.Generator) -> np.ndarray:
    sigma = rng.triangular(0.3, 0.7, 1.2) * rng.uniform(0.88, 1.14, (2, 1))
    taps = np.exp(-0.5 * ((np.arange(-3, 4) - rng.uniform(-0.4, 0.4, (2, 1))) / sigma) ** 2)
    psf: np.ndarray = np.outer(*taps) / taps.sum(axis=1).prod()
    return psf
