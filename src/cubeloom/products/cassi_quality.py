"""How far a CASSI cube can be trusted: noise, error bars, flags, and a check of the aperture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter, uniform_filter

from cubeloom.formats.cubes import QualityFlag
from cubeloom.formats.measurements import ReadingFlag
from cubeloom.operators.cassi import Cassi

# A sample further than this from a live detector pixel is NaN, not invented.
WIDEST_FILL_PIXELS = 4
POOR_FIT_SIGMAS = 4.0
# Errors have heavy tails and are smallest where the bars are widest, so their RMS is a bit less.
RMSE_OVER_BARS = 0.8


@dataclass(frozen=True, eq=False)
class Assessment:
    """An estimate beside the frames it came from.

    Attributes
    ----------
    variance : array shaped as the frames
        Each reading's noise variance, relative to the typical one.
    noise_std, left_out_rms : float
        A typical reading's noise, and the error in predicting one that was left out of the fit.
    """

    operator: Cassi
    frames: np.ndarray
    variance: np.ndarray
    estimate: np.ndarray
    noise_std: float
    left_out_rms: float

    def uncertainty(self) -> np.ndarray:
        """Return one standard deviation of each sample's error.

        Left-out readings tell the error only where the aperture is open. Where it is shut the
        scene is interpolated, and the error follows the local contrast. The coefficients were
        fitted on simulations of 1 to 4 shots, both dispersers and SNRs from 20 dB up.
        """
        operator, live = self.operator, np.isfinite(self.frames).astype(np.float32)
        unseen = np.clip(1 - operator.adjoint(live).max(axis=0), 0, 1)
        samples_a_reading = float(np.einsum("yxss->yxs", operator.gram()).mean())
        noise = self.noise_std**2 / samples_a_reading
        unpredicted = max(self.left_out_rms**2 / samples_a_reading - noise, 0)

        contrast = gaussian_filter(_squared_steps(self.estimate, axes=(1, 2)) / 4, (0, 1, 1))
        typical = max(float(contrast.mean()), 1e-30)
        colour = gaussian_filter(_squared_steps(self.estimate, axes=(0,)), (0, 1, 1))
        variance = 1.2 * unseen * contrast + (0.72 * contrast + 0.011 * colour) / len(self.frames)
        variance += 0.2 * noise + 0.52 * unpredicted * np.sqrt(contrast / typical)
        variance += typical * self._gap_pixels
        return np.asarray(np.sqrt(variance), np.float32)

    def flags(self, reading_flags: np.ndarray | None) -> np.ndarray:
        """Flag each sample by the detector pixel that it falls on."""
        lost = np.isnan(self.frames)
        saturated = np.zeros_like(lost)
        if reading_flags is not None:
            saturated = reading_flags & ReadingFlag.SATURATED.value > 0
        misfit = uniform_filter(self._squared_misfit.mean(axis=0), 3)
        detector = np.zeros(lost.shape[1:], np.uint8)
        for flag, raised in [
            (QualityFlag.MISSING, (lost & ~saturated).any(axis=0)),
            (QualityFlag.SATURATED, saturated.any(axis=0)),
            (QualityFlag.POOR_FIT, misfit > (POOR_FIT_SIGMAS * self.left_out_rms) ** 2),
        ]:
            detector[raised] |= flag.value
        flags = self.operator.unshear(detector)
        flags[self.no_data] |= QualityFlag.NO_DATA.value
        flags[(self._gap_pixels > 0) & ~self.no_data] |= QualityFlag.FILLED.value
        return flags

    @cached_property
    def no_data(self) -> np.ndarray:
        return self._gap_pixels > WIDEST_FILL_PIXELS

    def metrics(self, uncertainty: np.ndarray) -> dict[str, np.ndarray]:
        """Return the per-band metrics, each over the detector columns that the band falls on."""
        known = ~self.no_data
        completeness = self._band_means(np.isfinite(self.frames))
        with np.errstate(divide="ignore", invalid="ignore"):
            misfit = np.sqrt(self._band_means(self._squared_misfit) / completeness)
            squares = np.sum(uncertainty**2, (1, 2), where=known) / known.sum(axis=(1, 2))
            rmse = RMSE_OVER_BARS * np.sqrt(squares)
            peak = np.max(self.estimate, (1, 2), where=known, initial=0)
            signal = np.sqrt(np.nanmean(self.frames**2))
            return {
                "completeness": completeness,
                "residual": misfit / self.noise_std,
                "estimated_rmse": rmse,
                "estimated_psnr_db": 20 * np.log10(peak / rmse),
                # Every reading mixes the bands, so they share this one.
                "left_out_error": np.full(len(rmse), self.left_out_rms / signal),
            }

    @cached_property
    def _squared_misfit(self) -> np.ndarray:
        misfit = self.frames - self.operator.forward(self.estimate)
        return np.asarray(np.nan_to_num(misfit**2 / self.variance))

    @cached_property
    def _gap_pixels(self) -> np.ndarray:
        """How far each sample falls from a detector pixel that is live in some shot."""
        distances = distance_transform_edt(np.isnan(self.frames).all(axis=0))
        return self.operator.unshear(distances.astype(np.float32))

    def _band_means(self, frames: np.ndarray) -> np.ndarray:
        columns = self.operator.unshear(frames.mean(axis=(0, 1))[None])
        return np.asarray(columns.mean(axis=(1, 2)))


def estimate_noise(fitted_misfit: np.ndarray, left_out_misfit: np.ndarray) -> float:
    """Return the noise level that generalised cross-validation implies.

    A fit with leverage h has mean squared misfits (1 - h) s^2 inside and s^2 / (1 - h) outside.
    """
    return float((np.nanmean(fitted_misfit**2) * np.mean(left_out_misfit**2)) ** 0.25)


def check_aperture(operator: Cassi, frames: np.ndarray, estimate: np.ndarray) -> str:
    """Say whether the aperture's grain shows in the frames: "passed", "failed" or "not run".

    Any aperture fits the frames with some cube, but only the right one does with a blurred cube.
    The grain is taken down the columns, where the dispersion does not mix pixels.
    """
    predicted = operator.forward(gaussian_filter(estimate, (0, 4, 4)))
    seen, expected = np.diff(frames, axis=1), np.diff(predicted, axis=1)
    live = np.isfinite(seen)
    seen, expected = seen[live], expected[live]
    if seen.size < 400 or np.mean(expected**2) <= 1e-3 * np.mean(predicted**2):
        return "not run"
    # The slope is near 1 for the right aperture, whatever the noise, and near 0 for another.
    return "passed" if seen @ expected > 0.4 * (expected @ expected) else "failed"


def _squared_steps(cube: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Sum the squared differences between each sample and its neighbours along the axes."""
    total = np.zeros_like(cube)
    for axis in axes:
        steps, view = np.diff(np.moveaxis(cube, axis, 0), axis=0) ** 2, np.moveaxis(total, axis, 0)
        view[1:] += steps
        view[:-1] += steps
    return total
