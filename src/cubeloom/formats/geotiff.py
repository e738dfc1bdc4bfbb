"""Read a GeoTIFF through GDAL: scaled, north up, with NaN for no data."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from numpy.typing import NDArray

from cubeloom.formats.lazy import Region


def _open(path: Path) -> Any:
    with warnings.catch_warnings(action="ignore", category=rasterio.errors.NotGeoreferencedWarning):
        return rasterio.open(path.resolve(), driver="GTiff")


def _bands(raster: Any) -> list[int]:
    roles = zip(raster.indexes, raster.colorinterp, strict=True)
    return [index for index, role in roles if role.name != "alpha"]


def describe_geotiff(path: Path) -> tuple[tuple[int, ...], list[dict[str, str]], dict[str, str]]:
    """Return the shape (band, y, x), each band's metadata, and the units if the file has them."""
    with _open(path) as raster:
        band_tags = [
            raster.tags()
            | raster.tags(band, ns="IMAGERY")
            | raster.tags(band)
            | {"description": raster.descriptions[band - 1] or ""}
            for band in _bands(raster)
        ]
        units = raster.units[0] or raster.tags().get("units")
        return (len(band_tags), *raster.shape), band_tags, {"units": units} if units else {}


def read_geotiff(path: Path, region: Region) -> NDArray[Any]:
    """Read the slices (band, y, x), whose steps are positive."""
    with _open(path) as raster:
        bands = _bands(raster)[region[0]]
        top, bottom, y_step = region[1].indices(raster.height)
        left, right, x_step = region[2].indices(raster.width)
        south_up = raster.crs is not None and raster.transform.e > 0
        rows = (raster.height - bottom, raster.height - top) if south_up else (top, bottom)
        values = raster.read(bands, window=(rows, (left, right)), masked=True)
        scale, offset = np.array([raster.scales, raster.offsets])[
            :, np.subtract(bands, 1), None, None
        ]
    scaled = np.where(values.mask, np.nan, values.data * scale + offset)
    return scaled[:, :: -y_step if south_up else y_step, ::x_step]
