"""Judge a fit by readings that were left out of it.

With fewer readings than micro-pixels even wrong masks fit exactly: the residual proves nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.filters import BandedFilter
from cubeloom.models.whiskbroom.observation import Observation
from cubeloom.models.whiskbroom.prediction import predict
from cubeloom.models.whiskbroom.spectrum import BandGroup, plan_groups
from cubeloom.operators import table

_FEWEST_READINGS = 30
_AMPLE_READINGS = 250
_SIGNIFICANT_SIGMAS = 2.5


@dataclass(frozen=True, eq=False)
class Trial:
    """What left-out readings say.

    Attributes
    ----------
    error : (band,) array
        The method's RMS error in predicting them, over their RMS.
    over_smooth : float
        Its typical error over that of the smooth solution.
    masks_fit : bool or None
        None where the readings that can be left out do not tell, or all masks are the same.
    """

    error: np.ndarray
    over_smooth: float
    masks_fit: bool | None


def choose_left_out(window: Observation, share: float, fold: int = 0) -> np.ndarray:
    """Return a fixed, scattered (row, column, exposure) choice among the readings present."""
    present = window.valid.any(axis=0)
    folds = np.random.default_rng(0).random(present.shape) // share
    return np.asarray(present & (folds == fold))


def try_method(window: Observation, groups: Sequence[BandGroup], method: solve.Method) -> Trial:
    """Reconstruct a small window without some of its readings, and predict those."""
    share = float(np.clip(_AMPLE_READINGS / window.valid[0].size, 0.08, 0.2))
    first = _Fold(window, groups, choose_left_out(window, share))
    solve.refine(first.drafts, method)
    refined = first.errors(predict(window, solve.assemble(first.drafts)))
    with np.errstate(divide="ignore", invalid="ignore"):
        error = _rms(refined) / _rms(first.truth)
    # Rounding errors are no evidence of anything.
    floor = 1e-4 * _rms(first.truth)
    usable = np.isfinite(error) & (floor > 0)
    if first.left_out.sum() < _FEWEST_READINGS or not usable.any():
        return Trial(error, 1.0, None)
    unit = (_rms(first.smooth) + floor)[usable, None]

    def losses(errors: np.ndarray) -> np.ndarray:
        return np.nansum((np.abs(errors) + floor[:, None])[usable] / unit, axis=0)  # type: ignore[no-any-return]

    def excess(fold: _Fold) -> list[np.ndarray]:
        return [losses(fold.smooth) - margin * losses(rival) for margin, rival in fold.rivals()]

    over_smooth = float(losses(refined).sum() / losses(first.smooth).sum())
    if (window.masks == window.masks[0, 0, 0]).all():  # one mask everywhere is its own average
        return Trial(error, over_smooth, None)
    # With one exposure, whole places are left out: so weak a test may need all of them in turn.
    evidence, is_weak = np.array(excess(first)), window.readings.shape[3] == 1
    for number in range(1, int(1 / share) if is_weak else 1):
        if abs(_most_sigmas(evidence)) > _SIGNIFICANT_SIGMAS:
            break
        fold = _Fold(window, groups, choose_left_out(window, share, number))
        evidence = np.hstack([evidence, excess(fold)])
    sigmas = _most_sigmas(evidence)
    if is_weak and abs(sigmas) <= _SIGNIFICANT_SIGMAS:
        return Trial(error, over_smooth, None)
    return Trial(error, over_smooth, not sigmas > _SIGNIFICANT_SIGMAS)


class _Fold:
    """The smooth solution without some readings; errors in those are (band, reading) arrays."""

    def __init__(
        self, window: Observation, groups: Sequence[BandGroup], left_out: np.ndarray
    ) -> None:
        self.left_out, self.truth = left_out, window.readings[:, left_out]
        self._rest = window.without(left_out)
        self.drafts = solve.start(self._rest, groups)
        self.smooth = self.errors(predict(window, solve.assemble(self.drafts)))

    def errors(self, predicted: np.ndarray) -> np.ndarray:
        return np.asarray(predicted[:, self.left_out] - self.truth)

    def rivals(self) -> Iterator[tuple[float, np.ndarray]]:
        """The right masks beat their own average, and flat macro-pixels, within these margins."""
        masks = self._rest.masks
        mean = masks.mean(axis=(0, 1, 2), keepdims=True).repeat(masks.shape[2], 2)
        average = replace(self._rest, masks=mean)
        for rival, width, margin in [(average, 1, 1.0), (average, 5, 1.0), (self._rest, 1, 1.1)]:
            yield margin, self.errors(_flat_prediction(rival, width))


def estimate_noise(
    window: Observation, alone: np.ndarray | None, method: solve.Method
) -> np.ndarray:
    """Return the (band, 1, 1, 1) noise level under which left-out readings are best predicted."""
    left_out = choose_left_out(window, share=0.12)
    rest, truth = window.without(left_out), window.readings[:, left_out]
    flat_error = _rms(_flat_prediction(rest)[:, left_out] - truth)
    spread = np.nan_to_num(flat_error).astype(np.float32).reshape(-1, 1, 1, 1)

    def loss(share: float) -> float:
        noisy = replace(rest, noise_std=np.float32(share) * spread)
        drafts = solve.start(noisy, plan_groups([noisy], alone))
        solve.refine(drafts, method)
        error = _rms(predict(window, solve.assemble(drafts))[:, left_out] - truth)
        return float(np.square(error[flat_error > 0] / flat_error[flat_error > 0]).sum())

    return np.asarray(float(min([0, *np.geomspace(0.02, 1, 14)], key=loss)) * spread)


def _flat_prediction(window: Observation, width: int = 1) -> np.ndarray:
    """Predict each place as flat, at the mean level of the width x width places around it."""
    level = np.stack(list(map(BandedFilter.box(width, window.places), window.levels.level)))
    flat = np.moveaxis(window.optics.flat_response(window.masks), 0, 2)
    prediction: np.ndarray = level[..., None] * np.moveaxis(
        table.expand_table(flat, *window.places), 2, 0
    )
    return prediction


def _most_sigmas(excess: np.ndarray) -> float:
    """By how many standard errors the best rival wins, given (rival, reading) excess losses."""
    standard_error = excess.std(axis=1) / np.sqrt(excess.shape[1])
    return float((excess.mean(axis=1) / np.maximum(standard_error, 1e-12)).max())


def _rms(values: np.ndarray) -> np.ndarray:
    """Along the last axis, leaving out NaN; NaN where nothing else is left."""
    count = np.isfinite(values).sum(axis=-1)
    rms: np.ndarray = np.sqrt(
        np.nansum(np.square(values, dtype=np.float64), axis=-1) / np.where(count, count, np.nan)
    )
    return rms
