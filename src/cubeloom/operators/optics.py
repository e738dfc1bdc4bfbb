"""Blur before the mirrors, as a sum of separable terms."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from cubeloom.operators.arrays import Array

if TYPE_CHECKING:
    from scipy.sparse import csr_array


def separate(psf: np.ndarray, tolerance: float = 1e-6) -> tuple[np.ndarray, np.ndarray]:
    """Split a kernel into the fewest vertical and horizontal (term, tap) factors that fit it.

    What is dropped is under `tolerance` times the first term; the kernel's sum is kept.
    """
    left, values, right = np.linalg.svd(psf.astype(np.float64), full_matrices=False)
    kept = values > tolerance * values[0]
    vertical, horizontal = (left[:, kept] * values[kept]).T, right[kept]
    return vertical * psf.sum() / (vertical.T @ horizontal).sum(), horizontal


def convolution_entries(taps: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return values, rows and columns of true convolution; borders as NumPy's `symmetric`."""
    sources = np.pad(np.arange(size), len(taps) // 2, "symmetric")
    columns = np.lib.stride_tricks.sliding_window_view(sources, len(taps)).ravel()
    rows = np.repeat(np.arange(size), len(taps))
    return np.tile(taps[::-1].astype(np.float32), size), rows, columns


def convolution_matrix(taps: np.ndarray, size: int) -> "csr_array":
    from scipy.sparse import csr_array

    values, rows, columns = convolution_entries(taps, size)
    return csr_array((values, (rows, columns)), shape=(size, size))


@dataclass(frozen=True, eq=False)
class Blur:
    """Convolve each band with its own point spread function.

    blurred[b] = psf[b] * scene[b], about the kernel's centre, with mirrored borders

    Attributes
    ----------
    psf : (band, odd, odd) array
    """

    psf: np.ndarray

    def forward(self, scene: np.ndarray) -> np.ndarray:
        """Blur a (band, y, x) array."""
        return self._apply(scene, transposed=False)

    def adjoint(self, blurred: np.ndarray) -> np.ndarray:
        """Apply the exact transpose, borders included."""
        return self._apply(blurred, transposed=True)

    def _apply(self, cube: np.ndarray, transposed: bool) -> np.ndarray:
        result = np.zeros(cube.shape, np.result_type(cube, np.float32))
        for plane, psf, out in zip(cube, self.psf, result, strict=True):
            for taps in zip(*separate(psf), strict=True):
                down, across = map(convolution_matrix, taps, plane.shape)
                out += down.T @ plane @ across if transposed else down @ plane @ across.T
        return result


@dataclass(frozen=True, eq=False)
class DenseBlur:
    """One blur for all planes, as matrix products, which suit a network's graph and a GPU.

    blurred = sum_t vertical[t] @ plane @ horizontal[t].T

    Attributes
    ----------
    vertical : (..., term, y, y) array
    horizontal : (..., term, x, x) array
    """

    vertical: Array
    horizontal: Array

    @classmethod
    def from_psf(cls, psf: np.ndarray, height: int, width: int) -> "DenseBlur":
        vertical, horizontal = separate(psf)
        return cls(
            np.stack([convolution_matrix(taps, height).toarray() for taps in vertical]),
            np.stack([convolution_matrix(taps, width).toarray() for taps in horizontal]),
        )

    def forward(self, planes: Array) -> Array:
        """Blur a (..., plane, y, x) array."""
        return _sandwich(self.vertical, planes, self.horizontal.swapaxes(-1, -2))

    def adjoint(self, planes: Array) -> Array:
        return _sandwich(self.vertical.swapaxes(-1, -2), planes, self.horizontal)


def _sandwich(left: Array, planes: Array, right: Array) -> Array:
    terms = left[..., None, :, :] @ planes[..., None, :, :, :] @ right[..., None, :, :]
    return terms.sum(-4)
