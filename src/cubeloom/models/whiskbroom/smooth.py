"""The smooth solution: least first and second differences that fit the readings.

It is linear in the readings and takes a fixed number of steps, so tiles agree.
"""

import numpy as np

from cubeloom.models.whiskbroom.data_step import DataStep, SharedOperator
from cubeloom.models.whiskbroom.kernels import descend_smoothness

START_ERROR = 0.1
"""Typical error variance of the smooth solution, for a plane of unit detail."""

_CURVATURE = 0.5  # weight of the second differences against the first
_STIFFNESS = 0.15  # weight of both against the readings, for a plane of unit detail


def smooth(
    operator: SharedOperator, planes: np.ndarray, readings: np.ndarray, noise: np.ndarray
) -> None:
    """Improve unit-detail planes in place, given their readings' noise variances."""
    # With blur the data step is inexact, and momentum makes it diverge.
    momentum = 0.5 if operator.psf is None else 0.0
    step = 1.8 * (1 + momentum) / (8 + 64 * _CURVATURE)
    pairs = (2 if momentum else 3) + min(operator.side, 24) // 2

    def solver(estimate: np.ndarray, project: DataStep) -> None:
        project(estimate)
        current, previous = estimate, estimate.copy()
        for _ in range(2 * pairs):  # an even count leaves the result in `estimate`
            for plane, last in zip(current, previous, strict=True):
                descend_smoothness(plane, last, step, step * _CURVATURE, momentum)
            current, previous = previous, current
            project(current)

    operator.solve(solver, planes, readings, _STIFFNESS * noise / step)
