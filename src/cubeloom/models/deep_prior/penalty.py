"""The guided recipe's penalty. Its gradient is fused: autograd's would outlast the generator's."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter

from cubeloom.compiled import compiled
from cubeloom.models.tv import SpectralTerm, mix_planes

# Rounds the corner of |grad| at zero, for a cube that peaks near 1.
SOFTNESS = np.float32(0.005)


@dataclass(frozen=True, eq=False)
class Penalty:
    """Sum over pixels of costs sqrt(|metric grad(cube)|^2 + SOFTNESS^2): TV, joint over bands.

    Attributes
    ----------
    metric : (component, band) float32 array
    costs : (y, x) float32 array
    """

    metric: np.ndarray
    costs: np.ndarray

    @classmethod
    def around(cls, cube: np.ndarray) -> "Penalty":
        """Charge less for this cube's edges and their spectra, and more where it is flat."""
        spectral = SpectralTerm.learn(cube)
        # Gentler than TV's own weights, since the generator too holds rare spectra back.
        metric = spectral.weights[:, None] ** 0.85 * spectral.basis
        mixed = mix_planes(metric, cube)
        squares = np.full(cube.shape[1:], SOFTNESS**2)
        squares[:-1] += np.sum(np.diff(mixed, axis=1) ** 2, axis=0)
        squares[:, :-1] += np.sum(np.diff(mixed, axis=2) ** 2, axis=0)
        edges = np.sqrt(squares)
        costs = (gaussian_filter(edges, 1) + 0.4 * edges.mean()) ** -0.8
        return cls(metric, costs * (edges.sum() / (costs * edges).sum()))

    def gradient(self, cube: np.ndarray) -> np.ndarray:
        mixed = mix_planes(self.metric, cube)
        return mix_planes(self.metric.T, _joint_tv_gradient(mixed, self.costs))


@compiled
def _joint_tv_gradient(cube: np.ndarray, costs: np.ndarray) -> np.ndarray:
    planes, height, width = cube.shape
    gradient = np.zeros_like(cube)
    down = np.zeros((planes, width), np.float32)
    right = np.zeros((planes, width), np.float32)
    for y in range(height):
        below = min(y + 1, height - 1)
        squares = np.full(width, SOFTNESS * SOFTNESS)
        for k in range(planes):
            for x in range(width):
                down[k, x] = cube[k, below, x] - cube[k, y, x]
            for x in range(width - 1):
                right[k, x] = cube[k, y, x + 1] - cube[k, y, x]
            for x in range(width):
                squares[x] += down[k, x] * down[k, x] + right[k, x] * right[k, x]
        inverse = costs[y] / np.sqrt(squares)
        for k in range(planes):
            for x in range(width):
                gradient[k, y, x] -= (down[k, x] + right[k, x]) * inverse[x]
            for x in range(width):
                gradient[k, below, x] += down[k, x] * inverse[x]
            for x in range(width - 1):
                gradient[k, y, x + 1] += right[k, x] * inverse[x]
    return gradient
