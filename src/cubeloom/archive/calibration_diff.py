"""How two calibration sets differ, band by band."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cubeloom.instrument.calibration import PER_BAND_KEYS, Calibration
from cubeloom.instrument.estimation.blur import moments
from cubeloom.instrument.optics import compose

SIGNIFICANT = 3  # standard deviations
_STATED_AS = {"blur_sigma": "psf_sigma", "shift": "shift", "throughput": "throughput"}


class Difference(NamedTuple):
    """`significant`: beyond what the two sets' stated uncertainties explain."""

    quantity: str
    wavelength_nm: float
    old: float
    new: float
    significant: bool


def differences(old: Calibration, new: Calibration, side: int) -> Iterator[Difference]:
    """The optics are compared by their effect, since two chains need not have like elements."""
    before, after = band_figures(old, side), band_figures(new, side)
    for quantity, values in before.items():
        change = np.abs(after[quantity] - values)
        significant = change > SIGNIFICANT * np.hypot(
            _stated(old, quantity), _stated(new, quantity)
        )
        for band in np.flatnonzero(change):
            pair = float(values[band]), float(after[quantity][band])
            yield Difference(quantity, old.wavelength_nm[band], *pair, bool(significant[band]))


def band_figures(calibration: Calibration, side: int) -> dict[str, np.ndarray]:
    """A set's per-band numbers; the blur's width and shift are its moments, in micro-pixels."""
    psf, throughput = compose(calibration.optics, len(calibration.wavelength_nm), side)
    optics = {
        "throughput_mean": throughput.mean(axis=(1, 2)),
        "throughput_spread": throughput.std(axis=(1, 2)),
    }
    shifts, variances = moments(psf / psf.sum(axis=(1, 2), keepdims=True))
    for axis, shift, variance in zip("yx", shifts, variances, strict=True):
        optics |= {f"shift_{axis}": shift, f"blur_sigma_{axis}": np.sqrt(np.abs(variance))}
    return {key: np.array(getattr(calibration, key)) for key in PER_BAND_KEYS} | {
        key: values.astype(float).round(4) + 0.0 for key, values in optics.items()
    }


def _stated(calibration: Calibration, quantity: str) -> np.ndarray:
    key = _STATED_AS.get(quantity.rpartition("_")[0], quantity)
    return np.array(getattr(calibration.uncertainty, key, None) or 0.0)
