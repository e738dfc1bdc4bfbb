"""Open any container of named arrays so that shapes are known before a sample is read."""

import os
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.lib import format as npy
from numpy.typing import NDArray

from cubeloom.errors import CubeloomError, InputError, require
from cubeloom.formats.lazy import Reader
from cubeloom.formats.outputs import is_zarr

Source = str | os.PathLike[str] | xr.Dataset | Mapping[str, Any]

_MAPPING = "the dict"
_MAGIC = {
    "npz": (b"PK\x03\x04",),
    "mat": (b"MATLAB ",),
    "netcdf": (b"\x89HDF\r\n\x1a\n", b"CDF\x01", b"CDF\x02", b"CDF\x05"),
    "geotiff": (b"II*\x00", b"MM\x00*", b"II+\x00", b"MM\x00+"),
}


@dataclass(frozen=True)
class Stored:
    """An array as its container holds it. `axes` is empty where the container names none."""

    shape: tuple[int, ...]
    read: Reader
    axes: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    in_pieces: bool = False  # a region can be read alone, even after the container is closed


@dataclass(frozen=True)
class Container:
    """Named arrays and attributes; `name` is what messages call them."""

    name: str
    arrays: dict[str, Stored]
    attrs: dict[str, Any] = field(default_factory=dict)


def file_kind(path: Path) -> str | None:
    """Tell "npz", "mat", "netcdf", "geotiff" or "zarr" by content; None for anything else."""
    if path.is_dir():
        return "zarr" if is_zarr(path) else None
    with path.open("rb") as file:
        head = file.read(8)
    return next((kind for kind, magic in _MAGIC.items() if head.startswith(magic)), None)


@contextmanager
def reading(name: object) -> Iterator[None]:
    """Report a damaged file as bad input; each library has its own exceptions for it."""
    try:
        yield
    except CubeloomError:
        raise
    except Exception as error:
        raise InputError(
            f"{name}: cannot be read ({error}). If it is damaged, copy or save it again."
        ) from error


@contextmanager
def open_container(source: Source) -> Iterator[Container]:
    """Open a file, or view a Dataset or named arrays as one."""
    if isinstance(source, xr.Dataset):
        yield _from_dataset(str(source.attrs.get("source", "the Dataset")), source)
        return
    if isinstance(source, Mapping):
        with reading(_MAPPING):
            container = _from_mapping(source)
        yield container
        return
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"a {type(source).__name__}: does not say which array is which. "
            "Give a file's path, an xarray Dataset, or a dict of named arrays."
        )
    path = Path(source)
    with ExitStack() as stack:
        with reading(path):
            container = _OPENERS[_known_kind(path)](path, stack)
        yield container


def open_labelled(path: Path, **options: Any) -> xr.Dataset:
    """Open a netCDF file or a zarr store lazily."""
    with reading(path):
        kind = _known_kind(path)
        if kind == "netcdf":
            return xr.open_dataset(path, engine="netcdf4", cache=False, **options)
        if kind != "zarr":
            raise InputError(
                f"{path}: is neither a zarr store nor a netCDF file. Give one of them."
            )
        from zarr.storage import LocalStore

        store: Any = LocalStore(path.resolve(), read_only=True)
        return xr.open_dataset(store, engine="zarr", consolidated=False, cache=False, **options)


def _known_kind(path: Path) -> str:
    if not path.exists():
        raise InputError(f"{path}: no such file. Check the path.")
    if kind := file_kind(path):
        return kind
    raise InputError(
        f"{path}: is not an .npz, MATLAB (v5 or later), netCDF, zarr or GeoTIFF file. "
        "Save the arrays, under their names, in one of these."
    )


def _whole(shape: tuple[int, ...], load: Callable[[], Any]) -> Stored:
    return Stored(tuple(shape), lambda region: np.asarray(load())[region])


def _open_npz(path: Path, stack: ExitStack) -> Container:
    archive = stack.enter_context(zipfile.ZipFile(path))

    def load(member: zipfile.ZipInfo) -> NDArray[Any]:
        with archive.open(member) as stream:
            return npy.read_array(stream, allow_pickle=False)

    arrays = {}
    for member in archive.infolist():
        if not member.filename.endswith(".npy"):
            continue
        with archive.open(member) as stream:
            first_version = npy.read_magic(stream) == (1, 0)
            read_header = npy.read_array_header_1_0 if first_version else npy.read_array_header_2_0
            shape, _, dtype = read_header(stream)
        if not dtype.hasobject and prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} claims shape {shape}, more than it holds")
        arrays[member.filename.removesuffix(".npy")] = _whole(shape, partial(load, member))
    return Container(str(path), arrays)


def _open_mat(path: Path, stack: ExitStack) -> Container:
    from scipy.io import matlab

    if matlab.matfile_version(path, appendmat=False)[0] == 2:
        return _open_mat_hdf5(path, stack)

    def load(name: str) -> Any:
        return matlab.loadmat(path, appendmat=False, variable_names=[name])[name]

    listed = matlab.whosmat(path, appendmat=False)
    arrays = {name: _whole(shape, partial(load, name)) for name, shape, _ in listed if all(shape)}
    return Container(str(path), arrays)


def _open_mat_hdf5(path: Path, stack: ExitStack) -> Container:
    """Version 7.3: HDF5, with the axes reversed and text as UTF-16 code units."""
    import h5py

    def stored(node: Any) -> Stored:
        if isinstance(node, h5py.Group):  # a struct or a sparse matrix
            return _whole((), object)
        if node.attrs.get("MATLAB_class") == b"char" and node.size < 2**16:
            return _whole((), lambda: node[()].astype("<u2").tobytes().decode("utf-16-le"))
        return _whole(node.shape[::-1], lambda: node[()].T)

    arrays = {
        name: stored(node)
        for name, node in stack.enter_context(h5py.File(path, "r")).items()
        if not name.startswith("#") and not node.attrs.get("MATLAB_empty")
    }
    return Container(str(path), arrays)


def _open_netcdf_or_zarr(path: Path, stack: ExitStack) -> Container:
    # Without indexes no coordinate is loaded, whatever length the file claims for it.
    dataset = open_labelled(path, create_default_indexes=False, decode_cf=False)
    return _from_dataset(str(path), stack.enter_context(dataset))


def _from_variable(key: str, variable: xr.Variable) -> Stored:
    if variable.attrs:
        variable = xr.conventions.decode_cf_variable(
            key, variable, decode_times=False, decode_timedelta=False, decode_endianness=False
        )
    axes = tuple(map(str, variable.dims))
    return Stored(variable.shape, lambda at: variable[at].values, axes, variable.attrs, True)


def _from_dataset(name: str, dataset: xr.Dataset) -> Container:
    arrays = {str(key): _from_variable(str(key), each) for key, each in dataset.variables.items()}
    return Container(name, arrays, dict(dataset.attrs))


def _from_mapping(arrays: Mapping[Any, Any]) -> Container:
    """As NumPy, netCDF4 and `loadmat` return them; the last adds `__header__` and such."""

    def stored(key: str, value: Any) -> Stored:
        if isinstance(value, xr.DataArray | xr.Variable):
            return _from_variable(key, xr.as_variable(value))
        if np.ma.is_masked(values := np.asanyarray(value)):
            values = np.ma.filled(values.astype(np.float64), np.nan)
        return Stored(values.shape, np.asarray(values).__getitem__)

    given = {key: value for key, value in arrays.items() if not key.startswith("__")}
    named = {key: stored(key, value) for key, value in given.items() if value is not None}
    return Container(_MAPPING, {key: each for key, each in named.items() if all(each.shape)})


def _open_geotiff(path: Path, stack: ExitStack) -> Container:
    require("rasterio", "gdal", f"{path}: reading a GeoTIFF")
    from cubeloom.formats.geotiff import describe_geotiff, read_geotiff

    shape, band_tags, attrs = describe_geotiff(path)

    cube = Stored(shape, partial(read_geotiff, path), ("band", "y", "x"), attrs, in_pieces=True)
    return Container(str(path), {"cube": cube}, {"band_tags": band_tags})


_OPENERS = {
    "npz": _open_npz,
    "mat": _open_mat,
    "netcdf": _open_netcdf_or_zarr,
    "zarr": _open_netcdf_or_zarr,
    "geotiff": _open_geotiff,
}
