"""Each macro-pixel's mean brightness, straight from its readings."""

from dataclasses import dataclass

import numpy as np

from cubeloom.compiled import compiled
from cubeloom.threads import parallel_map


@dataclass(frozen=True, eq=False)
class Levels:
    """The flat scene that best explains each place, and what it leaves over.

    Attributes
    ----------
    level : (band, row, column) array
        Taken from the nearest measured place where `measured` is false.
    innovation : (band, row, column, exposure) array
        Readings less those of the flat scene; zero where lost.
    """

    level: np.ndarray
    measured: np.ndarray
    innovation: np.ndarray


def fit_levels(
    readings: np.ndarray, valid: np.ndarray, flat: np.ndarray, least: np.ndarray
) -> Levels:
    """Fit multiples of `flat`, where its energy in the valid readings exceeds `least`."""
    level = np.empty(readings.shape[:3], np.float32)
    measured = np.empty(level.shape, bool)
    innovation = np.empty(readings.shape, np.float32)
    readings, valid = np.ascontiguousarray(readings), np.ascontiguousarray(valid)

    def fit_band(band: int) -> None:
        _fit(readings[band], valid[band], flat[band], least[band], level[band], measured[band])
        if not measured[band].all():
            level[band] = level[band][nearest(measured[band])[1]]
        _subtract(readings[band], valid[band], flat[band], level[band], innovation[band])

    parallel_map(fit_band, range(len(level)))
    return Levels(level, measured, innovation)


def nearest(known: np.ndarray) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Return each place's distance in king's moves to a known one, and that one's index."""
    if known.all() or not known.any():
        return np.where(known, 0, sum(known.shape) + 2), tuple(np.indices(known.shape))
    from scipy.ndimage import distance_transform_cdt

    distance, (rows, columns) = distance_transform_cdt(~known, return_indices=True)
    return distance, (rows, columns)


@compiled
def _fit(
    readings: np.ndarray,
    valid: np.ndarray,
    flat: np.ndarray,
    least: float,
    level: np.ndarray,
    measured: np.ndarray,
) -> None:
    rows, columns, exposures = readings.shape
    for row in range(rows):
        for column in range(columns):
            r, c, overlap, energy = row % flat.shape[0], column % flat.shape[1], 0.0, 0.0
            for k in range(exposures):
                if valid[row, column, k]:
                    overlap += flat[r, c, k] * np.float64(readings[row, column, k])
                    energy += flat[r, c, k] * np.float64(flat[r, c, k])
            measured[row, column] = energy > least
            level[row, column] = overlap / energy if energy > least else 0.0


@compiled
def _subtract(
    readings: np.ndarray, valid: np.ndarray, flat: np.ndarray, level: np.ndarray, out: np.ndarray
) -> None:
    rows, columns, exposures = readings.shape
    for row in range(rows):
        for column in range(columns):
            r, c = row % flat.shape[0], column % flat.shape[1]
            for k in range(exposures):
                out[row, column, k] = 0
                if valid[row, column, k]:
                    out[row, column, k] = (
                        readings[row, column, k] - level[row, column] * flat[r, c, k]
                    )
