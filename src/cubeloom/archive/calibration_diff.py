"""How two calibration sets differ, band by band."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cubeloom.instrument.calibration import PER_BAND_KEYS, Calibration
from cubeloom.instrument.optics import compose


class Difference(NamedTuple):
    quantity: str
    wavelength_nm: float
    old: float
    new: float


def differences(old: Calibration, new: Calibration, side: int) -> Iterator[Difference]:
    """The optics are compared by their effect, since two chains need not have like elements."""
    before, after = band_figures(old, side), band_figures(new, side)
    for quantity, values in before.items():
        for wavelength_nm, a, b in zip(old.wavelength_nm, values, after[quantity], strict=True):
            if a != b:
                yield Difference(quantity, wavelength_nm, float(a), float(b))


def band_figures(calibration: Calibration, side: int) -> dict[str, np.ndarray]:
    """A set's per-band numbers; the blur's width and shift are its moments, in micro-pixels."""
    psf, throughput = compose(calibration.optics, len(calibration.wavelength_nm), side)
    optics = {
        "throughput_mean": throughput.mean(axis=(1, 2)),
        "throughput_spread": throughput.std(axis=(1, 2)),
    }
    for axis, profile in (("y", psf.sum(axis=2)), ("x", psf.sum(axis=1))):
        weights = profile / profile.sum(axis=1, keepdims=True)
        offsets = np.arange(weights.shape[1]) - weights.shape[1] // 2
        optics[f"shift_{axis}"] = shift = weights @ offsets
        optics[f"blur_sigma_{axis}"] = np.sqrt(np.abs(weights @ offsets**2 - shift**2))
    return {key: np.array(getattr(calibration, key)) for key in PER_BAND_KEYS} | {
        key: values.astype(float).round(4) + 0.0 for key, values in optics.items()
    }
