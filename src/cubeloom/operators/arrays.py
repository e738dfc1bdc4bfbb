"""The few array operations that NumPy and torch spell differently."""

import sys
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

Array: TypeAlias = Any
"""A NumPy array or a torch tensor."""


def namespace(array: Array) -> ModuleType:
    """Return `numpy` or `torch`, whichever made the array, without importing torch."""
    return np if isinstance(array, np.ndarray) else sys.modules["torch"]


def permute(array: Array, *axes: int) -> Array:
    return array.transpose(axes) if isinstance(array, np.ndarray) else array.permute(axes)
