"""How labelled data is laid down in zarr and netCDF: checksummed, and readable by plain xarray."""

import json
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xarray as xr


def zarr_codecs() -> tuple[Any, ...]:
    """Zstandard with its own checksum, so that a flipped bit is an error and never data."""
    from zarr.codecs import ZstdCodec

    return (ZstdCodec(level=1, checksum=True),)


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    """Keep text, numbers and arrays; spell the rest as JSON, which netCDF can hold too."""
    return {
        str(name): value
        if isinstance(value, str | int | float | np.number | np.ndarray)
        and not isinstance(value, bool)
        else json.dumps(value, default=str)
        for name, value in attrs.items()
        if value is not None
    }


def save_zarr(dataset: xr.Dataset, store: Path, mode: Literal["w-", "a"] = "w-") -> None:
    """Write a Dataset, and index the store's metadata so that it opens in one read."""
    from zarr.storage import LocalStore

    encoding = {name: {"compressors": zarr_codecs()} for name in dataset.variables}
    target: Any = LocalStore(store.resolve())
    with warnings.catch_warnings():
        # xarray warns on opening a store without this index, and zarr on writing one.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        dataset.drop_encoding().to_zarr(
            target, mode=mode, encoding=encoding, zarr_format=3, write_empty_chunks=True
        )


def save_netcdf(dataset: xr.Dataset, path: Path) -> None:
    """Write a Dataset as netCDF-4. CF forbids a fill value on coordinates."""
    encoding: dict[Hashable, dict[str, Any]] = {
        name: {"_FillValue": None} for name in dataset.coords
    }
    plain = dataset.drop_encoding()
    plain.attrs = plain_attrs(dataset.attrs)
    plain.to_netcdf(path, engine="netcdf4", encoding=encoding)
