"""Scenes: the cubes that are simulated, trained on and scored against."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats.containers import Container, Source, Stored, open_container, reading
from cubeloom.formats.layout import Axes, find_layout
from cubeloom.formats.lazy import Region
from cubeloom.formats.names import with_known_names
from cubeloom.formats.planck import standard_units
from cubeloom.formats.values import Array, as_samples, check_sizes, placed_variable, scalar
from cubeloom.formats.wavelengths import from_band_tags, in_nanometres, sorted_by_wavelength

CUBE_AXES = ("band", "y", "x")
SIDE_ATTR = "macro_pixel_side"

_CUBE_NAMES = ("cube", "radiance")
_FORMS: dict[str, list[Axes]] = {
    "wavelength_nm": [("band",)],
    "cube": [CUBE_AXES, ("y", "x", "band")],
}


def read_scene(source: Source, *, need_wavelengths: bool = True) -> xr.DataArray:
    """Read a float32 cube (band, y, x): blue to red, north up, NaN where there is no data.

    A large scene stays lazy if its container allows that.
    """
    with open_container(source) as opened:
        container = with_known_names(_stack_gdal_bands(opened), [*_CUBE_NAMES, "units", "nodata"])
        name, cube = container.name, _find_cube(container)
        wavelengths = _find_wavelengths(container, need_wavelengths)
        arrays = ({"wavelength_nm": wavelengths} if wavelengths else {}) | {"cube": cube}
        layout = find_layout(name, arrays, _FORMS)
        check_sizes(name, arrays, layout)
        nodata = scalar(container, "nodata")

        def convert_cube(values: Array, _: Region) -> Array:
            return as_samples(name, "cube", values, nodata)

        scene = xr.DataArray(placed_variable(name, "cube", cube, layout, CUBE_AXES, convert_cube))
        if wavelengths:
            units = wavelengths.attrs.get("units")
            scene.coords["wavelength_nm"] = placed_variable(
                name,
                "wavelength_nm",
                wavelengths,
                layout,
                ("band",),
                lambda values, _: in_nanometres(name, values, units),
            )
        held = layout.placements["cube"].held
        if cube.axes and "y" in held and _runs_north(container, cube.axes[held.index("y")]):
            scene = scene.isel(y=slice(None, None, -1))
        scene.attrs["source"] = name
        if isinstance(side := cube.attrs.get(SIDE_ATTR), int | np.integer) and side > 0:
            scene.attrs[SIDE_ATTR] = int(side)
        if units := cube.attrs.get("units") or scalar(container, "units"):
            scene.attrs["units"] = standard_units(units)
    return sorted_by_wavelength(scene.rename("radiance"))


def _find_cube(container: Container) -> Stored:
    """Take the variable that is named as a cube, or else the only one that could be."""
    arrays = container.arrays
    for name in _CUBE_NAMES:
        if name in arrays:
            return arrays[name]
    images = [stored for stored in arrays.values() if sum(n > 1 for n in stored.shape) >= 2]
    if len(images) == 1 and not {"readings", "frames"} & {*arrays}:
        return images[0]
    held = ", ".join(f"`{name}`" for name in arrays) or "nothing"
    raise InputError(
        f"{container.name}: holds {held}, and no scene. Save the scene as `cube` (band, y, x), "
        "with `wavelength_nm`."
    )


def _find_wavelengths(container: Container, needed: bool) -> Stored | None:
    if "wavelength_nm" in container.arrays:
        return container.arrays["wavelength_nm"]
    try:
        if "band_tags" not in container.attrs:
            raise InputError(
                f"{container.name}: has no wavelengths. Add `wavelength_nm`, one value a band."
            )
        values = from_band_tags(container.name, container.attrs["band_tags"])
    except InputError:
        if needed:
            raise
        return None
    return Stored(values.shape, values.__getitem__)


def _stack_gdal_bands(container: Container) -> Container:
    """GDAL's netCDF driver writes Band1, Band2... as variables of their own."""
    names = [name for name in container.arrays if re.fullmatch(r"Band\d+", name)]
    bands = [container.arrays[name] for name in sorted(names, key=lambda name: int(name[4:]))]
    if not bands:
        return container

    def read(region: Region) -> Array:
        return np.stack([band.read(region[1:]) for band in bands[region[0]]])

    first = bands[0]
    cube = replace(first, shape=(len(bands), *first.shape), read=read, axes=("band", *first.axes))
    attrs: dict[str, Any] = container.attrs | {"band_tags": [dict(band.attrs) for band in bands]}
    return Container(container.name, container.arrays | {"cube": cube}, attrs)


def _runs_north(container: Container, axis: str) -> bool:
    """Whether the first row is the southernmost. A plain row index says nothing of the kind."""
    coordinate = container.arrays.get(axis)
    if coordinate is None:
        return "GDAL" in container.attrs  # which writes from the bottom up
    labels = f"{axis} {coordinate.attrs.get('standard_name')} {coordinate.attrs.get('units')}"
    if len(coordinate.shape) != 1 or not re.search("^lat|north|projection_y", labels.lower()):
        return False
    with reading(container.name):
        values = coordinate.read((slice(None),))
        return bool(values[0] < values[-1])
