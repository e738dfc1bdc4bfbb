"""Cubes as netCDF and as Cloud-Optimised GeoTIFF, written a strip at a time."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from cubeloom.errors import InputError, require
from cubeloom.formats.containers import reading
from cubeloom.formats.cubes import layer_names, open_cube
from cubeloom.formats.geolocation import Pointing
from cubeloom.formats.outputs import staged_output
from cubeloom.formats.scenes import CUBE_AXES
from cubeloom.formats.stores import plain_attrs, save_netcdf
from cubeloom.products.thermal import as_brightness_temperature

_BLOCK = 512


def export(
    cube_path: Path,
    output: Path,
    *,
    layer: str | None = None,
    brightness_temperature: bool = False,
    overwrite: bool = False,
) -> None:
    """Write every layer to a .nc file, or one (by default the image itself) to a .tif."""
    suffix = output.suffix.lower()
    if suffix not in (".nc", ".tif", ".tiff"):
        raise InputError(f"{output}: the name must end in .nc (netCDF) or .tif. Choose another.")
    with open_cube(cube_path) as opened, staged_output(output, overwrite) as staged:
        cube = opened
        if brightness_temperature:
            with reading(cube_path):
                cube = as_brightness_temperature(opened, cube_path)
        if layer is not None and (suffix == ".nc" or layer not in layer_names(cube)):
            raise InputError(
                f"{cube_path}: --layer chooses one of {', '.join(layer_names(cube))} for a "
                "GeoTIFF, and netCDF holds them all. Correct the option or leave it out."
            )
        if suffix == ".nc":
            _write_netcdf(cube, staged, cube_path)
        else:
            image = "brightness_temperature" if brightness_temperature else "radiance"
            _write_geotiff(cube, layer or image, staged, cube_path)


def _strips(layer: xr.DataArray, source: Path) -> Iterator[tuple[int, slice, NDArray[Any]]]:
    bands, height, _ = layer.shape
    for band in range(bands):
        for top in range(0, height, _BLOCK):
            rows = slice(top, min(top + _BLOCK, height))
            with reading(source):
                values = layer.variable[band, rows].values
            yield band, rows, values


def _write_netcdf(cube: xr.Dataset, path: Path, source: Path) -> None:
    import netCDF4

    with reading(source):
        frame = cube.drop_vars(layer_names(cube)).compute()
    if "wavelength_nm" in frame.coords:
        steps = np.diff(frame["wavelength_nm"])
        if np.all(steps > 0) or np.all(steps < 0):  # GDAL labels each band with this coordinate
            frame.coords["band"] = frame["wavelength_nm"].variable
    save_netcdf(frame, path)
    with netCDF4.Dataset(path, "a") as file:
        if "coordinates" in file.ncattrs():  # xarray's note of coordinates that have no layer yet
            file.delncattr("coordinates")
        for axis in CUBE_AXES:
            if axis not in file.dimensions:
                file.createDimension(axis, cube.sizes[axis])
        for name in layer_names(cube):
            layer = cube[name]
            variable = file.createVariable(
                name,
                layer.dtype.name,
                CUBE_AXES,
                compression="zlib",
                complevel=1,
                fletcher32=True,
                chunksizes=(1, *(min(_BLOCK, length) for length in layer.shape[1:])),
                fill_value=np.nan if layer.dtype.kind == "f" else False,
            )
            attrs = dict(layer.attrs)
            if "flag_masks" in attrs:  # zarr's JSON lost their type, which CF wants as the layer's
                attrs["flag_masks"] = np.array(attrs["flag_masks"], layer.dtype)
            if names := [str(coord) for coord in layer.coords if coord not in CUBE_AXES]:
                attrs["coordinates"] = " ".join(names)
            variable.setncatts(plain_attrs(attrs))
            for band, rows, values in _strips(layer, source):
                variable[band, rows] = values


def _write_geotiff(cube: xr.Dataset, name: str, path: Path, source: Path) -> None:
    rasterio = require("rasterio", "gdal", "Writing a GeoTIFF")
    from rasterio.shutil import copy

    layer = cube[name]
    bands, height, width = layer.shape
    real = layer.dtype.kind == "f"
    profile = {"count": bands, "height": height, "width": width, "dtype": layer.dtype}
    if pointing := Pointing.from_attrs(cube.attrs):
        profile["crs"] = pointing.proj_string()
        profile["transform"] = rasterio.Affine(*pointing.transform())
    # GDAL makes a COG only as a copy of a finished raster.
    draft = path.with_name(f"draft-{path.name}")
    with (
        warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning),
        rasterio.Env(GDAL_CACHEMAX=256 * 2**20),
    ):
        options = {"tiled": True, "interleave": "band", "photometric": "minisblack"}
        nodata = np.nan if real else None
        with rasterio.open(draft, "w", "GTiff", nodata=nodata, **options, **profile) as raster:
            raster.update_tags(**plain_attrs(cube.attrs | layer.attrs))
            raster.units = [layer.attrs.get("units")] * bands
            _label_bands(raster, cube)
            for band, rows, values in _strips(layer, source):
                raster.write(values, band + 1, window=((rows.start, rows.stop), (0, width)))
        copy(
            draft,
            path,
            driver="COG",
            compress="deflate",
            level=1,
            predictor="yes",
            bigtiff="if_safer",
            resampling="average" if real else "nearest",
        )


def _label_bands(raster: Any, cube: xr.Dataset) -> None:
    """Give wavelengths as ENVI and QGIS read them, and in GDAL's own IMAGERY domain."""
    for band, centre in enumerate(np.asarray(cube.get("wavelength_nm", [])), start=1):
        raster.set_band_description(band, f"{centre:g} nm")
        raster.update_tags(band, wavelength=centre, wavelength_units="nm")
        raster.update_tags(band, ns="IMAGERY", CENTRAL_WAVELENGTH_UM=centre / 1000)
    for band, width in enumerate(np.asarray(cube.get("bandwidth_nm", [])), start=1):
        raster.update_tags(band, ns="IMAGERY", FWHM_UM=float(width) / 1000)
