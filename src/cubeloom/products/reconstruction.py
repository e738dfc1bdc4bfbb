"""Measurements in, a cube out: the one entry point for both imagers and every method."""

import shutil
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.formats.containers import Source
from cubeloom.formats.cubes import CubeWriter, Layers, Metrics, new_cube, open_cube, write_cube
from cubeloom.formats.limits import MAX_LOADED_SAMPLES
from cubeloom.formats.measurements import cube_shape, read_measurements
from cubeloom.formats.stores import plain_attrs
from cubeloom.models.deep_prior.settings import PriorSettings
from cubeloom.products.request import Request
from cubeloom.products.whiskbroom import reconstruct_whiskbroom


def reconstruct(
    measurements: Source,
    method: str = "auto",
    device: str = "auto",
    *,
    model: str | PathLike[str] | None = None,
    fallback: bool = False,
    noise_std: float | str | None = None,
    prior: PriorSettings | None = None,
    tile_places: int | None = None,
    store: str | PathLike[str] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> xr.Dataset:
    """Reconstruct a measurement file, Dataset or dict of arrays as a cube with its quality layers.

    Parameters
    ----------
    method
        `ista-cube`, `ista-net-plus`, `tv` or `deep-prior`, which runs or raises `MethodError`; or
        `auto`, which takes the best that fits, and records why if it falls back to `tv`.
    device
        `auto`, `cpu` or `cuda`.
    model
        An ONNX file from `cubeloom train`, in place of the shipped one.
    fallback
        Let `tv` stand in for a method or device that was named and cannot be used.
    noise_std
        The standard deviation of a reading, or `auto` to estimate it, in place of the file's.
    prior
        Settings of the deep prior.
    tile_places
        The side of a tile in macro-pixels. Smaller tiles need less memory.
    store
        A new zarr store. The cube is streamed into it and returned lazily, so it may exceed memory.
    attrs
        Further provenance for the cube.
    """
    request = Request(
        method,
        device,
        Path(model) if model else None,
        fallback,
        noise_std,
        prior or PriorSettings(),
        tile_places,
    )
    path = Path(store) if store else None
    if path and path.exists():
        raise InputError(f"{path}: already exists. Choose another name, or remove it first.")
    checked = read_measurements(measurements).assign_attrs(plain_attrs(attrs or {}))
    if "frames" in checked:
        return _reconstruct_cassi(checked, request, path)
    if path is None:
        _check_fits_in_memory(checked)
        return reconstruct_whiskbroom(checked, request, lambda _: _MemorySink(checked))

    def new_writer(tile_pixels: int) -> CubeWriter:
        shutil.rmtree(path, ignore_errors=True)  # tiles of a method that then failed
        return CubeWriter(path, checked, tile_pixels)

    try:
        return reconstruct_whiskbroom(checked, request, new_writer)
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise


def _reconstruct_cassi(
    measurements: xr.Dataset, request: Request, store: Path | None
) -> xr.Dataset:
    from cubeloom.products.cassi import reconstruct_cassi

    cube = reconstruct_cassi(measurements, request)
    if store is None:
        return cube
    write_cube(cube, store)
    return open_cube(store)


def _check_fits_in_memory(measurements: xr.Dataset) -> None:
    if (samples := int(np.prod(cube_shape(measurements)))) > MAX_LOADED_SAMPLES:
        raise InputError(
            f"{measurements.attrs['source']}: its cube has {samples:,} samples, and at most "
            f"{MAX_LOADED_SAMPLES:,} are held in memory. Give `store=` a path to stream it to."
        )


class _MemorySink:
    def __init__(self, measurements: xr.Dataset) -> None:
        self._measurements, self._shape = measurements, cube_shape(measurements)
        self._layers: dict[str, np.ndarray] = {}

    def write(self, y0: int, x0: int, layers: Layers) -> None:
        for name, layer in layers.items():
            if layer.shape == self._shape:
                self._layers[name] = layer
                continue
            if name not in self._layers:
                self._layers[name] = np.empty(self._shape, layer.dtype)
            self._layers[name][:, y0 : y0 + layer.shape[1], x0 : x0 + layer.shape[2]] = layer

    def finish(self, metrics: Metrics, attrs: dict[str, Any]) -> xr.Dataset:
        return new_cube(self._measurements, self._layers, metrics, attrs)
