"""One standard deviation of each sample's whole error, the unmeasured part included.

The variance is a sum of terms: local contrast where the masks or the blur hide it, noise, and lost
readings. A tiny perceptron, fitted on training scenes, weights them for the instrument and method.
"""

import json
from dataclasses import dataclass
from functools import cache

import numpy as np

from cubeloom.compiled import compiled
from cubeloom.models.networks.shipped import WEIGHTS
from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.models.whiskbroom.kernels import squared_laplacian
from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.models.whiskbroom.problem import Problem
from cubeloom.models.whiskbroom.smooth import START_ERROR
from cubeloom.threads import parallel_map

ERROR_MODEL = WEIGHTS / "error-bars.json"
TERMS = 13


@dataclass(frozen=True, eq=False)
class Situation:
    """What decides a band group's errors, apart from the scene.

    Attributes
    ----------
    features : (band, feature) array
        The perceptron's input.
    scales : (band, term) array
        What its weights are multiplied by; a term that cannot occur has zero.
    unseen : (y, x) array
        The part of each micro-pixel that no reading pins down.
    """

    features: np.ndarray
    scales: np.ndarray
    unseen: np.ndarray

    @classmethod
    def of(cls, problem: Problem) -> "Situation":
        group, masks = problem.group, problem.observation.masks[:4, :4]
        side, ratio = masks.shape[-1], masks.shape[2] / masks.shape[-1] ** 2
        steps = sum(np.square(np.diff(masks, axis=axis)).sum() for axis in (3, 4))
        roughness = steps / (4 * side * max(side - 1, 1) * masks.var(axis=(3, 4)).sum() + 1e-9)
        softness = 1 - min(float(np.linalg.norm(group.common.psf)), 1)
        noise, deep_noise = (
            group.shares @ (group.noise / (group.noise + knee)) for knee in (1, 30)
        )
        shared = [
            np.log2(np.clip(side, 2, 33) / 6),
            np.log2(np.clip(ratio, 0.04, 1.3) * 4),
            3 * min(roughness, 1.5) - 2,
            -np.log(max(1 - softness, 0.08)) - 0.7,
        ]
        features = np.stack(
            np.broadcast_arrays(
                *shared, np.log(noise + 1e-3) / 2 + 2, np.log(deep_noise + 1e-3) / 2 + 2
            ),
            axis=1,
        )
        scales = np.stack(
            np.broadcast_arrays(1, 1, 1, 1, softness, softness, noise, noise, deep_noise, *[1] * 4),
            axis=1,
        )
        unseen = np.clip(1 - problem.operator.resolution(group.noise[:1] / START_ERROR)[0], 0, 1)
        return cls(features, scales, unseen)


def losses(window: Observation, band: int, detail: float) -> np.ndarray:
    """Return three (row, column) maps: the share of readings lost, the depth in a gap, the drift.

    A gap is filled smoothly, so its own contrast says nothing. The drift is the variance of a
    random walk into it, with the steps that the measured places around it show.
    """
    depth = window.gap_distance[band]
    maps = np.stack([window.lost_share[band], depth, depth])
    if depth.any():
        level, measured = window.levels.level[band] / detail, window.levels.measured[band]
        squares, pairs = np.zeros((2, *level.shape), np.float32)
        for one, other in [np.s_[1:, :-1], (np.s_[:, 1:], np.s_[:, :-1])]:
            both = measured[one] & measured[other]
            squares[one] += both * np.square(level[one] - level[other])
            pairs[one] += both
        around = BandedFilter.box(9, level.shape)
        maps[2] *= around(squares) / np.maximum(around(pairs), 1e-3)
    return maps


def error_bars(
    problem: Problem, method: str, estimate: np.ndarray, window: Observation, out: np.ndarray
) -> None:
    """Fill in the problem's bands of `out`, for the (band, y, x) estimate of the whole window."""
    situation, group = Situation.of(problem), problem.group
    inner, inner_bias, outer, outer_bias = _perceptron(method)
    weights = (
        np.exp(np.tanh(situation.features @ inner + inner_bias) @ outer + outer_bias)
        * situation.scales
    )
    contrast, detail = LocalContrast(estimate.shape), group.detail
    _ = window.gap_distance, window.lost_share  # once, before the threads need them

    def fill(k: int) -> None:
        band = group.bands[k]
        near, wide = contrast(estimate[band], detail[k])
        combine(
            weights[k].astype(np.float32),
            near,
            wide,
            situation.unseen,
            losses(window, band, detail[k]),
            detail[k],
            out[band],
        )

    parallel_map(fill, range(len(group.bands)))


class LocalContrast:
    """The squared Laplacian, in units of the band's detail, over two neighbourhoods.

    Slopes would make a soft scene, which is easy, look as hard as a sharp one.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._near, self._wide = BandedFilter.box(3, shape), BandedFilter.box(7, shape)

    def __call__(self, plane: np.ndarray, detail: float) -> tuple[np.ndarray, np.ndarray]:
        squares = squared_laplacian(plane, 1 / detail)
        near = self._near(squares)
        return near, self._wide(near, squares)


@cache
def _perceptron(method: str) -> list[np.ndarray]:
    fitted = json.loads(ERROR_MODEL.read_bytes())
    return [np.array(part) for part in fitted.get(method, fitted["tv"])]


@compiled
def combine(
    weights: np.ndarray,
    near: np.ndarray,
    wide: np.ndarray,
    unseen: np.ndarray,
    loss: np.ndarray,
    detail: float,
    out: np.ndarray,
) -> None:
    """Set out = detail x the root of the weighted sum of the terms."""
    side, unit = len(out) // loss.shape[1], np.float32(detail)
    w0, w1, w2, w3, w4, w5, w6, w7, w8, w9, w10, w11, w12 = weights
    lost, gap = np.empty((2, out.shape[1]), np.float32)
    for y in range(len(out)):
        if y % side == 0:
            share, depth, drift = loss[0, y // side], loss[1, y // side], loss[2, y // side]
            lost[:] = np.repeat(w9 * share, side)
            gap[:] = np.repeat(w10 * share + w11 * depth + w12 * drift, side)
        for x in range(len(lost)):
            close, around = near[y, x], wide[y, x]
            root = np.sqrt(around)
            hidden = (
                unseen[y, x] * (w0 * close + w1 * around + w2 * root + w3) + w4 * close + w5 * root
            )
            out[y, x] = unit * np.sqrt(hidden + w6 * root + w7 + w8 + lost[x] * around + gap[x])
