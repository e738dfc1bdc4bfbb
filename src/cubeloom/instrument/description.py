"""The instrument file: what the hardware is, as opposed to how it is calibrated today.

The defaults are SURPRISE-like (Magli et al. 2021). The paper gives the number and width of the
VIS-NIR bands and the number of MWIR channels; every other figure is our assumption.
"""

from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AwareDatetime, Field, model_validator

from cubeloom.formats import limits
from cubeloom.formats.planck import THERMAL_FROM_NM, planck_radiance
from cubeloom.instrument.optics import MAX_ELEMENTS, Element, Gaussian, compose
from cubeloom.instrument.tables import (
    Fraction,
    NonNegative,
    PerBand,
    Positive,
    Table,
    parse_table,
    per_band,
    read_text,
)

SUN_K = 5772.0
SUN_SOLID_ANGLE_SR = 6.794e-5
TYPICAL_REFLECTANCE = 0.15
TYPICAL_TEMPERATURE_K = 300.0
HEADROOM = 8  # full scale over a typical scene: cloud tops in sunlight, 361 K at 3.9 um
MAX_PACKET_BYTES = 16384

Wavelength = Annotated[float, Field(ge=200, le=20_000)]
Apid = Annotated[int, Field(ge=0, lt=0x7FF)]
ScanAngle = Annotated[float, Field(ge=-0.2, le=0.2)]


class Band(Table):
    """A channel. Its `response` is a shape of this width, or measured [nm, weight] pairs."""

    wavelength_nm: Wavelength
    width_nm: Positive = 40.0
    response: (
        Literal["rectangular", "gaussian"]
        | Annotated[list[tuple[Wavelength, NonNegative]], Field(min_length=2)]
    ) = "rectangular"
    full_scale_radiance: Positive | None = None

    @model_validator(mode="after")
    def _responds(self) -> Self:
        if self.width_nm > self.wavelength_nm / 2:
            raise ValueError("width_nm must be at most half of wavelength_nm")
        if isinstance(self.response, list):
            wavelength_nm, weight = np.transpose(self.response)
            if (np.diff(wavelength_nm) <= 0).any() or not weight.any():
                raise ValueError("response needs rising wavelengths and a weight above zero")
        return self

    @property
    def is_thermal(self) -> bool:
        return self.wavelength_nm >= THERMAL_FROM_NM

    def sampled_response(self) -> tuple[np.ndarray, np.ndarray]:
        """Wavelengths, and weights that sum to one, for averaging a spectrum over the band."""
        steps = np.linspace(-1, 1, 129)[1::2]
        if self.response == "rectangular":
            wavelength_nm = self.wavelength_nm + steps * self.width_nm / 2
            weight = np.ones_like(steps)
        elif self.response == "gaussian":
            wavelength_nm = self.wavelength_nm + steps * self.width_nm * 1.5
            weight = 0.5 ** (3 * steps) ** 2
        else:
            knots, heights = np.transpose(self.response)
            wavelength_nm = np.interp(
                np.linspace(0, len(knots) - 1, 8 * len(knots) - 7), np.arange(len(knots)), knots
            )
            weight = np.interp(wavelength_nm, knots, heights) * np.gradient(wavelength_nm)
        return wavelength_nm, weight / weight.sum()

    def black_body(self, temperature_k: float) -> float:
        """A black body's radiance in this band, W m-2 sr-1 um-1."""
        wavelength_nm, weight = self.sampled_response()
        return float(weight @ planck_radiance(wavelength_nm, temperature_k))

    @property
    def white_radiance(self) -> float:
        """The radiance of a white surface under an overhead sun, with no atmosphere."""
        return self.black_body(SUN_K) * SUN_SOLID_ANGLE_SR / np.pi

    @property
    def full_scale(self) -> float:
        """The uniform radiance that would fill the ADC through perfect mirrors, all on."""
        typical = (
            self.black_body(TYPICAL_TEMPERATURE_K)
            if self.is_thermal
            else TYPICAL_REFLECTANCE * self.white_radiance
        )
        return self.full_scale_radiance or HEADROOM * typical


class Masks(Table):
    """The mask set flown unless a granule names another."""

    kind: Literal["earth", "walsh", "random", "blue-noise", "file"] = "earth"
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    file: Path | None = None

    @model_validator(mode="after")
    def _names_its_file(self) -> Self:
        if (self.kind == "file") != (self.file is not None):
            raise ValueError('kind = "file" and file = "PATH" go together')
        return self


class Mirrors(Table):
    """The share of light that a mirror passes when off and when on, by design."""

    alpha: PerBand[Fraction] = Field(default=[0.02])
    beta: PerBand[Fraction] = Field(default=[0.9])


class Detector(Table):
    """The read-out chain, by design. Shot noise follows from `electrons_per_count`."""

    adc_bits: Annotated[int, Field(ge=8, le=16)] = 14
    dark_counts: PerBand[NonNegative] = Field(default=[100.0])
    read_noise_counts: PerBand[NonNegative] = Field(default=[2.0])
    electrons_per_count: PerBand[Positive] = Field(default=[48.0])

    @property
    def max_count(self) -> int:
        return (1 << self.adc_bits) - 1


class Scan(Table):
    """Where a granule's centre lies, from a geostationary orbit, and how fast it is scanned."""

    satellite_longitude_deg: Annotated[float, Field(ge=-180, le=180)] = 0.0
    centre_east_rad: ScanAngle = 0.022
    centre_north_rad: ScanAngle = 0.114
    micro_pixel_rad: Annotated[float, Field(ge=1e-7, le=1e-4)] = 7e-6  # 250 m at nadir
    exposure_s: Annotated[float, Field(gt=0, le=60)] = 2e-4


class Packets(Table):
    """The downlink. A granule that starts before `earliest` shows that the clock was reset."""

    science_apid: Apid = 0x140
    alarm_apid: Apid = 0x141
    max_bytes: Annotated[int, Field(ge=128, le=MAX_PACKET_BYTES)] = 2048
    prefix_bytes: Annotated[int, Field(ge=0, le=1024)] = 0
    earliest: AwareDatetime = datetime(1972, 1, 1, tzinfo=UTC)

    @model_validator(mode="after")
    def _apids_differ(self) -> Self:
        if self.science_apid == self.alarm_apid:
            raise ValueError("science_apid and alarm_apid must differ")
        return self


class Screening(Table):
    """When the flight software raises an alarm."""

    hot_spot_score: Positive = 13.0
    cloud_reflectance: Positive = 0.3
    cloud_alarm_fraction: Fraction = 0.9


DEFAULT_BANDS = (
    *(Band(wavelength_nm=centre) for centre in range(470, 831, 40)),
    Band(wavelength_nm=3300, width_nm=200),
    Band(wavelength_nm=3900, width_nm=200),
)


class Instrument(Table):
    """A whiskbroom imager that shows `exposures` masks to each `side` x `side` macro-pixel."""

    name: str = "SURPRISE-like"
    side: Annotated[int, Field(ge=1, le=limits.MAX_SIDE)] = 4
    exposures: Annotated[int, Field(ge=1, le=limits.MAX_EXPOSURES)] = 8
    bands: list[Band] = Field(
        default=list(DEFAULT_BANDS), min_length=1, max_length=limits.MAX_BANDS
    )
    masks: Masks = Masks()
    mirrors: Mirrors = Mirrors()
    detector: Detector = Detector()
    optics: list[Element] = Field(default=[Gaussian(sigma=[0.7])], max_length=MAX_ELEMENTS)
    scan: Scan = Scan()
    packets: Packets = Packets()
    screening: Screening = Screening()

    @model_validator(mode="after")
    def _parts_agree(self) -> Self:
        bands = len(self.bands)
        if (np.diff(self.wavelength_nm) <= 0).any():
            raise ValueError("bands must be listed by rising wavelength_nm")
        check_mirrors(
            per_band(self.mirrors.alpha, bands, "mirrors.alpha"),
            per_band(self.mirrors.beta, bands, "mirrors.beta"),
        )
        for key in ("dark_counts", "read_noise_counts", "electrons_per_count"):
            per_band(getattr(self.detector, key), bands, f"detector.{key}")
        if max(self.detector.dark_counts) >= self.detector.max_count:
            raise ValueError("detector.dark_counts fills the whole range of detector.adc_bits")
        compose(self.optics, bands, self.side)
        return self

    @property
    def wavelength_nm(self) -> np.ndarray:
        return np.array([band.wavelength_nm for band in self.bands])


def check_mirrors(alpha: np.ndarray, beta: np.ndarray) -> None:
    for band in np.flatnonzero(alpha >= beta):
        raise ValueError(
            f"alpha must be below beta, but band #{band + 1} has {alpha[band]} and {beta[band]}"
        )


def default_instrument() -> Instrument:
    return Instrument()


def parse_instrument(text: str, source: str) -> Instrument:
    return parse_table(Instrument, text, source)


def load_instrument(path: Path) -> Instrument:
    """Read an instrument file; a mask file that it names is relative to it."""
    instrument = parse_instrument(read_text(path), str(path))
    if instrument.masks.file is None:
        return instrument
    masks = Masks(kind="file", file=path.parent.resolve() / instrument.masks.file)
    return instrument.model_copy(update={"masks": masks})
