"""Cubes: reconstructed radiance with its uncertainty, flags and provenance, following CF."""

from collections.abc import Hashable, Mapping
from enum import IntFlag
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike, NDArray

from cubeloom import __version__
from cubeloom.errors import InputError
from cubeloom.formats.containers import open_labelled
from cubeloom.formats.geolocation import GRID_MAPPING, NOMINAL, Pointing
from cubeloom.formats.limits import check_cube_size
from cubeloom.formats.measurements import cube_shape
from cubeloom.formats.planck import RADIANCE_UNITS
from cubeloom.formats.scenes import CUBE_AXES, SIDE_ATTR
from cubeloom.formats.stores import plain_attrs, save_zarr, zarr_codecs

Layers = Mapping[str, NDArray[Any]]
Metrics = Mapping[str, ArrayLike]


class QualityFlag(IntFlag):
    """What is wrong with a pixel; 0 is good."""

    NO_DATA = 1
    MISSING = 2
    SATURATED = 4
    FILLED = 8
    POOR_FIT = 16
    ALARM = 32


# Long name and units of each variable; None stands for the radiance's units.
_DESCRIPTIONS: dict[str, tuple[str, str | None]] = {
    "radiance": ("reconstructed spectral radiance", None),
    "radiance_uncertainty": ("one standard deviation of the whole error of radiance", None),
    "wavelength_nm": ("band centre", "nm"),
    "bandwidth_nm": ("band width", "nm"),
    "completeness": ("share of the readings that were usable", "1"),
    "residual": ("RMS misfit of the readings, in noise standard deviations", "1"),
    "estimated_rmse": ("estimated RMS error of radiance", None),
    "estimated_psnr_db": ("estimated peak signal-to-noise ratio, in decibels", "1"),
    "left_out_error": ("error in predicting readings that were left out of the fit", "1"),
    "calibration_uncertainty": ("relative standard deviation of the calibration", "1"),
}
_STANDARD_NAME = "toa_outgoing_radiance_per_unit_wavelength"


def new_cube(
    measurements: xr.Dataset, layers: Layers, metrics: Metrics, attrs: Mapping[str, Any]
) -> xr.Dataset:
    """Label whole layers (band, y, x) and per-band metrics; no layer is copied."""
    described = {
        name: xr.Variable(CUBE_AXES, _typed(name, layer), _layer_attrs(name, measurements))
        for name, layer in layers.items()
    }
    per_band = {
        name: xr.Variable("band", np.asarray(values, np.float32), _describe(name, measurements))
        for name, values in metrics.items()
    }
    if "calibration_uncertainty" in measurements:
        per_band["calibration_uncertainty"] = _carried("calibration_uncertainty", measurements)
    coords: dict[Hashable, xr.Variable] = {
        name: _carried(name, measurements) for name in _band_coordinates(measurements)
    }
    carried = {k: v for k, v in measurements.attrs.items() if k not in ("units", "source")}
    own = {
        "Conventions": "CF-1.11",
        "title": "Image cube reconstructed from compressive measurements",
        "source": f"cubeloom {__version__}",
        "history": f"Reconstructed by cubeloom {__version__}",
        "software_version": __version__,
    }
    if pointing := Pointing.from_attrs(measurements.attrs):
        coords |= pointing.coordinates(*cube_shape(measurements)[1:])
        per_band[GRID_MAPPING] = pointing.grid_mapping()
        own["geolocation"] = NOMINAL
    return xr.Dataset(described | per_band, coords, plain_attrs(carried | own | dict(attrs)))


class CubeWriter:
    """Write a cube to a new zarr store region by region, holding none of it in memory.

    Regions start at multiples of `chunk` and end at one, or at the cube's edge.
    """

    def __init__(self, store: Path, measurements: xr.Dataset, chunk: int = 512) -> None:
        self.chunk = chunk
        self._store, self._measurements = store, measurements
        self._group = _new_group(store)
        self._arrays: dict[str, Any] = {}

    def write(self, y0: int, x0: int, layers: Layers) -> None:
        """Write each layer's region (band, y, x), whose top left pixel is (y0, x0)."""
        for name, layer in layers.items():
            if name not in self._arrays:
                attrs = _layer_attrs(name, self._measurements)
                if names := _band_coordinates(self._measurements):
                    attrs["coordinates"] = " ".join(names)
                shape = cube_shape(self._measurements)
                self._arrays[name] = _new_layer(self._group, name, shape, self.chunk, attrs)
            _, height, width = layer.shape
            self._arrays[name][:, y0 : y0 + height, x0 : x0 + width] = _typed(name, layer)

    def finish(self, metrics: Metrics, attrs: Mapping[str, Any]) -> xr.Dataset:
        """Add the coordinates, metrics and attributes, and open the cube lazily."""
        save_zarr(new_cube(self._measurements, {}, metrics, attrs), self._store, mode="a")
        return open_cube(self._store)


def write_cube(cube: xr.Dataset, store: Path, chunk: int = 512) -> None:
    """Write a whole cube to a new zarr store, laid out as CubeWriter does."""
    group = _new_group(store)
    layers = layer_names(cube)
    for name in layers:
        layer = cube[name]
        names = " ".join(str(coord) for coord in layer.coords if coord not in layer.dims)
        attrs = plain_attrs(layer.attrs) | ({"coordinates": names} if names else {})
        array = _new_layer(group, name, layer.shape, chunk, attrs)
        for y0 in range(0, layer.shape[1], chunk):
            array[:, y0 : y0 + chunk] = _typed(name, layer.variable[:, y0 : y0 + chunk].values)
    save_zarr(cube.drop_vars(layers), store, mode="a")


def open_cube(path: str | PathLike[str]) -> xr.Dataset:
    """Open a cube, in zarr or netCDF, lazily."""
    cube = open_labelled(Path(path), create_default_indexes=False)
    if "radiance" not in cube or cube["radiance"].dims != CUBE_AXES:
        raise InputError(
            f"{path}: has no `radiance` (band, y, x), so it is not a cube. "
            "Give the output of `cubeloom reconstruct`, or a product's cube.zarr."
        )
    check_cube_size(path, *cube["radiance"].shape)
    for axis in {"y", "x"} & {*cube.coords}:
        cube = cube.set_xindex(axis)
    return cube


def layer_names(cube: xr.Dataset) -> list[str]:
    """The variables that have a value for each pixel of each band."""
    return sorted(str(name) for name, layer in cube.data_vars.items() if layer.dims == CUBE_AXES)


def _typed(name: str, layer: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(layer, np.uint8 if name == "quality_flags" else np.float32)


def _describe(name: str, measurements: xr.Dataset) -> dict[str, Any]:
    long_name, units = _DESCRIPTIONS.get(name, (name.replace("_", " "), "1"))
    attrs = {"long_name": long_name, "units": units or measurements.attrs.get("units", "1")}
    return attrs | ({"standard_name": "radiation_wavelength"} if name == "wavelength_nm" else {})


def _carried(name: str, measurements: xr.Dataset) -> xr.Variable:
    return xr.Variable("band", measurements.variables[name].values, _describe(name, measurements))


def _band_coordinates(measurements: xr.Dataset) -> list[str]:
    return [name for name in ("wavelength_nm", "bandwidth_nm") if name in measurements.variables]


def _layer_attrs(name: str, measurements: xr.Dataset) -> dict[str, Any]:
    attrs = _describe(name, measurements)
    if name == "quality_flags":
        attrs = {
            "long_name": "what is wrong with a pixel; 0 is good",
            "standard_name": "quality_flag",
            "flag_masks": np.array(list(QualityFlag), np.uint8),
            "flag_meanings": " ".join(str(flag.name).lower() for flag in QualityFlag),
        }
    elif attrs["units"] == RADIANCE_UNITS:
        attrs["standard_name"] = _STANDARD_NAME + ("" if name == "radiance" else " standard_error")
    if name == "radiance":
        attrs["ancillary_variables"] = "radiance_uncertainty quality_flags"
        if side := measurements.sizes.get("micro_y"):
            attrs[SIDE_ATTR] = side
    if Pointing.from_attrs(measurements.attrs):
        attrs["grid_mapping"] = GRID_MAPPING
    return attrs


def _new_group(store: Path) -> Any:
    import zarr

    return zarr.create_group(zarr.storage.LocalStore(store.resolve()), zarr_format=3)


def _new_layer(
    group: Any, name: str, shape: tuple[int, ...], chunk: int, attrs: Mapping[str, Any]
) -> Any:
    """A chunk that is lost reads as the fill value, which must therefore say "no data"."""
    flags = name == "quality_flags"
    return group.create_array(
        name,
        shape=shape,
        chunks=(1, min(chunk, shape[1]), min(chunk, shape[2])),
        dtype=np.uint8 if flags else np.float32,
        fill_value=int(QualityFlag.NO_DATA) if flags else np.nan,
        compressors=zarr_codecs(),
        dimension_names=CUBE_AXES,
        attributes={key: np.asarray(value).tolist() for key, value in attrs.items()},
        config={"write_empty_chunks": True},
    )
