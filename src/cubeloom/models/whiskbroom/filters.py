"""Quick convolution of single planes: `operators.optics.Blur` on a compiled kernel."""

from dataclasses import dataclass

import numpy as np

from cubeloom.models.whiskbroom.kernels import apply_banded
from cubeloom.operators.optics import convolution_entries, separate


@dataclass(frozen=True, eq=False)
class BandedFilter:
    """The diagonals, (term, diagonal, row), of a blur's vertical and horizontal matrices."""

    vertical: np.ndarray
    horizontal: np.ndarray

    @classmethod
    def from_psf(
        cls, psf: np.ndarray, shape: tuple[int, ...], transposed: bool = False
    ) -> "BandedFilter":
        vertical, horizontal = (
            np.stack([_diagonals(taps, size, transposed) for taps in factor])
            for factor, size in zip(separate(psf), shape[-2:], strict=True)
        )
        return cls(vertical, horizontal)

    @classmethod
    def box(cls, width: int, shape: tuple[int, ...]) -> "BandedFilter":
        return cls.from_psf(np.full((width, width), 1 / width**2), shape)

    def __call__(self, plane: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        out = np.empty_like(plane) if out is None else out
        apply_banded(plane, self.vertical, self.horizontal, out)
        return out


def _diagonals(taps: np.ndarray, size: int, transposed: bool) -> np.ndarray:
    values, rows, columns = convolution_entries(taps, size)
    if transposed:
        rows, columns = columns, rows
    sums = np.bincount((columns - rows + len(taps) // 2) * size + rows, values, len(taps) * size)
    return sums.reshape(len(taps), size).astype(np.float32)
