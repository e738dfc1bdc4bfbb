"""Wavelengths in nanometres, whatever unit and name they were saved under."""

import re
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cubeloom.errors import InputError

WAVELENGTH_NAMES = ("wavelength_nm", "wavelength_um", "wavelength", "wavelengths")

_Labelled = TypeVar("_Labelled", xr.Dataset, xr.DataArray)
_NANOMETRES_IN = {
    "nm|nanomet(er|re)s?": 1.0,
    "[uµμ]m|microns?|micromet(er|re)s?": 1e3,
    "m|met(er|re)s?": 1e9,
}
_OPTICAL_NM = (100, 100_000)  # spans a factor of 1000, so that only one unit can fit


def in_nanometres(source: str, values: NDArray[Any], units: str | None) -> NDArray[np.float64]:
    """Convert from the stated unit, or else from the only one that gives optical wavelengths."""
    values = values.astype(float)
    factors = [
        factor
        for spelling, factor in _NANOMETRES_IN.items()
        if not units or re.fullmatch(spelling, units.strip(), re.IGNORECASE)
    ]
    band_numbers = not units and values[0] in (0, 1) and bool(np.all(np.diff(values) == 1))
    for factor in factors:
        low, high = _OPTICAL_NM
        if not band_numbers and np.all((values * factor >= low) & (values * factor < high)):
            return values if factor == 1 else np.round(values * factor, 3)
    raise InputError(
        f"{source}: the wavelengths run from {values.min():g} to {values.max():g} "
        f"{units or '(no unit)'}, which are not optical wavelengths in one unit. "
        "Give `wavelength_nm` in nanometres, each from 100 to 100,000."
    )


def stated_units(name: str, attrs: Mapping[str, Any]) -> str | None:
    """The unit of a wavelength variable. `_nm` in a name is only a habit; `_um` is meant."""
    return str(attrs.get("units") or "") or ("um" if name.lower().endswith("_um") else None)


def from_band_tags(source: str, band_tags: list[dict[str, Any]]) -> NDArray[np.float64]:
    """Read each band's wavelength from GDAL's metadata, or from a description such as "490 nm"."""
    found = []
    for number, given in enumerate(band_tags, start=1):
        tags = {key.lower(): str(value) for key, value in given.items()}
        name = next((n for n in (*WAVELENGTH_NAMES, "central_wavelength_um") if n in tags), "")
        text = tags[name] if name else f"{tags.get('description')} {tags.get('long_name')}"
        units = "|".join(_NANOMETRES_IN)
        pattern = rf"(\d*\.?\d+(?:e[-+]?\d+)?) ?({units}){'?' if name else ''}\b"
        match = (re.fullmatch if name else re.search)(pattern, text.strip(), re.IGNORECASE)
        if not match:
            raise InputError(
                f"{source}: band {number} has no wavelength. Give each band the metadata item "
                '`wavelength`, in nanometres, or a description such as "490 nm".'
            )
        tagged = None if name.endswith("_nm") else tags.get("wavelength_units")
        unit = match[2] or stated_units(name, {}) or tagged
        found.append(in_nanometres(source, np.array([float(match[1])]), unit)[0])
    return np.array(found)


def sorted_by_wavelength(data: _Labelled) -> _Labelled:
    """Order the bands from blue to red, without a copy if they already are."""
    if "wavelength_nm" not in data.coords:
        return data
    wavelength_nm = data["wavelength_nm"].values
    if np.all(np.diff(wavelength_nm) >= 0):
        return data
    return data.isel(band=np.argsort(wavelength_nm, kind="stable"))
