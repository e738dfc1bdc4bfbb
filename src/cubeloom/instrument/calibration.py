"""A calibration set: the measured state of mirrors, detectors and optics.

counts = dark + gain * reading + noise,   variance = read_noise^2 + shot_noise * gain * reading

A reading is radiance summed over micro-pixels, each weighted by alpha or beta.
"""

import hashlib
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from cubeloom.errors import InputError
from cubeloom.formats.limits import MAX_BANDS
from cubeloom.instrument.description import Instrument, check_mirrors
from cubeloom.instrument.optics import MAX_ELEMENTS, Element, compose
from cubeloom.instrument.tables import (
    NonNegative,
    PerBand,
    Positive,
    Table,
    fold_case,
    parse_table,
    per_band,
    read_text,
)

PER_BAND_KEYS = ("alpha", "beta", "gain", "dark", "read_noise", "shot_noise")

# Above 1 where `gain` is held at a nominal value that is too low; a percentage is still refused.
MirrorLevel = Annotated[float, Field(ge=0, le=1.5)]


class Uncertainty(Table):
    """One standard deviation of each quantity that was measured, in that quantity's unit."""

    alpha: PerBand[NonNegative] | None = None
    beta: PerBand[NonNegative] | None = None
    gain: PerBand[NonNegative] | None = None
    dark: PerBand[NonNegative] | None = None
    read_noise: PerBand[NonNegative] | None = None
    shot_noise: PerBand[NonNegative] | None = None
    throughput: PerBand[NonNegative] | None = None
    psf_sigma: PerBand[NonNegative] | None = None
    shift: PerBand[NonNegative] | None = None


class Calibration(Table):
    """Per-band lists, with `dark` and the noise in counts. `note` is free text for people."""

    note: str = ""
    wavelength_nm: Annotated[list[Positive], Field(min_length=1, max_length=MAX_BANDS)]
    alpha: list[MirrorLevel]
    beta: list[MirrorLevel]
    gain: list[Positive]
    dark: list[NonNegative]
    read_noise: list[NonNegative]
    shot_noise: list[NonNegative]
    optics: Annotated[list[Element], Field(max_length=MAX_ELEMENTS)]
    uncertainty: Uncertainty | None = None

    @model_validator(mode="before")
    @classmethod
    def _spread_single_values(cls, table: Any) -> Any:
        if not isinstance(table := fold_case(table), dict):
            return table
        bands = np.size(np.array(table.get("wavelength_nm"), object))
        return table | {k: [table[k]] * bands for k in PER_BAND_KEYS if np.isscalar(table.get(k))}

    @model_validator(mode="after")
    def _covers_every_band(self) -> Self:
        bands = len(self.wavelength_nm)
        for key in PER_BAND_KEYS:
            if (count := len(getattr(self, key))) != bands:
                raise ValueError(f"{key} has {count} values for {bands} bands")
        for key, values in self.uncertainty or ():
            per_band(values or [0], bands, f"uncertainty.{key}")
        check_mirrors(np.array(self.alpha), np.array(self.beta))
        return self

    @property
    def digest(self) -> str:
        """Identifies the numbers, however the file was laid out and whatever its note says."""
        numbers = self.model_dump_json(exclude={"note"}, exclude_none=True)
        return hashlib.sha256(numbers.encode()).hexdigest()[:16]

    def check_fits(self, instrument: Instrument, source: str) -> None:
        """Refuse a set that was made for another instrument."""
        try:
            if len(self.wavelength_nm) != len(instrument.bands):
                raise ValueError(
                    f"has {len(self.wavelength_nm)} bands, the instrument {len(instrument.bands)}"
                )
            for index, (nm, band) in enumerate(
                zip(self.wavelength_nm, instrument.bands, strict=True)
            ):
                if abs(nm - band.wavelength_nm) > band.width_nm / 4:
                    raise ValueError(
                        f"wavelength_nm #{index + 1} is {nm:g}, "
                        f"but that band is at {band.wavelength_nm:g} nm"
                    )
            if max(self.dark) >= instrument.detector.max_count:
                raise ValueError(f"dark reaches the ADC's limit of {instrument.detector.max_count}")
            compose(self.optics, len(instrument.bands), instrument.side)
        except ValueError as error:
            raise InputError(
                f"{source}: {error}. Start from what `cubeloom calibration show` prints."
            ) from error


def nominal_calibration(instrument: Instrument) -> Calibration:
    """The set that the instrument would have if it were built exactly as designed."""
    detector, every_band = instrument.detector, np.ones(len(instrument.bands))
    dark = every_band * detector.dark_counts
    full_reading = instrument.side**2 * np.array([band.full_scale for band in instrument.bands])
    # Rounded, so that the set's digest does not depend on the machine's exponential function.
    gain = [float(f"{value:.6g}") for value in (detector.max_count - dark) / full_reading]
    return Calibration(
        note="nominal: design values, not measured",
        wavelength_nm=instrument.wavelength_nm.tolist(),
        alpha=(every_band * instrument.mirrors.alpha).tolist(),
        beta=(every_band * instrument.mirrors.beta).tolist(),
        gain=gain,
        dark=dark.tolist(),
        read_noise=(every_band * detector.read_noise_counts).tolist(),
        shot_noise=[float(f"{value:.6g}") for value in every_band / detector.electrons_per_count],
        optics=instrument.optics,
    )


def parse_calibration(text: str, source: str, instrument: Instrument) -> Calibration:
    calibration = parse_table(Calibration, text, source)
    calibration.check_fits(instrument, source)
    return calibration


def load_calibration(path: Path, instrument: Instrument) -> Calibration:
    return parse_calibration(read_text(path), str(path), instrument)
