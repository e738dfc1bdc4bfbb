"""Fit a deep prior to one set of readings, through any linear operator. It never sees the truth."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import torch
from rich.console import Console
from rich.progress import track

from cubeloom.errors import MethodError
from cubeloom.models.deep_prior.penalty import Penalty
from cubeloom.models.deep_prior.priors import guided_prior, random_prior
from cubeloom.models.deep_prior.settings import PriorSettings

CHECK_EVERY = 25
RISES = 2
AVERAGED_ITERATES = 50


class Operator(Protocol):
    """A linear map from (band, y, x) NumPy arrays to readings of any shape."""

    def forward(self, scene: np.ndarray, /) -> np.ndarray: ...

    def adjoint(self, readings: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class PriorFit:
    """The estimate, and how it came about.

    Attributes
    ----------
    left_out_rms : float
        The error in predicting the left-out readings, taken before they joined the fit.
    weight : float
        The penalty's last weight, in the units of `models.cassi_tv.CassiTv`.
    """

    estimate: np.ndarray
    left_out_rms: float
    iterations: int
    weight: float = 0.0


@dataclass(frozen=True, eq=False)
class _Misfit:
    """sum(precision (readings - A cube)^2) / 2; a reading that is not used has precision 0."""

    operator: Operator
    readings: np.ndarray
    precision: np.ndarray

    def residual(self, cube: np.ndarray) -> np.ndarray:
        residual: np.ndarray = self.readings - self.operator.forward(cube)
        return residual

    def gradient(self, cube: np.ndarray) -> np.ndarray:
        return self.operator.adjoint(-self.precision * self.residual(cube))

    def squares(self, cube: np.ndarray) -> np.ndarray:
        """Return the weighted squared residual of each reading in use."""
        squares: np.ndarray = (self.precision * self.residual(cube) ** 2)[self.precision > 0]
        return squares

    def rms(self, cube: np.ndarray) -> float:
        return float(np.sqrt(self.squares(cube).mean()))

    def only(self, chosen: np.ndarray) -> "_Misfit":
        return replace(self, precision=self.precision * chosen)


def fit_deep_prior(
    operator: Operator,
    readings: np.ndarray,
    start: np.ndarray,
    left_out: np.ndarray,
    *,
    variance: np.ndarray | float = 1.0,
    settings: PriorSettings | None = None,
    device: str = "cpu",
) -> PriorFit:
    """Reconstruct the (band, y, x) cube behind `readings`, which are NaN where missing.

    Parameters
    ----------
    start
        An estimate, such as TV's, made without the left-out readings. The recipes with a random
        start take only its shape and its peak.
    left_out
        True for the few per cent of the readings that steer and stop the fit.
    variance
        Each reading's noise variance, relative to the typical one.
    """
    settings = settings or PriorSettings()
    peak = float(np.percentile(np.abs(start), 99.9)) or 1.0
    kept = np.isfinite(readings)
    if not (kept & left_out).any():
        raise MethodError("The deep prior has too few readings to leave some out. Use method tv.")
    misfit = _Misfit(
        operator,
        np.where(kept, readings / peak, 0).astype(np.float32),
        np.where(kept, 1 / variance, 0).astype(np.float32),
    )
    recipe = _fit_guided if settings.recipe == "guided" else _fit_published
    with torch.random.fork_rng([] if device == "cpu" else None):
        torch.manual_seed(settings.seed)
        try:
            fit = recipe(misfit, (start / peak).astype(np.float32), left_out, settings, device)
        except torch.OutOfMemoryError as error:
            raise MethodError("The deep prior does not fit the GPU. Use --device cpu.") from error
    if not np.isfinite(fit.estimate).all():
        raise MethodError("The deep prior diverged. Lower its learning rate, or use method tv.")
    return PriorFit(fit.estimate * peak, fit.left_out_rms * peak, fit.iterations, fit.weight * peak)


def _fit_published(
    misfit: _Misfit, start: np.ndarray, left_out: np.ndarray, settings: PriorSettings, device: str
) -> PriorFit:
    """Descend the data loss alone, and keep the iterate that best predicts the left-out readings.

    The authors' code picks that iterate against the truth.
    """
    rho = settings.rank_factor(np.count_nonzero(misfit.precision) / start.size)
    prior = random_prior(start.shape, rho, settings, device)
    fitted, held = misfit.only(~left_out), misfit.only(left_out)
    lowest, best = np.inf, np.full_like(start, np.nan)
    for iteration in _progress(settings.steps):
        prior.descend(fitted.gradient)
        if iteration % CHECK_EVERY == 0 or iteration == settings.steps:
            cube = prior.cube()
            if (error := held.rms(cube)) <= lowest:
                lowest, best = error, cube
    return PriorFit(best, lowest, settings.steps)


def _fit_guided(
    misfit: _Misfit, start: np.ndarray, left_out: np.ndarray, settings: PriorSettings, device: str
) -> PriorFit:
    """Descend the data loss and a TV penalty that follows the average of the iterates.

    When the left-out error rises the fit is learning noise, so the penalty doubles; a second
    rise ends it. The left-out readings then join for a last stretch.
    """
    rho = settings.rank_factor(np.count_nonzero(misfit.precision) / start.size)
    prior = guided_prior(start, rho, settings, device)
    penalty = Penalty.around(start)
    fitted, held = misfit.only(~left_out), misfit.only(left_out)
    weight = _first_weight(fitted, held, start)

    def gradient(cube: np.ndarray) -> np.ndarray:
        total: np.ndarray = fitted.gradient(cube) + weight * penalty.gradient(cube)
        return total

    last_stretch = settings.steps // 8
    joining = settings.steps - last_stretch
    average, best, rises = start.copy(), None, 0
    for iteration in _progress(settings.steps):
        share = max(1 / AVERAGED_ITERATES, 4 / (iteration + 3))
        average += share * (prior.descend(gradient) - average)
        if iteration < joining and iteration % CHECK_EVERY == 0:
            penalty = Penalty.around(average)
            squares = held.squares(average)
            if best is None or squares.sum() < best.sum():
                best = squares
            elif _clearly_positive(squares - best):
                best, weight, rises = squares, 2 * weight, rises + 1
                joining = iteration if rises == RISES else joining
        if iteration == joining:
            left_out_rms, fitted = held.rms(average), misfit
        if iteration == joining + last_stretch:
            break
    return PriorFit(average, left_out_rms, iteration, weight)


def _clearly_positive(differences: np.ndarray) -> bool:
    """Is their mean more than two standard errors above zero?"""
    return bool(differences.mean() > 2 * differences.std() / np.sqrt(differences.size))


def _first_weight(fitted: _Misfit, held: _Misfit, start: np.ndarray) -> float:
    """Spread the start's left-out error back to one sample, times the root of its relative size.

    The power was found on simulations at SNRs from 20 dB up.
    """
    error, signal = held.rms(start), held.rms(np.zeros_like(start))
    probe = fitted.operator.forward(torch.randn(start.shape).numpy())
    column_length = np.sqrt(np.sum(fitted.precision * probe**2) / start.size)
    return float(error * column_length * np.sqrt(error / signal)) if signal else 0.0


def _progress(steps: int) -> Iterable[int]:
    return track(
        range(1, steps + 1),
        "Fitting the deep prior",
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
