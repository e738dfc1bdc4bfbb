"""Binary masks that minimise a scene model's error, by iterated local search from Walsh's."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import xarray as xr

from cubeloom.errors import InputError
from cubeloom.instrument.description import Instrument
from cubeloom.instrument.masks import MaskSet, walsh_masks
from cubeloom.studies.scene_model import SceneModel

MAX_TILE = 16  # micro-pixels along the table; a step's work grows with its sixth power
CONDITION_OVER_WALSH = 2.0
FAINTEST_FIRE_OF_WALSH = 0.8
_STARTS = 12
_MOST_REDRAWN = 3
_SLACK = 0.3
_MIRRORS_A_SWEEP = 16
_PENALTIES = (1, 2, 4, 8, 16, 32, 64, 128)


def check_can_optimise(
    scenes: Sequence[xr.DataArray], instrument: Instrument, period: int = 1
) -> None:
    side, exposures = instrument.side, instrument.exposures
    if not scenes:
        raise InputError("optimised masks: need scenes to be designed for. Name one or more.")
    if side * period > MAX_TILE or exposures > side**2:
        raise InputError(
            f"S = {side}, m = {exposures}, period {period}: masks are optimised for m up to S^2, "
            f"and S x period up to {MAX_TILE}. Lower them, or take walsh masks."
        )


def optimise_masks(
    scenes: Sequence[xr.DataArray],
    instrument: Instrument,
    *,
    period: int = 1,
    rounds: int = 12,
    ignore_fires: bool = False,
    seed: int = 0,
) -> MaskSet:
    """Design a table of `period` x `period` places for the instrument's S, m, noise and blur.

    The first exposure stays all-on, and no place's condition number passes twice that of Walsh's
    set. In each round, every other mask is drawn again, along with up to two of its place's.
    The best masks for images leave some micro-pixels where a small fire hardly shows, so an
    instrument with MWIR bands gives up some of the gain to prevent that, unless `ignore_fires`.
    """
    side, exposures = instrument.side, instrument.exposures
    check_can_optimise(scenes, instrument, period)
    model, rng = SceneModel.fit(scenes, instrument, period), np.random.default_rng(seed)
    walsh = walsh_masks(side, exposures).table.reshape(exposures, -1)
    worst_condition = CONDITION_OVER_WALSH * np.linalg.cond(walsh)
    start = np.tile(walsh, (period**2, 1, 1))
    table = _search(model, start, rounds, worst_condition, rng)
    if not ignore_fires and any(band.is_thermal for band in instrument.bands):
        table = _reveal_fires(model, table, start, worst_condition)
    return MaskSet(table.reshape(period, period, exposures, side, side), "optimised")


def _search(
    model: SceneModel,
    table: np.ndarray,
    rounds: int,
    worst_condition: float,
    rng: np.random.Generator,
) -> np.ndarray:
    places, exposures, _ = table.shape
    best, error = table, model.error(table)
    least = error
    for done, place, exposure in np.ndindex(rounds, places, exposures - 1):
        others = rng.integers(1, exposures, rng.integers(_MOST_REDRAWN))
        redrawn = list(dict.fromkeys([exposure + 1, *others.tolist()]))
        trial = _redraw(model, table, place, redrawn, rng)
        trial_error = model.error(trial)
        # Early rounds may step uphill, to leave the hollow that Walsh's set lies in.
        slack = _SLACK * (1 - (done + 1) / rounds) / (exposures * places)
        if trial_error < error * (1 + slack) and np.linalg.cond(trial[place]) <= worst_condition:
            table, error = trial, trial_error
            if error < least:
                best, least = table, error
    return best


def _reveal_fires(
    model: SceneModel, table: np.ndarray, walsh: np.ndarray, worst_condition: float
) -> np.ndarray:
    """Flip single mirrors until fires show everywhere; keep Walsh's set if that is better."""
    floor = FAINTEST_FIRE_OF_WALSH * model.point_scores(walsh).min()

    def cost(table: np.ndarray, penalty: float) -> float:
        shortfall = float(np.mean((1 - model.point_scores(table) / floor).clip(0)))
        return model.error(table) * (1 + penalty * shortfall)

    for penalty in _PENALTIES:
        least = cost(table, penalty)
        faintest = np.sort(np.argsort(model.point_scores(table))[:_MIRRORS_A_SWEEP])
        for exposure, at in product(range(1, table.shape[1]), faintest):
            trial, (place, mirror) = table.copy(), divmod(at, table.shape[2])
            trial[place, exposure, mirror] ^= 1
            trial_cost = cost(trial, penalty)
            if trial_cost < least and np.linalg.cond(trial[place]) <= worst_condition:
                table, least = trial, trial_cost
        if model.point_scores(table).min() >= floor:
            return min(table, walsh, key=model.error)
    return walsh


def _redraw(
    model: SceneModel, table: np.ndarray, place: int, redrawn: list[int], rng: np.random.Generator
) -> np.ndarray:
    """Take some of a place's masks out, put the best in one by one, then revisit the earlier."""
    table, kept = table.copy(), np.ones(table.shape[:2], bool)
    kept[place, redrawn] = False
    for step, exposure in enumerate(redrawn + redrawn[:-1]):
        kept[place, exposure] = False
        gain, variance = model.prospects(table, kept, place)
        # Signs of what is still unknown make good starts, and differ each time.
        unknown = rng.standard_normal((_STARTS, table.shape[2])) @ gain.sum(axis=0)
        starts = (unknown > 0).astype(np.uint8)
        if step >= len(redrawn) or len(redrawn) == 1:
            starts[0] = table[place, exposure]
        table[place, exposure], kept[place, exposure] = _climb(model, gain, variance, starts), True
    return table


def _climb(
    model: SceneModel, gain: np.ndarray, variance: np.ndarray, starts: np.ndarray
) -> np.ndarray:
    """From each start, flip the best mirror until none helps; return the best mask reached."""
    masks, (count, size) = starts.copy(), starts.shape
    gain_diagonal, variance_diagonal = (np.einsum("cuu->cu", m)[:, None] for m in (gain, variance))
    worth, climbing = np.zeros(count), np.arange(count)
    while len(climbing):
        a = model.transmission(masks[climbing])
        flip = model.transmission(1 - masks[climbing]) - a
        ga, va = a @ gain, a @ variance
        top, bottom = (np.sum(product * a, axis=2, keepdims=True) for product in (ga, va))
        lit = a.mean(axis=1, keepdims=True)
        worth[climbing] = np.sum(top / (bottom + model.noise(lit)), axis=0)[:, 0]
        top = top + flip * (2 * ga + flip * gain_diagonal)
        bottom = bottom + flip * (2 * va + flip * variance_diagonal)
        flipped = np.sum(top / (bottom + model.noise(lit + flip / size)), axis=0)
        helps = flipped.max(axis=1) > worth[climbing] * (1 + 1e-6)
        climbing = climbing[helps]
        masks[climbing, flipped.argmax(axis=1)[helps]] ^= 1
    return np.asarray(masks[worth.argmax()])
