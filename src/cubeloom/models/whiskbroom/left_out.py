"""Judge a fit by readings that were left out of it.

With fewer readings than micro-pixels even wrong masks fit exactly: the residual proves nothing.
"""

from collections.abc import Sequence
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
        None where too few readings could be left out to tell.
    """

    error: np.ndarray
    over_smooth: float
    masks_fit: bool | None


def choose_left_out(window: Observation, share: float) -> np.ndarray:
    """Return a fixed, scattered (row, column, exposure) choice among the readings present."""
    present = window.valid.any(axis=0)
    chosen: np.ndarray = present & (np.random.default_rng(0).random(present.shape) < share)
    return chosen


def try_method(window: Observation, groups: Sequence[BandGroup], method: solve.Method) -> Trial:
    """Reconstruct a small window without some of its readings, and predict those."""
    left_out = choose_left_out(
        window, float(np.clip(_AMPLE_READINGS / window.valid[0].size, 0.08, 0.2))
    )
    rest, truth = window.without(left_out), window.readings[:, left_out]
    drafts = solve.start(rest, groups)
    smooth = predict(window, solve.assemble(drafts))[:, left_out] - truth
    solve.refine(drafts, method)
    refined = predict(window, solve.assemble(drafts))[:, left_out] - truth
    with np.errstate(divide="ignore", invalid="ignore"):
        error = _rms(refined) / _rms(truth)
    # Rounding errors are no evidence of anything.
    floor = 1e-4 * _rms(truth)
    usable = np.isfinite(error) & (floor > 0)
    if left_out.sum() < _FEWEST_READINGS or not usable.any():
        return Trial(error, 1.0, None)
    unit = (_rms(smooth) + floor)[usable, None]

    def losses(errors: np.ndarray) -> np.ndarray:
        return np.nansum((np.abs(errors) + floor[:, None])[usable] / unit, axis=0)  # type: ignore[no-any-return]

    # The right masks predict better than their average does, and better than a flat macro-pixel.
    average = replace(
        rest, masks=rest.masks.mean(axis=(0, 1, 2), keepdims=True).repeat(rest.masks.shape[2], 2)
    )
    refuted = any(
        _clearly_worse(
            losses(smooth), margin * losses(_flat_prediction(rival, width)[:, left_out] - truth)
        )
        for rival, width, margin in [(average, 1, 1.0), (average, 5, 1.0), (rest, 1, 1.1)]
    )
    return Trial(error, float(losses(refined).sum() / losses(smooth).sum()), not refuted)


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


def _clearly_worse(losses: np.ndarray, rival: np.ndarray) -> bool:
    excess = losses - rival
    return bool(excess.mean() > _SIGNIFICANT_SIGMAS * excess.std() / np.sqrt(len(excess)))


def _rms(values: np.ndarray) -> np.ndarray:
    """Along the last axis, leaving out NaN; NaN where nothing else is left."""
    count = np.isfinite(values).sum(axis=-1)
    rms: np.ndarray = np.sqrt(
        np.nansum(np.square(values, dtype=np.float64), axis=-1) / np.where(count, count, np.nan)
    )
    return rms
