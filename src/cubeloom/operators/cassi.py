"""The coded-aperture snapshot imager: equation 1 of Bacca et al. 2021."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cubeloom.operators.arrays import Array, namespace


@dataclass(frozen=True, eq=False)
class Cassi:
    """Code each band with the aperture, shear the bands along x, and sum them on the detector.

    frames[s, y, x + step b] += aperture[s, b, y, x] scene[b, y, x]

    With a negative step the last band, not the first, starts at the detector's first column.

    Attributes
    ----------
    aperture : (shot, band, y, x) array
        Transmittance. Its band axis has length 1 unless it is coloured.
    bands : int
    step : int
        Dispersion in pixels a band. A dual disperser has 0, and a coloured aperture.
    """

    aperture: Array
    bands: int
    step: int

    @classmethod
    def from_aperture(cls, aperture: np.ndarray, bands: int, step: int) -> "Cassi":
        """Take a (shot, y, x) or (shot, band, y, x) aperture of any number type."""
        coloured = aperture if aperture.ndim == 4 else aperture[:, None]
        return cls(np.asarray(coloured, np.float32), bands, step)

    @property
    def frames_shape(self) -> tuple[int, int, int]:
        shots, _, height, width = self.aperture.shape
        return shots, height, width + abs(self.step) * (self.bands - 1)

    def forward(self, scene: Array) -> Array:
        """Map (band, y, x) to (shot, y, detector_x)."""
        frames = namespace(scene).zeros(self.frames_shape, dtype=scene.dtype, device=scene.device)
        for band, (code, columns) in zip(scene, self._bands(), strict=True):
            frames[..., columns] += code * band
        return frames

    def adjoint(self, frames: Array) -> Array:
        """Give each sample what fell on its detector pixels, coded again: the exact transpose."""
        xp, shape = namespace(frames), (self.bands, *self.aperture.shape[2:])
        scene = xp.empty(shape, dtype=frames.dtype, device=frames.device)
        for band, (code, columns) in enumerate(self._bands()):
            scene[band] = xp.einsum("syx,syx->yx", code, frames[..., columns])
        return scene

    def unshear(self, detector: np.ndarray) -> np.ndarray:
        """Give each (band, y, x) sample the value of the (y, detector_x) pixel it falls on."""
        return np.stack([detector[:, columns] for _, columns in self._bands()])

    def gram(self) -> np.ndarray:
        """Return A A^T as (y, detector_x, shot, shot): no two detector pixels share a sample."""
        shots, height, width = self.frames_shape
        gram = np.zeros((shots, shots, height, width), np.float32)
        for code, columns in self._bands():
            gram[..., columns] += code[:, None] * code
        return gram.transpose(2, 3, 0, 1)

    def gains(self, damping: np.ndarray) -> np.ndarray:
        """Return (A A^T + diag(damping))^-1 as (shot, shot, y, detector_x), for `project`.

        `damping` is positive and shaped as the frames. NaN drops a reading's row.
        """
        damping = np.moveaxis(damping, 0, -1)
        kept = np.isfinite(damping)
        pairs = kept[..., None] & kept[..., None, :]
        matrices = self.gram() * pairs
        np.einsum("...ss->...s", matrices)[:] += np.where(kept, damping, 1)
        inverse = 1 / matrices if len(self.aperture) == 1 else np.linalg.inv(matrices)
        return np.ascontiguousarray((inverse * pairs).transpose(2, 3, 0, 1))

    def correction(self, scene: Array, frames: Array, gains: Array) -> Array:
        """Return A^T gains (frames - A scene). Dropped readings may hold any finite number."""
        misfit = frames - self.forward(scene)
        return self.adjoint(namespace(scene).einsum("styx,tyx->syx", gains, misfit))

    def project(self, scene: Array, frames: Array, gains: Array) -> Array:
        """Take the exact data step: move toward the frames, as far as the damping allows."""
        return scene + self.correction(scene, frames, gains)

    def _bands(self) -> Iterator[tuple[Array, slice]]:
        """Yield each band's (shot, y, x) code and the detector columns that it falls on."""
        _, colours, _, width = self.aperture.shape
        for band in range(self.bands):
            first = self.step * band - min(0, self.step * (self.bands - 1))
            yield self.aperture[:, band % colours], slice(first, first + width)
