"""One band group of one window, restated as components that share a single operator.

What the bands' own optics add to the shared ones is predicted from an estimate and taken off the
readings. The difference is small, so this converges in two or three rounds.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cubeloom.models.whiskbroom import kernels
from cubeloom.models.whiskbroom.data_step import SharedOperator
from cubeloom.models.whiskbroom.imputation import impute
from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.models.whiskbroom.prediction import predict
from cubeloom.models.whiskbroom.smooth import smooth
from cubeloom.models.whiskbroom.spectrum import BandGroup
from cubeloom.operators import table
from cubeloom.operators.orthogonal import orthogonalise
from cubeloom.threads import parallel_map

_CERTAIN_SIGMAS = 6.0


def rotate(matrix: np.ndarray, planes: np.ndarray) -> np.ndarray:
    """Apply a matrix along the first axis."""
    return np.tensordot(matrix, planes, 1)


@dataclass(frozen=True, eq=False)
class Problem:
    """`observation` holds only the group's bands, which have lost the same readings."""

    observation: Observation
    group: BandGroup

    @classmethod
    def pose(cls, observation: Observation, group: BandGroup) -> "Problem":
        """Take the group's bands from an observation of all."""
        return cls(impute(observation.select(group.bands), group), group)

    @cached_property
    def operator(self) -> SharedOperator:
        common = self.group.common
        masks = self.observation.masks + np.float32(common.alpha.item())
        masks *= common.throughput.astype(np.float32)
        psf = common.psf[0] if common.psf.size > 1 else None
        return SharedOperator(
            orthogonalise(
                masks, self.observation.places, psf, self._weights(), not self.group.noise.any()
            ),
            psf,
            self.observation.shape[1:],
        )

    @cached_property
    def shares_exactly(self) -> bool:
        """Whether the shared operator is every band's own."""
        own, common = self.observation.optics.normalised(), self.group.common
        return own.psf.shape[1:] == common.psf.shape[1:] and all(
            np.allclose(a, b, 0, 1e-6)
            for a, b in [
                (own.alpha, common.alpha),
                (own.psf, common.psf),
                (own.throughput, common.throughput),
            ]
        )

    def start(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the smooth solution's components, and their orthogonal readings."""
        observation, group = self.observation, self.group
        levels = observation.levels
        level = rotate(group.analysis, levels.level - group.offset[:, None, None])
        flat = table.expand_table(
            group.common.flat_response(observation.masks)[0], *observation.places
        )
        exposures = self._rotate_readings(levels.innovation)
        exposures += level[..., None] * flat
        readings = self.operator.masks.mix(exposures)
        components = np.empty(observation.shape, np.float32)
        parallel_map(
            lambda k: kernels.interpolate_levels(level[k], observation.side, components[k]),
            range(len(level)),
        )
        smooth(self.operator, components, readings, group.noise)
        return components, self.reconcile(components, readings)

    def reconcile(self, components: np.ndarray, readings: np.ndarray) -> np.ndarray:
        """Allow for the bands' own optics: correct the components in place, return new readings."""
        if self.shares_exactly:
            return readings
        misfit = self.observation.readings - predict(self.observation, self.to_bands(components))
        misfit = np.where(self.observation.valid, misfit, 0)
        updated: np.ndarray = self.operator.forward(components) + self.operator.masks.mix(
            self._rotate_readings(misfit)
        )
        self._add_smooth(components, updated - readings, self.group.noise)
        return updated

    def fit_residual(self, components: np.ndarray, readings: np.ndarray) -> None:
        """Add, in place, the smooth solution of what the components leave unexplained."""
        self._add_smooth(components, readings - self.operator.forward(components), self.group.noise)

    def restore(self, components: np.ndarray, readings: np.ndarray) -> None:
        """Put back, in place, what the readings show beyond doubt and a prior smoothed away."""
        noise = self.group.noise
        if not noise.any() and self.operator.psf is None:
            return
        noise_gain = table.expand_table(self.operator.masks.noise_gain, *self.observation.places)
        doubt = _CERTAIN_SIGMAS * np.sqrt(noise)[:, None, None, None] * np.sqrt(noise_gain)
        misfit = readings - self.operator.forward(components)
        touched = np.flatnonzero((np.abs(misfit) > doubt + 1e-3).any(axis=(1, 2, 3)))
        if len(touched):
            misfit, doubt = misfit[touched], doubt[touched]
            excess = misfit * (1 - np.minimum(doubt / np.maximum(np.abs(misfit), 1e-20), 1) ** 2)
            restored = components[touched]
            self._add_smooth(restored, excess, np.minimum(noise[touched], 0.01))
            components[touched] = restored

    def to_bands(self, components: np.ndarray) -> np.ndarray:
        scene = rotate(self.group.synthesis, components)
        scene += self.group.offset[:, None, None]
        return scene

    def _add_smooth(self, components: np.ndarray, readings: np.ndarray, noise: np.ndarray) -> None:
        change = np.zeros_like(components)
        smooth(self.operator, change, readings, noise)
        components += change

    def _rotate_readings(self, differences: np.ndarray) -> np.ndarray:
        return rotate(
            (self.group.analysis / self.observation.optics.gain).astype(np.float32), differences
        )

    def _weights(self) -> np.ndarray | None:
        """Return the inverse variances that the bands share, relative to the typical one."""
        observation = self.observation
        present = observation.valid[0]
        typical = self.group.band_noise * observation.optics.gain**2
        if observation.noise_std.shape != observation.readings.shape or not typical.all():
            return None if present.all() else present.astype(np.float32)
        relative = rotate(
            (1 / typical / len(typical)).astype(np.float32), np.square(observation.noise_std)
        )
        weights: np.ndarray = present / np.nan_to_num(relative, nan=1).clip(1e-2)
        return weights
