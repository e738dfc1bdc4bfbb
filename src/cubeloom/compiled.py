"""The one way in which inner loops are compiled: cached on disk, and free to run in threads."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])

_jit = partial(njit, nogil=True, fastmath=True, error_model="numpy")


def compiled(function: Function) -> Function:
    try:
        return cast(Function, _jit(cache=True)(function))
    except RuntimeError:  # a read-only installation, run by an account with no home
        warnings.warn(
            "cubeloom can write neither beside itself nor in ~/.cache, so it compiles its kernels "
            "anew in every run. Set NUMBA_CACHE_DIR to a folder that it may write.",
            stacklevel=1,
        )
        return cast(Function, _jit()(function))
