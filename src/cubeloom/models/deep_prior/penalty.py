"""The gradient of the TV penalty, fused: autograd would take longer than the generator does."""

import numpy as np

from cubeloom.models.tv import SpectralTerm, kernel, mix_planes


def tv_gradient(cube: np.ndarray, spectral: SpectralTerm, softness: float) -> np.ndarray:
    """Differentiate sum over pixels of sqrt(|diag(weights) basis grad(cube)|^2 + softness^2)."""
    metric = spectral.weights[:, None] * spectral.basis
    return mix_planes(metric.T, _joint_tv_gradient(mix_planes(metric, cube), np.float32(softness)))


@kernel
def _joint_tv_gradient(cube: np.ndarray, softness: np.float32) -> np.ndarray:
    planes, height, width = cube.shape
    gradient = np.zeros_like(cube)
    down = np.zeros((planes, width), np.float32)
    right = np.zeros((planes, width), np.float32)
    for y in range(height):
        below = min(y + 1, height - 1)
        squares = np.full(width, softness * softness)
        for k in range(planes):
            for x in range(width):
                down[k, x] = cube[k, below, x] - cube[k, y, x]
            for x in range(width - 1):
                right[k, x] = cube[k, y, x + 1] - cube[k, y, x]
            for x in range(width):
                squares[x] += down[k, x] * down[k, x] + right[k, x] * right[k, x]
        inverse = np.float32(1) / np.sqrt(squares)
        for k in range(planes):
            for x in range(width):
                gradient[k, y, x] -= (down[k, x] + right[k, x]) * inverse[x]
            for x in range(width):
                gradient[k, below, x] += down[k, x] * inverse[x]
            for x in range(width - 1):
                gradient[k, y, x + 1] += right[k, x] * inverse[x]
    return gradient
