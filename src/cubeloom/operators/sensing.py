"""Macro-pixel sensing with orthonormal rows, which makes the data step a single product."""

from dataclasses import dataclass

from cubeloom.operators import table
from cubeloom.operators.arrays import Array
from cubeloom.operators.optics import DenseBlur


@dataclass(frozen=True, eq=False)
class Sensing:
    """Blur each plane, then read each macro-pixel through its orthogonalised masks.

    readings = A planes = rows @ blur(planes), plus independent noise of variance s^2 noise_gain

    Planes are (batch, plane, y, x); readings are gathered as in `operators.table`.

    Attributes
    ----------
    rows : (..., table_row, table_column, reading, S, S) array
        Without blur A A^T = I, with blur A A^T <= I. A lost or redundant reading's row is zero.
    noise_gain : (..., table_row, table_column, reading) array
        A reading's variance, relative to that of the detector's readings.
    """

    rows: Array
    noise_gain: Array
    blur: DenseBlur | None = None

    def forward(self, planes: Array) -> Array:
        blurred = planes if self.blur is None else self.blur.forward(planes)
        places = table.gather_image(blurred, self.rows.shape[-5:-3], self.rows.shape[-1])
        return table.multiply(places, self._matrices().swapaxes(-1, -2))

    def adjoint(self, readings: Array, height: int) -> Array:
        places = table.multiply(readings, self._matrices())
        planes = table.scatter_image(places, height, self.rows.shape[-1])
        return planes if self.blur is None else self.blur.adjoint(planes)

    def gains(self, damping: Array) -> Array:
        """Return the share of each reading's misfit that `project` removes.

        `damping` (..., plane) is each plane's noise variance over the variance of its error.
        """
        return 1 / (
            1 + damping[..., None, None, :, None, None] * self.noise_gain[..., None, None, :]
        )

    def correction(self, planes: Array, readings: Array, gains: Array) -> Array:
        """Return A^T (A A^T + damping noise_gain)^-1 (readings - A planes).

        With blur, I stands in for A A^T, so the step falls short but never overshoots.
        """
        return self.adjoint(gains * (readings - self.forward(planes)), planes.shape[-2])

    def project(self, planes: Array, readings: Array, gains: Array) -> Array:
        """Take the data step: move the planes toward the readings, as far as the noise warrants."""
        return planes + self.correction(planes, readings, gains)

    def _matrices(self) -> Array:
        return self.rows.reshape(*self.rows.shape[:-2], -1)
