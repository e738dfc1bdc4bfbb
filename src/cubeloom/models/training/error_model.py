"""Fit the error bars' perceptron by maximum likelihood on simulations of training scenes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.signal import windows
from torch import nn

from cubeloom.models.networks.runtime import WIDEST_BLUR_SIGMA, Network
from cubeloom.models.training.cases import any_instrument
from cubeloom.models.training.scenes import TrainingScene, random_crop
from cubeloom.models.whiskbroom import solve
from cubeloom.models.whiskbroom.error_bars import (
    TERMS,
    LocalContrast,
    Situation,
    combine,
    losses,
)
from cubeloom.models.whiskbroom.spectrum import plan_groups

_SAMPLES_A_BAND = 500
_PICTURE_SHARE = 0.2
_GAP_SHARE = 0.3
_WIDE_BLUR_SHARE, _WIDEST_BLUR_FOR_TV = 0.2, 3.5


def fit_error_model(
    scenes: Sequence[TrainingScene],
    method: solve.Method,
    cases: int = 700,
    steps: int = 1500,
    seed: int = 0,
) -> list[Any]:
    """Return the perceptron's two matrices and biases, as `error_bars` reads them."""
    rng = np.random.default_rng(seed)
    bands = [band for _ in range(cases) for band in _simulate(scenes, method, rng)]
    features, terms, squares = (
        torch.tensor(np.stack(part), dtype=torch.float32) for part in zip(*bands, strict=True)
    )
    torch.manual_seed(seed)
    inner, outer = nn.Linear(features.shape[1], 12), nn.Linear(12, TERMS)
    optimiser = torch.optim.AdamW(
        [*inner.parameters(), *outer.parameters()], 0.03, weight_decay=0.02
    )
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, steps)
    for _ in range(steps):
        chosen = torch.randint(len(features), (128,))
        weights = (outer(inner(features[chosen]).tanh()) - 3).exp()
        variance = (terms[chosen] @ weights[..., None])[..., 0] + 1e-6
        optimiser.zero_grad()
        (squares[chosen] / variance + variance.log()).mean().backward()
        nn.utils.clip_grad_norm_(optimiser.param_groups[0]["params"], 1.0)
        optimiser.step()
        schedule.step()
    parts = inner.weight.T, inner.bias, outer.weight.T, outer.bias - 3
    return [part.detach().double().round(decimals=4).tolist() for part in parts]


def _simulate(
    scenes: Sequence[TrainingScene], method: solve.Method, rng: np.random.Generator
) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For a few bands of one case: the features, and some samples' terms and squared errors."""
    pictures = rng.random() < _PICTURE_SHARE
    pool = [scene for scene in scenes if scene.picture == pictures] or scenes
    case = any_instrument(rng, pool[0].picture)()
    if case.psf is not None and rng.random() < _WIDE_BLUR_SHARE:
        widest = WIDEST_BLUR_SIGMA if isinstance(method, Network) else _WIDEST_BLUR_FOR_TV
        taps = windows.gaussian(19, rng.uniform(1.2, widest))
        case = replace(case, psf=np.outer(taps, taps) / taps.sum() ** 2)
    side = case.masks.shape[-1]
    truth = random_crop(pool[int(rng.integers(len(pool)))], side, 128 // side, rng)
    observation = case.observe(truth, rng)
    if side <= 16 and rng.random() < _GAP_SHARE:
        first = rng.integers(2, observation.places[0])
        observation.readings[:, first : first + rng.integers(1, 7)] = np.nan
    drafts = solve.start(observation, plan_groups([observation]))
    solve.refine(drafts, method)
    estimate, problem = solve.assemble(drafts), drafts[0].problem
    situation, contrast = Situation.of(problem), LocalContrast(truth.shape)
    bands = []
    for band in rng.permutation(len(truth))[:4]:
        detail, terms = problem.group.detail[band], np.empty((TERMS, *truth.shape[1:]), np.float32)
        near, wide = contrast(estimate[band], detail)
        loss = losses(observation, band, detail)
        for weights, out in zip(
            np.diag(situation.scales[band]).astype(np.float32), terms, strict=True
        ):
            combine(weights, near, wide, situation.unseen, loss, 1.0, out)
        samples = rng.integers(truth[0].size, size=_SAMPLES_A_BAND)
        error = (estimate[band] - truth[band]).ravel()[samples] / detail
        bands.append(
            (
                situation.features[band],
                np.square(terms.reshape(TERMS, -1)[:, samples].T),
                np.square(error),
            )
        )
    return bands
