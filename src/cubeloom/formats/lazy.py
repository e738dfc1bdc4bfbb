"""Variables that read or compute only the region that is asked for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import DTypeLike, NDArray
from xarray.backends import BackendArray
from xarray.core import indexing

LAZY_FROM_SAMPLES = 2**24

Region = tuple[slice, ...]
Reader = Callable[[Region], NDArray[Any]]


@dataclass
class _RegionArray(BackendArray):
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    read: Reader

    def __getitem__(self, key: indexing.ExplicitIndexer) -> Any:
        support = indexing.IndexingSupport.BASIC
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._read_basic)

    def _read_basic(self, key: tuple[int | slice, ...]) -> NDArray[Any]:
        region = tuple(k if isinstance(k, slice) else slice(k, k + 1) for k in key)
        return self.read(region)[tuple(slice(None) if isinstance(k, slice) else 0 for k in key)]


def lazy_if_large(
    axes: Sequence[str], shape: tuple[int, ...], dtype: DTypeLike, read: Reader
) -> xr.Variable:
    """Make a variable from `read`, which takes one slice an axis; a small one is read at once."""
    if prod(shape) <= LAZY_FROM_SAMPLES:
        return xr.Variable(axes, read((slice(None),) * len(shape)))
    return xr.Variable(
        axes, indexing.LazilyIndexedArray(_RegionArray(shape, np.dtype(dtype), read))
    )
