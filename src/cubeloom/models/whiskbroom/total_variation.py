"""The `tv` method: equation 6 of Magli et al. 2021, for each principal component."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from cubeloom.models.tv import RELAXATION, minimise_tv
from cubeloom.models.whiskbroom.data_step import DataStep
from cubeloom.models.whiskbroom.solve import Draft

# Components have unit detail, so one step and one weight per unit of noise variance serve all.
_STEP = 0.05
_WEIGHT = 0.4
_TOLERANCE = 0.07


class TotalVariation:
    name = "tv"
    provider = "numba"
    windows_at_once = 1

    def refine(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            operator, damping = draft.problem.operator, _WEIGHT * draft.problem.group.noise / _STEP
            # Across a wide macro-pixel the estimate creeps on for longer.
            solver = partial(_minimise, tolerance=_TOLERANCE * min(1, 8 / operator.side))
            operator.solve(solver, draft.components, draft.readings, damping, float(RELAXATION))


def _minimise(planes: np.ndarray, data_step: DataStep, tolerance: float) -> None:
    planes[:] = minimise_tv(planes, data_step, step=_STEP, tolerance=tolerance).estimate
