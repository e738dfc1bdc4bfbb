"""A tile's error bars and flags, and the per-band metrics that add up over tiles."""

from collections.abc import Sequence

import numpy as np

from cubeloom.formats.cubes import Layers, QualityFlag
from cubeloom.formats.measurements import ReadingFlag
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.error_bars import error_bars
from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.models.whiskbroom.prediction import predict
from cubeloom.products.scan import Scan, Tile
from cubeloom.threads import parallel_map

WIDEST_FILL_PLACES = 2
POOR_FIT_SIGMAS = 5.0
_EXACT_READING_PRECISION = 2e-3
"""The misfit that an exact reading is allowed, relative to the typical reading."""


class Assessor:
    """Turns each tile's drafts into its layers, and keeps count for the metrics."""

    def __init__(
        self, scan: Scan, method: str, samples: Sequence[Observation], suspect: bool
    ) -> None:
        self._scan, self._method, self._suspect = scan, method, suspect
        self._calibration = scan.per_band("calibration_uncertainty")
        typical = np.max(
            [
                np.abs(np.nan_to_num(sample.readings[:, ::4])).mean(axis=(1, 2, 3))
                for sample in samples
            ],
            axis=0,
        )
        self._precision = _EXACT_READING_PRECISION * np.where(
            typical > 0, typical, typical.max() or 1
        )
        self._readings, self._misfit, self._pixels, self._sigmas = np.zeros((4, scan.bands))
        self._peak = np.full(scan.bands, np.nan)

    def layers(self, tile: Tile, window: Observation, drafts: Sequence[solve.Draft]) -> Layers:
        """Return the layers of the tile's core."""
        radiance, side = solve.assemble(drafts), window.side
        uncertainty = np.empty_like(radiance)
        for draft in drafts:
            error_bars(draft.problem, self._method, radiance, window, uncertainty)
        predicted, places = predict(window, radiance), tile.inside()[1:]
        radiance, uncertainty = radiance[tile.inside(side)], uncertainty[tile.inside(side)]
        flags = self._reading_flags(tile, window)

        def finish(band: int) -> None:
            present = (1 - window.lost_share[band][places]) * self._scan.exposures
            misfit = self._squared_misfit(window, band, predicted[band])[places]
            flags[band][misfit > POOR_FIT_SIGMAS**2 * present] |= QualityFlag.POOR_FIT.value
            self._readings[band] += np.rint(present).sum(dtype=np.float64)
            self._misfit[band] += misfit.sum(dtype=np.float64)
            if self._calibration is not None:
                np.hypot(
                    uncertainty[band],
                    np.float32(self._calibration[band]) * radiance[band],
                    out=uncertainty[band],
                )
            values, sigmas = radiance[band], uncertainty[band]
            if (empty := flags[band] & QualityFlag.NO_DATA.value > 0).any():
                empty = _to_pixels(empty, side)
                values[empty] = sigmas[empty] = np.nan
                values, sigmas = values[~empty], sigmas[~empty]
            if values.size:
                self._pixels[band] += values.size
                self._sigmas[band] += sigmas.sum(dtype=np.float64)
                self._peak[band] = np.fmax(self._peak[band], values.max())

        parallel_map(finish, range(len(radiance)))
        return {
            "radiance": radiance,
            "radiance_uncertainty": uncertainty,
            "quality_flags": _to_pixels(flags, side),
        }

    def metrics(self) -> dict[str, np.ndarray]:
        with np.errstate(divide="ignore", invalid="ignore"):
            # The bars overstate the sharpest edges, which would rule their RMS.
            rmse = self._sigmas / self._pixels
            return {
                "completeness": self._readings
                / (np.prod(self._scan.places) * self._scan.exposures),
                "residual": np.sqrt(self._misfit / self._readings),
                "estimated_rmse": rmse,
                "estimated_psnr_db": 20 * np.log10(np.abs(self._peak) / rmse),
            }

    def _squared_misfit(self, window: Observation, band: int, predicted: np.ndarray) -> np.ndarray:
        """Return each place's sum of squared misfits, in noise standard deviations."""
        noise_std = window.noise_std[band]
        misfit = (window.readings[band] - predicted) / np.where(
            noise_std > 0, noise_std, self._precision[band]
        )
        misfit[~window.valid[band]] = 0
        squares: np.ndarray = np.einsum("rck,rck->rc", misfit, misfit)
        return squares

    def _reading_flags(self, tile: Tile, window: Observation) -> np.ndarray:
        """Return the (band, row, column) flags that do not depend on the estimate."""
        lost, distance = window.lost_share[tile.inside()] > 0, window.gap_distance[tile.inside()]
        raised = {
            QualityFlag.MISSING: lost,
            QualityFlag.FILLED: (distance > 0) & (distance <= WIDEST_FILL_PLACES),
            QualityFlag.NO_DATA: distance > WIDEST_FILL_PLACES,
        }
        if lost.any() and (reasons := self._scan.over("reading_flags", tile.core)) is not None:
            saturated = reasons & ReadingFlag.SATURATED.value > 0
            raised[QualityFlag.SATURATED] = saturated.any(axis=3)
            raised[QualityFlag.MISSING] = (~window.valid[tile.inside()] & ~saturated).any(axis=3)
        if (alarms := self._scan.over("alarms", tile.core)) is not None:
            raised[QualityFlag.ALARM] = alarms
        flags = np.full(lost.shape, QualityFlag.POOR_FIT.value * self._suspect, np.uint8)
        for flag, where in raised.items():
            flags |= where * np.uint8(flag.value)
        return flags


def _to_pixels(places: np.ndarray, side: int) -> np.ndarray:
    return places.repeat(side, axis=-1).repeat(side, axis=-2)
