"""What a network is shown, built the same way for training and for reconstruction."""

from dataclasses import dataclass

import numpy as np

from cubeloom.models.whiskbroom.data_step import SharedOperator
from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.models.whiskbroom.smooth import START_ERROR
from cubeloom.threads import parallel_map


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    """The smooth solution without its brightness, so that offsets cannot change the result.

    Attributes
    ----------
    detail, resolution : (plane, y, x) arrays
    misfit : (plane, row, column, reading) array
        The orthogonal readings less those of the smooth solution.
    damping : (plane,) array
    optics : (2,) array
        The size of a macro-pixel and the sharpness of the blur, each scaled to about one.
    """

    detail: np.ndarray
    resolution: np.ndarray
    misfit: np.ndarray
    damping: np.ndarray
    optics: np.ndarray


def network_inputs(
    operator: SharedOperator, start: np.ndarray, readings: np.ndarray, noise: np.ndarray
) -> NetworkInputs:
    """Describe the (plane, y, x) smooth solution `start`."""
    box, damping = BandedFilter.box(9, start.shape), noise / START_ERROR
    detail = np.empty_like(start)
    parallel_map(lambda k: np.subtract(start[k], box(start[k]), out=detail[k]), range(len(start)))
    sharpness = 1.0 if operator.psf is None else np.linalg.norm(operator.psf)
    optics = np.array([np.log2(operator.side / 4) / 2, 2 - 2 * sharpness], np.float32)
    return NetworkInputs(
        detail, operator.resolution(damping), readings - operator.forward(start), damping, optics
    )
