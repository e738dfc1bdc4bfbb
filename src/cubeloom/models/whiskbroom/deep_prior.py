"""The `deep-prior` method on macro-pixel readings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from cubeloom.models.deep_prior.settings import PriorSettings
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.left_out import choose_left_out
from cubeloom.models.whiskbroom.problem import Problem, rotate
from cubeloom.models.whiskbroom.total_variation import TotalVariation
from cubeloom.operators.macropixel import MacroPixelCoder
from cubeloom.operators.optics import Blur


@dataclass(frozen=True, eq=False)
class _Imager:
    blur: Blur
    coder: MacroPixelCoder

    def forward(self, scene: np.ndarray) -> np.ndarray:
        return self.coder.forward(self.blur.forward(scene))

    def adjoint(self, readings: np.ndarray) -> np.ndarray:
        return self.blur.adjoint(self.coder.adjoint(readings))


class DeepPrior:
    name = "deep-prior"
    windows_at_once = 1

    def __init__(self, settings: PriorSettings, device: str) -> None:
        self.settings, self.device, self.provider = settings, device, f"torch-{device}"

    def refine(self, drafts: Sequence[solve.Draft]) -> None:
        for draft in drafts:
            problem, group = draft.problem, draft.problem.group
            draft.components[:] = rotate(
                group.analysis, self._fit(problem) - group.offset[:, None, None]
            )
            # The generator meets the readings only roughly, and never saw those left out.
            problem.fit_residual(draft.components, draft.readings)

    def _fit(self, problem: Problem) -> np.ndarray:
        from cubeloom.models.deep_prior.fit import fit_deep_prior

        observation, optics = problem.observation, problem.observation.optics.normalised()
        left_out = choose_left_out(observation, share=0.05)
        guide = Problem(observation.without(left_out), problem.group)
        draft = solve.Draft(guide, *guide.start())
        solve.refine([draft], TotalVariation())
        start = solve.assemble([draft])
        # The prior's penalty treats all bands alike, so give them like ranges.
        unit = np.abs(start).mean(axis=(1, 2), keepdims=True) + problem.group.detail[
            :, None, None
        ].astype(np.float32)
        readings = observation.readings / (observation.optics.gain[:, None, None] * unit)[..., None]
        imager = _Imager(
            Blur(optics.psf),
            MacroPixelCoder.from_masks(
                observation.masks, optics.alpha, optics.beta, optics.throughput.astype(np.float32)
            ),
        )
        fit = fit_deep_prior(
            imager,
            readings.astype(np.float32),
            start / unit,
            left_out & observation.valid,
            settings=self.settings,
            device=self.device,
        )
        estimate: np.ndarray = fit.estimate * unit
        return estimate
