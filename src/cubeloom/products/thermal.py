"""The thermal bands of a cube as brightness temperature."""

from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cubeloom.errors import InputError
from cubeloom.formats import planck
from cubeloom.formats.lazy import Reader, Region, lazy_if_large


def as_brightness_temperature(cube: xr.Dataset, source: object = "the cube") -> xr.Dataset:
    """Keep the thermal bands, in kelvin, by Planck's law averaged evenly over each band.

    `brightness_temperature` and its `_uncertainty` stand in for the radiance's two layers.
    """
    if cube["radiance"].attrs.get("units") != planck.RADIANCE_UNITS:
        raise InputError(
            f"{source}: its radiance is not in {planck.RADIANCE_UNITS}, so it gives no "
            "temperature. Use a calibrated product, or state `units` in the measurement file."
        )
    bands = np.flatnonzero(np.asarray(cube.get("wavelength_nm", 0)) >= planck.THERMAL_FROM_NM)
    if not bands.size:
        raise InputError(
            f"{source}: has no band beyond {planck.THERMAL_FROM_NM:.0f} nm, so it gives no "
            "temperature. Export its radiance instead."
        )
    thermal = cube.isel(band=bands)
    radiance = thermal["radiance"].variable
    wavelength_nm = thermal["wavelength_nm"].values
    width_nm = np.broadcast_to(thermal.get("bandwidth_nm", 0), wavelength_nm.shape)

    def temperature(region: Region) -> NDArray[Any]:
        planes = zip(wavelength_nm[region[0]], width_nm[region[0]], radiance[region], strict=True)
        return np.stack([_invert(centre, width, plane.values) for centre, width, plane in planes])

    def uncertainty(region: Region) -> NDArray[Any]:
        slope = planck.planck_slope(wavelength_nm[region[0], None, None], temperature(region))
        return np.asarray(thermal["radiance_uncertainty"].variable[region].values / slope)

    def layer(read: Reader, long_name: str, standard_name: str, kind: str) -> xr.Variable:
        axes = tuple(map(str, radiance.dims))
        variable = lazy_if_large(axes, radiance.shape, np.float32, lambda at: read(at).astype("f4"))
        variable.attrs = {"long_name": long_name, "standard_name": standard_name, "units": "K"}
        variable.attrs["units_metadata"] = f"temperature: {kind}"
        if "grid_mapping" in radiance.attrs:
            variable.attrs["grid_mapping"] = radiance.attrs["grid_mapping"]
        return variable

    standard_name = "toa_brightness_temperature"
    layers = {
        "brightness_temperature": layer(
            temperature, "brightness temperature", standard_name, "on_scale"
        )
    }
    if "radiance_uncertainty" in thermal:
        layers["brightness_temperature_uncertainty"] = layer(
            uncertainty,
            "one standard deviation of brightness temperature, to first order",
            f"{standard_name} standard_error",
            "difference",
        )
    return thermal.drop_vars(["radiance", "radiance_uncertainty"], errors="ignore").assign(layers)


def _invert(centre_nm: float, width_nm: float, radiance: NDArray[Any]) -> NDArray[Any]:
    """Invert at the band's centre, and take off the bias that its width gives a black body."""
    true_k = np.geomspace(100, 3000, 200)
    across_nm = centre_nm + width_nm * np.linspace(-0.5, 0.5, 65)[1::2, None]
    in_band = planck.planck_radiance(across_nm, true_k).mean(axis=0)
    apparent_k = planck.brightness_temperature(centre_nm, in_band)
    at_centre = planck.brightness_temperature(centre_nm, radiance)
    return np.asarray(at_centre - np.interp(at_centre, apparent_k, apparent_k - true_k))
