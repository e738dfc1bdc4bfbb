"""Planck's law and its inverse, in the archive's units."""

import re

import numpy as np
from numpy.typing import ArrayLike, NDArray

RADIANCE_UNITS = "W m-2 sr-1 um-1"
THERMAL_FROM_NM = 3000.0

_C1 = 1.191042972e8  # 2 h c^2, in W um^4 m-2 sr-1
_C2 = 14387.76877  # h c / k, in um K


def standard_units(units: object) -> str:
    """RADIANCE_UNITS however it is punctuated, as in W/(m^2 sr um); other units as they are."""
    text = re.sub("[\u00b5\u03bc]", "u", str(units).lower())
    letters, has_factor = re.sub("[^a-z]", "", text), re.match(r"\W*\d", text)
    return RADIANCE_UNITS if letters in ("wmsrum", "wmumsr") and not has_factor else str(units)


def planck_radiance(wavelength_nm: ArrayLike, temperature_k: ArrayLike) -> NDArray[np.float64]:
    """Radiance of a black body, in W m-2 sr-1 um-1. The arguments broadcast."""
    microns = np.asarray(wavelength_nm, float) / 1000
    with np.errstate(over="ignore", divide="ignore"):
        return np.asarray(_C1 / microns**5 / np.expm1(_C2 / (microns * np.asarray(temperature_k))))


def brightness_temperature(wavelength_nm: ArrayLike, radiance: ArrayLike) -> NDArray[np.float64]:
    """Temperature (K) of the black body that gives this radiance; NaN unless it is positive."""
    microns = np.asarray(wavelength_nm, float) / 1000
    positive = np.where(np.asarray(radiance) > 0, radiance, np.nan)
    return np.asarray(_C2 / microns / np.log1p(_C1 / microns**5 / positive))


def planck_slope(wavelength_nm: ArrayLike, temperature_k: ArrayLike) -> NDArray[np.float64]:
    """Derivative of a black body's radiance with temperature, in W m-2 sr-1 um-1 K-1."""
    temperature = np.asarray(temperature_k, float)
    exponent = _C2 * 1000 / (np.asarray(wavelength_nm, float) * temperature)
    radiance = planck_radiance(wavelength_nm, temperature)
    return np.asarray(radiance * exponent / temperature / -np.expm1(-exponent))
