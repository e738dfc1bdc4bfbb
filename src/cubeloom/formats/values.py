"""Turn stored numbers of any type into float32 variables, with NaN for no data."""

from collections.abc import Callable, Mapping
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray

from cubeloom.errors import InputError
from cubeloom.formats import limits
from cubeloom.formats.containers import Container, Stored, reading
from cubeloom.formats.layout import Axes, Layout
from cubeloom.formats.lazy import Region, lazy_if_large

Array = NDArray[Any]

_LARGEST = 9e36  # netCDF's default fill value, and GDAL's usual one, lie beyond
_SMALLEST_PEAK = 1e-30
_NO_DATA_MARKS = (-999, -9999, -99999, -32767, -32768)


def scalar(container: Container, name: str) -> Any:
    """Return an attribute, or the one-element array that stands for it in .npz and .mat files."""
    stored = container.arrays.get(name)
    if stored is None:
        return container.attrs.get(name)
    if prod(stored.shape) != 1:
        raise InputError(f"{container.name}: `{name}` has shape {stored.shape}. Give one value.")
    with reading(container.name):
        value = np.asarray(stored.read((slice(None),) * len(stored.shape))).item()
        return value.decode() if isinstance(value, bytes) else value


def check_sizes(source: str, arrays: Mapping[str, Stored], layout: Layout) -> None:
    """Refuse arrays beyond the limits, before any is read."""
    limits.check_axes(source, layout.sizes)
    for name, stored in arrays.items():
        limit = limits.MAX_SAMPLES if stored.in_pieces else limits.MAX_LOADED_SAMPLES
        limits.check_limit(source, f"samples in `{name}`", prod(stored.shape), limit)


def placed_variable(
    source: str,
    name: str,
    stored: Stored,
    layout: Layout,
    axes: Axes,
    convert: Callable[[Array, Region], Array],
    dtype: DTypeLike = np.float32,
) -> xr.Variable:
    """Order a stored array as `axes`, convert it, and repeat it along the axes that it lacks."""
    shape = tuple(layout.sizes[axis] for axis in axes)

    def read(region: Region) -> Array:
        with reading(source):
            values = layout.placements[name].read(stored, axes, region)
        if values.dtype.kind not in "buif":
            raise InputError(
                f"{source}: `{name}` holds {values.dtype.name} values. "
                "Save it as a plain, full array of real numbers."
            )
        values = convert(values, region)
        wanted = tuple(len(range(size)[at]) for size, at in zip(shape, region, strict=True))
        return values if values.shape == wanted else np.broadcast_to(values, wanted).copy()

    if stored.in_pieces:
        return lazy_if_large(axes, shape, dtype, read)
    return xr.Variable(axes, read((slice(None),) * len(axes)))


def as_float32(values: Array) -> Array:
    with np.errstate(over="ignore"):
        return values.astype(np.float32, order="C", copy=False)


def as_samples(source: str, name: str, values: Array, nodata: Any) -> Array:
    """Cast to float32; `nodata`, infinities and the libraries' huge fill values become NaN."""
    samples = as_float32(values)
    if nodata is not None:
        if isinstance(nodata, str):
            raise InputError(f"{source}: `nodata` is the text {nodata!r}. Give a number.")
        samples = np.where(samples == as_float32(np.array(nodata)), np.float32("nan"), samples)
    low, high = (end.reduce(samples, axis=None, initial=np.nan) for end in (np.fmin, np.fmax))
    peak = max(-low, high)
    if peak < _SMALLEST_PEAK and np.any(abs(values[samples == samples]) > 0):
        raise InputError(f"{source}: `{name}` is too faint for float32. Scale it up.")
    if peak > _LARGEST:
        samples = np.where(abs(samples) > _LARGEST, np.float32("nan"), samples)
    if low in _NO_DATA_MARKS and not np.any((samples > low) & (samples < low / 2)):
        raise InputError(
            f"{source}: `{name}` holds {low:.0f}, far below its other values, which looks like a "
            f"mark for no data. Replace it with NaN, or add the scalar `nodata` = {low:.0f}."
        )
    return samples
