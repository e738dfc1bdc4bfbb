"""Synthetic training pictures: overlapping shapes, some of them striped.

Their edges and stripes are wholly predictable, so they teach faster than natural texture does.
"""

import numpy as np
from scipy import ndimage

from cubeloom.models.training.scenes import TrainingScene

_SIZE, _OVERSAMPLING = 160, 2


def synthetic_pictures(count: int, seed: int = 0) -> list[TrainingScene]:
    rng = np.random.default_rng(seed)
    return [
        TrainingScene(f"shapes {number}", _draw(rng)[None], picture=True) for number in range(count)
    ]


def _draw(rng: np.random.Generator) -> np.ndarray:
    size = _SIZE * _OVERSAMPLING
    picture = np.full((size, size), 0.5, np.float32)
    for radius in np.sort(
        _OVERSAMPLING * np.exp(rng.uniform(np.log(4), np.log(80), rng.integers(25, 90)))
    )[::-1]:
        centre = rng.integers(size, size=2)
        box = tuple(
            slice(max(at - int(1.5 * radius), 0), min(at + int(1.5 * radius), size))
            for at in centre
        )
        y, x = (np.mgrid[box] - centre[:, None, None]).astype(np.float32)
        turned = (x + 1j * y) * np.exp(2j * np.pi * rng.random()) / radius
        along, across = np.abs(turned.real), np.abs(turned.imag) * np.exp(rng.uniform(0, 1.8))
        inside = (np.hypot(along, across) if rng.random() < 0.5 else np.maximum(along, across)) < 1
        shade = rng.random() + 0.12 * rng.standard_normal() * turned.real
        if rng.random() < 0.3:
            period = _OVERSAMPLING * np.exp(rng.uniform(np.log(2.5), np.log(16)))
            phase = radius * np.abs(turned - rng.uniform(1, 12) * np.exp(2j * np.pi * rng.random()))
            shade += rng.uniform(0.03, 0.25) * np.tanh(
                rng.uniform(1, 2.5) * np.sin(2 * np.pi * phase / period)
            )
        picture[box][inside] = shade[inside]
    soft = ndimage.gaussian_filter(picture, _OVERSAMPLING * rng.uniform(0.35, 0.8))
    grain = rng.uniform(0.002, 0.012) * rng.standard_normal((_SIZE, _SIZE), np.float32)
    sampled: np.ndarray = soft[::_OVERSAMPLING, ::_OVERSAMPLING] + grain
    return sampled
