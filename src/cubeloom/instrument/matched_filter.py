"""The filter that finds a point of light on a textured background. Flight software: NumPy only.

With y the readings of a macro-pixel and its eight neighbours, K their covariance without a fire,
and t the readings of a fire in one of the centre's micro-pixels,

    score = t' K^-1 y / sqrt(t' K^-1 t)
"""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class ScreeningTables:
    """What the ground uploads. The last `len(templates)` bands are thermal.

    Attributes
    ----------
    dark, scale, alpha, beta : (band,) arrays
        (counts - dark) * scale sums reflectance, or radiance in kelvin at the background's slope.
    throughput : (band, S * S) array
    background : (thermal band, pixel, pixel) array
        Covariance of the blurred background over the window's micro-pixels, place by place.
    templates : (thermal band, pixel, S * S) array
        A blurred point in each micro-pixel of the window's centre.
    noise_variance : (thermal band,) array
    reach : int
        Macro-pixels on each side of the window's centre: 1, or 0 where they are large.
    """

    dark: np.ndarray
    scale: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    throughput: np.ndarray
    background: np.ndarray
    templates: np.ndarray
    noise_variance: np.ndarray
    reach: int
    max_count: int
    hot_spot_score: float
    cloud_reflectance: float


def matched_filters(masks: np.ndarray, tables: ScreeningTables) -> np.ndarray:
    """Map (window, place, exposure, S * S) masks to (window, reading, S * S) weights.

    Readings run by place, thermal band and exposure, and the weights give the bands' mean score.
    A place whose masks are NaN lies outside the granule, and gets no weight.
    """
    bands, (windows, places, exposures, size) = len(tables.templates), masks.shape
    alpha, beta = (level[-bands:, None, None, None] for level in (tables.alpha, tables.beta))
    throughput = tables.throughput[-bands:, None, None]
    sensing = np.nan_to_num((alpha + (beta - alpha) * masks[:, None]) * throughput).astype(float)

    def read(pixels: np.ndarray) -> np.ndarray:
        by_place = pixels.reshape(*pixels.shape[:-2], places, size, -1)
        return np.asarray((sensing @ by_place).reshape(windows, bands, places * exposures, -1))

    covariance = read(read(tables.background).swapaxes(-1, -2))
    covariance += tables.noise_variance[:, None, None] * np.eye(places * exposures)
    templates = read(tables.templates)
    weights = np.linalg.solve(covariance, templates)
    weights /= bands * np.sqrt(np.sum(weights * templates, axis=2, keepdims=True).clip(1e-30))
    by_place = weights.reshape(windows, bands, places, exposures, size).swapaxes(1, 2)
    return by_place.reshape(windows, -1, size).astype(np.float32)
