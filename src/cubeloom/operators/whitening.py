"""Factor very many small Gram matrices G: find W with W G W^T = I, on the range of G."""

import numpy as np

from cubeloom.compiled import compiled

_RANK_TOLERANCE = 1e-6
_SIDE_BY_SIDE = 64
_LARGEST_FOR_JACOBI = 32
_MOST_SWEEPS = 30


def diagonalise(grams: np.ndarray, kept: int) -> np.ndarray:
    """Return (matrix, kept, n) W with orthogonal rows, of which those beyond the rank are zero."""
    energy, vectors = _eigen(grams)
    if kept < grams.shape[1]:
        strongest = np.arange(len(energy))[:, None], energy.argsort()[:, -kept:]
        energy, vectors = energy[strongest], vectors[strongest]
    alive = energy > _RANK_TOLERANCE * energy.max(axis=1, keepdims=True, initial=1e-20)
    gain = np.divide(1, energy, out=np.zeros_like(energy), where=alive)
    whitening: np.ndarray = np.sqrt(gain)[:, :, None] * vectors
    return whitening


def whiten(grams: np.ndarray) -> np.ndarray:
    """Return any square W: Cholesky's, which is the cheapest, where the rank is clearly full."""
    size = grams.shape[1]
    total = np.trace(grams, axis1=1, axis2=2) + 1e-20
    whitening = np.linalg.cholesky(grams + 1e-13 * total[:, None, None] * np.eye(size))
    _invert_lower(whitening)
    # The squares of W sum to more than the inverse of the least eigenvalue.
    doubtful = np.einsum("mij,mij->m", whitening, whitening) * total * _RANK_TOLERANCE > 1
    whitening[doubtful] = diagonalise(grams[doubtful], size)
    return whitening


@compiled
def _invert_lower(lower: np.ndarray) -> None:
    """Invert (matrix, n, n) lower triangles in place, a row at a time."""
    row = np.empty(lower.shape[1])
    for matrix in lower:
        for i in range(len(row)):
            row[:] = 0
            row[i] = 1
            for k in range(i):
                for j in range(len(row)):
                    row[j] -= matrix[i, k] * matrix[k, j]
            pivot = matrix[i, i]
            for j in range(len(row)):
                matrix[i, j] = row[j] / pivot


def _eigen(grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues, in no order, and their eigenvectors as rows.

    LAPACK takes one matrix at a time; Jacobi's rotations run on many side by side.
    """
    if len(grams) < _SIDE_BY_SIDE or grams.shape[1] > _LARGEST_FOR_JACOBI:
        values, columns = np.linalg.eigh(grams)
        return values, columns.swapaxes(1, 2)
    rows = np.empty(grams.shape)
    for first in range(0, len(grams), _SIDE_BY_SIDE):
        some = slice(first, first + _SIDE_BY_SIDE)
        stack = grams[some].transpose(1, 2, 0).astype(np.float64, order="C")
        _rotate_until_orthogonal(stack)
        rows[some] = stack.transpose(2, 0, 1)
    values = np.sqrt(np.einsum("mij,mij->mi", rows, rows))
    rows /= np.maximum(values, 1e-300)[:, :, None]
    return values, rows


@compiled
def _rotate_until_orthogonal(rows: np.ndarray) -> None:
    """One-sided Jacobi on (n, n, matrix): each row ends as an eigenvalue times its eigenvector."""
    size, _, count = rows.shape
    energy, (overlap, cosine, sine) = np.empty((size, count)), np.empty((3, count))
    for _ in range(_MOST_SWEEPS):
        energy[:] = 0
        for p in range(size):
            for k in range(size):
                for m in range(count):
                    energy[p, m] += rows[p, k, m] ** 2
        rounding, unsettled = 1e-18 * energy.sum(axis=0), 0
        for p in range(size):
            for q in range(p):
                overlap[:] = 0
                for k in range(size):
                    for m in range(count):
                        overlap[m] += rows[p, k, m] * rows[q, k, m]
                for m in range(count):
                    both, one, other = overlap[m], energy[p, m], energy[q, m]
                    unsettled += both**2 > 1e-9 * (one + rounding[m]) * (other + rounding[m])
                    gap = (other - one) / 2
                    tangent = both / (gap + np.copysign(np.sqrt(gap**2 + both**2) + 1e-300, gap))
                    cosine[m] = 1 / np.sqrt(1 + tangent**2)
                    sine[m] = tangent * cosine[m]
                    energy[p, m], energy[q, m] = one - tangent * both, other + tangent * both
                for k in range(size):
                    upper, lower = rows[p, k], rows[q, k]
                    for m in range(count):
                        a, b = upper[m], lower[m]
                        upper[m], lower[m] = (
                            cosine[m] * a - sine[m] * b,
                            sine[m] * a + cosine[m] * b,
                        )
        if not unsettled:
            return
