"""The detectors and their ADC: readings to counts, and counts back to readings."""

import numpy as np

from cubeloom.instrument.calibration import Calibration
from cubeloom.instrument.description import Instrument

ROUNDING_VARIANCE = 1 / 12


def _noise_variance(signal_counts: np.ndarray, calibration: Calibration) -> np.ndarray:
    read, shot = np.array([calibration.read_noise, calibration.shot_noise], np.float32)
    return np.asarray(read**2 + shot * signal_counts.clip(0))


def digitise(
    readings: np.ndarray, calibration: Calibration, instrument: Instrument, rng: np.random.Generator
) -> np.ndarray:
    """Turn (..., band) readings into counts. Shot noise is Gaussian: a count is many electrons."""
    gain, dark = np.array([calibration.gain, calibration.dark], np.float32)
    signal = gain * readings
    noise = rng.standard_normal(signal.shape, np.float32)
    counts = np.rint(dark + signal + noise * np.sqrt(_noise_variance(signal, calibration)))
    return np.asarray(counts.clip(0, instrument.detector.max_count), np.uint16)


def to_readings(counts: np.ndarray, calibration: Calibration) -> np.ndarray:
    """Undo dark and gain on (..., band) counts."""
    gain, dark = np.array([calibration.gain, calibration.dark], np.float32)
    return np.asarray((counts - dark) / gain)


def reading_noise_std(counts: np.ndarray, calibration: Calibration) -> np.ndarray:
    """The noise of each of `to_readings`' values: read, shot and rounding."""
    gain, dark = np.array([calibration.gain, calibration.dark], np.float32)
    return np.asarray(
        np.sqrt(_noise_variance(counts - dark, calibration) + ROUNDING_VARIANCE) / gain
    )
