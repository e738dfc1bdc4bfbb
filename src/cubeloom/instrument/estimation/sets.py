"""The bands' estimates as one calibration set, and the reasons not to use it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from cubeloom.errors import InputError
from cubeloom.instrument.calibration import Calibration, Uncertainty
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.estimation.bands import BandEstimate, estimate_band
from cubeloom.instrument.estimation.blur import centred, describe_blur
from cubeloom.instrument.estimation.fits import Measured
from cubeloom.instrument.estimation.repeats import reduce_repeats
from cubeloom.instrument.optics import Element, Throughput, compose
from cubeloom.instrument.sequence import SequencePlan

SCALARS = ("alpha", "beta", "dark", "read_noise", "shot_noise")
CERTAIN = 6  # standard deviations past a physical bound
STUCK_BELOW = 0.05  # of the mean mirror's response
MAX_MIRROR_LEVEL = 1.5  # that a set can hold

_REMEDIES = {
    "flat source": "Check the source's levels and the detector's linearity",
    "noise": "Check the source and the mirrors for flicker",
    "mirror scan": "Check the source's levels and the detector's linearity",
    "sum of mirrors": "Check the source for drift, and the mirrors for crosstalk",
    "point raster": "Check the pointing's stability",
}


@dataclass(frozen=True, eq=False)
class Estimation:
    """A sequence's result. Gain and mean throughput are not measured: they stay as in `held`."""

    instrument: Instrument
    held: Calibration
    bands: list[BandEstimate]
    source_uncertainty: float

    def measured(self, name: str) -> Measured:
        """One quantity of every band, with bands as the first axis."""
        return _stacked(getattr(band, name) for band in self.bands)

    @cached_property
    def blur(self) -> list[Element]:
        return describe_blur([band.spot for band in self.bands])

    @cached_property
    def psf(self) -> np.ndarray:
        """The kernels that products will use, on the grid of the measured ones."""
        psf, _ = compose(self.blur, len(self.bands), self.instrument.side)
        return centred(psf, len(self.bands[0].spot.taps.value))

    @cached_property
    def shift_and_width(self) -> tuple[Measured, Measured]:
        """Each as (band, 2), along y and x."""
        both = [b.spot.shift_and_width(psf) for b, psf in zip(self.bands, self.psf, strict=True)]
        return _stacked(shift for shift, _ in both), _stacked(width for _, width in both)

    @cached_property
    def calibration(self) -> Calibration:
        """The set, moved to the nearest physical values; `problems` says if that was far."""
        values = {name: self.measured(name).value.clip(0) for name in SCALARS}
        values["beta"] = values["beta"].clip(1e-6, MAX_MIRROR_LEVEL)
        values["alpha"] = np.minimum(values["alpha"], 0.9999 * values["beta"])
        relative, (shift, width) = self.measured("relative_throughput"), self.shift_and_width
        maps = relative.value.clip(1e-6)
        mean = _mean_throughput(self.held, self.instrument)
        maps *= (mean / maps.mean(axis=(1, 2)))[:, None, None]
        stds = {name: self.measured(name).std for name in SCALARS} | {
            "throughput": mean * np.sqrt(np.mean(relative.std**2, axis=(1, 2))),
            "psf_sigma": width.std.max(axis=1),
            "shift": shift.std.max(axis=1),
        }
        if self.source_uncertainty:
            stds["gain"] = self.source_uncertainty * np.array(self.held.gain)
        numbers: dict[str, Any] = {name: _digits(value, 6) for name, value in values.items()}
        return Calibration(
            wavelength_nm=self.instrument.wavelength_nm.tolist(),
            gain=self.held.gain,
            optics=[*self.blur, Throughput(values=maps.round(6).tolist())],
            uncertainty=Uncertainty(**{name: _digits(std, 2) for name, std in stds.items()}),
            **numbers,
        )

    def problems(self, max_residual: float) -> list[str]:
        """Why the set should not be used, each with its remedy; empty for a sound one."""
        return [
            f"{cause} at {', '.join(f'{nm:g}' for nm in self.instrument.wavelength_nm[bad])} nm. "
            + remedy
            for bad, cause, remedy in self._checks(max_residual)
            if bad.any()
        ]

    def _checks(self, max_residual: float) -> Iterator[tuple[np.ndarray, str, str]]:
        for name, remedy in _REMEDIES.items():
            worst = np.array([band.fits[name].worst for band in self.bands])
            cause = f"the fit of the {name} is off by up to {worst.max():.1f} standard deviations"
            yield worst > max_residual, f"{cause} (limit {max_residual:g})", remedy

        alpha, beta = self.measured("alpha"), self.measured("beta")
        yield (
            alpha.value < -CERTAIN * alpha.std,
            "alpha is negative",
            "Check the shutter for light during the darks",
        )
        yield (
            beta.value > 1 + CERTAIN * np.hypot(beta.std, self.source_uncertainty),
            f"beta is up to {beta.value.max():.3f}, more light than the mirrors receive,",
            "Check the flat source; if the gain has risen, add a set with the new gain first",
        )
        relative = self.measured("relative_throughput")
        before = compose(self.held.optics, len(self.bands), self.instrument.side)[1]
        worked = before > STUCK_BELOW * before.mean(axis=(1, 2), keepdims=True)
        stuck = worked & (relative.value < STUCK_BELOW)
        mirrors = [f"({y}, {x})" for y, x in np.argwhere(stuck.any(axis=0))]
        yield (
            stuck.any(axis=(1, 2)),
            f"{len(mirrors)} of the mirrors no longer switch, first {', '.join(mirrors[:4])},",
            "A mirror that is stuck on spoils alpha; if they are stuck off, add the set by hand",
        )

        shift, width = self.shift_and_width
        for name, std, limit in (
            ("alpha", alpha.std, 0.002),
            ("beta", beta.std, 0.005 * beta.value),
            ("the blur's shift", shift.std.max(axis=1), 0.05),
            ("the blur's width", (width.std / np.maximum(width.value, 1)).max(axis=1), 0.05),
        ):
            remedy = "Ask for any missing packets, or acquire another sequence"
            yield std > limit, f"{name} is too uncertain", remedy


def estimate(
    counts: np.ndarray,
    received: np.ndarray,
    plan: SequencePlan,
    instrument: Instrument,
    held: Calibration,
    source_uncertainty: float = 0.0,
) -> Estimation:
    """Fit (row, column, exposure, band) counts; InputError if a band cannot be fitted at all.

    `source_uncertainty` is the relative standard deviation of the flat source's radiance.
    """
    mirrors, line = plan.side**2, plan.line.ravel()
    perfect_counts = mirrors * _mean_throughput(held, instrument) * held.gain * plan.full_scale
    received, bands = received.reshape(-1, len(line)), []
    for index, wavelength_nm in enumerate(instrument.wavelength_nm):
        band_counts = counts[..., index].reshape(received.shape).astype(float)
        repeats = reduce_repeats(band_counts, received, line, instrument.detector.max_count)
        try:
            bands.append(estimate_band(repeats, plan, perfect_counts[index]))
        except InputError as error:
            raise InputError(f"at {wavelength_nm:g} nm, {error}") from error
    return Estimation(instrument, held, bands, source_uncertainty)


def _mean_throughput(calibration: Calibration, instrument: Instrument) -> np.ndarray:
    """Rounded, so that estimating again from the set just activated gives that same set."""
    _, throughput = compose(calibration.optics, len(instrument.bands), instrument.side)
    return np.array(_digits(throughput.mean(axis=(1, 2)), 4))


def _stacked(each: Iterable[Measured]) -> Measured:
    return Measured(*map(np.array, zip(*each, strict=True)))


def _digits(values: np.ndarray, digits: int) -> list[float]:
    return [float(f"{value:.{digits}g}") for value in values]
