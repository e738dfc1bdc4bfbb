"""The `tv` method: equation 6 of Magli et al. 2021, for each principal component."""

from collections.abc import Sequence

import numpy as np

from cubeloom.models.tv import RELAXATION, minimise_tv
from cubeloom.models.whiskbroom.data_step import DataStep
from cubeloom.models.whiskbroom.solve import Draft

# Components have unit detail, so one step and one weight per unit of noise variance serve all.
_STEP = 0.1
_WEIGHT = 0.4
_TOLERANCE = 0.08


class TotalVariation:
    name = "tv"
    provider = "numba"
    windows_at_once = 1

    def refine(self, drafts: Sequence[Draft]) -> None:
        for draft in drafts:
            damping = _WEIGHT * draft.problem.group.noise / _STEP
            draft.problem.operator.solve(
                _minimise, draft.components, draft.readings, damping, float(RELAXATION)
            )


def _minimise(planes: np.ndarray, data_step: DataStep) -> None:
    planes[:] = minimise_tv(planes, data_step, step=_STEP, tolerance=_TOLERANCE).estimate
