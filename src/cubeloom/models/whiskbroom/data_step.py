"""The data step of the iterative solvers, for planes that share one operator.

With blur one step cannot fit the readings, so each call resumes from the last one's multiplier
(Loris and Verhoeven 2011); the solvers then converge to the solution of the full model.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from cubeloom.models.whiskbroom import kernels
from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.operators import table
from cubeloom.operators.orthogonal import OrthogonalMasks
from cubeloom.operators.sensing import Sensing
from cubeloom.threads import parallel_map, thread_count

DataStep = Callable[[np.ndarray], None]
"""Moves (plane, y, x) toward the readings, in place."""

Solver = Callable[[np.ndarray, DataStep], None]
"""Improves (plane, y, x) in place."""

LARGEST_FUSED_SIDE = 8
"""Beyond this, matrix products over all planes at once beat the fused kernel."""

_CACHED_MASK_BYTES = 6 << 20


def along_scan(entries: np.ndarray, columns: int) -> np.ndarray:
    """Lay a table out for the kernels: one entry for every column, and that axis last."""
    table_rows, period, *each = entries.shape
    moved = kernels.transpose_lines(
        np.ascontiguousarray(entries, np.float32).reshape(table_rows, period, -1), columns
    )
    return moved.reshape(table_rows, *each, columns)


@dataclass(frozen=True, eq=False)
class SharedOperator:
    """One blur and one set of orthogonal masks, over a window of (y, x) `shape`."""

    masks: OrthogonalMasks
    psf: np.ndarray | None
    shape: tuple[int, int]

    @property
    def side(self) -> int:
        return int(self.masks.rows.shape[-1])

    def gather(self, readings: np.ndarray) -> np.ndarray:
        return table.gather_readings(readings, self.masks.rows.shape[:2])

    def forward(self, planes: np.ndarray) -> np.ndarray:
        """Map (plane, y, x) to orthogonal (plane, row, column, reading)."""
        if self.side > LARGEST_FUSED_SIDE:
            return table.scatter_readings(
                self._unblurred.forward(self._blur(planes)[None]), self.shape[0] // self.side
            )
        rows, blurs = self._rows, self._blurs
        lines = parallel_map(
            lambda plane: kernels.read_places(blurs[0](plane) if blurs else plane, rows), planes
        )
        return np.stack(lines).swapaxes(-1, -2)

    def resolution(self, damping: np.ndarray) -> np.ndarray:
        """Return how much of each (plane, y, x) sample the readings pin down, 0 to about 1."""
        rows, seen, (height, width) = self.masks.rows, self.masks.seen, self.shape
        gains = self._unblurred.gains(damping.astype(np.float32))
        places = np.stack(
            [
                table.multiply(gain, (row * lit).reshape(*row.shape[:2], -1))
                for gain, row, lit in zip(gains, rows, seen, strict=True)
            ]
        )
        period = table.scatter_image(places[None], len(rows) * self.side, self.side)[0]
        return np.tile(period, (height // period.shape[1], width // period.shape[2]))

    def solve(
        self,
        solver: Solver,
        planes: np.ndarray,
        readings: np.ndarray,
        damping: np.ndarray,
        relaxation: float = 1.0,
    ) -> None:
        """Run a solver on every plane, in place, with the data step for its readings and damping.

        A solver that over-relaxes its iterates must name the factor: the multiplier is one of them.
        """
        damping = damping.astype(np.float32)
        if self.side > LARGEST_FUSED_SIDE:
            solver(planes, self.batched_step(readings, damping, relaxation))
            return
        _ = self._rows, self._noise_gain, self._blurs  # once, before the threads need them
        # One plane at a time stays in cache; but large masks are best read once for many planes.
        together = (
            math.ceil(len(planes) / thread_count()) if self._rows.nbytes > _CACHED_MASK_BYTES else 1
        )

        def solve_some(first: int) -> None:
            some = slice(first, first + together)
            solver(planes[some], self.fused_step(readings[some], damping[some], relaxation))

        parallel_map(solve_some, range(0, len(planes), together))

    def batched_step(
        self, readings: np.ndarray, damping: np.ndarray, relaxation: float
    ) -> DataStep:
        sensing, target = self._unblurred, self.gather(readings)
        gains, multiplier = sensing.gains(damping), np.zeros_like(target)
        push = np.zeros((len(readings), *self.shape), np.float32)

        def step(planes: np.ndarray) -> None:
            planes += push
            misfit = target - sensing.forward(self._blur(planes)[None])
            change = gains * (misfit + multiplier) - multiplier
            correction = self._blur(sensing.adjoint(change, self.shape[0])[0], transposed=True)
            planes += correction
            multiplier[:] += relaxation * change
            push[:] += relaxation * correction

        return step

    def fused_step(self, readings: np.ndarray, damping: np.ndarray, relaxation: float) -> DataStep:
        target = np.ascontiguousarray(readings.swapaxes(-1, -2))
        gains = 1 / (1 + damping[:, None, None, None] * self._noise_gain)
        arguments = self._rows, target, gains, np.zeros_like(target)
        if not self._blurs:
            return lambda planes: kernels.fit_places(planes, planes, *arguments, 0.0)
        blur, transpose = self._blurs
        spread, push, scratch = np.zeros((3, len(readings), *self.shape), np.float32)

        def step(planes: np.ndarray) -> None:
            for k, plane in enumerate(planes):
                plane += push[k]
                blur(plane, scratch[k])
            kernels.fit_places(scratch, spread, *arguments, relaxation)
            for k, plane in enumerate(planes):
                correction = transpose(spread[k], scratch[k])
                kernels.apply_correction(correction, plane, push[k], relaxation, spread[k])

        return step

    def _blur(self, planes: np.ndarray, transposed: bool = False) -> np.ndarray:
        if not self._blurs:
            return planes
        return np.stack(parallel_map(self._blurs[transposed], np.ascontiguousarray(planes)))

    @property
    def _unblurred(self) -> Sensing:
        return Sensing(self.masks.rows, self.masks.noise_gain)

    @cached_property
    def _rows(self) -> np.ndarray:
        return along_scan(self.masks.rows, self.shape[1] // self.side)

    @cached_property
    def _noise_gain(self) -> np.ndarray:
        return along_scan(self.masks.noise_gain, self.shape[1] // self.side)

    @cached_property
    def _blurs(self) -> list[BandedFilter]:
        if self.psf is None:
            return []
        return [
            BandedFilter.from_psf(self.psf, self.shape, transposed) for transposed in (False, True)
        ]
