"""An instrument with another S, m or SNR, and the plain imager to hold it against."""

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.description import HEADROOM, Instrument, Mirrors, parse_instrument
from cubeloom.instrument.detector import ROUNDING_VARIANCE
from cubeloom.instrument.masks import MaskSet


def _noise_budget(instrument: Instrument) -> tuple[float, float, float]:
    """Signal, read variance and shot variance of a typical half-lit reading, in counts."""
    detector, mirrors = instrument.detector, instrument.mirrors
    transmission = (np.mean(mirrors.alpha) + np.mean(mirrors.beta)) / 2
    signal = float((detector.max_count - np.mean(detector.dark_counts)) / HEADROOM * transmission)
    read = float(np.mean(np.square(detector.read_noise_counts)))
    return signal, read, signal * float(np.mean(np.reciprocal(detector.electrons_per_count)))


def typical_snr(instrument: Instrument) -> float:
    """The signal-to-noise ratio of a half-lit reading of a typical scene."""
    signal, read, shot = _noise_budget(instrument)
    return float(signal / np.sqrt(read + shot + ROUNDING_VARIANCE))


def variant(
    instrument: Instrument,
    side: int | None = None,
    exposures: int | None = None,
    snr: float | None = None,
) -> Instrument:
    """Change the instrument, keeping its micro-pixel, its optics and its read noise in electrons.

    A wider macro-pixel gathers more light, so its exposures are shorter; a higher `snr` is bought
    with longer ones.
    """
    side, exposures = side or instrument.side, exposures or instrument.exposures
    detector, longer = instrument.detector, 1.0
    if snr is not None:
        signal, read, shot = _noise_budget(instrument)
        if not 1 <= snr < (best := signal / np.sqrt(ROUNDING_VARIANCE)):
            raise InputError(
                f"SNR {snr:g}: out of range. Give a plain ratio from 1 to {int(best)}, "
                f"which is all that a {detector.adc_bits}-bit ADC can keep."
            )
        allowed = (signal / snr) ** 2 - ROUNDING_VARIANCE  # = read / longer^2 + shot / longer
        longer = float((shot + np.sqrt(shot**2 + 4 * read * allowed)) / (2 * allowed))
    noise = {
        "read_noise_counts": [counts / longer for counts in detector.read_noise_counts],
        "electrons_per_count": [electrons * longer for electrons in detector.electrons_per_count],
    }
    exposure_s = instrument.scan.exposure_s * longer * (instrument.side / side) ** 2
    changed = instrument.model_copy(
        update={
            "side": side,
            "exposures": exposures,
            "detector": detector.model_copy(update=noise),
            "scan": instrument.scan.model_copy(update={"exposure_s": exposure_s}),
        }
    )
    return parse_instrument(changed.to_toml(), f"the instrument at S = {side}, m = {exposures}")


def without_mirrors(instrument: Instrument) -> Instrument:
    """The same optics and detectors, with no light lost or leaked: for `binning_masks`."""
    return instrument.model_copy(update={"mirrors": Mirrors(alpha=[0], beta=[1])})


def binning_masks(side: int, exposures: int) -> MaskSet:
    """One exposure for each of m compact bins; past S^2, single micro-pixels are read again."""
    bins = min(exposures, side**2)
    layouts = [_bins(side, bins, strips) for strips in range(-(-bins // side), min(bins, side) + 1)]
    tightest = min(layouts, key=_spread)
    table = tightest == np.arange(exposures)[:, None, None] % bins
    return MaskSet(table.astype(np.uint8)[None, None], "binning")


def _bins(side: int, bins: int, strips: int) -> np.ndarray:
    """Number each micro-pixel's bin, with the bins shared out among horizontal strips."""
    first = np.arange(strips + 1) * bins // strips
    strip = np.arange(side)[:, None] * strips // side
    return np.asarray(first[strip] + np.arange(side) * np.diff(first)[strip] // side)


def _spread(layout: np.ndarray) -> int:
    """Twelve times the summed squared distance of micro-pixels from their bins' centres."""
    spread = 0
    for number in range(layout.max() + 1):
        height, width = (int(np.ptp(at)) + 1 for at in np.nonzero(layout == number))
        spread += height * width * (height**2 + width**2 - 2)
    return spread
