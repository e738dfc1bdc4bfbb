"""Measurement files, and the Dataset that calibration hands to reconstruction."""

from collections.abc import Mapping
from datetime import datetime
from enum import IntFlag
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats import limits
from cubeloom.formats.containers import Container, Source, open_container
from cubeloom.formats.digests import content_sha256
from cubeloom.formats.geolocation import POINTING_ATTRS
from cubeloom.formats.layout import Axes, Layout, find_layout
from cubeloom.formats.lazy import Region
from cubeloom.formats.names import unused_names, with_known_names
from cubeloom.formats.outputs import staged_output
from cubeloom.formats.planck import standard_units
from cubeloom.formats.stores import save_netcdf, save_zarr
from cubeloom.formats.values import (
    Array,
    as_float32,
    as_samples,
    check_sizes,
    placed_variable,
    scalar,
)
from cubeloom.formats.wavelengths import in_nanometres, sorted_by_wavelength


class ReadingFlag(IntFlag):
    """Why a reading is NaN."""

    MISSING = 1
    SATURATED = 2
    CONFLICT = 4


READING_AXES = ("band", "row", "column", "exposure")
FRAME_AXES = ("shot", "y", "detector_x")

# The forms that each variable may take. One without the band axis holds for every band.
_PER_BAND: list[Axes] = [("band",), ()]
_WHISKBROOM: dict[str, list[Axes]] = {
    "readings": [READING_AXES],
    "masks": [("mask_row", "mask_column", "exposure", "micro_y", "micro_x")],
    "wavelength_nm": [("band",)],
    "reading_flags": [READING_AXES],
    "noise_std": [*_PER_BAND, READING_AXES],
    "alpha": _PER_BAND,
    "beta": _PER_BAND,
    "psf": [("band", "psf_y", "psf_x"), ("psf_y", "psf_x")],
    "throughput": [("band", "micro_y", "micro_x"), ("micro_y", "micro_x")],
    "bandwidth_nm": _PER_BAND,
    "calibration_uncertainty": _PER_BAND,
    "alarms": [("row", "column")],
}
_CASSI: dict[str, list[Axes]] = {
    "frames": [FRAME_AXES],
    "wavelength_nm": [("band",)],
    "aperture": [("shot", "y", "x"), ("shot", "band", "y", "x")],
    "dispersion_step": [()],
    "reading_flags": [FRAME_AXES],
    "noise_std": [(), ("shot",), FRAME_AXES],
    "bandwidth_nm": _PER_BAND,
    "calibration_uncertainty": _PER_BAND,
}
_REQUIRED = {
    "readings": ("readings", "masks"),
    "frames": ("frames", "aperture", "dispersion_step", "wavelength_nm"),
}
_TEXT_ATTRS = ("units", "time_coverage_start", "time_coverage_end", "granule_id", "calibration_id")
_ATTRS = (*_TEXT_ATTRS, *POINTING_ATTRS)
_NAMES = {*_WHISKBROOM, *_CASSI, *_ATTRS, "nodata"}
_TYPES = {"reading_flags": np.uint8, "alarms": np.bool_, "dispersion_step": np.int64}
_NEVER_NEGATIVE = ("noise_std", "throughput", "bandwidth_nm", "calibration_uncertainty")


def read_measurements(source: Source) -> xr.Dataset:
    """Read and check measurements, and give them the standard names, axes and types.

    Arrays may be views of the source's; large ones from netCDF, zarr or a Dataset stay lazy.
    Whiskbroom bands are sorted by wavelength. CASSI bands keep their order, which sets their shift.
    """
    with open_container(source) as opened:
        container = with_known_names(opened, _NAMES)
        data_name = _data_name(container)
        forms = _WHISKBROOM if data_name == "readings" else _CASSI
        unused = unused_names(container, [*forms, *_ATTRS, "nodata"])
        arrays = {name: container.arrays[name] for name in forms if name in container.arrays}
        layout = find_layout(container.name, arrays, forms)
        check_sizes(container.name, arrays, layout)
        limits.check_cube_size(container.name, *_cube_shape(layout.sizes))
        variables = _read_variables(container, data_name, layout)
        attrs = _read_attrs(container, data_name)
    if unused:
        attrs["unused_variables"] = ", ".join(unused)
    if not isinstance(source, Mapping):
        attrs["input_sha256"] = content_sha256(Path(source))
    coords = {"wavelength_nm": variables.pop("wavelength_nm")} if "wavelength_nm" in arrays else {}
    measurements = xr.Dataset(variables, coords, attrs)
    if data_name == "frames":
        _check_cassi(measurements)
        return measurements
    _check_whiskbroom(measurements)
    return sorted_by_wavelength(measurements)


def write_measurements(measurements: xr.Dataset, path: Path, overwrite: bool = False) -> None:
    """Write an .npz, .mat, .nc or .zarr file, as the suffix says."""
    suffix = path.suffix.lower()
    if suffix not in (".npz", ".mat", ".nc", ".zarr"):
        raise InputError(f"{path}: the name must end in .npz, .mat, .nc or .zarr. Choose another.")
    dataset = read_measurements(measurements)
    for name in ("source", "input_sha256", "unused_variables"):
        dataset.attrs.pop(name, None)
    with staged_output(path, overwrite) as staged:
        if suffix in (".nc", ".zarr"):
            (save_netcdf if suffix == ".nc" else save_zarr)(dataset, staged)
            return
        arrays: dict[str, Any] = {str(name): dataset[name].values for name in dataset.variables}
        arrays |= {name: dataset.attrs[name] for name in _ATTRS if name in dataset.attrs}
        with staged.open("wb") as file:
            if suffix == ".npz":
                np.savez(file, **arrays)
            else:
                from scipy.io import savemat

                savemat(file, arrays)


def cube_shape(measurements: xr.Dataset) -> tuple[int, int, int]:
    """The bands, height and width of the cube that these measurements give."""
    return _cube_shape(measurements.sizes)


def _cube_shape(sizes: Mapping[Any, int]) -> tuple[int, int, int]:
    if side := sizes.get("micro_y"):
        return sizes["band"], sizes["row"] * side, sizes["column"] * side
    return sizes["band"], sizes["y"], sizes["x"]


def _data_name(container: Container) -> str:
    present = [name for name in _REQUIRED if name in container.arrays]
    if len(present) == 1 and all(name in container.arrays for name in _REQUIRED[present[0]]):
        return present[0]
    held = ", ".join(f"`{name}`" for name in container.arrays) or "nothing"
    raise InputError(
        f"{container.name}: holds {held}. A measurement file needs either `readings` and `masks`, "
        "or (CASSI) `frames`, `aperture`, `dispersion_step` and `wavelength_nm`. "
        "Save one of these sets as top-level variables."
    )


def _read_variables(container: Container, data_name: str, layout: Layout) -> dict[str, xr.Variable]:
    source, nodata = container.name, scalar(container, "nodata")
    variables: dict[str, xr.Variable] = {}

    def convert_data(values: Array, region: Region) -> Array:
        samples = as_samples(source, data_name, values, nodata)
        if flags is not None and (flagged := flags[region].values != 0).any():
            return np.where(flagged, np.float32("nan"), samples)
        return samples

    def convert(name: str, values: Array, _: Region) -> Array:
        if name == "wavelength_nm":
            return in_nanometres(source, values, container.arrays[name].attrs.get("units"))
        return _checked(source, name, values, may_lack=values.ndim > 1 and name == "noise_std")

    def place(name: str, converter: Any) -> xr.Variable:
        axes = layout.placements[name].axes
        if data_name == "readings" and name not in ("masks", "alarms") and "band" not in axes:
            axes = ("band", *axes)
        elif name in ("bandwidth_nm", "calibration_uncertainty"):
            axes = ("band",)
        stored, dtype = container.arrays[name], _TYPES.get(name, np.float32)
        return placed_variable(source, name, stored, layout, axes, converter, dtype)

    for name in layout.placements:
        if name != data_name:
            variables[name] = place(name, partial(convert, name))
    flags = variables.get("reading_flags")
    return {data_name: place(data_name, convert_data)} | variables


def _checked(source: str, name: str, values: Array, may_lack: bool) -> Array:
    """Cast a variable other than the readings to its type, refusing impossible values."""
    with np.errstate(invalid="ignore"):
        cast = values.astype(_TYPES[name], copy=False) if name in _TYPES else as_float32(values)
    if name in _TYPES:
        fault = cast is not values and (cast != values).any() and "a whole number in its range"
    elif np.isinf(cast).any() or (not may_lack and np.isnan(cast).any()):
        fault = "finite"
    else:
        fault = name in _NEVER_NEGATIVE and (cast < 0).any() and "zero or more"
    if fault:
        raise InputError(f"{source}: `{name}` holds a value that is not {fault}. Correct it.")
    return cast


def _read_attrs(container: Container, data_name: str) -> dict[str, Any]:
    attrs: dict[str, Any] = {}
    if units := container.arrays[data_name].attrs.get("units"):
        attrs["units"] = units
    attrs |= container.attrs
    for name in _ATTRS:
        if (value := scalar(container, name)) is None:
            continue
        try:
            attrs[name] = str(value) if name in _TEXT_ATTRS else float(value)
            if name.startswith("time_"):
                datetime.fromisoformat(str(value))
        except (TypeError, ValueError) as error:
            wanted = "an ISO 8601 time" if name in _TEXT_ATTRS else "a number"
            raise InputError(f"{container.name}: `{name}` is {value!r}. Give {wanted}.") from error
    if attrs.get("units"):
        attrs["units"] = standard_units(attrs["units"])
    attrs.pop("nodata", None)
    return attrs | {"source": container.name}


def _check_whiskbroom(measurements: xr.Dataset) -> None:
    source, variables = measurements.attrs["source"], measurements.variables
    if "psf" in variables:
        psf = variables["psf"].values
        if not (psf.shape[1] % 2 and psf.shape[2] % 2 and np.all(psf.sum(axis=(1, 2)) > 0)):
            raise InputError(
                f"{source}: `psf` has kernels of {psf.shape[1]} x {psf.shape[2]} with sums from "
                f"{psf.sum(axis=(1, 2)).min():g}. Give each odd sides, so that it has a centre, "
                "and a positive sum."
            )
    alpha = variables["alpha"].values if "alpha" in variables else 0
    beta = variables["beta"].values if "beta" in variables else 1
    if np.any(wrong := np.greater_equal(alpha, beta)):
        raise InputError(
            f"{source}: `alpha` is not below `beta` in band {np.argmax(wrong) + 1}. "
            "Give alpha for a mirror that is off, and beta for one that is on."
        )


def _check_cassi(measurements: xr.Dataset) -> None:
    source, sizes = measurements.attrs["source"], measurements.sizes
    step = int(measurements["dispersion_step"])
    needed = sizes["x"] + abs(step) * (sizes["band"] - 1)
    if sizes["detector_x"] != needed:
        raise InputError(
            f"{source}: `frames` is {sizes['detector_x']} wide, but an aperture {sizes['x']} wide "
            f"with {sizes['band']} bands and `dispersion_step` {step} fills {needed}. "
            "Check the step and `wavelength_nm`, and crop the frames to the lit columns."
        )
    if step == 0 and sizes["band"] > 1:
        aperture = measurements["aperture"].values
        if aperture.ndim == 3 or np.all(aperture == aperture[:, :1]):
            raise InputError(
                f"{source}: `dispersion_step` is 0 and `aperture` is the same in every band, so "
                "nothing tells the bands apart. Give the step, or an aperture (shot, band, y, x)."
            )
