"""Recombine each macro-pixel's readings into ones with orthonormal masks and independent noise.

One factorisation a place absorbs mirror levels, noise, repeated or dark masks and lost
readings, and serves every damping at once.
"""

import math
from dataclasses import dataclass

import numpy as np

from cubeloom.operators import table
from cubeloom.operators.optics import convolution_entries
from cubeloom.operators.whitening import diagonalise, whiten
from cubeloom.threads import parallel_map

_ENTRIES_AT_ONCE = 2**17


@dataclass(frozen=True, eq=False)
class OrthogonalMasks:
    """Tables over (table_row, table_column), whose periods divide the scan.

    Attributes
    ----------
    mixing : (..., reading, exposure) array
        Turns a place's exposures into its orthogonal readings.
    rows, noise_gain
        As in `Sensing`.
    seen : (..., reading, S, S) array
        The rows through `blur_metric`. Times the rows, it is how much of each micro-pixel a
        reading pins down.
    """

    mixing: np.ndarray
    rows: np.ndarray
    noise_gain: np.ndarray
    seen: np.ndarray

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
    exact: bool = False,
) -> OrthogonalMasks:
    """Factor a (table_row, table_column, exposure, S, S) table for a scan of so many places.

    `weights` (row, column, exposure) are inverse variances near one, and zero for lost readings.
    `exact` readings have no noise to keep independent, which saves time.
    """
    patterns, side = _Patterns.of(masks, psf, exact), masks.shape[-1]
    crowding = np.ones(places, np.float32) if psf is None else _crowding(psf, places, side)
    entries = np.arange(len(patterns.flat)).reshape(masks.shape[:2])
    if weights is None and (crowding == 1).all():
        return OrthogonalMasks(*patterns.factor(entries))
    everywhere = table.expand_table(entries, *places)
    own = np.zeros(places, bool) if weights is None else (weights != 1).any(axis=-1)
    if entries.size + 2 * own.sum() >= own.size:
        parts = patterns.factor(everywhere, weights)
    else:
        parts = [part[everywhere] for part in patterns.factor(entries.ravel())]
        if weights is not None:
            for part, values in zip(
                parts, patterns.factor(everywhere[own], weights[own]), strict=True
            ):
                part[own] = values
    mixing, rows, noise_gain, seen = parts
    edge = np.nonzero(crowding > 1)
    noise_gain[edge] /= crowding[edge][:, None]
    mixing[edge] /= np.sqrt(crowding[edge])[:, None, None]
    rows[edge] /= np.sqrt(crowding[edge])[:, None, None, None]
    seen[edge] *= np.sqrt(crowding[edge])[:, None, None, None]
    return OrthogonalMasks(mixing, rows, noise_gain, seen)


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


@dataclass(frozen=True, eq=False)
class _Patterns:
    """A table's (entry, exposure, S * S) masks, those through `blur_metric`, and their products."""

    flat: np.ndarray
    seen: np.ndarray
    gram: np.ndarray
    exact: bool

    @classmethod
    def of(cls, masks: np.ndarray, psf: np.ndarray | None, exact: bool) -> "_Patterns":
        exposures, side = masks.shape[2:4]
        flat = masks.reshape(-1, exposures, side * side).astype(np.float32, copy=False)
        metric = None if psf is None else blur_metric(psf, side)
        seen = flat if psf is None else np.empty_like(flat)
        patterns = cls(flat, seen, np.empty((len(flat), exposures, exposures)), exact)

        def multiply(some: slice) -> None:
            precise = through = flat[some].astype(np.float64)
            if metric is not None:
                seen[some] = through = np.tensordot(precise, metric, 1)
            # A copy, or NumPy takes a routine for symmetric products that is slow on small ones.
            np.matmul(precise, through.swapaxes(1, 2).copy(), out=patterns.gram[some])

        parallel_map(multiply, patterns._pieces(len(flat)))
        return patterns

    def factor(self, entries: np.ndarray, weights: np.ndarray | None = None) -> list[np.ndarray]:
        """Return the fields of `OrthogonalMasks` for an array of entries' numbers."""
        exposures, pixels = self.flat.shape[1:]
        kept, side = min(exposures, pixels), math.isqrt(pixels)
        mixing, rows, noise_gain = (
            np.empty((entries.size, kept, *shape), np.float32)
            for shape in [(exposures,), (pixels,), ()]
        )
        seen = rows if self.seen is self.flat else np.empty_like(rows)
        weights = np.ones((entries.size, exposures)) if weights is None else weights
        numbers, weights = entries.ravel(), weights.reshape(-1, 1, exposures)

        def factor_some(some: slice) -> None:
            root = np.sqrt(weights[some], dtype=np.float64)
            gram = self.gram[numbers[some]] * root * root.swapaxes(1, 2)
            whitening = (
                whiten(gram) if self.exact and kept == exposures else diagonalise(gram, kept)
            )
            noise_gain[some] = np.einsum("pke,pke->pk", whitening, whitening)
            np.multiply(whitening, root, out=mixing[some], casting="same_kind")
            np.matmul(mixing[some], self.flat[numbers[some]], out=rows[some])
            if seen is not rows:
                np.matmul(mixing[some], self.seen[numbers[some]], out=seen[some])

        parallel_map(factor_some, self._pieces(entries.size))
        square = *entries.shape, kept, side, side
        return [
            mixing.reshape(*entries.shape, kept, exposures),
            rows.reshape(square),
            noise_gain.reshape(*entries.shape, kept),
            seen.reshape(square),
        ]

    def _pieces(self, count: int) -> list[slice]:
        """Cut so many entries into runs that fit in the cache."""
        step = max(_ENTRIES_AT_ONCE // max(self.flat[0].size, self.gram[0].size), 1)
        return [slice(first, first + step) for first in range(0, count, step)]
