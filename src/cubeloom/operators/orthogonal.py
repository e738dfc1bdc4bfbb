"""Recombine each macro-pixel's readings into ones with orthonormal masks and independent noise.

One eigendecomposition a place absorbs mirror levels, noise, repeated or dark masks and lost
readings, and serves every damping at once.
"""

from dataclasses import dataclass

import numpy as np

from cubeloom.operators import table
from cubeloom.operators.optics import convolution_entries
from cubeloom.threads import parallel_map

_RANK_TOLERANCE = 1e-6
_ENTRIES_AT_ONCE = 2**16


@dataclass(frozen=True, eq=False)
class OrthogonalMasks:
    """Tables over (table_row, table_column), whose periods divide the scan.

    Attributes
    ----------
    mixing : (..., reading, exposure) array
        Turns a place's exposures into its orthogonal readings.
    rows, noise_gain
        As in `Sensing`.
    leverage : (..., reading, S, S) array
        How much of each micro-pixel a reading pins down; it sums to one over the place.
    """

    mixing: np.ndarray
    rows: np.ndarray
    noise_gain: np.ndarray
    leverage: np.ndarray

    def mix(self, exposures: np.ndarray) -> np.ndarray:
        """Map (plane, row, column, exposure), zero where lost, to (plane, row, column, reading)."""
        gathered = table.gather_readings(exposures, self.mixing.shape[:2])
        mixed = table.multiply(gathered, self.mixing.swapaxes(-1, -2))
        return table.scatter_readings(mixed, exposures.shape[1])


def blur_metric(psf: np.ndarray, side: int) -> np.ndarray:
    """Return an (S * S, S * S) matrix that, repeated along a diagonal, bounds H H^T from above.

    Each scene pixel is shared among the macro-pixels that it lights, in proportion to the light
    (Cauchy-Schwarz), so the bound is tight for smooth scenes.
    """
    spread = np.zeros((side, side, side + psf.shape[0] - 1, side + psf.shape[1] - 1))
    for i, j in np.ndindex(side, side):
        spread[i, j, i : i + psf.shape[0], j : j + psf.shape[1]] = psf[::-1, ::-1]
    window = spread.reshape(side * side, -1)
    share = np.abs(window).sum(axis=0) / np.abs(psf).sum()
    metric: np.ndarray = window / np.maximum(share, 1e-30) @ window.T
    return metric


def orthogonalise(
    masks: np.ndarray,
    places: tuple[int, int],
    psf: np.ndarray | None = None,
    weights: np.ndarray | None = None,
) -> OrthogonalMasks:
    """Factor a (table_row, table_column, exposure, S, S) table for a scan of so many places.

    `weights` (row, column, exposure) are inverse variances near one, and zero for lost readings.
    """
    side = masks.shape[-1]
    flat = masks.reshape(*masks.shape[:3], -1).astype(np.float64)
    seen = flat if psf is None else np.tensordot(flat, blur_metric(psf, side), 1)
    gram = flat @ seen.swapaxes(-1, -2)
    crowding = np.ones(places, np.float32) if psf is None else _crowding(psf, places, side)
    if weights is None and (crowding == 1).all():
        mixing, noise_gain = _factor(gram, np.ones(gram.shape[:3]), side)
    else:
        weights = np.ones((*places, masks.shape[2])) if weights is None else weights
        own = (weights != 1).any(axis=-1)
        shared = gram[:1, :1] if own.all() else gram
        mixing, noise_gain = (
            table.expand_table(part, *places)
            for part in _factor(shared, np.ones(shared.shape[:3]), side)
        )
        row, column = np.nonzero(own)
        mixing[own], noise_gain[own] = _factor(
            gram[row % gram.shape[0], column % gram.shape[1]], weights[own], side
        )

    def mixed(patterns: np.ndarray) -> np.ndarray:
        period = flat.shape[:2]
        repeats = mixing.reshape(
            -1, period[0], mixing.shape[1] // period[1], period[1], *mixing.shape[2:]
        )
        product: np.ndarray = repeats @ patterns.astype(np.float32)[:, None]
        return product.reshape(*mixing.shape[:3], side, side)

    rows = mixed(flat)
    leverage = rows * (rows if psf is None else mixed(seen))
    edge = np.nonzero(crowding > 1)
    noise_gain[edge] /= crowding[edge][:, None]
    mixing[edge] /= np.sqrt(crowding[edge])[:, None, None]
    rows[edge] /= np.sqrt(crowding[edge])[:, None, None, None]
    return OrthogonalMasks(mixing, rows, noise_gain, leverage)


def _crowding(psf: np.ndarray, places: tuple[int, int], side: int) -> np.ndarray:
    """Return by how much each place exceeds `blur_metric`'s bound.

    At a mirrored border a lopsided blur takes more than all of the outermost pixels' light.
    """
    factors = []
    for axis, count in enumerate(places):
        profile = np.abs(psf).sum(axis=1 - axis) / np.abs(psf).sum()
        values, lit, sources = convolution_entries(profile, count * side)
        taken, factor = np.bincount(sources, values), np.ones(count, np.float32)
        np.maximum.at(factor, lit // side, np.where(taken > 1.001, taken, 1)[sources])
        factors.append(factor)
    return np.outer(*factors)


def _factor(gram: np.ndarray, weights: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mixing and the noise gains of (..., exposure, exposure) Gram matrices."""
    *places, exposures = weights.shape
    kept = min(exposures, side * side)
    gram, weights = gram.reshape(-1, exposures, exposures), weights.reshape(-1, 1, exposures)
    mixing = np.empty((len(gram), kept, exposures), np.float32)
    noise_gain = np.empty((len(gram), kept), np.float32)
    count = max(_ENTRIES_AT_ONCE // exposures**2, 1)

    def factor_some(first: int) -> None:
        some = slice(first, first + count)
        root = np.sqrt(weights[some], dtype=np.float64)
        energy, vectors = np.linalg.eigh(gram[some] * root * root.swapaxes(1, 2))
        energy, vectors = energy[:, -kept:], vectors[:, :, -kept:]
        alive = energy > _RANK_TOLERANCE * np.maximum(energy[:, -1:], 1e-20)
        noise_gain[some] = gain = np.divide(1, energy, out=np.zeros_like(energy), where=alive)
        mixing[some] = np.sqrt(gain)[:, :, None] * vectors.swapaxes(1, 2) * root

    parallel_map(factor_some, range(0, len(gram), count))
    return mixing.reshape(*places, kept, exposures), noise_gain.reshape(*places, kept)
