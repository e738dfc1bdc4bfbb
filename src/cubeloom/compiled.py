"""The one way in which inner loops are compiled: cached on disk, and free to run in threads."""

from numba import njit

compiled = njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
