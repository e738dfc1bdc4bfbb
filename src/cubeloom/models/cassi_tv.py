"""TV for CASSI, which learns its spectral term from the frames and picks its own weight."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter

from cubeloom.models.tv import SpectralTerm, minimise_tv
from cubeloom.operators.cassi import Cassi
from cubeloom.threads import thread_count

# Weights on trial, as damping relative to the mean diagonal of A A^T. The search starts midway.
DAMPINGS = 2.0 ** np.arange(-7, 6)
FIRST_TRIAL = 4
STEP_OVER_BRIGHTNESS = 0.07
# The settings are picked on strips of rows that hold about this many samples in all.
TRIAL_SAMPLES = 1 << 21
STRIP_ROWS = 16


@dataclass(frozen=True, eq=False)
class CassiTv:
    """Minimise weight TV(x) + sum (frames - A x)^2 / (2 variance), over finite frames.

    Attributes
    ----------
    variance : array shaped as the frames
        Each reading's noise variance, relative to the typical one.
    step : float
        The solver's step, in the scene's units.
    """

    operator: Cassi
    variance: np.ndarray
    spectral: SpectralTerm
    weight: float
    step: float

    def solve(self, frames: np.ndarray, start: np.ndarray, max_iterations: int = 100) -> np.ndarray:
        kept = np.isfinite(frames)
        gains = self.operator.gains(np.where(kept, self.weight / self.step * self.variance, np.nan))
        filled = np.where(kept, frames, 0)

        def data_step(scene: np.ndarray) -> None:
            scene += self.operator.correction(scene, filled, gains)

        return minimise_tv(
            start,
            data_step,
            step=self.step,
            spectral=self.spectral,
            max_iterations=max_iterations,
            threads=thread_count(),
        ).estimate


def smooth_start(operator: Cassi, frames: np.ndarray) -> np.ndarray:
    """Return the frames over those of a flat scene, spread back and smoothed; gaps are filled."""
    kept = np.isfinite(frames)
    flat = operator.forward(np.ones((operator.bands, *operator.aperture.shape[2:]), np.float32))
    light, norm = (operator.adjoint(np.where(kept, part, 0)) for part in (frames, flat))
    prior = 1e-3 * norm.mean()
    light += prior * light.sum() / norm.sum()
    light, norm = (gaussian_filter(part, (1, 2, 2)) for part in (light, norm + prior))
    start: np.ndarray = light / np.maximum(norm, prior)
    return start


def tune_tv(
    operator: Cassi, frames: np.ndarray, variance: np.ndarray, left_out: np.ndarray
) -> tuple[CassiTv, np.ndarray]:
    """Return the TV that best predicts the `left_out` readings, and its estimate without them."""
    fitted = np.where(left_out, np.nan, frames)
    start = smooth_start(operator, fitted)
    step = STEP_OVER_BRIGHTNESS * float(np.sqrt(np.mean(start**2))) or 1.0
    weights = DAMPINGS * step * float(np.einsum("yxss->yxs", operator.gram()).mean())
    spectral = SpectralTerm.smooth(operator.bands)
    whole = CassiTv(operator, variance, spectral, float(weights[FIRST_TRIAL]), step)

    rows = _trial_rows(left_out, start.size)
    strips = replace(operator, aperture=operator.aperture[:, :, rows])
    tv, estimate = _search(
        replace(whole, operator=strips, variance=variance[:, rows]),
        frames[:, rows],
        left_out[:, rows],
        start[:, rows],
        weights,
    )
    start[:, rows] = estimate
    whole = replace(whole, spectral=tv.spectral, weight=tv.weight)
    return whole, whole.solve(fitted, start)


def _trial_rows(left_out: np.ndarray, samples: int) -> np.ndarray:
    """Pick evenly spaced strips among the rows in use. No reading mixes two rows."""
    rows = np.flatnonzero(left_out.any(axis=(0, 2)))
    if samples <= TRIAL_SAMPLES:
        return np.arange(left_out.shape[1])
    stride = -(-samples * len(rows) // (left_out.shape[1] * TRIAL_SAMPLES))
    return np.compress(np.arange(len(rows)) // STRIP_ROWS % stride == 0, rows)


def _search(
    tv: CassiTv, frames: np.ndarray, left_out: np.ndarray, start: np.ndarray, weights: np.ndarray
) -> tuple[CassiTv, np.ndarray]:
    """Learn the spectral term, then walk the weights while the left-out error falls."""
    fitted = np.where(left_out, np.nan, frames)
    for _ in range(3):
        start = tv.solve(fitted, start, 30)
        tv = replace(tv, spectral=SpectralTerm.learn(start))

    def trial(index: int) -> tuple[float, int, np.ndarray]:
        estimate = replace(tv, weight=float(weights[index])).solve(fitted, start, 30)
        squares = (frames - tv.operator.forward(estimate)) ** 2 / tv.variance
        return float(squares[left_out].mean()), index, estimate

    best = trial(FIRST_TRIAL)
    for direction in (1, -1):
        while 0 <= best[1] + direction < len(weights):
            if (neighbour := trial(best[1] + direction))[0] >= best[0]:
                break
            best = neighbour
        if best[1] != FIRST_TRIAL:
            break
    _, index, estimate = best
    return replace(
        tv, weight=float(weights[index]), spectral=SpectralTerm.learn(estimate)
    ), estimate
