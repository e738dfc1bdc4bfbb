"""CASSI measurements to a cube: TV first, then the deep prior from TV's estimate."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xarray as xr

from cubeloom.errors import InputError, MethodError, MissingExtraError
from cubeloom.formats.cubes import QualityFlag, new_cube
from cubeloom.formats.limits import check_limit
from cubeloom.formats.measurements import cube_shape
from cubeloom.models.cassi_tv import tune_tv
from cubeloom.models.deep_prior.settings import PriorSettings
from cubeloom.models.torch_device import torch_device
from cubeloom.operators.cassi import Cassi
from cubeloom.products.cassi_quality import Assessment, check_aperture, estimate_noise
from cubeloom.products.request import Request

# The shear ties each row together and the deep prior the whole cube, so all of it is in memory.
MAX_CASSI_SAMPLES = 2**27
FEWEST_READINGS = 20
LEFT_OUT_SHARE, MOST_LEFT_OUT = 0.05, 16384
# Where a swap is allowed, TV replaces a deep prior whose left-out error is this many times its own.
WORST_PRIOR_OVER_TV = 1.15


@dataclass(frozen=True, eq=False)
class _Problem:
    """Frames scaled to an RMS of 1, under an aperture scaled to a maximum of 1.

    `variance` is relative to the typical reading's, whose noise is `noise_std` if that is known.
    """

    operator: Cassi
    frames: np.ndarray
    variance: np.ndarray
    left_out: np.ndarray
    noise_std: float | None
    frame_unit: float
    cube_unit: float

    def misfit(self, estimate: np.ndarray) -> np.ndarray:
        return np.asarray((self.frames - self.operator.forward(estimate)) / np.sqrt(self.variance))


@dataclass(frozen=True, eq=False)
class _Solution:
    estimate: np.ndarray
    left_out_rms: float
    attrs: dict[str, Any]


def reconstruct_cassi(measurements: xr.Dataset, request: Request) -> xr.Dataset:
    """Reconstruct the frames in a Dataset from `read_measurements`."""
    may_swap, reason = request.may_fall_back, ""
    try:
        place = None if request.method == "tv" else _place_deep_prior(request)
    except (MethodError, MissingExtraError) as error:
        if not may_swap:
            raise
        place, reason = None, str(error)

    problem = _pose(measurements, request.noise_std)
    operator, frames, left_out = problem.operator, problem.frames, problem.left_out
    tv, start = tune_tv(operator, frames, problem.variance, left_out)
    misfit = problem.misfit(start)
    tv_left_out_rms = _rms(misfit[left_out])

    solution = None
    if place:
        try:
            solution = _deep_prior(problem, start, request.prior, place)
            if may_swap and solution.left_out_rms > WORST_PRIOR_OVER_TV * tv_left_out_rms:
                solution, reason = None, "TV predicts the left-out readings better."
        except MethodError as error:
            if not may_swap:
                raise
            reason = str(error)
    solution = solution or _Solution(
        tv.solve(frames, start, max_iterations=40),
        tv_left_out_rms,
        {"method": "tv", "execution_provider": "numba"},
    )

    noise = problem.noise_std or estimate_noise(misfit[~left_out], misfit[left_out])
    attrs = solution.attrs | {
        "requested_method": request.method,
        "fallback_reason": reason,
        "model_sha256": "",
        "mask_check": check_aperture(operator, frames, start),
        "noise_model": "given" if problem.noise_std else "estimated from left-out readings",
        "noise_std": noise * problem.frame_unit,
    }
    assessment = Assessment(
        operator, frames, problem.variance, solution.estimate, noise, solution.left_out_rms
    )
    return _to_cube(measurements, assessment, problem.cube_unit, attrs)


def _place_deep_prior(request: Request) -> str:
    """Return the torch device that the deep prior will run on."""
    if request.method not in ("auto", "deep-prior") or request.model:
        network = request.model or request.method
        raise MethodError(f"{network} does not cover CASSI frames. Use method deep-prior or tv.")
    return torch_device(request.device)


def _deep_prior(
    problem: _Problem, start: np.ndarray, settings: PriorSettings, device: str
) -> _Solution:
    from cubeloom.models.deep_prior.fit import fit_deep_prior

    fit = fit_deep_prior(
        problem.operator,
        problem.frames,
        start,
        problem.left_out,
        variance=problem.variance,
        settings=settings,
        device=device,
    )
    attrs = {
        "method": "deep-prior",
        "execution_provider": f"torch-{device}",
        "prior_settings": asdict(settings),
        "iterations": fit.iterations,
    }
    return _Solution(fit.estimate, fit.left_out_rms, attrs)


def _pose(measurements: xr.Dataset, noise_std: float | str | None) -> _Problem:
    source, labelled = measurements.attrs["source"], measurements["frames"]
    bands, height, width = cube_shape(measurements)
    check_limit(source, "samples in a CASSI cube", bands * height * width, MAX_CASSI_SAMPLES)
    pairs = len(labelled) * labelled.size
    check_limit(source, "pairs of shots over all detector pixels", pairs, MAX_CASSI_SAMPLES)

    frames, aperture = labelled.values, measurements["aperture"].values
    transmittance = float(np.abs(aperture).max()) or 1.0
    step = int(measurements["dispersion_step"])
    operator = Cassi.from_aperture(aperture / transmittance, bands, step)
    lit = np.einsum("yxss->syx", operator.gram()) > 0
    usable = np.flatnonzero(lit & np.isfinite(frames))
    if len(usable) < FEWEST_READINGS:
        raise InputError(
            f"{source}: only {len(usable)} readings of `frames` are present and lit through "
            f"`aperture`, and {FEWEST_READINGS} are needed. Check both arrays."
        )
    left_out = np.zeros(frames.shape, bool)
    count = min(round(LEFT_OUT_SHARE * len(usable)), MOST_LEFT_OUT)
    left_out.flat[np.random.default_rng(0).choice(usable, count, replace=False)] = True

    unit = _rms(frames.flat[usable]) or 1.0
    variance, typical = np.ones_like(frames), None
    if noise_std is not None:
        typical = None if noise_std == "auto" else float(noise_std) / unit
    elif "noise_std" in measurements:
        stds = measurements["noise_std"].broadcast_like(labelled).values
        if np.isnan(stds.flat[usable]).any():
            raise InputError(
                f"{source}: `noise_std` is NaN where there is a reading. "
                "Give every reading its noise."
            )
        if level := _rms(stds.flat[usable]):
            variance = np.nan_to_num((stds / level) ** 2, nan=1).clip(1e-3)
            typical = level / unit
    return _Problem(
        operator, frames / unit, variance, left_out, typical, unit, unit / transmittance
    )


def _to_cube(
    measurements: xr.Dataset, assessment: Assessment, unit: float, attrs: dict[str, Any]
) -> xr.Dataset:
    reading_flags = measurements.get("reading_flags")
    flags = assessment.flags(None if reading_flags is None else reading_flags.values)
    if attrs["mask_check"] == "failed":
        flags |= QualityFlag.POOR_FIT.value
    uncertainty = assessment.uncertainty()
    if "calibration_uncertainty" in measurements:
        relative = measurements["calibration_uncertainty"].values[:, None, None]
        uncertainty = np.hypot(uncertainty, relative * assessment.estimate)
    metrics = assessment.metrics(uncertainty)
    metrics["estimated_rmse"] *= unit
    layers = {
        "radiance": np.where(assessment.no_data, np.nan, assessment.estimate * unit),
        "radiance_uncertainty": np.where(assessment.no_data, np.nan, uncertainty * unit),
        "quality_flags": flags,
    }
    return new_cube(measurements, layers, metrics, attrs)


def _rms(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(np.square(values, dtype=float))))
