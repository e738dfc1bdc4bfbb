"""Total-variation reconstruction for any imager: minimise TV(x) + f(x).

TV is the isotropic total variation of Magli et al. 2021, equation 6, and f is the misfit to the
measurements, which enters only through its proximal map, the data step. The iteration is
Chambolle and Pock's primal-dual one, over-relaxed as in Condat 2013.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from cubeloom.compiled import compiled
from cubeloom.threads import parallel_map

RELAXATION = np.float32(1.8)
# Handing a thread fewer samples than this costs more than it saves.
SAMPLES_A_THREAD = 1 << 18


@dataclass(frozen=True, eq=False)
class SpectralTerm:
    """Couple the planes: TV(x) = sum over pixels of |diag(weights) basis grad(x)|.

    An edge then costs once for all bands, and least when its spectrum is a common one.

    Attributes
    ----------
    basis : (component, plane) float32 array
        Orthonormal rows.
    weights : (component,) float32 array
        Cost of a unit gradient in each component; the smallest is about 1.
    """

    basis: np.ndarray
    weights: np.ndarray

    @classmethod
    def smooth(cls, planes: int) -> "SpectralTerm":
        """Prefer smooth spectra: cosines, the faster the dearer."""
        return cls(cosine_basis(planes), np.arange(1, planes + 1, dtype=np.float32))

    @classmethod
    def learn(cls, cube: np.ndarray) -> "SpectralTerm":
        """Prefer the spectra of this cube's edges: principal components, the rarer the dearer."""
        scatter = np.zeros((len(cube), len(cube)))
        for axis in (1, 2):
            edges = np.diff(cube, axis=axis).reshape(len(cube), -1)
            # An edge counts by its height, not its square, or a few highlights would decide.
            heights = np.sqrt(np.einsum("bp,bp->p", edges, edges))
            scatter += (edges / np.where(heights > 0, heights, 1)) @ edges.T
        if not scatter.any():
            return cls.smooth(len(cube))
        variances, components = np.linalg.eigh(scatter)
        # The floor and the power under 1/2 leave room for spectra that the cube has missed.
        weights = (variances[::-1] / variances[-1] + 1e-3) ** -0.4
        return cls(components.T[::-1].astype(np.float32, order="C"), weights.astype(np.float32))


def cosine_basis(size: int) -> np.ndarray:
    """Return the orthonormal DCT-II as float32 rows, slowest first."""
    rows = np.cos(np.pi / size * np.outer(np.arange(size), np.arange(size) + 0.5))
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


@dataclass(frozen=True, eq=False)
class TvResult:
    estimate: np.ndarray
    iterations: int
    converged: bool


def minimise_tv(
    start: np.ndarray,
    data_step: Callable[[np.ndarray], None],
    *,
    step: float,
    spectral: SpectralTerm | None = None,
    max_iterations: int = 200,
    tolerance: float = 1e-2,
    threads: int = 1,
) -> TvResult:
    """Minimise TV(x) + f(x) over (plane, y, x) arrays, from `start`.

    Parameters
    ----------
    data_step
        Overwrites its float32 argument v with argmin_x f(x) + |x - v|^2 / (2 step).
    step
        In the scene's units; about a third of its mean gradient converges fastest.
    spectral
        Without it, each plane has a TV of its own.
    tolerance
        Stop when an iteration moves the estimate by less than this many steps, RMS.
    """
    estimate = np.array(start, np.float32, order="C")
    data_step(estimate)
    # `trial` is the estimate in the spectral basis, where the kernels work.
    trial = estimate if spectral is None else mix_planes(spectral.basis, estimate)
    squared_weights = np.empty(0, np.float32) if spectral is None else spectral.weights**2
    state, dual = trial.copy(), np.zeros((2, *trial.shape), np.float32)
    ascend = partial(_ascend, trial, state, dual, np.float32(1 / (8 * step)), squared_weights)
    descend = partial(_descend, trial, state, dual, np.float32(step))

    strip_count = max(1, min(threads, trial.size // SAMPLES_A_THREAD))
    strips = list(pairwise(trial.shape[1] * k // strip_count for k in range(strip_count + 1)))
    over = parallel_map if strip_count > 1 else map
    for iteration in range(1, max_iterations + 1):
        list(over(ascend, strips))
        moved = sum(over(descend, strips))
        if spectral is not None:
            mix_planes(spectral.basis.T, trial, out=estimate)
        data_step(estimate)
        # The first iteration has no earlier one to differ from.
        if iteration > 1 and moved <= trial.size * (tolerance * step) ** 2:
            return TvResult(estimate, iteration, converged=True)
        if spectral is not None:
            mix_planes(spectral.basis, estimate, out=trial)
    return TvResult(estimate, max_iterations, converged=False)


def mix_planes(matrix: np.ndarray, cube: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """Multiply every pixel's spectrum by a square matrix."""
    out = np.empty(cube.shape, cube.dtype) if out is None else out
    np.matmul(matrix, cube.reshape(len(cube), -1), out=out.reshape(len(cube), -1))
    return out


@compiled
def _ascend(
    trial: np.ndarray,
    state: np.ndarray,
    dual: np.ndarray,
    step: np.float32,
    squared_weights: np.ndarray,
    rows: tuple[int, int],
) -> None:
    """Relax `dual` towards the projection of dual + step grad(2 trial - state)."""
    planes, height, width = trial.shape
    two = np.float32(2)
    down = np.empty((planes, width), np.float32)
    right = np.zeros((planes, width), np.float32)
    shrink = np.empty((planes, width), np.float32)
    for y in range(*rows):
        below = min(y + 1, height - 1)
        for k in range(planes):
            for x in range(width):
                rise = two * (trial[k, below, x] - trial[k, y, x])
                down[k, x] = dual[0, k, y, x] + step * (rise - state[k, below, x] + state[k, y, x])
            for x in range(width - 1):
                rise = two * (trial[k, y, x + 1] - trial[k, y, x])
                right[k, x] = dual[1, k, y, x] + step * (rise - state[k, y, x + 1] + state[k, y, x])
            for x in range(width):
                shrink[k, x] = down[k, x] * down[k, x] + right[k, x] * right[k, x]
        if len(squared_weights):
            _shrink_to_ellipsoid(shrink, squared_weights)
        else:
            _shrink_to_disc(shrink)
        for k in range(planes):
            for x in range(width):
                dual[0, k, y, x] += RELAXATION * (shrink[k, x] * down[k, x] - dual[0, k, y, x])
            for x in range(width):
                dual[1, k, y, x] += RELAXATION * (shrink[k, x] * right[k, x] - dual[1, k, y, x])


@compiled
def _shrink_to_disc(squares: np.ndarray) -> None:
    """Replace squared lengths by the factors that bring each within 1."""
    one = np.float32(1)
    for k in range(squares.shape[0]):
        for x in range(squares.shape[1]):
            squares[k, x] = one / np.sqrt(max(one, squares[k, x]))


@compiled
def _shrink_to_ellipsoid(squares: np.ndarray, squared_weights: np.ndarray) -> None:
    """Replace squared lengths by the factors that bring each pixel's sum(squares / w^2) within 1.

    The factors are w^2 / (w^2 + t). Newton's method on the reciprocal norm, which is nearly
    linear in t, finds t in two steps.
    """
    planes, width = squares.shape
    one, tiny = np.float32(1), np.float32(1e-12)
    t = np.zeros(width, np.float32)
    for _ in range(2):
        norm, slope = np.zeros(width, np.float32), np.full(width, tiny)
        for k in range(planes):
            weight = squared_weights[k]
            for x in range(width):
                inverse = one / (weight + t[x])
                share = squares[k, x] * weight * inverse * inverse
                norm[x] += share
                slope[x] += share * inverse
        for x in range(width):
            t[x] = max(np.float32(0), t[x] + norm[x] * (np.sqrt(norm[x]) - one) / slope[x])
    for k in range(planes):
        weight = squared_weights[k]
        for x in range(width):
            squares[k, x] = weight / (weight + t[x])


@compiled
def _descend(
    trial: np.ndarray, state: np.ndarray, dual: np.ndarray, step: np.float32, rows: tuple[int, int]
) -> float:
    """Relax `state` towards `trial`, then set trial = state + step div(dual).

    Returns the squared distance that lay between the two.
    """
    planes, _, width = trial.shape
    moved = 0.0
    for k in range(planes):
        for y in range(*rows):
            above, step_above = max(y - 1, 0), step if y else np.float32(0)
            moved_in_row = np.float32(0)
            for x in range(width):
                change = trial[k, y, x] - state[k, y, x]
                moved_in_row += change * change
                state[k, y, x] += RELAXATION * change
            for x in range(width):
                outflow = step * (dual[0, k, y, x] + dual[1, k, y, x])
                trial[k, y, x] = state[k, y, x] + outflow - step_above * dual[0, k, above, x]
            for x in range(width - 1):
                trial[k, y, x + 1] -= step * dual[1, k, y, x]
            moved += float(moved_in_row)
    return moved
