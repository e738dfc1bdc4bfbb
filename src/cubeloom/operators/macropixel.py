"""The whiskbroom imager's mirrors and detectors: equations 11 and 14 of Magli et al. 2021."""

from dataclasses import dataclass

import numpy as np

from cubeloom.operators import table


@dataclass(frozen=True, eq=False)
class MacroPixelCoder:
    """Sum the micro-pixels that each mask lets through.

    readings[b, p, k] = sum_u (alpha[b] + (beta[b] - alpha[b]) masks[p, k, u]) w[b, u] x[b, p, u]

    The data step is `operators.sensing.Sensing.project`, on this operator's orthogonalised rows.

    Attributes
    ----------
    masks : (mask_row, mask_column, exposure, S, S) array
        Place (r, c) uses entry (r mod mask_rows, c mod mask_columns).
    alpha, beta : (band, 1, 1, 1) arrays
        What a mirror passes when off and when on.
    throughput : (band, S, S) array or None
        w: the optics after the mirrors.
    """

    masks: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    throughput: np.ndarray | None

    @classmethod
    def from_masks(
        cls,
        masks: np.ndarray,
        alpha: np.ndarray | None = None,
        beta: np.ndarray | None = None,
        throughput: np.ndarray | None = None,
    ) -> "MacroPixelCoder":
        """Take per-band mirror levels; ideal mirrors where they are not given."""
        off, on = (
            np.asarray(ideal if given is None else given, np.float32).reshape(-1, 1, 1, 1)
            for given, ideal in [(alpha, 0), (beta, 1)]
        )
        return cls(np.asarray(masks), off, on, throughput)

    def forward(self, scene: np.ndarray) -> np.ndarray:
        """Map (band, y, x), in whole macro-pixels, to (band, row, column, exposure)."""
        side = self.masks.shape[-1]
        rows, columns = scene.shape[1] // side, scene.shape[2] // side
        matrices = self._matrices(rows, columns)
        places = self._through(table.gather_image(scene[None], matrices.shape[:2], side))
        sums = table.scatter_readings(table.multiply(places, matrices.swapaxes(-1, -2)), rows)
        readings: np.ndarray = (self.beta - self.alpha) * sums[..., :-1] + self.alpha * sums[
            ..., -1:
        ]
        return readings

    def adjoint(self, readings: np.ndarray) -> np.ndarray:
        """Spread each reading back over its mask: the exact transpose."""
        side, (_, rows, columns, _) = self.masks.shape[-1], readings.shape
        matrices = self._matrices(rows, columns)
        leak = self.alpha * readings.sum(axis=-1, keepdims=True)
        sums = np.concatenate([(self.beta - self.alpha) * readings, leak], axis=-1)
        places = table.multiply(table.gather_readings(sums, matrices.shape[:2]), matrices)
        scene: np.ndarray = table.scatter_image(self._through(places), rows * side, side)[0]
        return scene

    def _matrices(self, rows: int, columns: int) -> np.ndarray:
        """Return the masks as rows, and after them a row of ones for the light that leaks."""
        masks = table.fit_table(self.masks, rows, columns).astype(np.float32)
        masks = masks.reshape(*masks.shape[:3], -1)
        return np.concatenate([masks, np.ones_like(masks[:, :, :1])], axis=2)

    def _through(self, places: np.ndarray) -> np.ndarray:
        if self.throughput is None:
            return places
        weighted: np.ndarray = places * self.throughput.reshape(len(self.throughput), 1, -1)
        return weighted
